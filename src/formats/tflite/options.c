/* The table of option fields. */
#include "formats/tflite/options.h"

/* clang-format off */
#define FIELD(form, type, member, ...) {form, type, offsetof(tflite_options, member), __VA_ARGS__}
#define IGNORED(type) {OPTION_IGNORED, ULNA_##type}
#define WITHDRAWN {OPTION_IGNORED}
#define BOOL(member) FIELD(OPTION_BOOL, ULNA_BOOL, member, 0)
#define ENUM(member) FIELD(OPTION_INT, ULNA_INT8, member, 0)
#define ENUM_FROM_ONE(member) FIELD(OPTION_INT, ULNA_INT8, member, 0, true)
#define INT(member) FIELD(OPTION_INT, ULNA_INT32, member, 0)
#define LONG(member) FIELD(OPTION_INT, ULNA_INT64, member, 0)
#define SEED(member) FIELD(OPTION_INT64, ULNA_INT64, member, 0)
#define FLOAT(member) FIELD(OPTION_FLOAT, ULNA_FLOAT32, member, 0)
#define INTS(member) FIELD(OPTION_LIST, ULNA_INT32, member, 0)
#define LONGS(member) FIELD(OPTION_LIST, ULNA_INT64, member, 0)
#define FLOATS(member) FIELD(OPTION_LIST, ULNA_FLOAT32, member, 0)
#define STRING(member) FIELD(OPTION_LIST, ULNA_UINT8, member, 0)
#define DILATION(axis) FIELD(OPTION_INT, ULNA_INT32, dilations[axis], 1)
#define WINDOW ENUM_FROM_ONE(padding), INT(strides[2]), INT(strides[1])
#define ACTIVATION ENUM(activation)
#define ASYMMETRIC BOOL(asymmetric_quantize_inputs)
#define CLIPS FLOAT(cell_clip), FLOAT(proj_clip)

enum { MAX_FIELDS = 8 };

