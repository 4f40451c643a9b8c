/* Pack and Unpack. Both regroup digits twice: codes make groups, whose bits make words. */
#include "formats/onnx/shared.h"

/* `count` digits in base `radix` make one number, the first being the least significant. */
typedef struct digits {
  int64_t radix;
  int count;
} digits;

enum { MAX_DIGITS = 63 };

static ulna_id place_values(emitter *e, digits d) {
  int64_t values[MAX_DIGITS] = {1};
  for (int i = 1; i < d.count; i++) values[i] = values[i - 1] * d.radix;
  return emit_ints(e, values, d.count);
}

/* Along the last axis, which zeros make up to whole numbers. */
static ulna_id join_digits(onnx_node *n, ulna_id x, digits d) {
  emitter *e = n->e;
  ulna_id length = emit_dim(e, x, -1);
  ulna_id missing = combine_with(e, BINARY_FLOOR_MOD, apply(e, UNARY_NEG, length), d.count);
  ulna_id numbers = combine_with(e, BINARY_DIV, plus(e, length, missing), d.count);
  ulna_id shape = JOIN(e, dims_of(e, x, 0, -1), numbers, LIST_OF(e, d.count));
  x = onnx_pad(n, x, JOIN(e, LIST_OF(e, 0), missing), LIST_OF(e, -1), ULNA_NONE, PAD_CONSTANT);
  return reduce_along(e, REDUCE_SUM, times(e, reshaped(e, x, shape), place_values(e, d)), -1,
                      false);
}

static ulna_id split_digits(emitter *e, ulna_id x, digits d) {
  ulna_id shape = JOIN(e, dims_of(e, x, 0, -1), scaled(e, emit_dim(e, x, -1), d.count));
  ulna_id shifted = over(e, emit_unsqueeze(e, x, -1, NEW), place_values(e, d));
  return reshaped(e, combine_with(e, BINARY_REMAINDER, shifted, (double)d.radix), shape);
}

/* Gives how codes make a group, and sets how bits do. */
static digits read_group(onnx_node *n, digits *bits) {
  int32_t width = onnx_int(n, "bits", 0);
  digits group = {onnx_int(n, "radix", 0), onnx_int(n, "group_size", 0)};
  if (width >= 1 && width <= 8 && !group.radix && !group.count) group = (digits){1 << width, 1};
  else if (width) group.radix = 0;
  bool valid = group.radix >= 2 && group.radix <= 256 && group.count >= 1;
  int64_t combinations = 1;
  for (int i = 0; valid && i < group.count; i++)
    valid = !__builtin_mul_overflow(combinations, group.radix, &combinations);
  if (!valid) {
    onnx_malformed(n,
                   "it needs either bits from 1 to 8, or a radix and a group_size that fit int64");
    return *bits = (digits){2, 1};
  }
  *bits = (digits){2, 64 - __builtin_clzll((uint64_t)combinations - 1)};
  return group;
}

static digits word_bits(onnx_node *n, ulna_type type) {
  if (type != ULNA_UINT8 && type != ULNA_UINT32) onnx_malformed(n, "words must be uint8 or uint32");
  return (digits){2, type == ULNA_UINT8 ? 8 : 32};
}

/* The work is along the last axis, so the node's axis goes there and back. */
static ulna_id read_rows(onnx_node *n) {
  ulna_id x = onnx_move_axis(n, onnx_input(n, 0), onnx_int(n, "axis", -1), -1);
  return emit_cast(n->e, x, ULNA_INT64);
}

static ulna_id give_rows(onnx_node *n, ulna_id x, ulna_type type) {
  return onnx_move_axis(n, emit_cast(n->e, x, type), -1, onnx_int(n, "axis", -1));
}

static ulna_id lower_pack(onnx_node *n) {
  emitter *e = n->e;
  digits bits, group = read_group(n, &bits);
  ulna_type type = onnx_type(n, "output_type", ULNA_UINT8);
  ulna_id groups = join_digits(n, read_rows(n), group);
  ulna_id words = join_digits(n, split_digits(e, groups, bits), word_bits(n, type));
  return give_rows(n, words, type);
}

static ulna_id lower_unpack(onnx_node *n) {
  emitter *e = n->e;
  digits bits, group = read_group(n, &bits);
  ulna_id words = read_rows(n);
  ulna_id groups =
      join_digits(n, split_digits(e, words, word_bits(n, onnx_input_type(n, 0))), bits);
  ulna_id count = emit_reshape(e, onnx_input(n, 1), INT64S(1), NEW);
  ulna_id codes = slice_between(e, split_digits(e, groups, group), -1, LIST_OF(e, 0), count);
  return give_rows(n, codes, ULNA_UINT8);
}

const onnx_operator onnx_packing_operators[] = {
    {"Pack", lower_pack, 1, 1},
    {"Unpack", lower_unpack, 2, 2},
    {0},
};
