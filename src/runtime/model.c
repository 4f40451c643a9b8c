/* A model's life, from a file or network to something that contexts can run. */
#include "runtime/model.h"

#include "graph/prune.h"
#include "optimizer/optimizer.h"
#include "runtime/precompiled.h"

/* What a model is made from: a network, else a path, else bytes. */
typedef struct origin {
  const network *network;
  const char *path;
  const void *bytes;
  size_t size;
} origin;

ulna_status model_start(const ulna_options *given, const network *net, ulna_model **started) {
  *started = NULL;
  ulna_options options = given ? *given : (ulna_options){0};
  if (net && net->index != 0)
    return bad_argument("a model is made from a whole network, not from a body");
  if (net && !options.runtime) options.runtime = net->module->runtime;
  ulna_allocator allocator = runtime_allocator(options.runtime);
  ulna_model *model = *started = memory_allocate(&allocator, sizeof *model);
  if (!model) return out_of_memory();
  *model = (ulna_model){.observe = options.observe,
                        .observe_user = options.observe_user,
                        .float16 = options.float16,
                        .keep_layers = options.keep_layers,
                        .runtime = options.runtime,
                        .owns_runtime = !options.runtime};
  model->allocator = budget_start(&model->budget, &allocator, options.memory_limit);
  model->packed.allocator = model->allocator;
  if (model->owns_runtime)
    TRY(ulna_runtime_create(&(ulna_runtime_options){options.threads}, &model->runtime));
  return backend_list_parse(model->runtime, options.backends, &model->backends);
}

ulna_status model_prepare(ulna_model *model, bool optimizes, region *scratch) {
  TRY(module_prune(model->module, scratch));
  TRY(model_describe_ports(model, scratch));
  if (!optimizes) return NULL;
  const backend *first = model->backends.items[0];
  optimizer_options options = {0};
  if (first->byte_type) options.byte_type = first->byte_type(model->runtime->isa);
  TRY(optimize_module(model->module, &options));
  return module_prune(model->module, scratch);
}

void model_clear(ulna_model *model) {
  region_clear(&model->packed);
  module_destroy(model->module);
  file_unpin(model->file);
  model->module = NULL;
  model->file = NULL;
  model->is_precompiled = false;
}

/* Takes over the file's mapping, unless the file is precompiled for this model. */
static ulna_status read_file(ulna_model *model, const char *path, mapped_file *file,
                             region *scratch) {
  TRY(model_load_precompiled(model, path, file, scratch));
  if (model->is_precompiled) return NULL;
  TRY(module_create(&model->allocator, model->runtime, &model->module));
  module *m = model->module;
  if (!path) return module_read(m, NULL, *file);
  mapped_file *kept = LIST_PUSH(&m->region, &m->files);
  if (!kept) return out_of_memory();
  *kept = *file;
  *file = (mapped_file){0};
  return module_read(m, path, *kept);
}

static ulna_status read_origin(ulna_model *model, const origin *from, region *scratch) {
  if (from->network)
    return module_clone(from->network->module, &model->allocator, model->runtime, &model->module);
  mapped_file file = {from->bytes, from->size};
  if (from->path) TRY(file_map(from->path, &file));
  ulna_status status = read_file(model, from->path, &file, scratch);
  if (from->path) file_unmap(&file);
  return status;
}

static ulna_status fill(ulna_model *model, const origin *from, region *scratch) {
  TRY(read_origin(model, from, scratch));
  if (model->is_precompiled) return NULL;
  TRY(model_prepare(model, !model->keep_layers, scratch));
  const module *source = from->network ? from->network->module : model->module;
  return model_compile(model, source, &(packed_store){0}, scratch);
}

static ulna_status create(const origin *from, const ulna_options *options, ulna_model **created) {
  ulna_model *model;
  ulna_status status = model_start(options, from->network, &model);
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

ulna_status ulna_model_create(const ulna_network *net, const ulna_options *options,
                              ulna_model **model) {
  return create(&(origin){.network = net}, options, model);
}

ulna_status ulna_model_load(const char *path, const ulna_options *options, ulna_model **model) {
  return create(&(origin){.path = path}, options, model);
}

ulna_status ulna_model_load_memory(const void *bytes, size_t size, const ulna_options *options,
                                   ulna_model **model) {
  return create(&(origin){.bytes = size ? bytes : "", .size = size}, options, model);
}

void ulna_model_destroy(ulna_model *model) {
  if (!model) return;
  model_clear(model);
  ulna_allocator allocator = model->budget.inner;
  if (model->owns_runtime) ulna_runtime_destroy(model->runtime);
  memory_release(&allocator, model);
}

const ulna_signature *ulna_model_signature(const ulna_model *model, size_t index) {
  return index < model->module->signatures.count ? &model->signatures[index] : NULL;
}

const ulna_network *ulna_model_network(const ulna_model *model, size_t index) {
  const module *m = model->module;
  return index < m->signatures.count ? m->networks.items[m->signatures.items[index].network] : NULL;
}
