/* `ulna compile`: saves a model as a .ulna file. */
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "commands.h"

/* A .ulna file may be compiled afresh in its place, but any other model would be lost. */
static bool would_lose_model(const char *model, const char *output) {
  struct stat a, b;
  if (stat(model, &a) || stat(output, &b) || a.st_dev != b.st_dev || a.st_ino != b.st_ino)
    return false;
  const char *ending = strrchr(model, '.');
  return !ending || strcmp(ending, ".ulna") != 0;
}

ulna_status command_compile(const options *o, session *s) {
  const char *path = o->operands[0];
  if (!o->output) return bad_usage("compile needs -o FILE.ulna");
  if (would_lose_model(path, o->output)) return bad_usage("-o names the model itself");
  TRY(session_start(s, o, o->backends));
  TRY(ulna_network_load(s->runtime, path, &s->network));
  signal(SIGXFSZ, SIG_IGN); /* a limit on file size then gives an error, as a full disk does */
  return ulna_network_save(s->network, &(ulna_save_options){s->settings, GIVEN(o, PORTABLE)},
                           o->output);
}
