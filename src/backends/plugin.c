/* Describes partitions to a backend in public terms, and runs each as one step. */
#include "backends/plugin.h"

#include <stdlib.h>

#include "graph/params.h"

static ulna_backend_layer describe_layer(const layer *l, ulna_param *params) {
  const layer_def *def = layer_def_of(l->kind);
  for (size_t i = 0; i < def->param_count; i++)
    params[i] = params_get(NULL, &def->params[i], &l->params);
  return (ulna_backend_layer){
      def->type.name,          l->name, l->inputs,       l->outputs, (size_t)l->input_count,
      (size_t)l->output_count, params,  def->param_count};
}

static const char *declines(const backend *self, const layer_call *call) {
  const plugged_backend *b = (const plugged_backend *)self;
  ulna_param params[MOST_PARAMS];
  ulna_backend_layer described = describe_layer(call->layer, params);
  return b->table->declines(b->state, &described, call->tensors);
}

/* ---- Compiling ---- */

/* The backend sees only the tensors that the partition touches, numbered in the network's order. */
typedef struct plugged_part {
  const ulna_backend *table;
  ulna_partition described;
  ulna_id *origins; /* for each of its tensors, the id in the network */
  void *compiled;
} plugged_part;

static int by_id(const void *a, const void *b) { return *(const ulna_id *)a - *(const ulna_id *)b; }

static ulna_status list_tensors(plugged_part *part, const partition *p, region *r) {
  const layer *first = &p->network->layers.items[p->first], *end = first + (p->end - p->first);
  size_t count = 0;
  for (const layer *l = first; l < end; l++) count += (size_t)(l->input_count + l->output_count);
  ulna_id *ids = part->origins = REGION_NEW(r, ulna_id, count), *next = ids;
  if (!ids) return out_of_memory();
  for (const layer *l = first; l < end; l++) {
    for (int i = 0; i < l->input_count; i++) *next++ = l->inputs[i];
    for (int i = 0; i < l->output_count; i++) *next++ = l->outputs[i];
  }
  qsort(ids, count, sizeof *ids, by_id);
  size_t kept = 0;
  for (size_t i = 0; i < count; i++)
    if (ids[i] != ULNA_NONE && (!kept || ids[kept - 1] != ids[i])) ids[kept++] = ids[i];
  part->described.tensor_count = kept;
  return NULL;
}

/* Replaces a list of the network's ids. False if out of memory. */
static bool renumber(const plugged_part *part, const ulna_id **ids, size_t count, region *r) {
  ulna_id *local = REGION_NEW(r, ulna_id, count);
  for (size_t i = 0; local && i < count; i++) {
    const ulna_id *found =
        bsearch(&(*ids)[i], part->origins, part->described.tensor_count, sizeof *local, by_id);
    local[i] = found ? (ulna_id)(found - part->origins) : ULNA_NONE;
  }
  *ids = local;
  return local;
}

static ulna_status describe_layers(plugged_part *part, const partition *p, region *r) {
  size_t count = part->described.layer_count = p->end - p->first;
  ulna_backend_layer *layers = REGION_NEW(r, ulna_backend_layer, count);
  if (!(part->described.layers = layers)) return out_of_memory();
  for (size_t i = 0; i < count; i++) {
    const layer *l = &p->network->layers.items[p->first + i];
    ulna_param *params = REGION_NEW(r, ulna_param, layer_def_of(l->kind)->param_count);
    if (!params) return out_of_memory();
    layers[i] = describe_layer(l, params);
    if (!renumber(part, &layers[i].inputs, layers[i].input_count, r) ||
        !renumber(part, &layers[i].outputs, layers[i].output_count, r))
      return out_of_memory();
  }
  return NULL;
}

static ulna_status describe_tensors(plugged_part *part, const compile_request *request) {
  ulna_partition *d = &part->described;
  region *r = request->region;
  tensor *tensors = REGION_NEW(r, tensor, d->tensor_count);
  ulna_id *inputs = REGION_NEW(r, ulna_id, d->tensor_count);
  ulna_id *outputs = REGION_NEW(r, ulna_id, d->tensor_count);
  struct usage {
    int32_t reads;
    bool is_made;
  } *uses = REGION_NEW(r, struct usage, d->tensor_count);
  d->copied = REGION_NEW(r, bool, d->tensor_count);
  if (!tensors || !inputs || !outputs || !uses || !d->copied) return out_of_memory();
  for (size_t at = 0; at < d->layer_count; at++) {
    const ulna_backend_layer *l = &d->layers[at];
    for (size_t i = 0; i < l->input_count; i++)
      if (l->inputs[i] != ULNA_NONE) uses[l->inputs[i]].reads++;
    for (size_t i = 0; i < l->output_count; i++)
      if (l->outputs[i] != ULNA_NONE) uses[l->outputs[i]].is_made = true;
  }
  for (ulna_id id = 0; (size_t)id < d->tensor_count; id++) {
    ulna_id origin = part->origins[id];
    tensors[id] = *tensor_at(request->partition.network, origin);
    if (!tensors[id].data) tensors[id].shape = request->hints[origin].shape;
    if (!uses[id].is_made && !tensors[id].data) inputs[d->input_count++] = id;
    if (uses[id].is_made && request->partition.readers[origin] > uses[id].reads)
      outputs[d->output_count++] = id;
  }
  d->tensors = tensors;
  d->inputs = inputs;
  d->outputs = outputs;
  return NULL;
}

