/* TensorFlow's own operators, which the converter names with the prefix "Flex". These are those
 * that one layer or one builtin runs. */
#include <string.h>

#include "formats/protobuf.h"
#include "formats/tflite/node.h"

/* The variant is the code of a builtin that has the same operands, and needs no options. */
static void lower_as_builtin(tflite_node *n) {
  const tflite_operator *own = n->def;
  n->def = tflite_find_operator(own->variant, "");
  n->def->lower(n);
  n->def = own;
}

static void lower_unary(tflite_node *n) {
  emit_unary(n->e, (unary_op)n->def->variant, input_id(n, 0), output_id(n, 0));
}

static void lower_binary(tflite_node *n) {
  emit_binary(n->e, (binary_op)n->def->variant, input_id(n, 0), input_id(n, 1), output_id(n, 0));
}

static void lower_scatter(tflite_node *n) {
  layer_params p = {.scatter_nd.op = (scatter_op)n->def->variant};
  emit(n->e, LAYER_SCATTER_ND, &p, n->inputs, 3, output_id(n, 0));
}

/* An integer attribute of a NodeDef, which is 0 unless it is given. */
static int32_t int_attribute(tflite_node *n, proto_span node, const char *name) {
  enum { NODE_ATTRIBUTE = 5, ENTRY_KEY = 1, ENTRY_VALUE, VALUE_INT };
  proto_reader attributes = {node};
  uint64_t number = 0;
  for (proto_field entry; proto_next(&attributes, &entry);) {
    proto_span parts[ENTRY_VALUE + 1] = {0};
    proto_reader fields = {entry.span};
    for (proto_field f; entry.number == NODE_ATTRIBUTE && proto_next(&fields, &f);)
      if (f.number <= ENTRY_VALUE) parts[f.number] = f.span;
    if (parts[ENTRY_KEY].size == strlen(name) &&
        memcmp(parts[ENTRY_KEY].bytes, name, strlen(name)) == 0)
      proto_next_number(&(proto_numbers){{parts[ENTRY_VALUE]}, VALUE_INT, WIRE_VARINT}, &number);
  }
  if (attributes.damaged) emit_fail(n->e, bad_model("its options are damaged"));
  return (int32_t)number;
}

/* The options are a FlexBuffers vector of the operator's name and its NodeDef. */
static void lower_strided_slice(tflite_node *n) {
  flex_value stored = flex_item(n->custom_options.items, n->custom_options.count, 1);
  NODE_REQUIRE(n, stored.kind == FLEX_STRING, "its options are damaged");
  proto_span node = {stored.items, stored.count};
  n->options = (tflite_options){.begin_mask = int_attribute(n, node, "begin_mask"),
                                .end_mask = int_attribute(n, node, "end_mask"),
                                .ellipsis_mask = int_attribute(n, node, "ellipsis_mask"),
                                .new_axis_mask = int_attribute(n, node, "new_axis_mask"),
                                .shrink_axis_mask = int_attribute(n, node, "shrink_axis_mask")};
  lower_as_builtin(n);
}

