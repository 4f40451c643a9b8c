/* What the attention operators share. */
#pragma once

#include "formats/onnx/node.h"
#include "layers/cached_attention.h"

/* [batch, steps, heads * depth] as [batch, steps, heads, depth], and back. */
ulna_id heads_unpack(emitter *e, ulna_id x, int64_t heads);
ulna_id heads_pack(emitter *e, ulna_id x);
/* The same as [batch, heads, steps, depth], and back. */
ulna_id heads_split(emitter *e, ulna_id x, int64_t heads);
ulna_id heads_join(emitter *e, ulna_id x);

/* An RMS norm along the last axis. */
ulna_id heads_normalize(emitter *e, ulna_id x, ulna_id scale, float epsilon);

/* `x` over the root of the last dimension of `of`. */
ulna_id over_root_depth(emitter *e, ulna_id x, ulna_id of);
/* Arranges for scores to be divided by the root of the depth: by `scale` if the depth is known, and
 * else in the query that it gives. */
ulna_id default_scale(emitter *e, ulna_id query, float *scale);

/* A mask for the scores: `bias` where a key is `allowed`, and -infinity elsewhere. */
ulna_id heads_allow(emitter *e, ulna_id allowed, ulna_id bias);
/* For each query, whether such a mask leaves it no key. */
ulna_id heads_see_nothing(emitter *e, ulna_id mask);
/* Attention on a query, key, value and mask, which may be ULNA_NONE. Neither a key that the mask
 * hides nor its value reaches the result. */
ulna_id heads_attend(emitter *e, const ulna_id operands[4], float scale);

/* What a CachedAttention layer is made of. */
typedef struct cached_operands {
  ulna_id inputs[CACHED_INPUTS];
  cached_attention_params params;
} cached_operands;

/* The defaults, with the node's inputs `past` and `past` + 1 as the cache. */
cached_operands cached_operands_of(onnx_node *n, int past);
/* Gives the output, and sets the node's next two to the present cache. */
ulna_id heads_attend_cached(onnx_node *n, const cached_operands *c);
