/* Loading a model, choosing its signature and binding its inputs. */
#include "session.h"

#include <stdlib.h>
#include <string.h>

#include "ulna/backend.h"

#include "files.h"
#include "stream.h"
#include "text.h"
#include "values.h"

static ulna_status find_signature(const ulna_model *model, const char *name, size_t *index) {
  const char *known = NULL;
  const ulna_signature *signature;
  for (*index = 0; (signature = ulna_model_signature(model, *index)); ++*index) {
    const char *candidate = printable(signature->name);
    if (!name || !strcmp(name, candidate)) return NULL;
    known = known ? text_format("%s, '%s'", known, candidate) : text_format("'%s'", candidate);
  }
  return bad_usage("the model has no signature '%s'; it has %s", name, known);
}

static void print_log(void *least, ulna_log_level level, const char *message) {
  if (level >= *(const ulna_log_level *)least) report(message);
}

ulna_status session_create_runtime(session *s, const options *o) {
  s->log_level = (ulna_log_level)o->log_level;
  TRY(ulna_runtime_create(&(ulna_runtime_options){.threads = o->threads,
                                                  .log = print_log,
                                                  .log_user = &s->log_level,
                                                  .backend_settings = o->backend_settings},
                          &s->runtime));
  for (const char **plugin = o->plugins; *plugin; plugin++) {
    char path[PATH_BYTES];
    if (!path_resolve(*plugin, path)) return file_error(*plugin);
    TRY(ulna_runtime_load_backend(s->runtime, path));
  }
  return NULL;
}

ulna_status session_start(session *s, const options *o, const char *backends) {
  s->path = o->operands[0];
  TRY(session_create_runtime(s, o));
  s->settings.runtime = s->runtime;
  s->settings.backends = backends;
  s->settings.float16 = GIVEN(o, FLOAT16);
  s->settings.keep_layers = GIVEN(o, ORIGINAL);
  s->settings.map_file = GIVEN(o, MAP_FILE);
  s->settings.memory_limit = o->memory_limit;
  return is_folder(s->path) ? bad_input("%s: it is a directory, not a model", s->path) : NULL;
}

ulna_status session_open(session *s, const options *o, const char *backends,
                         const ulna_network *network) {
  TRY(session_start(s, o, backends));
  TRY(network ? ulna_model_create(network, &s->settings, &s->model)
              : ulna_model_load(s->path, &s->settings, &s->model));
  TRY(find_signature(s->model, o->signature, &s->signature_index));
  s->signature = ulna_model_signature(s->model, s->signature_index);
  if (!o->signature && ulna_model_signature(s->model, 1))
    note(o, "using the signature '%s'; --signature chooses another", printable(s->signature->name));
  TRY(ulna_context_create(s->model, &s->context));
  return ulna_context_select(s->context, s->signature_index);
}

/* A failure after a resize is most likely the new shape's fault. */
static ulna_status explain(const session *s, ulna_status status) {
  if (!status || !s->resized) return blame(status, s->path);
  ulna_status explained = bad_input("%s\n%s", ulna_status_message(status), s->resized);
  ulna_status_free(status);
  return explained;
}

static void note_resize(session *s, size_t earlier, const ulna_port *port,
                        const ulna_shape *shape) {
  enum { MOST_LISTED = 4 };
  if (earlier == MOST_LISTED) s->resized = text_format("%s\n  and more", s->resized);
  if (earlier >= MOST_LISTED) return;
  s->resized = text_format("%s%s  input '%s' has shape %s where the model declares %s",
                           earlier ? s->resized : "", earlier ? "\n" : "", port_name(port),
                           shape_text(shape), shape_text(&port->tensor.shape));
}

ulna_status session_bind(session *s, const ulna_tensor *inputs) {
  s->resized = NULL;
  for (size_t i = 0, resized = 0; i < s->signature->input_count; i++) {
    const ulna_port *port = &s->signature->inputs[i];
    const ulna_shape *shape = &inputs[i].shape;
    if (!shapes_equal(shape, &port->tensor.shape)) note_resize(s, resized++, port, shape);
    TRY(explain(s, ulna_context_resize_input(s->context, i, shape)));
    TRY(explain(
        s, ulna_context_bind_input(s->context, i, inputs[i].data, ulna_tensor_size(&inputs[i]))));
  }
  return explain(s, ulna_context_prepare(s->context));
}

ulna_status session_run(session *s) { return explain(s, ulna_context_run(s->context)); }

const char *session_metadata(const session *s, const char *key) {
  const ulna_metadata *entry;
  for (size_t i = 0; (entry = ulna_model_metadata(s->model, i)); i++)
    if (!strcasecmp(entry->key, key)) return entry->value;
  return NULL;
}

void session_close(session *s) {
  stream_close(s);
  ulna_context_destroy(s->context);
  ulna_model_destroy(s->model);
  ulna_network_destroy(s->network);
  ulna_runtime_destroy(s->runtime);
}
