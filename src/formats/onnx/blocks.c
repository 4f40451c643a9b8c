/* Unpacking weights in blocks. */
#include "formats/onnx/blocks.h"

#include "formats/onnx/encoding.h"
#include "layers/blocks.h"

ulna_id onnx_unpack_bytes(onnx_node *n, ulna_id bytes, int bits) {
  emitter *e = n->e;
  if (bits != 4 && bits != 8) return onnx_refuse(n, "%d-bit weights are not supported", bits);
  if (emitted(e, bytes).type != ULNA_UINT8) return onnx_refuse(n, "packed values must be uint8");
  if (bits == 8) return bytes;
  ulna_id pairs = emit(e, LAYER_BITCAST, NULL, IDS(bytes), emit_typed(e, ULNA_UINT4));
  return reshaped(e, pairs,
                  JOIN(e, dims_of(e, bytes, 0, -1), scaled(e, emit_dim(e, bytes, -1), 2)));
}

ulna_id onnx_unpack_zero_points(onnx_node *n, ulna_id bytes, ulna_id scales, int bits) {
  emitter *e = n->e;
  if (bytes == ULNA_NONE) {
    uint8_t middle = bits == 4 ? 8 : 128;
    return emit_values(e, &(tensor){.type = bits == 4 ? ULNA_UINT4 : ULNA_UINT8}, &middle);
  }
  bytes = reshaped(e, bytes, JOIN(e, dims_of(e, scales, 0, -1), LIST_OF(e, -1)));
  ulna_id all = onnx_unpack_bytes(n, bytes, bits);
  if (known_dim(e, all, -1) != ULNA_OPEN && known_dim(e, all, -1) == known_dim(e, scales, -1))
    return all;
  ulna_id used =
      slice_between(e, emit_cast(e, all, ULNA_UINT8), -1, LIST_OF(e, 0), emit_dim(e, scales, -1));
  return emit_cast(e, used, emitted(e, all).type);
}

onnx_blocks onnx_blocks_of(onnx_node *n, ulna_id bytes, ulna_id scales, ulna_id zero_point_bytes,
                           int bits, ulna_shape grid, int32_t block) {
  emitter *e = n->e;
  /* They have to be constants, so they are computed now whatever their size. */
  size_t limit = e->fold_limit;
  e->fold_limit = SIZE_MAX;
  onnx_blocks w = {.scales = emit_reshape(e, scales, grid.dims, grid.rank, NEW), .block = block};
  w.zero_points = onnx_unpack_zero_points(n, zero_point_bytes, w.scales, bits);
  e->fold_limit = limit;
  grid.dims[grid.rank - 1] *= block;
  w.codes = emit_reshape(e, onnx_unpack_bytes(n, bytes, bits), grid.dims, grid.rank, NEW);
  return w;
}

bool onnx_blocks_fit_layers(const emitter *e, const onnx_blocks *w) {
  return (size_t)w->block % GROUP_SIZE == 0 && emitted(e, w->codes).data &&
         emitted(e, w->scales).data && emitted(e, w->zero_points).data;
}

ulna_id onnx_blocks_as_tensor(onnx_node *n, const onnx_blocks *w) {
  tensor codes = emitted(n->e, w->codes);
  encoding code = {.scale = w->scales,
                   .zero_point = w->zero_points,
                   .type = codes.type,
                   .axis = codes.shape.rank - 1,
                   .block = w->block};
  return encoding_weights(n, &code, w->codes);
}
