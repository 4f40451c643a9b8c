/* The rules, by the file that defines them. optimizer.c puts them in order. */
#pragma once

#include "optimizer/rewrite.h"

/* constants.c */
rule refresh_shapes, fold_constants, fold_narrow_constants;
/* identities.c */
rule drop_identity, merge_converts, drop_broadcast;
/* duplicates.c */
rule merge_duplicate;
void start_duplicates(rewriter *r);
/* bodies.c */
rule inline_branch, bind_constants;
void count_calls(module_state *shared, const layer *l);
/* updates.c */
rule recognize_update;
/* shapes.c */
rule fold_known_dims, recognize_matrix_transpose, fix_reshape_sizes;
/* quantized.c */
rule delay_widening, keep_narrow_weights, widen_product, quantize_group, multiply_integers,
    spell_out_blocks;
/* activations.c */
rule name_function, recognize_activation;
/* norms.c */
rule recognize_norm, bound_mean;
/* group_norm.c */
rule recognize_group_norm;
/* attention.c */
rule regroup_mask, recognize_attention;
/* caches.c */
rule measure_cache_by_parts, recognize_cached_attention, omit_unused_rows;
/* layout.c */
rule sink_transpose;
void study_layout(rewriter *r);
/* transposes.c */
rule merge_transposes, transpose_as_reshape, transpose_into_mat_mul, recognize_shuffle;
/* reshapes.c */
rule merge_reshapes, delay_reshape, unflatten_softmax;
/* windows.c */
rule fuse_pad, recognize_dilation;
/* clamps.c */
rule bound_as_clamp, fuse_clamp;
/* affine.c */
rule fuse_affine;
/* pixels.c */
rule halve_earlier, pool_before_product, resize_after_product;
void count_halvings(rewriter *r);
/* order.c */
rule finish_with_product;
/* scales.c */
rule spell_out_scales;
/* halves.c */
rule compute_in_halves;
void choose_halves(rewriter *r);

/* byte_type.c: re-encodes 8-bit activations in place. */
ULNA_MUST_CHECK ulna_status carry_bytes_as(network *net, ulna_type type);

/* ---- What rules in different files share ---- */

/* It has explicit padding of nothing. */
bool is_unpadded(const window *w);

/* Gives one entry of a short list of integers, if that is known though the list may not be. */
bool known_entry(const rewriter *r, ulna_id list, int index, int64_t *value);

/* A Convert to float32 of a quantised or 16-bit float tensor, which loses nothing. */
bool widens(const rewriter *r, const layer *l);

/* Output axis i is input axis from[i]. */
typedef struct permutation {
  int rank;
  int64_t from[ULNA_MAX_RANK];
} permutation;
/* False unless the layer is a Transpose whose permutation is known. */
bool permutation_of(const rewriter *r, const layer *l, permutation *p);
permutation permutation_inverse(const permutation *p);

/* Emits a Transpose, merged with any that makes `x`, and nothing where they cancel. */
ulna_id emit_permuted(rewriter *r, ulna_id x, const permutation *p);
/* The same for the last two axes. */
ulna_id emit_matrix_transpose(rewriter *r, ulna_id x);