static const struct layout {
  options_kind kind;
  option_field fields[MAX_FIELDS + 1];
} layouts[] = {
    {NO_OPTIONS},
    {CONV_OPTIONS, {WINDOW, ACTIVATION, DILATION(2), DILATION(1), IGNORED(INT8) /* bias type */}},
    {DEPTHWISE_OPTIONS, {WINDOW, INT(depth_multiplier), ACTIVATION, DILATION(2), DILATION(1)}},
    {TRANSPOSE_CONV_OPTIONS, {WINDOW, ACTIVATION, IGNORED(INT8) /* bias type */}},
    {CONV_3D_OPTIONS, {ENUM_FROM_ONE(padding), INT(strides[0]), INT(strides[2]), INT(strides[1]),
                       ACTIVATION, DILATION(0), DILATION(2), DILATION(1)}},
    {POOL_OPTIONS, {WINDOW, INT(filter[2]), INT(filter[1]), ACTIVATION}},
    {FULLY_CONNECTED_OPTIONS, {ACTIVATION, ENUM(weights_format), BOOL(keep_dims), ASYMMETRIC,
                               IGNORED(INT8) /* bias type */}},
    {BATCH_MATMUL_OPTIONS, {BOOL(adj_x), BOOL(adj_y), ASYMMETRIC}},

    {SVDF_OPTIONS, {INT(rank), ACTIVATION, ASYMMETRIC}},
    {RNN_OPTIONS, {ACTIVATION, ASYMMETRIC}},
    {SEQUENCE_RNN_OPTIONS, {BOOL(time_major), ACTIVATION, ASYMMETRIC}},
    {BIDIRECTIONAL_RNN_OPTIONS, {BOOL(time_major), ACTIVATION, BOOL(merge_outputs), ASYMMETRIC}},
    {LSTM_OPTIONS, {ACTIVATION, CLIPS, ENUM(kernel_type), ASYMMETRIC}},
    {SEQUENCE_LSTM_OPTIONS, {ACTIVATION, CLIPS, BOOL(time_major), ASYMMETRIC,
                             IGNORED(BOOL) /* diagonal weights, which their rank shows */}},
    {BIDIRECTIONAL_LSTM_OPTIONS, {ACTIVATION, CLIPS, BOOL(merge_outputs),
                                  FIELD(OPTION_BOOL, ULNA_BOOL, time_major, 1), ASYMMETRIC}},

    {ADD_OPTIONS, {ACTIVATION, IGNORED(BOOL) /* whether int16 scales are powers of two */}},
    {SUB_OPTIONS, {ACTIVATION, IGNORED(BOOL) /* the same */}},
    {MUL_OPTIONS, {ACTIVATION}},
    {DIV_OPTIONS, {ACTIVATION}},
    {LEAKY_RELU_OPTIONS, {FLOAT(alpha)}},
    {GELU_OPTIONS, {BOOL(approximate)}},
    {FAKE_QUANT_OPTIONS, {FLOAT(min), FLOAT(max), INT(num_bits), BOOL(narrow_range)}},
    {BUCKETIZE_OPTIONS, {FLOATS(boundaries)}},
    {RANDOM_OPTIONS, {SEED(seed), SEED(seed2)}},

    {SOFTMAX_OPTIONS, {FLOAT(beta)}},
    {L2_NORM_OPTIONS, {ACTIVATION}},
    {LOCAL_RESPONSE_OPTIONS, {INT(radius), FLOAT(bias), FLOAT(alpha), FLOAT(beta)}},
    {REDUCER_OPTIONS, {BOOL(keep_dims)}},
    {CUMSUM_OPTIONS, {BOOL(exclusive), BOOL(reverse)}},
    {RESIZE_BILINEAR_OPTIONS, {WITHDRAWN, WITHDRAWN, BOOL(align_corners),
                               BOOL(half_pixel_centers)}},
    {RESIZE_NEAREST_OPTIONS, {BOOL(align_corners), BOOL(half_pixel_centers)}},
    {REDUCE_WINDOW_OPTIONS, {INT(function)}},

    {CONCATENATION_OPTIONS, {INT(axis), ACTIVATION}},
    {PACK_OPTIONS, {IGNORED(INT32) /* count */, INT(axis)}},
    {UNPACK_OPTIONS, {IGNORED(INT32) /* count */, INT(axis)}},
    {RESHAPE_OPTIONS, {INTS(new_shape)}},
    {SQUEEZE_OPTIONS, {INTS(axes)}},
    {SPACE_TO_DEPTH_OPTIONS, {INT(block_size)}},
    {DEPTH_TO_SPACE_OPTIONS, {INT(block_size)}},
    {MIRROR_PAD_OPTIONS, {ENUM_FROM_ONE(mode)}},
    {STRIDED_SLICE_OPTIONS, {INT(begin_mask), INT(end_mask), INT(ellipsis_mask), INT(new_axis_mask),
                             INT(shrink_axis_mask), BOOL(offset)}},
    {GATHER_OPTIONS, {INT(axis), INT(batch_dims)}},
    {ONE_HOT_OPTIONS, {INT(axis)}},
    {REVERSE_SEQUENCE_OPTIONS, {INT(axis), INT(batch_dims)}},
    {LOOKUP_SPARSE_OPTIONS, {ENUM(combiner)}},

    {IF_OPTIONS, {INT(body), INT(else_body)}},
    {WHILE_OPTIONS, {INT(condition), INT(body)}},
    {CALL_ONCE_OPTIONS, {INT(body)}},
    {VAR_HANDLE_OPTIONS, {STRING(container), STRING(name)}},

    {HLO_CONCATENATE_OPTIONS, {LONG(axis)}},
    {HLO_BROADCAST_OPTIONS, {LONGS(axes)}},
    {HLO_TRANSPOSE_OPTIONS, {LONGS(axes)}},
    {HLO_SLICE_OPTIONS, {LONGS(starts), LONGS(limits), LONGS(steps)}},
    {HLO_DYNAMIC_SLICE_OPTIONS, {LONGS(sizes)}},
    {HLO_PAD_OPTIONS, {LONGS(pad_low), LONGS(pad_high), LONGS(pad_interior)}},
    {HLO_IOTA_OPTIONS, {LONG(axis)}},
    {HLO_COMPARE_OPTIONS, {INT(function), INT(compare_type)}},
    {HLO_DOT_OPTIONS, {LONGS(batching_dims[0]), LONGS(batching_dims[1]), LONGS(contracting_dims[0]),
                       LONGS(contracting_dims[1]), IGNORED(UINT32) /* the least precision */}},
    {HLO_REDUCE_OPTIONS, {LONGS(axes), INT(body)}},
    {HLO_REDUCE_WINDOW_OPTIONS, {LONGS(sizes), LONGS(steps), LONGS(base_dilations),
                                 LONGS(window_dilations), LONGS(pad_pairs), INT(body)}},
    {HLO_GATHER_OPTIONS, {LONGS(window_dims), LONGS(collapsed_dims), LONGS(index_map),
                          LONG(index_vector_dim), LONGS(sizes), IGNORED(BOOL) /* sorted */}},
    {HLO_SCATTER_OPTIONS, {IGNORED(BOOL) /* sorted */, LONGS(window_dims), LONGS(collapsed_dims),
                           LONGS(index_map), LONG(index_vector_dim), IGNORED(BOOL) /* unique */,
                           INT(body)}},
    {HLO_RNG_OPTIONS, {ENUM_FROM_ONE(function)}},
    {HLO_WHILE_OPTIONS, {INT(condition), INT(body)}},
    {HLO_CASE_OPTIONS, {INTS(branches)}},
    /* The body says all that the name, attributes, their format and the version do. */
    {HLO_COMPOSITE_OPTIONS, {IGNORED(UINT8), INT(body), IGNORED(UINT8), IGNORED(INT8),
                             IGNORED(INT32)}},
};
/* clang-format on */

const option_field *tflite_option_fields(options_kind kind) {
  size_t i = 0;
  while (i + 1 < COUNT_OF(layouts) && layouts[i].kind != kind) i++;
  return layouts[i].fields;
}
