/* The order of the passes. */
#include "optimizer/optimizer.h"

#include "graph/prune.h"
#include "optimizer/passes.h"

#define RULES(...) ((rule *const[]){__VA_ARGS__, NULL})
#define TIDYING                                                                                    \
  drop_identity, merge_converts, merge_reshapes, merge_transposes, fold_known_dims,                \
      fix_reshape_sizes, inline_branch, merge_duplicate

/* Narrow constants stay narrow until the products have had the chance to take them as they are. */
static const pass quantized_passes[] = {
    {RULES(transpose_into_mat_mul)}, /* before a Transpose of weights is folded into a copy */
    {RULES(refresh_shapes, fold_narrow_constants, delay_widening, recognize_matrix_transpose,
           TIDYING),
     start_duplicates},
    {RULES(bind_constants, keep_narrow_weights, bound_as_clamp, name_function, quantize_group)},
    {RULES(multiply_integers)},
};

static const pass structure_passes[] = {
    {RULES(refresh_shapes, fold_constants, drop_broadcast, unflatten_softmax, name_function,
           bound_as_clamp, TIDYING),
     start_duplicates},
    {RULES(recognize_activation, recognize_norm, recognize_group_norm, regroup_mask,
           recognize_attention, recognize_shuffle, recognize_dilation, recognize_update,
           bind_constants)},
    {RULES(merge_transposes, sink_transpose), study_layout},
    {RULES(refresh_shapes, fold_constants, transpose_as_reshape, bound_mean, TIDYING),
     start_duplicates},
    {RULES(merge_reshapes, fuse_pad, fuse_affine, fuse_clamp, delay_reshape,
           transpose_into_mat_mul)},
    {RULES(halve_earlier, pool_before_product, resize_after_product), count_halvings},
};

static const pass blocks_pass = {RULES(spell_out_blocks)};

static const pass cache_passes[] = {
    {RULES(measure_cache_by_parts)},
    {RULES(recognize_cached_attention, omit_unused_rows)},
};

static const pass last_pass = {RULES(refresh_shapes, fold_constants, spell_out_scales,
                                     widen_product, finish_with_product, TIDYING),
                               start_duplicates};

static const pass half_passes[] = {
    {RULES(compute_in_halves), choose_halves},
    {RULES(fold_constants, merge_converts, merge_duplicate), start_duplicates},
};

static ulna_status run_passes(network *net, const pass *passes, size_t count,
                              module_state *shared) {
  for (size_t i = 0; i < count; i++) TRY(rewrite_network(net, &passes[i], shared));
  return NULL;
}

static ulna_status optimize_network(network *net, const optimizer_target *target,
                                    module_state *shared) {
  TRY(network_sweep(net)); /* a holder may have made constants of a body's inputs */
  if (!target->runs_decoders) TRY(rewrite_network(net, &blocks_pass, shared));
  TRY(run_passes(net, quantized_passes, COUNT_OF(quantized_passes), shared));
  TRY(run_passes(net, structure_passes, COUNT_OF(structure_passes), shared));
  if (target->runs_decoders) TRY(run_passes(net, cache_passes, COUNT_OF(cache_passes), shared));
  if (type_is_byte(target->byte_type)) TRY(carry_bytes_as(net, target->byte_type));
  TRY(rewrite_network(net, &last_pass, shared));
  return run_passes(net, half_passes, target->halves ? COUNT_OF(half_passes) : 0, shared);
}

/* The allowances are in proportion to the module, and enough to widen and scale every constant. */
static void survey(const module *m, module_state *shared) {
  for (size_t i = 0; i < m->signatures.count; i++)
    shared->callers[m->signatures.items[i].network]++;
  for (size_t i = 0; i < m->networks.count; i++) {
    const network *net = m->networks.items[i];
    shared->layers += 8 * net->layers.count;
    for (size_t k = 0; k < net->layers.count; k++) count_calls(shared, &net->layers.items[k]);
    for (size_t k = 0; k < net->tensors.count; k++)
      if (net->tensors.items[k].data)
        shared->bytes =
            size_add(shared->bytes, size_multiply(ulna_tensor_size(&net->tensors.items[k]), 16));
  }
}

/* The networks that can run. A body joins once its holder is optimised and still needs it. */
typedef struct worklist {
  int32_t *indices;
  bool *listed;
  size_t count;
} worklist;

static void enlist(worklist *w, int32_t index) {
  if (!w->listed[index]) w->indices[w->count++] = index;
  w->listed[index] = true;
}

static void enlist_bodies(worklist *w, const network *net) {
  int32_t bodies[MAX_BODIES];
  for (size_t i = 0; i < net->layers.count; i++)
    for (int k = layer_bodies(&net->layers.items[i], bodies); k-- > 0;) enlist(w, bodies[k]);
}

ulna_status optimize_module(module *m, const optimizer_target *target) {
  size_t count = m->networks.count;
  worklist w = {REGION_NEW(&m->region, int32_t, count), REGION_NEW(&m->region, bool, count)};
  module_state shared = {(size_t)16 << 20, 1024, REGION_NEW(&m->region, size_t, count)};
  if (!w.indices || !w.listed || !shared.callers) return out_of_memory();
  survey(m, &shared);
  for (size_t i = 0; i < m->signatures.count; i++) enlist(&w, m->signatures.items[i].network);
  for (size_t i = 0; i < w.count; i++) {
    network *net = m->networks.items[w.indices[i]];
    TRY(optimize_network(net, target, &shared));
    enlist_bodies(&w, net);
  }
  module_collect(m);
  return NULL;
}
