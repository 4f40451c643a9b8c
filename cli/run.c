/* `ulna run`: runs a model on its inputs or on each file of a folder, and saves what is asked. */
#include <ctype.h>
#include <string.h>

#include "base/os/program.h"
#include "files.h"
#include "inputs.h"
#include "npy.h"
#include "outputs.h"
#include "session.h"
#include "stream.h"
#include "text.h"

static ulna_status save_outputs(const session *s, const char *folder) {
  TRY(make_folders(folder));
  for (size_t i = 0; i < s->signature->output_count; i++)
    TRY(npy_write(s->model, text_format("%s/output_%zu.npy", folder, i),
                  ulna_context_output(s->context, i)));
  return NULL;
}

typedef struct dump {
  const ulna_model *model;
  const char *folder;
  size_t count;
} dump;

/* Files are numbered in the order of the run, and named after the end of the tensor's name. */
static ulna_status dump_tensor(dump *d, const char *maker, const ulna_tensor *tensor) {
  enum { LONGEST_NAME = 80 };
  const void *mark = allocate(1, 1);
  char *name = text_format("%s", printable(tensor->name));
  if (strlen(name) > LONGEST_NAME) name += strlen(name) - LONGEST_NAME;
  for (char *c = name; *c; c++)
    if (!isalnum((unsigned char)*c)) *c = '_';
  const char *path = text_format("%s/%04zu_%s_%s.npy", d->folder, d->count++, maker, name);
  ulna_status status = npy_write(d->model, path, tensor);
  release_after(mark);
  return status;
}

static ulna_status dump_result(void *user, const ulna_observation *seen) {
  return dump_tensor(user, seen->layer_type, seen->output);
}

static ulna_status start_dump(const session *s, const char *folder, const ulna_tensor *inputs) {
  dump *d = s->settings.observe_user;
  *d = (dump){.model = s->model, .folder = folder};
  TRY(make_folders(folder));
  for (size_t i = 0; i < s->signature->input_count; i++) TRY(dump_tensor(d, "Input", &inputs[i]));
  return NULL;
}

/* `path` is the file's in a folder, or NULL. */
static ulna_status run_bound(const options *o, session *s, labels given, const char *path,
                             const ulna_tensor *inputs) {
  if (o->dump_dir) TRY(start_dump(s, o->dump_dir, inputs));
  TRY(session_run(s));
  if (o->output_dir) TRY(save_outputs(s, o->output_dir));
  return outputs_show(o, s, given, path);
}

static ulna_status run_windows(const options *o, session *s, labels given, const char *path,
                               const ulna_tensor *inputs) {
  const void *mark = allocate(1, 1);
  bool has_more = true;
  for (size_t i = 0; has_more; i++, release_after(mark)) {
    options window = *o;
    window.output_dir = within(o->output_dir, text_format("%zu", i));
    window.dump_dir = within(o->dump_dir, text_format("%zu", i));
    if (i) window.log_level = ULNA_LOG_ERROR;
    TRY(run_bound(&window, s, given, path, inputs));
    if (fflush(stdout)) return file_error("standard output");
    TRY(stream_advance(s, &has_more));
  }
  return NULL;
}

static ulna_status run_once(const options *o, session *s, labels given, const char *path) {
  ulna_tensor *inputs;
  ulna_status status = inputs_read(o, s, MISSING_REFUSED, &inputs);
  if (!status) status = session_bind(s, inputs);
  if (!status) status = (s->stream ? run_windows : run_bound)(o, s, given, path, inputs);
  stream_close(s);
  return status;
}

/* ---- Folders of inputs ---- */

/* Runs on the file of this name in each folder, from fresh state. A bad one is reported, and gives
 * false. */
static bool run_file(options o, session *s, labels given, const char *path) {
  o = options_for_file(o, path);
  ulna_context_reset(s->context);
  ulna_status status = run_once(&o, s, given, path);
  bool done = !status;
  if (status) report(ulna_status_message(status));
  ulna_status_free(status);
  return done;
}

static ulna_status run_folder(options o, session *s, labels given, const char *folder) {
  const char **paths = NULL;
  size_t count = 0, done = 0;
  TRY(list_files(folder, &paths, &count));
  if (o.draw) TRY(make_folders(o.draw));
  /* The count leads each name on a terminal, and is written over where the names go elsewhere. */
  bool counts = stream_is_terminal(stderr);
  const void *mark = allocate(1, 1);
  for (size_t i = 0; i < count; i++, release_after(mark)) {
    if (counts) fprintf(stderr, "\r[%zu/%zu] ", i + 1, count);
    if (!GIVEN(&o, JSON)) puts(printable(paths[i]));
    done += run_file(o, s, given, paths[i]);
    if (done) o.log_level = ULNA_LOG_ERROR; /* the first file's notes serve for the rest */
    if (fflush(stdout)) return file_error("standard output");
  }
  if (counts && !stream_is_terminal(stdout)) fputc('\n', stderr);
  return done < count ? bad_input("%zu of %zu files failed", count - done, count) : NULL;
}

ulna_status command_run(const options *o, session *s) {
  labels given = {0};
  if (o->labels) TRY(labels_read(o->labels, &given));
  if (o->dump_dir)
    s->settings = (ulna_options){.observe = dump_result, .observe_user = allocate(1, sizeof(dump))};
  TRY(session_open(s, o, o->backends, NULL));
  const char *folder = first_folder(o);
  return folder ? run_folder(*o, s, given, folder) : run_once(o, s, given, NULL);
}