static ulna_status compile(const compile_request *request, void **compiled) {
  const plugged_backend *b = (const plugged_backend *)request->backend;
  region *r = request->region;
  plugged_part *part = *compiled = REGION_NEW(r, plugged_part, 1);
  if (!part) return out_of_memory();
  part->table = b->table;
  ulna_partition *d = &part->described;
  *d = (ulna_partition){.float16 = request->float16, .allocator = r->allocator};
  TRY(list_tensors(part, &request->partition, r));
  TRY(describe_layers(part, &request->partition, r));
  TRY(describe_tensors(part, request));
  TRY(status_prefix(b->table->compile(b->state, d, &part->compiled), "%s", b->table->name));
  if (!region_own(r, b->table->release_compiled, part->compiled)) return out_of_memory();
  for (const ulna_backend_layer *l = d->layers; l < d->layers + d->layer_count; l++)
    for (size_t i = 0; i < l->input_count; i++)
      if (l->inputs[i] != ULNA_NONE && d->copied[l->inputs[i]])
        request->consumed(request->user, part->origins[l->inputs[i]]);
  return NULL;
}

/* ---- Planning and running ---- */

typedef struct plugged_run {
  const ulna_backend *table;
  void *plan;
  const void **inputs;
  void **outputs;
} plugged_run;

static ulna_status run_timed(void *args, double *seconds) {
  const plugged_run *a = args;
  ulna_status status = a->table->run(a->plan, a->inputs, a->outputs, seconds);
  return status ? status_prefix(status, "%s", a->table->name) : NULL;
}

static ulna_status describe_steps(const partition *p, const ulna_backend_plan *made, schedule *s) {
  step_parts *parts = SCHEDULE_NEW(s, step_parts, 1);
  step *steps = SCHEDULE_NEW(s, step, made->step_count);
  double *seconds = SCHEDULE_NEW(s, double, made->step_count);
  if (!parts || !steps || !seconds) return out_of_memory();
  for (size_t i = 0; i < made->step_count; i++) {
    const ulna_backend_step *given = &made->steps[i];
    steps[i] = (step){given->kernel, .multiply_adds = given->multiply_adds, .bytes = given->bytes,
                      .layer = &p->network->layers.items[MIN(p->first + given->layer, p->end - 1)]};
  }
  *parts = (step_parts){run_timed, steps, seconds, made->step_count};
  schedule_last(s)->parts = parts;
  return NULL;
}

static ulna_status plan(const partition *p, const void *compiled, schedule *s) {
  const plugged_part *part = compiled;
  const ulna_partition *d = &part->described;
  tensor *tensors = SCHEDULE_NEW(s, tensor, d->tensor_count);
  const void **inputs = SCHEDULE_NEW(s, const void *, d->input_count);
  void **outputs = SCHEDULE_NEW(s, void *, d->output_count);
  s->layer = &p->network->layers.items[p->first];
  plugged_run *a = schedule_step(s, (step){"partition"}, sizeof *a);
  if (!a || !tensors || !inputs || !outputs) return out_of_memory();
  for (size_t i = 0; i < d->tensor_count; i++) tensors[i] = s->tensors[part->origins[i]];
  ulna_backend_plan made = {0};
  TRY(status_prefix(part->table->plan(part->compiled, tensors, &made), "%s", part->table->name));
  if (!region_own(s->region, part->table->release_plan, made.state)) return out_of_memory();
  *a = (plugged_run){part->table, made.state, inputs, outputs};
  for (size_t i = 0; i < d->input_count; i++)
    schedule_use(s, &inputs[i], part->origins[d->inputs[i]]);
  for (size_t i = 0; i < d->output_count; i++)
    schedule_use(s, &outputs[i], part->origins[d->outputs[i]]);
  return describe_steps(p, &made, s);
}

static ulna_status run_directly(layer_call *call, const direct_request *request) {
  const plugged_backend *b = (const plugged_backend *)request->backend;
  ulna_param params[MOST_PARAMS];
  ulna_backend_layer described = describe_layer(call->layer, params);
  request->described->kernel = "cached attention";
  ulna_status status =
      b->table->run_layer(b->state, &described, call->tensors, call->page_rows, request->is_timed);
  return status ? status_prefix(status, "%s", b->table->name) : NULL;
}

plugged_backend plugged_backend_of(const ulna_backend *table) {
  bool has_buffers = table->version >= 2 && table->create_buffer && table->release_buffer;
  return (plugged_backend){{table->name, .declines = declines, .compile = compile, .plan = plan,
                            .run_directly = has_buffers && table->run_layer ? run_directly : NULL,
                            .is_remote = true, .has_buffers = has_buffers},
                           table};
}

/* ---- Buffers ---- */

ulna_status backend_create_buffer(const backend *b, const ulna_buffer_request *request,
                                  void **address) {
  const plugged_backend *plugged = (const plugged_backend *)b;
  return status_prefix(plugged->table->create_buffer(plugged->state, request, address), "%s",
                       b->name);
}

void backend_release_buffer(const backend *b, void *address) {
  const plugged_backend *plugged = (const plugged_backend *)b;
  plugged->table->release_buffer(plugged->state, address);
}

void *backend_opencl_context(const backend *b) {
  const plugged_backend *plugged = (const plugged_backend *)b;
  return plugged->table->opencl_context ? plugged->table->opencl_context(plugged->state) : NULL;
}
