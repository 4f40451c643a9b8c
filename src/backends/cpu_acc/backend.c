/* CpuAcc: hands each layer to its family, and keeps the books that fusing needs. */
#include "backends/cpu_acc/acc.h"
#include "backends/cpu_acc/reduction/attention.h"

typedef struct compiled_partition {
  isa isa;
  const acc_layer **rows;
  void **packed;
  int32_t *maker, *first_reader;
} compiled_partition;

static const acc_layer *find_row(layer_kind kind) {
  const acc_layer *const families[] = {
      acc_product_layers,  acc_elementwise_layers, acc_movement_layers, acc_reduction_layers,
      acc_indexing_layers, acc_recurrent_layers,   acc_signal_layers,   acc_vision_layers};
  for (size_t i = 0; i < COUNT_OF(families); i++)
    for (const acc_layer *row = families[i]; row->plan; row++)
      if (row->kind == kind) return row;
  return NULL;
}

static const char *declines(const layer_call *call) {
  const acc_layer *row = find_row(call->layer->kind);
  if (!row) return "it has no vectorised form of this layer";
  return row->declines ? row->declines(call) : NULL;
}

static ulna_type byte_type(isa level) {
  (void)level;
#if defined(__x86_64__)
  return ULNA_UINT8; /* vpdpbusd multiplies unsigned activations by signed weights */
#else
  return ULNA_INT8;
#endif
}

static void index_tensors(const partition *part, compiled_partition *c) {
  const network *net = part->network;
  for (size_t i = 0; i < net->tensors.count; i++) c->maker[i] = c->first_reader[i] = -1;
  for (size_t at = part->end; at-- > part->first;) {
    const layer *l = &net->layers.items[at];
    for (int i = 0; i < l->input_count; i++)
      if (l->inputs[i] != ULNA_NONE) c->first_reader[l->inputs[i]] = (int32_t)at;
    for (int i = 0; i < l->output_count; i++)
      if (l->outputs[i] != ULNA_NONE) c->maker[l->outputs[i]] = (int32_t)at;
  }
}

/* Packed weights that share one block get huge pages, which makes loading several times faster. */
static size_t packed_size_guess(const compile_request *request) {
  const partition *part = &request->partition;
  size_t total = 0;
  for (size_t i = part->first; i < part->end; i++) {
    const layer *l = &part->network->layers.items[i];
    if (l->kind != LAYER_CONV && l->kind != LAYER_TRANSPOSED_CONV && l->kind != LAYER_MAT_MUL)
      continue;
    const tensor *weights = &request->hints[l->inputs[1]];
    size_t size = type_is_float(weights->type) ? ulna_tensor_count(weights) * sizeof(float)
                                               : ulna_tensor_size(weights);
    if (weights->data) total += (size + size / 16) / (size_t)MAX(part->readers[l->inputs[1]], 1);
  }
  return total;
}

static ulna_status compile(const compile_request *request, void **compiled) {
  const partition *part = &request->partition;
  const network *net = part->network;
  region *r = request->region;
  size_t count = part->end - part->first;
  compiled_partition *c = REGION_NEW(r, compiled_partition, 1);
  if (!c) return out_of_memory();
  *c = (compiled_partition){
      request->isa, REGION_NEW(r, const acc_layer *, count), REGION_NEW(r, void *, count),
      REGION_NEW(r, int32_t, net->tensors.count), REGION_NEW(r, int32_t, net->tensors.count)};
  if (!c->rows || !c->packed || !c->maker || !c->first_reader) return out_of_memory();
  compile_request own = *request;
  if (!(own.memos = REGION_NEW(r, const void *, net->tensors.count))) return out_of_memory();
  index_tensors(part, c);
  if (!region_reserve(r, packed_size_guess(request))) return out_of_memory();
  for (size_t i = 0; i < count; i++) {
    const layer *l = &net->layers.items[part->first + i];
    layer_call call = network_call(net, l);
    call.tensors = (tensor *)request->hints;
    c->rows[i] = find_row(l->kind);
    if (c->rows[i]->pack) TRY(layer_blame(l, c->rows[i]->pack(&own, &call, &c->packed[i])));
  }
  *compiled = c;
  return NULL;
}

static ulna_status plan(const partition *part, const void *compiled, schedule *s) {
  const compiled_partition *c = compiled;
  planner p = {s,           part,           c->isa,
               part->first, c->packed,      SCHEDULE_NEW(s, const layer *, part->end - part->first),
               c->maker,    c->first_reader};
  if (!p.absorber) return out_of_memory();
  for (; p.position < part->end; p.position++) {
    size_t i = p.position - part->first;
    const layer *l = &part->network->layers.items[p.position];
    if (p.absorber[i] || layer_is_empty(s, l)) continue;
    if (l->kind == LAYER_TRANSPOSE && attention_absorbs(&p, l)) continue;
    s->layer = l;
    layer_call call = schedule_call(s, l);
    TRY(layer_blame(l, c->rows[i]->plan(&p, &call, c->packed[i])));
    if (s->failed) return out_of_memory();
  }
  return NULL;
}

const backend cpu_acc_backend = {"CpuAcc", isa_name, declines, byte_type, compile, plan};

static size_t index_of(const planner *p, const layer *l) {
  return (size_t)(l - p->partition->network->layers.items) - p->partition->first;
}

const layer *planner_first_reader(const planner *p, ulna_id id) {
  if (p->first_reader[id] < 0) return NULL;
  const layer *l = &p->partition->network->layers.items[p->first_reader[id]];
  return p->absorber[index_of(p, l)] ? NULL : l;
}

const layer *planner_only_reader(const planner *p, ulna_id id) {
  return p->partition->readers[id] == 1 ? planner_first_reader(p, id) : NULL;
}

bool planner_is_ready(const planner *p, ulna_id id) {
  if (p->maker[id] < 0) return true;
  const layer *absorber = p->absorber[(size_t)p->maker[id] - p->partition->first];
  const layer *layers = p->partition->network->layers.items;
  return (absorber ? absorber : &layers[p->maker[id]]) < &layers[p->position];
}

void planner_absorb(planner *p, const layer *l) {
  p->absorber[index_of(p, l)] = &p->partition->network->layers.items[p->position];
}

const void *planner_packed(const planner *p, const layer *l) { return p->packed[index_of(p, l)]; }
