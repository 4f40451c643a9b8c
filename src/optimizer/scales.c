/* Converting run-time tensors that have a scale for each channel, by plain elementwise layers. */
#include "optimizer/passes.h"

/* The scales or the zero points of `t`, as floats that broadcast along its axis. */
static ulna_id emit_entries(rewriter *r, const tensor *t, bool scales) {
  tensor list = {.type = ULNA_FLOAT32, .shape = {t->shape.rank - t->quantization.axis}};
  for (int i = 0; i < list.shape.rank; i++)
    list.shape.dims[i] = i ? 1 : (int64_t)t->quantization.count;
  void *data;
  ulna_id id = emit_constant(&r->e, &list, &data);
  for (size_t i = 0; id != ULNA_NONE && i < t->quantization.count; i++)
    ((float *)data)[i] = scales ? scale_of(t, i) : (float)zero_point_of(t, i);
  return id;
}

static bool has_channel_scales(const tensor *t) {
  return type_is_byte(t->type) && has_many_scales(t) && !t->quantization.block &&
         t->shape.rank != ULNA_OPEN &&
         t->shape.dims[t->quantization.axis] == (int64_t)t->quantization.count;
}

static ulna_id emit_reals(rewriter *r, ulna_id x, const tensor *t) {
  x = emit(&r->e, LAYER_CAST, NULL, IDS(x), emit_typed(&r->e, ULNA_FLOAT32));
  x = emit_binary(&r->e, BINARY_SUB, x, emit_entries(r, t, false), NEW);
  return emit_binary(&r->e, BINARY_MUL, x, emit_entries(r, t, true), NEW);
}

/* Converting to int16 rounds, and takes NaN to 0, as quantising does. The last Cast saturates. */
static ulna_id emit_steps(rewriter *r, ulna_id x, ulna_id like) {
  const tensor *t = tensor_of(r, like);
  x = emit_binary(&r->e, BINARY_DIV, x, emit_entries(r, t, true), NEW);
  x = emit(&r->e, LAYER_CONVERT, NULL, IDS(x), emit_typed(&r->e, ULNA_INT16));
  x = emit_cast(&r->e, x, ULNA_FLOAT32);
  x = emit_binary(&r->e, BINARY_ADD, x, emit_entries(r, t, false), NEW);
  return emit(&r->e, LAYER_CAST, NULL, IDS(x), emit_like(&r->e, like));
}

bool spell_out_scales(rewriter *r, const layer *l) {
  if (l->kind != LAYER_CONVERT) return false;
  const tensor *from = tensor_of(r, l->inputs[0]), *to = tensor_of(r, result(l));
  if (has_channel_scales(from) && to->type == ULNA_FLOAT32 && !from->data)
    return replace(r, l, emit_reals(r, l->inputs[0], from));
  return has_channel_scales(to) && from->type == ULNA_FLOAT32 && !from->data &&
         replace(r, l, emit_steps(r, l->inputs[0], result(l)));
}
