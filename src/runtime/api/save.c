/* Writing files: a network as a .ulna file, with what compiling it here gives, or plain bytes. */
#include "base/checksum.h"
#include "formats/ulna/saved.h"
#include "graph/prune.h"
#include "graph/sources.h"
#include "runtime/compile/constants.h"
#include "runtime/compile/model.h"
#include "runtime/shared/options.h"

/* The file borrows from all the rest. */
typedef struct saving {
  container file;
  region scratch;
  module *portable, *optimized;
  ulna_model *model;
} saving;

static ulna_status drop_replaced(saving *s, const packed_store *store) {
  constant_table constants;
  TRY(constants_list(s->optimized, NULL, &s->scratch, &constants));
  for (size_t i = 0; i < store->replaced.count; i++)
    constants_consume(&constants, store->replaced.items[i]);
  return NULL;
}

/* Compiling uses up a module's constants, so it gets a copy, which it treats as a load will. */
static ulna_status precompile(saving *s, const network *net, packed_store *store) {
  ulna_model *model = s->model;
  TRY(module_clone(net->module, &model->allocator, model->runtime, &model->module));
  TRY(model_prepare(model, !model->options.keep_layers, &s->scratch));
  TRY(model_renew_notes(model));
  s->optimized = model->module;
  TRY(module_clone(s->optimized, &model->allocator, model->runtime, &model->module));
  TRY(model_prepare(model, false, &s->scratch));
  TRY(model_compile(model, store, &s->scratch));
  return drop_replaced(s, store);
}

static ulna_status gather(saving *s, const network *net, bool portable_only) {
  const ulna_model *model = s->model;
  TRY(module_clone(net->module, &model->allocator, model->runtime, &s->portable));
  TRY(module_prune(s->portable, &s->scratch));
  if (portable_only) return saved_describe(&s->file, s->portable, NULL, NULL);
  packed_store store = {.record = &s->scratch};
  TRY(precompile(s, net, &store));
  precompiled part = {model_target(model, &s->scratch), store.layout, store.buffers.count};
  if (!part.target) return out_of_memory();
  TRY(saved_describe(&s->file, s->portable, s->optimized, &part));
  for (size_t i = 0; i < store.buffers.count; i++) {
    const packed_buffer *b = &store.buffers.items[i];
    if (!container_add(&s->file, b->bytes, b->size, checksum(b->bytes, b->size, 0)))
      return out_of_memory();
  }
  return NULL;
}

static ulna_status start_saving(saving *s, const network *net, int version,
                                const ulna_save_options *given) {
  ulna_save_options options = {0};
  TRY(options_read(SAVE_OPTIONS, version, given, &options));
  options.model.observe = NULL;
  if (options.portable_only) options.model.threads = 1;
  TRY(model_start(&options.model, net, &s->model));
  s->scratch.allocator = s->model->allocator;
  s->file.scratch = &s->scratch;
  uint64_t mode = float_mode_flush();
  ulna_status status = gather(s, net, options.portable_only);
  float_mode_restore(mode);
  return status;
}

static ulna_status end_saving(saving *s, ulna_status status) {
  if (s->model) status = budget_explain(&s->model->budget, status);
  region_clear(&s->scratch);
  module_destroy(s->portable);
  module_destroy(s->optimized);
  ulna_model_destroy(s->model);
  return status;
}

/* `source` may be NULL. */
static ulna_status check_output(const module *source, const char *path) {
  if (!path || !*path) return bad_argument("there is no path to save to");
  return source ? status_prefix(module_check_output(source, path), "%s", path) : NULL;
}

static ulna_status contents(void *file, ulna_writer *write, void *user) {
  return container_write(file, write, user);
}

ulna_status ulna_network_save_versioned(int version, const ulna_network *net,
                                        const ulna_save_options *options, const char *path) {
  TRY(check_output(net->module->is_from_saved ? NULL : net->module, path));
  saving s = {0};
  ulna_status status = start_saving(&s, net, version, options);
  if (!status) status = status_prefix(file_replace(path, contents, &s.file), "%s", path);
  return end_saving(&s, status);
}

ulna_status ulna_network_write_versioned(int version, const ulna_network *net,
                                         const ulna_save_options *options, ulna_writer *write,
                                         void *user) {
  saving s = {0};
  ulna_status status = start_saving(&s, net, version, options);
  return end_saving(&s, status ? status : container_write(&s.file, write, user));
}

static ulna_status plain_contents(void *source, ulna_writer *write, void *user) {
  const file_view *all = source;
  return write(user, all->bytes, all->size);
}

ulna_status ulna_file_replace(const ulna_model *model, const char *path, const void *bytes,
                              size_t size) {
  TRY(check_output(model ? model->module : NULL, path));
  return status_prefix(file_replace(path, plain_contents, &(file_view){bytes, size}), "%s", path);
}
