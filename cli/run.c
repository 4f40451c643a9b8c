/* `ulna run`: runs a model on its inputs or on each file of a folder, and saves what is asked. */
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "commands.h"
#include "inputs.h"
#include "npy.h"
#include "outputs.h"

static ulna_status make_folders(const char *path) {
  for (size_t end = 1; end <= strlen(path); end++) {
    if (path[end] != '/' && path[end] != '\0') continue;
    const char *folder = text_format("%.*s", (int)end, path);
    if (mkdir(folder, 0777) != 0 && errno != EEXIST) return file_error(folder);
  }
  return NULL;
}

static ulna_status save_outputs(const session *s, const char *folder) {
  TRY(make_folders(folder));
  for (size_t i = 0; i < s->signature->output_count; i++)
    TRY(npy_write(text_format("%s/output_%zu.npy", folder, i), ulna_context_output(s->context, i)));
  return NULL;
}

typedef struct dump {
  const char *folder;
  size_t count;
} dump;

/* Files are numbered in the order of the run, and named after the end of the tensor's name. */
static ulna_status dump_tensor(void *user, const ulna_observation *seen) {
  enum { LONGEST_NAME = 80 };
  dump *d = user;
  char *name = text_format("%s", printable(seen->output->name));
  if (strlen(name) > LONGEST_NAME) name += strlen(name) - LONGEST_NAME;
  for (char *c = name; *c; c++)
    if (!isalnum((unsigned char)*c)) *c = '_';
  const char *path =
      text_format("%s/%04zu_%s_%s.npy", d->folder, d->count++, seen->layer_type, name);
  return npy_write(path, seen->output);
}

static ulna_status run_once(const options *o, session *s, labels given) {
  ulna_tensor *inputs;
  TRY(inputs_read(o, s->signature, MISSING_REFUSED, &inputs));
  TRY(session_bind(s, inputs));
  if (o->dump_dir) TRY(make_folders(o->dump_dir));
  TRY(session_run(s));
  if (o->output_dir) TRY(save_outputs(s, o->output_dir));
  return outputs_print(o, s, given);
}

/* ---- A folder of inputs ---- */

static int is_visible_file(const struct dirent *entry) {
  return entry->d_name[0] != '.' && entry->d_type != DT_DIR;
}

/* Each file starts from fresh state. A bad one is reported, and gives false. */
static bool run_file(const options *o, session *s, labels given, const char *name, bool reported) {
  const void *mark = allocate(1, 1);
  options one = *o;
  one.operands = (char *[]){o->operands[0], text_format("%s/%s", o->operands[1], name)};
  one.output_dir = o->output_dir ? text_format("%s/%s", o->output_dir, name) : NULL;
  one.scaling_reported = reported;
  printf("%s\n", printable(one.operands[1]));
  ulna_context_reset(s->context);
  ulna_status status = run_once(&one, s, given);
  bool done = !status;
  if (status) fprintf(stderr, "ulna: %s\n", ulna_status_message(status));
  ulna_status_free(status);
  release_after(mark);
  return done;
}

static ulna_status run_folder(const options *o, session *s, labels given) {
  const char *folder = o->operands[1];
  if (o->dump_dir) return bad_usage("--dump-dir takes one run, not a folder of inputs");
  if (s->signature->input_count != 1)
    return bad_input("%s is a folder, which suits only a model with one input", folder);
  struct dirent **entries;
  int count = scandir(folder, &entries, is_visible_file, versionsort), done = 0;
  if (count < 0) return file_error(folder);
  bool show_progress = isatty(STDERR_FILENO) && !isatty(STDOUT_FILENO);
  for (int i = 0; i < count; i++) {
    done += run_file(o, s, given, entries[i]->d_name, done > 0);
    if (show_progress) fprintf(stderr, "%d of %d%c", i + 1, count, i + 1 < count ? '\r' : '\n');
    free(entries[i]);
  }
  free(entries);
  if (!count) return bad_input("%s has no files", folder);
  return done < count ? bad_input("%d of %d files failed", count - done, count) : NULL;
}

ulna_status command_run(const options *o, session *s) {
  labels given = {0};
  if (o->labels) TRY(labels_read(o->labels, &given));
  if (o->dump_dir) {
    dump *d = allocate(1, sizeof *d);
    d->folder = o->dump_dir;
    s->settings = (ulna_options){.observe = dump_tensor, .observe_user = d};
  }
  TRY(session_open(s, o, o->backends, NULL));
  bool folder = o->operand_count == 2 && is_folder(o->operands[1]);
  return (folder ? run_folder : run_once)(o, s, given);
}
