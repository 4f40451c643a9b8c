/* Loading networks and models. */
#include "formats/formats.h"
#include "graph/sources.h"
#include "runtime/compile/model.h"
#include "runtime/shared/options.h"

static bool has_custom_operator(const ulna_runtime *runtime, const char *name) {
  return ulna_runtime_operator(runtime, name) != NULL;
}

/* Fills a fresh module from a file's bytes, which it borrows. `path` is NULL for bytes in memory.
 */
static ulna_status module_read(module *m, const char *path, file_view file,
                               const char *const *overridden) {
  if (!path && !file.bytes) return bad_argument("the model's path or bytes are NULL");
  module_allow_folding(m, file.size);
  uint64_t mode = float_mode_flush(); /* importers fold constants */
  ulna_status status = format_read(&(model_source){.bytes = file.bytes,
                                                   .size = file.size,
                                                   .path = path,
                                                   .has_custom_operator = has_custom_operator,
                                                   .overridden = overridden},
                                   m);
  float_mode_restore(mode);
  return status;
}

static ulna_status load_network(ulna_runtime *runtime, const char *path, file_view file,
                                network **net) {
  TRY(ulna_network_create(runtime, net));
  module *m = (*net)->module;
  ulna_status status = path ? module_open_file(m, path, path, &file) : NULL;
  if (!status) status = module_read(m, path, file, NULL);
  if (!status) status = module_check_files(m, true);
  if (!status) return NULL;
  module_destroy(m);
  *net = NULL;
  return path ? status_prefix(status, "%s", path) : status;
}

ulna_status ulna_network_load(ulna_runtime *runtime, const char *path, ulna_network **net) {
  return load_network(runtime, path, (file_view){0}, net);
}

ulna_status ulna_network_load_memory(ulna_runtime *runtime, const void *bytes, size_t size,
                                     ulna_network **net) {
  return load_network(runtime, NULL, (file_view){size ? bytes : "", size}, net);
}

/* ---- Models ---- */

/* What a model is made from: a network, else a path, else bytes. */
typedef struct origin {
  const network *network;
  const char *path;
  const void *bytes;
  size_t size;
} origin;

/* Throws away any module and packed weights, and starts a module with the origin's file open. */
static ulna_status open_origin(ulna_model *model, const origin *from, file_view *file) {
  region_clear(&model->packed);
  module_destroy(model->module);
  TRY(module_create(&model->allocator, model->runtime, &model->module));
  model->module->maps_files = true;
  *file = (file_view){from->bytes, from->size};
  return from->path ? module_open_file(model->module, from->path, from->path, file) : NULL;
}

static ulna_status read_origin(ulna_model *model, const origin *from, region *scratch) {
  if (from->network)
    return module_clone(from->network->module, &model->allocator, model->runtime, &model->module);
  file_view file;
  TRY(open_origin(model, from, &file));
  /* An observed model runs its layers apart, and so packs differently. */
  if (file.bytes && saved_recognizes(file.bytes, file.size) && !model->options.observe) {
    TRY(model_load_precompiled(model, &file, scratch));
    if (model->is_precompiled) return NULL;
    TRY(open_origin(model, from, &file));
  }
  return module_read(model->module, from->path, file, model->options.overridden);
}

static ulna_status fill(ulna_model *model, const origin *from, region *scratch) {
  TRY(read_origin(model, from, scratch));
  if (!model->is_precompiled) {
    TRY(model_prepare(model, !model->options.keep_layers, scratch));
    TRY(model_compile(model, &(packed_store){0}, scratch));
  }
  return from->path ? module_check_files(model->module, true) : NULL;
}

static ulna_status create(const origin *from, int version, const ulna_options *given,
                          ulna_model **created) {
  ulna_options options = {0};
  ulna_model *model = NULL;
  ulna_status status = options_read(MODEL_OPTIONS, version, given, &options);
  if (!status) status = model_start(&options, from->network, &model);
  if (!status) {
    region scratch = {.allocator = model->allocator};
    uint64_t mode = float_mode_flush(); /* folding and packing round as a run does */
    status = fill(model, from, &scratch);
    if (from->path) status = status_prefix(status, "%s", from->path);
    status = budget_explain(&model->budget, status);
    float_mode_restore(mode);
    region_clear(&scratch);
  }
  if (status) ulna_model_destroy(model);
  *created = status ? NULL : model;
  return status;
}

ulna_status ulna_model_create_versioned(int version, const ulna_network *net,
                                        const ulna_options *options, ulna_model **model) {
  return create(&(origin){.network = net}, version, options, model);
}

ulna_status ulna_model_load_versioned(int version, const char *path, const ulna_options *options,
                                      ulna_model **model) {
  return create(&(origin){.path = path}, version, options, model);
}

ulna_status ulna_model_load_memory_versioned(int version, const void *bytes, size_t size,
                                             const ulna_options *options, ulna_model **model) {
  return create(&(origin){.bytes = size ? bytes : "", .size = size}, version, options, model);
}

void ulna_model_destroy(ulna_model *model) {
  if (!model) return;
  region_clear(&model->packed);
  module_destroy(model->module);
  ulna_allocator allocator = model->budget.inner;
  if (!model->options.runtime) ulna_runtime_destroy(model->runtime);
  memory_release(&allocator, model);
}

ulna_status ulna_model_check_files(const ulna_model *model) {
  return module_check_files(model->module, false);
}

const ulna_signature *ulna_model_signature(const ulna_model *model, size_t index) {
  return index < model->module->signatures.count ? &model->signatures[index] : NULL;
}

const char *ulna_model_dimension_name(const ulna_model *model, const ulna_port *port, int axis) {
  const dimension_names *names = port_dimensions(model, port);
  return names && axis >= 0 && axis < port->tensor.shape.rank ? names->axes[axis] : NULL;
}

const ulna_metadata *ulna_model_metadata(const ulna_model *model, size_t index) {
  return index < model->module->metadata.count ? &model->module->metadata.items[index] : NULL;
}

const ulna_network *ulna_model_network(const ulna_model *model, size_t index) {
  const module *m = model->module;
  return index < m->signatures.count ? m->networks.items[m->signatures.items[index].network] : NULL;
}