const tflite_operator tflite_tensorflow[] = {
    {"FlexAbs", TFLITE_CUSTOM, 1, lower_unary, UNARY_ABS},
    {"FlexAcos", TFLITE_CUSTOM, 1, lower_unary, UNARY_ACOS},
    {"FlexAcosh", TFLITE_CUSTOM, 1, lower_unary, UNARY_ACOSH},
    {"FlexAsin", TFLITE_CUSTOM, 1, lower_unary, UNARY_ASIN},
    {"FlexAsinh", TFLITE_CUSTOM, 1, lower_unary, UNARY_ASINH},
    {"FlexAtan", TFLITE_CUSTOM, 1, lower_unary, UNARY_ATAN},
    {"FlexAtanh", TFLITE_CUSTOM, 1, lower_unary, UNARY_ATANH},
    {"FlexCeil", TFLITE_CUSTOM, 1, lower_unary, UNARY_CEIL},
    {"FlexCos", TFLITE_CUSTOM, 1, lower_unary, UNARY_COS},
    {"FlexCosh", TFLITE_CUSTOM, 1, lower_unary, UNARY_COSH},
    {"FlexErf", TFLITE_CUSTOM, 1, lower_unary, UNARY_ERF},
    {"FlexExp", TFLITE_CUSTOM, 1, lower_unary, UNARY_EXP},
    {"FlexFloor", TFLITE_CUSTOM, 1, lower_unary, UNARY_FLOOR},
    {"FlexInvert", TFLITE_CUSTOM, 1, lower_unary, UNARY_NOT},
    {"FlexIsInf", TFLITE_CUSTOM, 1, lower_unary, UNARY_IS_INF},
    {"FlexIsNan", TFLITE_CUSTOM, 1, lower_unary, UNARY_IS_NAN},
    {"FlexLog", TFLITE_CUSTOM, 1, lower_unary, UNARY_LOG},
    {"FlexNeg", TFLITE_CUSTOM, 1, lower_unary, UNARY_NEG},
    {"FlexReciprocal", TFLITE_CUSTOM, 1, lower_unary, UNARY_RECIPROCAL},
    {"FlexRint", TFLITE_CUSTOM, 1, lower_unary, UNARY_ROUND},
    {"FlexRound", TFLITE_CUSTOM, 1, lower_unary, UNARY_ROUND},
    {"FlexRsqrt", TFLITE_CUSTOM, 1, lower_unary, UNARY_RSQRT},
    {"FlexSigmoid", TFLITE_CUSTOM, 1, lower_unary, UNARY_SIGMOID},
    {"FlexSign", TFLITE_CUSTOM, 1, lower_unary, UNARY_SIGN},
    {"FlexSin", TFLITE_CUSTOM, 1, lower_unary, UNARY_SIN},
    {"FlexSinh", TFLITE_CUSTOM, 1, lower_unary, UNARY_SINH},
    {"FlexSoftplus", TFLITE_CUSTOM, 1, lower_unary, UNARY_SOFTPLUS},
    {"FlexSoftsign", TFLITE_CUSTOM, 1, lower_unary, UNARY_SOFTSIGN},
    {"FlexSqrt", TFLITE_CUSTOM, 1, lower_unary, UNARY_SQRT},
    {"FlexSquare", TFLITE_CUSTOM, 1, lower_unary, UNARY_SQUARE},
    {"FlexTan", TFLITE_CUSTOM, 1, lower_unary, UNARY_TAN},
    {"FlexTanh", TFLITE_CUSTOM, 1, lower_unary, UNARY_TANH},

    {"FlexAddV2", TFLITE_CUSTOM, 2, lower_binary, BINARY_ADD},
    {"FlexSub", TFLITE_CUSTOM, 2, lower_binary, BINARY_SUB},
    {"FlexMul", TFLITE_CUSTOM, 2, lower_binary, BINARY_MUL},
    {"FlexRealDiv", TFLITE_CUSTOM, 2, lower_binary, BINARY_DIV},
    {"FlexFloorDiv", TFLITE_CUSTOM, 2, lower_binary, BINARY_FLOOR_DIV},
    {"FlexFloorMod", TFLITE_CUSTOM, 2, lower_binary, BINARY_FLOOR_MOD},
    {"FlexTruncateMod", TFLITE_CUSTOM, 2, lower_binary, BINARY_REMAINDER},
    {"FlexMinimum", TFLITE_CUSTOM, 2, lower_binary, BINARY_MINIMUM},
    {"FlexMaximum", TFLITE_CUSTOM, 2, lower_binary, BINARY_MAXIMUM},
    {"FlexPow", TFLITE_CUSTOM, 2, lower_binary, BINARY_POW},
    {"FlexSquaredDifference", TFLITE_CUSTOM, 2, lower_binary, BINARY_SQUARED_DIFFERENCE},
    {"FlexAtan2", TFLITE_CUSTOM, 2, lower_binary, BINARY_ATAN2},
    {"FlexBitwiseAnd", TFLITE_CUSTOM, 2, lower_binary, BINARY_AND},
    {"FlexBitwiseOr", TFLITE_CUSTOM, 2, lower_binary, BINARY_OR},
    {"FlexLess", TFLITE_CUSTOM, 2, lower_binary, BINARY_LESS},
    {"FlexLessEqual", TFLITE_CUSTOM, 2, lower_binary, BINARY_LESS_EQUAL},
    {"FlexGreater", TFLITE_CUSTOM, 2, lower_binary, BINARY_GREATER},
    {"FlexGreaterEqual", TFLITE_CUSTOM, 2, lower_binary, BINARY_GREATER_EQUAL},

    {"FlexTensorScatterUpdate", TFLITE_CUSTOM, 3, lower_scatter, SCATTER_UPDATE},
    {"FlexTensorScatterAdd", TFLITE_CUSTOM, 3, lower_scatter, SCATTER_ADD},
    {"FlexTensorScatterMin", TFLITE_CUSTOM, 3, lower_scatter, SCATTER_MIN},
    {"FlexTensorScatterMax", TFLITE_CUSTOM, 3, lower_scatter, SCATTER_MAX},
    {"FlexTranspose", TFLITE_CUSTOM, 2, lower_as_builtin, 39},
    {"FlexTile", TFLITE_CUSTOM, 2, lower_as_builtin, 69},
    {"FlexBroadcastTo", TFLITE_CUSTOM, 2, lower_as_builtin, 130},
    {"FlexReverseV2", TFLITE_CUSTOM, 2, lower_as_builtin, 105},
    {"FlexGatherNd", TFLITE_CUSTOM, 2, lower_as_builtin, 107},
    {"FlexPad", TFLITE_CUSTOM, 2, lower_as_builtin, 34},
    {"FlexSlice", TFLITE_CUSTOM, 3, lower_as_builtin, 65},
    {"FlexRange", TFLITE_CUSTOM, 3, lower_as_builtin, 96},
    {"FlexSelectV2", TFLITE_CUSTOM, 3, lower_as_builtin, 123},
    {"FlexStridedSlice", TFLITE_CUSTOM, 4, lower_strided_slice, 45},
    {0},
};
