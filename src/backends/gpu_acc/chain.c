/* Building chains, and fusing layers into them. */
#include "backends/gpu_acc/chain.h"

#include <string.h>

#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/view.h"
#include "graph/element.h"

chain_builder chain_start(gpu_planner *p, size_t count, size_t row) {
  return (chain_builder){.planner = p, .count = count, .row = row};
}

int chain_add(chain_builder *c, chain_instruction s) {
  c->is_wide |= s.op >= OP_FIRST_WIDE;
  if (c->chain.length == GPU_CHAIN_LENGTH) {
    c->is_full = true;
    return 0;
  }
  gpu_instruction *added = &c->chain.code[c->chain.length];
  added->form = s.op | (unsigned)(s.a << 8 | s.b << 16 | s.c << 24);
  memcpy(added->k, s.k, sizeof s.k);
  return (int)++c->chain.length;
}

int chain_integer(chain_builder *c, int64_t value) {
  c->is_wide |= value != (int32_t)value;
  return CHAIN(c, OP_CONSTANT, .k = {(unsigned)value, (unsigned)(value >> 32)});
}

/* ---- Operands ---- */

static int add_operand(chain_builder *c, const gpu_view *v) {
  c->is_wide |= v->storage >= GPU_U32;
  if (c->operand_count == GPU_CHAIN_OPERANDS) {
    c->is_full = true;
    return 0;
  }
  c->operands[c->operand_count] = *v;
  return c->operand_count++;
}

int chain_load(chain_builder *c, const gpu_view *v) {
  gpu_view loaded = view_fits_walk(v) ? *v : gpu_dense(c->planner, v, v->storage);
  return CHAIN(c, OP_LOAD, add_operand(c, &loaded));
}

void chain_store(chain_builder *c, const gpu_view *v, int value) {
  CHAIN(c, OP_STORE, value, add_operand(c, v));
}

static struct held_tensor *find_held(chain_builder *c, ulna_id id) {
  for (int i = 0; i < c->held_count; i++)
    if (c->held[i].id == id) return &c->held[i];
  return NULL;
}

static void hold(chain_builder *c, struct held_tensor held) {
  if (c->held_count == GPU_MOST_HELD) c->is_full = true;
  else c->held[c->held_count++] = held;
}

void chain_hold(chain_builder *c, ulna_id id, int value) {
  const tensor *t = &c->planner->tensors[id];
  c->is_closed |= type_is_float(t->type) && type_size(t->type) == 2;
  c->is_wide |= gpu_own_storage(t) >= GPU_U32;
  hold(c, (struct held_tensor){id, value, c->planner->facts[id].reads});
}

int chain_read(chain_builder *c, ulna_id id, const ulna_shape *shape) {
  const tensor *t = &c->planner->tensors[id];
  struct held_tensor *held = find_held(c, id);
  if (held) {
    held->reads -= held->reads > 0;
    return held->value;
  }
  if (t->data && ulna_tensor_count(t) == 1 && type_size(t->type) < 8)
    return chain_integer(c, type_is_float(t->type) ? (int32_t)float_bits((float)load_real(t, 0))
                                                   : load_int(t, 0));
  if (ulna_tensor_count(t) != c->count) {
    gpu_view v = gpu_view_of(c->planner, id);
    v = view_broadcast(&v, shape);
    return chain_load(c, &v);
  }
  gpu_view v = gpu_elements_of(c->planner, id);
  int value = chain_load(c, &v);
  hold(c, (struct held_tensor){id, value});
  return value;
}

/* ---- Encodings ---- */

int chain_real(chain_builder *c, const tensor *t, int stored) {
  if (type_is_float(t->type)) return stored;
  c->is_wide |= type_size(t->type) > 2 && zero_point_of(t, 0);
  return CHAIN(c, OP_STEPS, stored,
               .k = {(unsigned)zero_point_of(t, 0), float_bits(scale_of(t, 0))});
}

static int round_into_tensor(chain_builder *c, gpu_op op, const tensor *t, int x, float k,
                             output_range range) {
  int_range limits = quantized_range(t, range.min, range.max);
  int32_t zero_point = zero_point_of(t, 0);
  return CHAIN(c, op, x,
               .k = {float_bits(k), (unsigned)zero_point,
                     float_bits((float)(limits.min - zero_point)),
                     float_bits((float)(limits.max - zero_point))});
}

int chain_from_steps(chain_builder *c, const tensor *t, int steps, float factor,
                     output_range range) {
  return round_into_tensor(c, OP_ROUND, t, steps, factor, range);
}

