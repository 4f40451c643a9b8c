/* Einsum, as transposes, sums and matrix products, from left to right. */
#include <string.h>

#include "formats/onnx/node.h"

/* A label is a number below 64. The axes under an ellipsis come first, aligned at their end, and
 * then the letters in ASCII order, which is the order of an implicit output. */
typedef uint64_t label_set;
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
#define ELLIPSIS_LABELS ((UINT64_C(1) << ULNA_MAX_RANK) - 1)

typedef struct term {
  ulna_id id;
  int rank;
  int labels[ULNA_MAX_RANK];
} term;

static label_set label_bit(int label) { return UINT64_C(1) << label; }

static label_set labels_of(const term *t) {
  label_set set = 0;
  for (int i = 0; i < t->rank; i++) set |= label_bit(t->labels[i]);
  return set;
}

static int position_of(const term *t, int label) {
  int i = 0;
  while (i < t->rank && t->labels[i] != label) i++;
  return i;
}

static void push_label(onnx_node *n, term *t, int label) {
  if (t->rank < ULNA_MAX_RANK) t->labels[t->rank++] = label;
  else emit_fail(n->e, over_limit("a term has more than %d axes", ULNA_MAX_RANK));
}

/* Appends the labels of `from` that are in the set, in their order. */
static void push_labels(onnx_node *n, term *t, const term *from, label_set set) {
  for (int i = 0; i < from->rank; i++)
    if (set & label_bit(from->labels[i])) push_label(n, t, from->labels[i]);
}

static void drop_axis(term *t, int axis) {
  t->rank--;
  memmove(t->labels + axis, t->labels + axis + 1, (size_t)(t->rank - axis) * sizeof *t->labels);
}

/* ---- The equation ---- */

static void parse_term(onnx_node *n, const char *part, size_t length, int hidden, term *t) {
  for (size_t i = 0; i < length && !n->e->status; i++) {
    const char *letter = strchr(letters, part[i]);
    if (letter) {
      push_label(n, t, ULNA_MAX_RANK + (int)(letter - letters));
    } else if (strncmp(part + i, "...", 3) == 0 && hidden >= 0) {
      for (; hidden > 0; hidden--) push_label(n, t, ULNA_MAX_RANK - hidden);
      hidden = -1;
      i += 2;
    } else if (part[i] != ' ') {
      onnx_malformed(n, "the equation cannot be read at '%.20s'", part + i);
    }
  }
}

/* Reads the term of input `index`, and gives the rest of the equation. */
static const char *parse_input(onnx_node *n, const char *equation, int index, term *t) {
  size_t length = strcspn(equation, ",-");
  t->id = onnx_input(n, index);
  int rank = onnx_rank(n, t->id), hidden = rank;
  for (size_t i = 0; i < length && hidden >= 0; i++) hidden -= strchr(letters, equation[i]) != NULL;
  parse_term(n, equation, length, hidden, t);
  bool last = index == n->input_count - 1;
  if (t->rank != rank || last == (equation[length] == ','))
    onnx_malformed(n, "the equation does not fit input %d", index);
  return equation + length + (equation[length] == ',');
}

static term parse_output(onnx_node *n, const char *rest, const term *inputs) {
  label_set seen = 0, repeated = 0;
  for (const term *t = inputs; t < inputs + n->input_count; t++) {
    for (int i = 0; i < t->rank; i++) {
      repeated |= seen & label_bit(t->labels[i]);
      seen |= label_bit(t->labels[i]);
    }
  }
  term output = {0};
  if (*rest) {
    rest += strncmp(rest, "->", 2) == 0 ? 2 : 0;
    parse_term(n, rest, strlen(rest), __builtin_popcountll(seen & ELLIPSIS_LABELS), &output);
    if (labels_of(&output) & ~seen || __builtin_popcountll(labels_of(&output)) != output.rank)
      onnx_malformed(n, "the equation's output has a letter twice, or one that no input has");
    return output;
  }
  for (int label = 0; label < 64; label++)
    if (seen & (ELLIPSIS_LABELS | ~repeated) & label_bit(label)) push_label(n, &output, label);
  return output;
}

/* ---- Steps ---- */

static void sum_axis(emitter *e, term *t, int axis) {
  t->id = reduce_along(e, REDUCE_SUM, t->id, axis, false);
  drop_axis(t, axis);
}

