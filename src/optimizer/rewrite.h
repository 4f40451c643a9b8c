/* The rewriting core that every pass shares.
 *
 * A pass visits a network's layers in order and offers each to its rules. A rule looks back at the
 * layers that make the inputs, which are already rewritten, emits new layers and names the tensors
 * that replace the outputs. It changes nothing that exists, so other readers are never harmed, and
 * what it leaves unread is swept away after the pass. */
#pragma once

#include "layers/common.h"
#include "layers/emit.h"

/* What all passes over a module share. */
typedef struct module_state {
  /* What they may still spend, so that no model makes them grow it without bound. */
  size_t bytes;    /* of new constants */
  size_t layers;   /* copied out of bodies */
  size_t *callers; /* for each network, no fewer than the layers and signatures that run it */
} module_state;

typedef struct tensor_facts {
  int32_t maker; /* the layer's position plus one, or 0 */
  int32_t readers;
  ulna_id replacement;
  uint32_t note; /* the pass's own */
} tensor_facts;

typedef struct rewriter {
  emitter e;
  network *net;
  module_state *shared;
  region scratch; /* lasts for the pass */
  LIST(tensor_facts) facts;
  struct layer_set *seen; /* see merge_duplicate */
  bool repeat;            /* set by a rule whose new layers this pass must visit too */
} rewriter;

/* True if it replaced the layer. If not, or if a layer that it emitted was refused, all that it
 * emitted is undone: a rule may leave the layers' own checks to decide whether it applies. */
typedef bool rule(rewriter *r, const layer *l);

typedef struct pass {
  rule *const *rules;         /* tried in order, up to a NULL */
  void (*study)(rewriter *r); /* sees the whole network first; may be NULL */
} pass;

ULNA_MUST_CHECK ulna_status rewrite_network(network *net, const pass *p, module_state *shared);

/* ---- Looking back. These take ULNA_NONE, and what they point to lasts for the pass. ---- */

const tensor *tensor_of(const rewriter *r, ulna_id id);
static inline const ulna_shape *shape_of(const rewriter *r, ulna_id id) {
  return &tensor_of(r, id)->shape;
}
static inline int rank_of(const rewriter *r, ulna_id id) { return shape_of(r, id)->rank; }

/* ULNA_NONE if the input is left out or there is no layer. */
static inline ulna_id operand(const layer *l, int index) {
  return l && index < l->input_count ? l->inputs[index] : ULNA_NONE;
}
static inline ulna_id result(const layer *l) { return l->output_count ? l->outputs[0] : ULNA_NONE; }

/* The layer that makes a tensor, or NULL. */
const layer *maker(const rewriter *r, ulna_id id);
const layer *made_by(const rewriter *r, ulna_id id, layer_kind kind);
/* The operand, if the tensor is this function of one. */
ulna_id unary_operand(const rewriter *r, ulna_id id, unary_op op);
/* True if just one operand or network output is this tensor, so a rewrite leaves it unread. */
bool read_once(const rewriter *r, ulna_id id);

/* Reshape and its kin, which keep the elements, their order and their encoding. */
static inline bool is_reshape(const layer *l) {
  return l && layer_has(l, VIEW) && layer_has(l, MOVES);
}
/* A Binary layer with this operation, no fused clamp and no `shape`. */
bool is_binary(const layer *l, binary_op op);
static inline input_rounding *rounding_in(layer *l) {
  if (l->kind == LAYER_MAT_MUL) return &l->params.mat_mul.rounding;
  return l->kind == LAYER_CONV ? &l->params.conv.rounding : &l->params.transposed_conv.rounding;
}
/* The layer that makes `id`, looking through one reshape, if a rewrite would leave both unread. */
typedef struct fusion_target {
  const layer *layer, *reshape;
} fusion_target;
fusion_target fusion_target_of(const rewriter *r, ulna_id id);

/* The fused clamp among these parameters, or NULL if the kind has none. */
output_range *range_in(layer_kind kind, layer_params *params);

/* The real value of a constant with one element, or NaN. */
double scalar_value(const rewriter *r, ulna_id id);
/* For a Binary layer with one such constant, which does not raise the other operand's rank: gives
 * that operand. The constant comes second unless the operation commutes. */
ulna_id with_scalar(const rewriter *r, const layer *l, double *value);
/* Whether a factor is near enough to 1 that applying it at another point of a formula takes no
 * ordinary value out of float32's range. */
static inline bool is_mild_factor(double factor) {
  return fabs(factor) >= 0x1p-20 && fabs(factor) <= 0x1p20;
}
/* Reads a constant list of integers. */
bool constant_ints(const rewriter *r, ulna_id id, int_list *list);
/* True for a constant list that holds this value alone. */
bool all_equal(const rewriter *r, ulna_id id, int64_t value);

/* ---- Replacing ---- */

/* Records a failure if it returns NULL. */
void *rewriter_array(rewriter *r, size_t count, size_t size);
/* Takes `amount` out of an allowance if that much is left. */
static inline bool spend(size_t *left, size_t amount) {
  if (amount > *left) return false;
  *left -= amount;
  return true;
}

/* A rule's last step. Each replacement has its output's values. Returns false for one with another
 * encoding, for ULNA_NONE, or after an error. */
bool replace(rewriter *r, const layer *l, ulna_id replacement);
bool replace_all(rewriter *r, const layer *l, const ulna_id *replacements);
/* After that, a rule may replace the one output of an earlier layer too, if it has left all that
 * read it so far unread. That layer then writes `spare`, a new tensor like it, until it is swept
 * away. */
void replace_earlier(rewriter *r, ulna_id id, ulna_id replacement, ulna_id spare);

/* A copy of a layer that a rule may edit, with a place for every optional input. Its outputs are
 * NEW. NULL after an error. */
layer *draft(rewriter *r, const layer *l);
/* Emits a draft whose outputs are encoded like `like` or, for ULNA_NONE, as the layer decides.
 * Returns the first. */
ulna_id emit_draft(rewriter *r, layer *d, ulna_id like);
/* Emits a layer again on another first input. */
ulna_id emit_on(rewriter *r, const layer *l, ulna_id input, ulna_id like);
/* Emits a draft of the target, and its reshape, in place of `l`. */
bool replace_with_fused(rewriter *r, const layer *l, fusion_target target, layer *d);
/* `x` in this shape, which may have one open dimension. */
ulna_id emit_shaped(rewriter *r, ulna_id x, const ulna_shape *shape);
/* True if emit_shaped can give this shape. */
bool shape_is_expressible(const ulna_shape *shape);
