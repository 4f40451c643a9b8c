/* Giving each layer to a backend, and having the backends compile their parts. */
#include "runtime/constants.h"
#include "runtime/model.h"

enum { MOST_LISTED = 12 };

typedef struct compiler {
  ulna_model *model;
  const backend_list *backends;
  region *scratch;
  size_t refused;       /* layers that every backend declines */
  const char *refusals; /* a line on each of the first */
  thread_pool *pool;
  constant_table constants;
  const segment *segment; /* that is being compiled */
} compiler;

/* ---- Assigning ---- */

static ulna_status assign_layer(compiler *c, const network *net, layer *l) {
  layer_call call = network_call(net, l);
  const char *type = layer_def_of(l->kind)->type.name;
  for (size_t i = 0; i < c->backends->count; i++) {
    const backend *b = c->backends->items[i];
    const char *reason = b->declines(&call);
    if (!reason) {
      l->backend = b->name;
      return NULL;
    }
    if (!l->fallback) l->fallback = reason;
    runtime_log(c->model->runtime, ULNA_LOG_INFO, "%s declines %s layer '%s': %s", b->name, type,
                l->name, reason);
  }
  if (c->refused++ >= MOST_LISTED) return NULL;
  c->refusals = region_format(c->scratch, "%s\n  %s layer '%s': %s declines it: %s", c->refusals,
                              type, l->name, c->backends->items[0]->name, l->fallback);
  return c->refusals ? NULL : out_of_memory();
}

static ulna_status make_programs(compiler *c, const network_facts *facts, tensor *const *hints) {
  module *m = c->model->module;
  if (!(c->model->programs = REGION_NEW(&m->region, program, m->networks.count)))
    return out_of_memory();
  layer_place **places;
  TRY(module_order(m, facts, hints, c->scratch, &places));
  for (size_t n = 0; n < m->networks.count; n++) {
    network *net = m->networks.items[n];
    for (size_t i = 0; i < net->layers.count; i++) {
      layer *l = &net->layers.items[i];
      l->backend = l->fallback = NULL;
      if (places[n][i].role == ROLE_BACKEND) TRY(assign_layer(c, net, l));
    }
    TRY(program_build(net, places[n], c->model->observe != NULL, c->scratch,
                      &c->model->programs[n]));
  }
  if (!c->refused) return NULL;
  return unsupported("the chosen backends cannot run %zu layer%s; add CpuRef to the list%s%s",
                     c->refused, c->refused > 1 ? "s" : "", c->refusals,
                     c->refused > MOST_LISTED ? "\n  ..." : "");
}

/* ---- Compiling ---- */

/* NULL on failure. */
static int32_t *count_readers(const segment *seg, region *r) {
  const network *net = &seg->net;
  int32_t *readers = REGION_NEW(r, int32_t, net->tensors.count);
  if (!readers) return NULL;
  for (size_t i = 0; i < net->outputs.count; i++) readers[net->outputs.items[i]]++;
  for (size_t at = 0; at < net->layers.count; at++) {
    const layer *l = &net->layers.items[at];
    for (int i = 0; i < l->input_count && !layer_has(l, READS_SHAPE_ONLY); i++)
      if (l->inputs[i] != ULNA_NONE) readers[l->inputs[i]]++;
  }
  return readers;
}

static void consumed(void *user, ulna_id id) {
  compiler *c = user;
  constants_consume(&c->constants, tensor_at(&c->segment->net, id)->data);
}

static const backend *backend_of(const compiler *c, const layer *l) {
  size_t i = 0;
  while (c->backends->items[i]->name != l->backend) i++;
  return c->backends->items[i];
}

static const void *last_compiled(const segment *seg, const compiled_part *part) {
  for (const compiled_part *before = part; before > seg->parts.items;)
    if ((--before)->backend == part->backend) return before->compiled;
  return NULL;
}

static ulna_status compile_segment(compiler *c, segment *seg, const tensor *network_hints) {
  const network *net = &seg->net;
  region *r = &c->model->packed;
  int32_t *readers = count_readers(seg, r);
  tensor *hints = region_data(c->scratch, net->tensors.count * sizeof *hints);
  if (!readers || !hints) return out_of_memory();
  for (size_t i = 0; i < net->tensors.count; i++) hints[i] = network_hints[seg->origins[i]];
  c->segment = seg;
  for (size_t first = 0, end = 1; first < seg->backend_count; first = end++) {
    const layer *layers = net->layers.items;
    while (end < seg->backend_count && layers[end].backend == layers[first].backend) end++;
    compiled_part *part = LIST_PUSH(r, &seg->parts);
    if (!part) return out_of_memory();
    *part = (compiled_part){backend_of(c, &layers[first]), {net, first, end, readers}};
    compile_request request = {.partition = part->partition,
                               .region = r,
                               .hints = hints,
                               .isa = c->model->runtime->isa,
                               .float16 = c->model->float16,
                               .pool = c->pool,
                               .consumed = consumed,
                               .user = c,
                               .earlier = last_compiled(seg, part)};

    if (part->backend->compile) TRY(part->backend->compile(&request, &part->compiled));
  }
  return NULL;
}

static ulna_status compile_programs(compiler *c, tensor *const *hints) {
  for (size_t n = 0; n < c->model->module->networks.count; n++) {
    const program *p = &c->model->programs[n];
    for (size_t i = 0; i < p->stages.count; i++)
      if (p->stages.items[i].role == ROLE_BACKEND)
        TRY(compile_segment(c, p->stages.items[i].segment, hints[n]));
  }
  return NULL;
}

ulna_status model_compile(ulna_model *model, const backend_list *backends,
                          const network_facts *facts, const module *source, region *scratch) {
  compiler c = {model, backends, scratch, .refusals = ""};
  tensor **hints;
  TRY(model_hints(model, scratch, &hints));
  TRY(make_programs(&c, facts, hints));
  TRY(constants_list(model->module, source, model->programs, scratch, &c.constants));
  c.pool = pool_enter(model->runtime->pool);
  ulna_status status = compile_programs(&c, hints);
  pool_leave(c.pool);
  return status ? status : constants_settle(&c.constants);
}