/* Takes the diagonal where a label stands twice, and sums over the labels that are not needed. */
static void simplify(emitter *e, term *t, label_set needed) {
  for (int axis = t->rank - 1; axis >= 0; axis--) {
    int first = position_of(t, t->labels[axis]);
    if (first < axis) {
      ulna_id rows = spread(e, positions_along(e, t->id, first), t->rank - 1 - first);
      ulna_id columns = spread(e, positions_along(e, t->id, axis), t->rank - 1 - axis);
      t->id = choose(e, combine(e, BINARY_EQUAL, rows, columns), t->id, emit_scalar(e, t->id, 0));
    }
    if (first < axis || !(needed & label_bit(t->labels[axis]))) sum_axis(e, t, axis);
  }
}

/* `t` with its axes in the order of `wanted`, which has the same labels. */
static ulna_id arrange(emitter *e, const term *t, const term *wanted) {
  int64_t order[ULNA_MAX_RANK];
  bool moves = false;
  for (int i = 0; i < wanted->rank; i++) {
    order[i] = position_of(t, wanted->labels[i]);
    moves |= order[i] != i;
  }
  return moves ? emit_transpose(e, t->id, order, wanted->rank, NEW) : t->id;
}

/* `t` as [batch..., rows, summed], where the rows are its labels in neither list. Appends those to
 * the result's labels, and gives their sizes. */
static ulna_id as_matrices(onnx_node *n, const term *t, const term *batch, const term *summed,
                           term *result, ulna_id *row_dims) {
  emitter *e = n->e;
  label_set own = ~(labels_of(batch) | labels_of(summed));
  term order = *batch;
  push_labels(n, &order, t, own);
  push_labels(n, result, t, own);
  int end = order.rank;
  push_labels(n, &order, summed, UINT64_MAX);
  ulna_id x = arrange(e, t, &order);
  *row_dims = dims_of(e, x, batch->rank, end);
  if (end == batch->rank + 1 && summed->rank == 1) return x;
  return reshaped(e, x,
                  JOIN(e, dims_of(e, x, 0, batch->rank), product_of(e, *row_dims),
                       product_of(e, dims_of(e, x, end, order.rank))));
}

static term contract(onnx_node *n, term a, term b, label_set needed) {
  emitter *e = n->e;
  simplify(e, &a, needed | labels_of(&b));
  simplify(e, &b, needed | labels_of(&a));
  term batch = {0}, summed = {0};
  push_labels(n, &batch, &a, labels_of(&b) & needed);
  push_labels(n, &summed, &a, labels_of(&b) & ~needed);
  term result = batch;
  ulna_id rows, columns;
  ulna_id left = as_matrices(n, &a, &batch, &summed, &result, &rows);
  ulna_id right = as_matrices(n, &b, &batch, &summed, &result, &columns);
  result.id = mat_mul(e, left, right, true);
  if (known_dim(e, rows, 0) != 1 || known_dim(e, columns, 0) != 1)
    result.id =
        reshaped(e, result.id, JOIN(e, dims_of(e, result.id, 0, batch.rank), rows, columns));
  return result;
}

static ulna_id lower_einsum(onnx_node *n) {
  const onnx_attribute *equation = onnx_required(n, "equation", ATTRIBUTE_STRING);
  term *terms = onnx_scratch(n, (size_t)n->input_count, sizeof *terms);
  label_set *needed_after = onnx_scratch(n, (size_t)n->input_count, sizeof *needed_after);
  if (!equation || !terms || !needed_after) return ULNA_NONE;
  const char *rest = equation->texts[0];
  for (int i = 0; i < n->input_count; i++) rest = parse_input(n, rest, i, &terms[i]);
  term output = parse_output(n, rest, terms);
  if (n->e->status) return ULNA_NONE;

  needed_after[n->input_count - 1] = labels_of(&output);
  for (int i = n->input_count - 1; i > 0; i--)
    needed_after[i - 1] = needed_after[i] | labels_of(&terms[i]);
  term result = terms[0];
  for (int i = 1; i < n->input_count; i++) result = contract(n, result, terms[i], needed_after[i]);
  simplify(n->e, &result, labels_of(&output));
  return arrange(n->e, &result, &output);
}

const onnx_operator onnx_einsum_operators[] = {
    {"Einsum", lower_einsum, 1, ANY_COUNT},
    {0},
};
