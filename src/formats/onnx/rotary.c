/* Rotary position embedding. */
#include "formats/onnx/heads.h"

/* Each pair of a head's values is rotated by an angle that depends on the position. */
typedef struct rotation {
  ulna_id cosines, sines; /* [positions, pairs], or [batch, steps, pairs] without `positions` */
  ulna_id positions;      /* [batch, steps], or ULNA_NONE */
  bool interleaved;       /* a pair is two neighbours, not one value from each half */
} rotation;

static ulna_id rotate(emitter *e, ulna_id x, ulna_id cosine, ulna_id sine, bool interleaved) {
  ulna_id pairs = LIST_OF(e, 0, 0, 0, interleaved ? -1 : 2, interleaved ? 2 : -1);
  int axis = interleaved ? 4 : 3;
  ulna_id parts[] = {NEW, NEW};
  emit_many(e, LAYER_SPLIT, &(layer_params){.split = {axis, true}},
            IDS(reshaped_keeping(e, x, pairs)), parts, 2);
  ulna_id real = minus(e, times(e, parts[0], cosine), times(e, parts[1], sine));
  ulna_id imaginary = plus(e, times(e, parts[0], sine), times(e, parts[1], cosine));
  ulna_id y = stack_along(e, IDS(real, imaginary), axis);
  return reshaped_keeping(e, y, JOIN(e, LIST_OF(e, 0, 0, 0), emit_dim(e, x, 3)));
}

/* `x` has rank 4, with its heads along axis 1 or 2. Values beyond the pairs stay as they are. */
static ulna_id rotate_heads(emitter *e, ulna_id x, int head_axis, const rotation *r) {
  ulna_id tables[] = {r->cosines, r->sines};
  for (int i = 0; i < 2; i++) {
    if (r->positions != ULNA_NONE) tables[i] = emit_gather(e, tables[i], r->positions, 0, NEW);
    tables[i] = emit_unsqueeze(e, tables[i], head_axis, NEW);
  }
  if (known_dim(e, x, 3) == 2 * known_dim(e, r->cosines, -1))
    return rotate(e, x, tables[0], tables[1], r->interleaved);
  ulna_id width = scaled(e, emit_dim(e, r->cosines, -1), 2);
  ulna_id turned = slice_between(e, x, 3, LIST_OF(e, 0), width);
  turned = rotate(e, turned, tables[0], tables[1], r->interleaved);
  return emit_concat(e, IDS(turned, slice_between(e, x, 3, width, LIST_OF(e, INT64_MAX))), 3, NEW);
}

static ulna_id rotate_input(onnx_node *n, rotation r) {
  emitter *e = n->e;
  ulna_id x = onnx_input(n, 0);
  r.interleaved = onnx_flag(n, "interleaved", false);
  int64_t heads = onnx_int(n, "num_heads", 0), pairs = known_dim(e, r.cosines, -1);
  int32_t width = onnx_int(n, "rotary_embedding_dim", 0);
  if (width && !dims_agree(width / 2, pairs))
    return onnx_malformed(n, "rotary_embedding_dim is not twice the width of the tables");
  if (onnx_rank(n, x) != 3) return rotate_heads(e, x, 1, &r);
  /* Without a number of heads, each is as deep as the tables are wide. */
  ulna_id depth = scaled(e, emit_dim(e, r.cosines, -1), 2);
  ulna_id shape = JOIN(e, LIST_OF(e, 0, 0), over(e, emit_dim(e, x, 2), depth), depth);
  x = heads ? heads_unpack(e, x, heads) : reshaped_keeping(e, x, shape);
  return heads_pack(e, rotate_heads(e, x, 2, &r));
}

static ulna_id lower_rotary_embedding(onnx_node *n) {
  return rotate_input(n, (rotation){.cosines = onnx_input(n, 1),
                                    .sines = onnx_input(n, 2),
                                    .positions = onnx_input(n, 3)});
}

static void refuse_runtime_extras(onnx_node *n) {
  if (onnx_float(n, "scale", 1) != 1 || onnx_flag(n, "is_packed_batching", false))
    onnx_refuse(n, "a scale and packed batches are not supported");
}

/* ONNX Runtime's form has its inputs in another order, and may give only the first position. */
static ulna_id lower_runtime_rotary_embedding(onnx_node *n) {
  emitter *e = n->e;
  refuse_runtime_extras(n);
  ulna_id positions = onnx_input(n, 1);
  if (onnx_rank(n, positions) < 2) {
    ulna_id offsets = positions_along(e, onnx_input(n, 0), -2);
    positions = plus(e, spread(e, positions, 1), offsets);
  }
  return rotate_input(
      n,
      (rotation){.cosines = onnx_input(n, 2), .sines = onnx_input(n, 3), .positions = positions});
}

/* Each pair is turned by one of three positions: its token's time, row or column. */
static ulna_id lower_multimodal_rotary_embedding(onnx_node *n) {
  emitter *e = n->e;
  refuse_runtime_extras(n);
  int32_t sections[3] = {0};
  if (!onnx_ints(n, "mrope_section", sections, 3) ||
      !dims_agree((int64_t)sections[0] + sections[1] + sections[2],
                  known_dim(e, onnx_input(n, 2), -1)))
    return onnx_malformed(n, "mrope_section must add up to the width of the tables");
  bool alternate = onnx_flag(n, "mrope_layout", false);
  ulna_id pairs = positions_along(e, onnx_input(n, 2), -1), tables[2];
  for (int i = 0; i < 2; i++) {
    ulna_id all = emit_gather(e, onnx_input(n, 2 + i), onnx_input(n, 1), 0, NEW);
    tables[i] = emit_gather(e, all, emit_int(e, 0), 0, NEW);
    for (int axis = 1; axis < 3; axis++) {
      ulna_id takes = alternate
                          ? combine(e, BINARY_AND,
                                    combine_with(e, BINARY_EQUAL,
                                                 combine_with(e, BINARY_FLOOR_MOD, pairs, 3), axis),
                                    combine_with(e, BINARY_LESS, pairs, 3.0 * sections[axis]))
                          : combine_with(e, BINARY_GREATER_EQUAL, pairs,
                                         (double)sections[0] + (axis - 1) * sections[1]);
      tables[i] = choose(e, takes, emit_gather(e, all, emit_int(e, axis), 0, NEW), tables[i]);
    }
  }
  return rotate_input(n,
                      (rotation){.cosines = tables[0], .sines = tables[1], .positions = ULNA_NONE});
}

const onnx_operator onnx_rotary_operators[] = {
    {"RotaryEmbedding", lower_rotary_embedding, 3, 4},
    {"com.microsoft.RotaryEmbedding", lower_runtime_rotary_embedding, 4, 4},
    {"com.microsoft.MRotaryEmbedding", lower_multimodal_rotary_embedding, 4, 4},
    {0},
};
