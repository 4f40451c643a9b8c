/* Splitting, scaling and rotating attention heads. */
#include "formats/onnx/heads.h"

#include <math.h>

ulna_id heads_unpack(emitter *e, ulna_id x, int64_t heads) {
  if (heads < 1) return emit_fail(e, bad_model("it needs a positive number of heads"));
  ulna_id depth = combine_with(e, BINARY_DIV, emit_dim(e, x, -1), (double)heads);
  return reshaped_keeping(e, x, JOIN(e, LIST_OF(e, 0, 0, heads), depth));
}

ulna_id heads_pack(emitter *e, ulna_id x) {
  ulna_id width = product_of(e, dims_of(e, x, 2, INT64_MAX));
  return reshaped_keeping(e, x, JOIN(e, LIST_OF(e, 0, 0), width));
}

ulna_id heads_split(emitter *e, ulna_id x, int64_t heads) {
  return emit_transpose(e, heads_unpack(e, x, heads), INT64S(0, 2, 1, 3), NEW);
}

ulna_id heads_join(emitter *e, ulna_id x) {
  return heads_pack(e, emit_transpose(e, x, INT64S(0, 2, 1, 3), NEW));
}

ulna_id over_root_depth(emitter *e, ulna_id x, ulna_id of) {
  ulna_id depth = emit_cast(e, emit_dim(e, of, -1), emitted(e, x).type);
  return over(e, x, apply(e, UNARY_SQRT, depth));
}

ulna_id default_scale(emitter *e, ulna_id query, float *scale) {
  int64_t depth = known_dim(e, query, -1);
  *scale = depth > 0 ? 1 / sqrtf((float)depth) : 1;
  return depth > 0 ? query : over_root_depth(e, query, query);
}

static ulna_id rotate(emitter *e, ulna_id x, ulna_id cosine, ulna_id sine, bool interleaved) {
  ulna_id pairs = LIST_OF(e, 0, 0, 0, interleaved ? -1 : 2, interleaved ? 2 : -1);
  int axis = interleaved ? 4 : 3;
  ulna_id parts[] = {NEW, NEW};
  emit_many(e, LAYER_SPLIT, &(layer_params){.split = {axis, true}},
            IDS(reshaped_keeping(e, x, pairs)), parts, 2);
  ulna_id real = minus(e, times(e, parts[0], cosine), times(e, parts[1], sine));
  ulna_id imaginary = plus(e, times(e, parts[0], sine), times(e, parts[1], cosine));
  ulna_id y =
      emit(e, LAYER_CONCAT, &(layer_params){.concat = {axis, true}}, IDS(real, imaginary), NEW);
  return reshaped_keeping(e, y, JOIN(e, LIST_OF(e, 0, 0, 0), emit_dim(e, x, 3)));
}

ulna_id heads_rotate(emitter *e, ulna_id x, int head_axis, const rotation *r) {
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
