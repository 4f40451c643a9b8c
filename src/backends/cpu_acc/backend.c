/* CpuAcc: hands each layer to its family. */
#include "backends/cpu_acc/attention/cached.h"
#include "backends/cpu_acc/attention/stacks.h"
#include "layers/blocks.h"

typedef struct compiled_partition {
  const cpu_info *cpu;
  bool computes_halves;
  const acc_layer **rows;
  void **packed;
  tensor_index index;
} compiled_partition;

/* Each family lists its layers, and ends with a row of zeros. */
extern const acc_layer acc_attention_layers[], acc_block_layers[], acc_linear_attention_layers[],
    acc_elementwise_layers[], acc_indexing_layers[], acc_movement_layers[], acc_product_layers[],
    acc_recurrent_layers[], acc_reduction_layers[], acc_resize_layers[], acc_signal_layers[],
    acc_vision_layers[];

static const acc_layer *find_row(layer_kind kind) {
  const acc_layer *const families[] = {
      acc_product_layers,   acc_elementwise_layers, acc_movement_layers,
      acc_reduction_layers, acc_indexing_layers,    acc_recurrent_layers,
      acc_signal_layers,    acc_vision_layers,      acc_resize_layers,
      acc_attention_layers, acc_block_layers,       acc_linear_attention_layers};
  for (size_t i = 0; i < COUNT_OF(families); i++)
    for (const acc_layer *row = families[i]; row->plan; row++)
      if (row->traits ? row->traits & layer_def_of(kind)->traits : row->kind == kind) return row;
  return NULL;
}

static const char *declines(const backend *self, const layer_call *call) {
  if (call->layer->kind == LAYER_CACHED_ATTENTION) return cached_attention_declines(call);
  const acc_layer *row = find_row(call->layer->kind);
  if (!row) return "it has no vectorised form of this layer";
  if (!self->computes_halves && is_product(call->layer) && input_of(call, 0)->type == ULNA_FLOAT16)
    return "its float activations are float32";
  return row->declines ? row->declines(call) : NULL;
}

static ulna_type byte_type(const cpu_info *cpu) {
  (void)cpu;
#if defined(__x86_64__)
  return ULNA_UINT8; /* vpdpbusd multiplies unsigned activations by signed weights */
#else
  return ULNA_INT8;
#endif
}

static ulna_status index_tensors(const network *net, region *r, tensor_index *index) {
  size_t count = net->tensors.count;
  *index = (tensor_index){REGION_NEW(r, int32_t, count), REGION_NEW(r, int32_t, count),
                          REGION_NEW(r, int32_t, count), REGION_NEW(r, const void *, count)};
  if (!index->maker || !index->first_reader || !index->joiner || !index->memos)
    return out_of_memory();
  for (size_t i = 0; i < count; i++)
    index->maker[i] = index->first_reader[i] = index->joiner[i] = -1;
  for (size_t at = net->layers.count; at-- > 0;) {
    const layer *l = &net->layers.items[at];
    for (int i = 0; i < l->input_count; i++)
      if (l->inputs[i] != ULNA_NONE) index->first_reader[l->inputs[i]] = (int32_t)at;
    for (int i = 0; l->kind == LAYER_CONCAT && i < l->input_count; i++)
      index->joiner[l->inputs[i]] = MAX(index->joiner[l->inputs[i]], (int32_t)at);
    for (int i = 0; i < l->output_count; i++)
      if (l->outputs[i] != ULNA_NONE) index->maker[l->outputs[i]] = (int32_t)at;
  }
  return NULL;
}

static size_t packed_size(const layer_call *call) {
  bool has_blocks =
      call->layer->kind == LAYER_BLOCK_MAT_MUL || call->layer->kind == LAYER_BLOCK_GATHER;
  if (!has_blocks && !is_product(call->layer)) return 0;
  const tensor *weights = input_of(call, 1);
  size_t element = input_of(call, 0)->type == ULNA_FLOAT16 ? 2 : sizeof(float);
  size_t size = type_is_float(weights->type) ? ulna_tensor_count(weights) * element
                                             : ulna_tensor_size(weights);
  return size + (has_blocks ? ulna_tensor_size(input_of(call, BLOCKS_SCALES)) : size / 16);
}

static ulna_status compile(const compile_request *request, void **compiled) {
  const partition *part = &request->partition;
  const network *net = part->network;
  region *r = request->region;
  size_t count = part->end - part->first;
  compiled_partition *c = REGION_NEW(r, compiled_partition, 1);
  if (!c) return out_of_memory();
  *c = (compiled_partition){.cpu = request->cpu,
                            .computes_halves = request->backend->computes_halves,
                            .rows = REGION_NEW(r, const acc_layer *, count),
                            .packed = REGION_NEW(r, void *, count)};
  if (!c->rows || !c->packed) return out_of_memory();
  if (request->earlier) c->index = ((const compiled_partition *)request->earlier)->index;
  else TRY(index_tensors(net, r, &c->index));
  compile_request own = *request;
  own.memos = c->index.memos;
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
  planner p = {.s = s,
               .partition = part,
               .cpu = c->cpu,
               .computes_halves = c->computes_halves,
               .position = part->first,
               .rows = c->rows,
               .packed = c->packed,
               .absorber = SCHEDULE_NEW(s, const layer *, part->end - part->first),
               .index = &c->index};
  if (!p.absorber) return out_of_memory();
  for (; p.position < part->end; p.position++) {
    size_t i = p.position - part->first;
    const layer *l = &part->network->layers.items[p.position];
    if (p.absorber[i] || layer_is_empty(s, l)) continue;
    if (attention_absorbs(&p, l)) continue;
    s->layer = l;
    layer_call call = schedule_call(s, l);
    TRY(layer_blame(l, c->rows[i]->plan(&p, &call)));
    if (s->failed) return out_of_memory();
  }
  return NULL;
}

static const char *describe(const cpu_info *cpu) { return cpu->level; }

static ulna_status run_directly(layer_call *call, const direct_request *request) {
  return cached_attention_run(call, request->cpu, request->pool, request->described);
}

#define CPU_ACC                                                                                    \
  .name = "CpuAcc", .describe = describe, .declines = declines, .byte_type = byte_type,            \
  .packed_size = packed_size, .compile = compile, .plan = plan,                                    \
  .direct_scratch = cached_attention_scratch, .run_directly = run_directly

static const backend *in_halves(const cpu_info *cpu) {
  static const backend computing_halves = {CPU_ACC, .computes_halves = true};
  return cpu_has(cpu, CPU_NEON_FLOAT16) ? &computing_halves : &cpu_acc_backend;
}

const backend cpu_acc_backend = {CPU_ACC, .in_halves = in_halves};
