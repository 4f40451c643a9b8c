/* The scales and zero points that ONNX gives beside a tensor, and Ulna keeps in it. */
#pragma once

#include "formats/onnx/node.h"

typedef struct encoding {
  ulna_id scale;      /* ULNA_NONE for 1 */
  ulna_id zero_point; /* ULNA_NONE for 0 */
  ulna_type type;     /* of the integers */
  int axis, block;    /* where there are several scales */
} encoding;

/* From a node's inputs, either of which may be left out. The zero point's type overrides `type`. */
encoding encoding_of(onnx_node *n, int scale, int zero_point, ulna_type type, int axis);

/* True if it is constant, and a tensor can carry it. */
bool encoding_is_fixed(const emitter *e, const encoding *code);
/* A tensor with a fixed encoding, for a layer to write. */
ulna_id encoding_output(onnx_node *n, const encoding *code);
/* The integers of `x` with a fixed encoding: `x` itself, if it has that one. */
ulna_id encoding_attach(onnx_node *n, const encoding *code, ulna_id x);

/* Weights for a product: quantised if their encoding is fixed, and else dequantised to floats. */
ulna_id encoding_weights(onnx_node *n, const encoding *code, ulna_id x);

/* With a fixed encoding these are a Convert layer, and else arithmetic. */
ulna_id encoding_dequantize(onnx_node *n, const encoding *code, ulna_id x);
ulna_id encoding_quantize(onnx_node *n, const encoding *code, ulna_id real);
/* The int32 distances of `x` from its zero point. */
ulna_id encoding_steps(onnx_node *n, const encoding *code, ulna_id x);