int chain_from_real(chain_builder *c, const tensor *t, int real, output_range range) {
  if (!type_is_float(t->type))
    return round_into_tensor(c, OP_QUANTIZE, t, real, scale_of(t, 0), range);
  if (is_whole_range(range)) return real;
  return CHAIN(c, OP_CLAMP, real, .k = {float_bits(range.min), float_bits(range.max)});
}

const char *gpu_declines_storing(const tensor *t) {
  return gpu_is_float(t) || gpu_is_steps(t)
             ? NULL
             : "its output is neither float nor has one scale and at most 16 bits";
}

/* ---- Fusing ---- */

static int values_to_store(const chain_builder *c) {
  int count = 0;
  for (int i = 0; i < c->held_count; i++) count += c->held[i].reads > 0;
  return count;
}

static bool try_elementwise(chain_builder *c, const layer_call *call) {
  if (c->is_closed || ulna_tensor_count(output_of(call, 0)) != c->count) return false;
  chain_builder longer = *c;
  chain_lower(&longer, call);
  int stores = values_to_store(&longer);
  if (longer.is_full || longer.is_wide > longer.may_widen ||
      (int)longer.chain.length + stores > GPU_CHAIN_LENGTH ||
      longer.operand_count + stores > GPU_CHAIN_OPERANDS)
    return false;
  *c = longer;
  return true;
}

/* A reshape of a value is another name for it. Any other is a view of memory that is ready. */
static bool try_reshape(chain_builder *c, const layer_call *call) {
  gpu_planner *p = c->planner;
  struct held_tensor *held = find_held(c, call->layer->inputs[0]);
  if (!held || !held->reads) {
    gpu_fail(p, gpu_reshape.plan(p, call));
    return true;
  }
  if (c->held_count == GPU_MOST_HELD || held->reads > 1) return false;
  held->reads = 0;
  chain_hold(c, call->layer->outputs[0], held->value);
  return true;
}

void chain_absorb(chain_builder *c) {
  gpu_planner *p = c->planner;
  for (; p->next < p->partition->given->layer_count && !p->failure; p->next++) {
    layer_call call = gpu_call(p, &p->partition->layers[p->next]);
    const gpu_layer *family = gpu_layer_of(call.layer);
    if (family == &gpu_reshape ? !try_reshape(c, &call)
                               : family != &gpu_elementwise || !try_elementwise(c, &call))
      return;
  }
}

bool chain_ends_in(const chain_builder *c, ulna_id id) {
  if (c->is_closed || values_to_store(c) != 1) return false;
  const struct held_tensor *last = &c->held[c->held_count - 1];
  return last->id == id && last->reads == 1 && last->value == (int)c->chain.length;
}

/* ---- Ending ---- */

static void store_held(chain_builder *c, const struct held_tensor *held) {
  gpu_planner *p = c->planner;
  const tensor *t = &p->tensors[held->id];
  bool halves = p->partition->given->float16 && t->type == ULNA_FLOAT32 &&
                !p->facts[held->id].needs_floats &&
                (c->stores_halves || p->facts[held->id].is_multiplied);
  p->views[held->id] = gpu_memory_for(p, held->id, halves ? GPU_F16 : gpu_own_storage(t));
  chain_store(c, &p->views[held->id], held->value);
}

void chain_end(chain_builder *c, gpu_launch *l, gpu_chain *args) {
  for (int i = 0; i < c->held_count; i++)
    if (c->held[i].reads) store_held(c, &c->held[i]);
  if (c->is_full) gpu_fail(c->planner, over_limit("a layer does not fit a chain"));
  *args = c->chain;
  l->chain = args;
  GPU_PIN(l, args->length);
  for (unsigned i = 0; i < args->length; i++)
    if ((args->code[i].form & UINT8_MAX) == OP_LOOK_UP) GPU_PIN(l, args->code[i].k[0]);
  for (int i = 0; i < c->operand_count; i++)
    gpu_set_operand(c->planner, l, &args->operands[i], &c->operands[i], c->row);
  if (c->is_wide) gpu_define(l, "WIDE", 1);
  gpu_launch_push(c->planner, l);
}

void chain_finish(chain_builder *c, const layer_call *call, int value, gpu_launch *l,
                  gpu_chain *args) {
  chain_hold(c, call->layer->outputs[0], value);
  chain_absorb(c);
  chain_end(c, l, args);
}

void chain_end_alone(chain_builder *c) {
  gpu_launch *l = gpu_launch_start(c->planner, KERNEL_MAP);
  l->args.map.quads = gpu_quads_of(1, c->count);
  l->groups = divide_up(l->args.map.quads.count, l->group);
  chain_end(c, l, &l->args.map.chain);
}
