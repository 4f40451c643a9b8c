/* Weights in blocks, as ONNX Runtime's operators pack them into bytes. */
#pragma once

#include "formats/onnx/node.h"

/* The accuracy_level that lets a product round its input to 8 bits. */
#define INT8_ACCURACY 4

/* Bytes as the 4- or 8-bit integers that they pack along their last axis. */
ulna_id onnx_unpack_bytes(onnx_node *n, ulna_id bytes, int bits);
/* One for each of `scales`. Each row is padded to whole bytes, and the default is the middle. */
ulna_id onnx_unpack_zero_points(onnx_node *n, ulna_id bytes, ulna_id scales, int bits);

/* The operands that BlockMatMul takes. */
typedef struct onnx_blocks {
  ulna_id codes, scales, zero_points;
  int32_t block;
} onnx_blocks;

/* The scales get the shape `grid`, and the codes `block` times its last dimension. */
onnx_blocks onnx_blocks_of(onnx_node *n, ulna_id bytes, ulna_id scales, ulna_id zero_point_bytes,
                           int bits, ulna_shape grid, int32_t block);
/* Whether BlockMatMul and BlockGather run them well. */
bool onnx_blocks_fit_layers(const emitter *e, const onnx_blocks *w);
/* The same weights for any other layer: quantised if they can be, and else float. */
ulna_id onnx_blocks_as_tensor(onnx_node *n, const onnx_blocks *w);
