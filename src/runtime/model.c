/* A model's life, from a file or network to something that contexts can run. */
#include "runtime/model.h"

#include "optimizer/optimizer.h"

/* What a model is made from: a network, else a path, else bytes. */
typedef struct origin {
  const network *network;
  const char *path;
  const void *bytes;
  size_t size;
} origin;

static ulna_status optimize(ulna_model *model, const backend *first, region *scratch,
                            network_facts **facts) {
  optimizer_options options = {0};
  if (first->byte_type) options.byte_type = first->byte_type(model->runtime->isa);
  TRY(optimize_module(model->module, &options));
  return module_prune(model->module, scratch, facts);
}

static ulna_status build(ulna_model *model, const module *source, const backend_list *backends,
                         bool keep_layers, region *scratch) {
  network_facts *facts;
  TRY(module_prune(model->module, scratch, &facts));
  TRY(model_describe_ports(model, scratch));
  if (!keep_layers) TRY(optimize(model, backends->items[0], scratch, &facts));
  return model_compile(model, backends, facts, source, scratch);
}

static ulna_status fill(ulna_model *model, const origin *from, const ulna_options *options) {
  backend_list backends;
  TRY(backend_list_parse(model->runtime, options->backends, &backends));
  if (from->network) {
    TRY(module_clone(from->network->module, &model->allocator, model->runtime, &model->module));
  } else {
    TRY(module_create(&model->allocator, model->runtime, &model->module));
    TRY(module_read(model->module, from->path, from->bytes, from->size));
  }
  const module *source = from->network ? from->network->module : model->module;
  region scratch = {.allocator = model->allocator};
  uint64_t mode = float_mode_flush(); /* folding and packing round as a run does */
  ulna_status status = build(model, source, &backends, options->keep_layers, &scratch);
  float_mode_restore(mode);
  region_clear(&scratch);
  return from->path ? status_prefix(status, "%s", from->path) : status;
}

static ulna_status create(const origin *from, const ulna_options *given, ulna_model **created) {
  *created = NULL;
  ulna_options options = given ? *given : (ulna_options){0};
  if (from->network && from->network->index != 0)
    return bad_argument("a model is made from a whole network, not from a body");
  if (from->network && !options.runtime) options.runtime = from->network->module->runtime;
  ulna_allocator allocator = runtime_allocator(options.runtime);
  ulna_model *model = memory_allocate(&allocator, sizeof *model);
  if (!model) return out_of_memory();
  *model = (ulna_model){.observe = options.observe,
                        .observe_user = options.observe_user,
                        .float16 = options.float16,
                        .runtime = options.runtime,
                        .owns_runtime = !options.runtime};
  model->allocator = budget_start(&model->budget, &allocator, options.memory_limit);
  model->packed.allocator = model->allocator;
  ulna_status status = NULL;
  if (model->owns_runtime)
    status = ulna_runtime_create(&(ulna_runtime_options){options.threads}, &model->runtime);
  if (!status) status = budget_explain(&model->budget, fill(model, from, &options));
  if (status) ulna_model_destroy(model);
  else *created = model;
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
  region_clear(&model->packed);
  module_destroy(model->module);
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
