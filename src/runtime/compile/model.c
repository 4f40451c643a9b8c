/* Starting a model, and readying its module for the backends. */
#include "runtime/compile/model.h"

#include <string.h>

#include "graph/prune.h"
#include "optimizer/optimizer.h"

ulna_status model_start(const ulna_options *given, const network *net, ulna_model **started) {
  *started = NULL;
  ulna_options options = *given;
  if (net && net->index != 0)
    return bad_argument("a model is made from a whole network, not from a body");
  if (net && !options.runtime) options.runtime = net->module->runtime;
  ulna_allocator allocator = runtime_allocator(options.runtime);
  ulna_model *model = *started = memory_allocate(&allocator, sizeof *model);
  if (!model) return out_of_memory();
  *model = (ulna_model){.options = options, .runtime = options.runtime};
  model->allocator = budget_start(&model->budget, &allocator, options.memory_limit);
  model->packed.allocator = model->allocator;
  if (!options.runtime)
    TRY(ulna_runtime_create(&(ulna_runtime_options){options.threads}, &model->runtime));
  TRY(backend_list_parse(model->runtime, options.backends, &model->backends));
  for (size_t i = 0; options.float16 && i < model->backends.count; i++) {
    const backend **b = &model->backends.items[i];
    if ((*b)->in_halves) *b = (*b)->in_halves(&model->runtime->cpu);
  }
  return NULL;
}

static ulna_status require_input(const network *net, const char *name) {
  for (size_t i = 0; i < net->inputs.count; i++)
    if (strcmp(tensor_at(net, net->inputs.items[i])->name, name) == 0) return NULL;
  return bad_argument("there is no input '%s' to override", name);
}

ulna_status model_prepare(ulna_model *model, bool optimizes, region *scratch) {
  for (const char *const *name = model->options.overridden; name && *name; name++)
    TRY(require_input(model->module->networks.items[0], *name));
  TRY(module_prune(model->module, scratch));
  TRY(model_describe_ports(model, scratch));
  if (!optimizes) return NULL;
  const backend *first = model->backends.items[0];
  optimizer_target target = {.halves = first->computes_halves,
                             .runs_decoders = first->run_directly};
  if (first->byte_type) target.byte_type = first->byte_type(&model->runtime->cpu);
  TRY(optimize_module(model->module, &target));
  return module_prune(model->module, scratch);
}
