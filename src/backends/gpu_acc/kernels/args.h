/* The kernels' arguments. Both the host and the device compile this file, so every field is a
 * 32-bit word, and no struct is larger than the 1024 bytes of arguments that every device takes. */
#ifndef ULNA_GPU_ARGS_H
#define ULNA_GPU_ARGS_H

/* ---- Memory ---- */

typedef enum gpu_storage {
  GPU_F32,
  GPU_F16,
  GPU_BF16,
  GPU_I8,
  GPU_U8,
  GPU_I16,
  GPU_U16,
  GPU_I32,
  GPU_U32,
  GPU_I64, /* or any other 8 bytes */
} gpu_storage;

/* The buffers that a kernel sees. The arena starts with a word that reports bad data. A port is one
 * of the plan's inputs or outputs. */
typedef enum gpu_space { GPU_ARENA, GPU_CONSTANTS, GPU_TABLES, GPU_FIRST_PORT } gpu_space;
enum { GPU_MOST_PORTS = 5 };

/* A place's `form` packs a gpu_storage, a gpu_space and the flag GPU_QUADS. */
enum {
  GPU_STORAGE_MASK = 15,
  GPU_SPACE_SHIFT = 4,
  GPU_SPACE_MASK = 7,
  GPU_QUADS = 128, /* four elements that are read at once lie side by side, and aligned */
};

typedef struct gpu_place {
  unsigned form, offset; /* in bytes */
} gpu_place;

/* Divides numbers below 2^31 with a multiplication. */
typedef struct gpu_divisor {
  unsigned value, magic;
} gpu_divisor;

enum { GPU_WALK_RANK = 4 };

/* Turns a row-major index into an element's position. The innermost axis is first, and the last
 * needs no count. */
typedef struct gpu_walk {
  unsigned rank;
  gpu_divisor counts[GPU_WALK_RANK - 1];
  int strides[GPU_WALK_RANK];
} gpu_walk;

typedef struct gpu_operand {
  gpu_place place;
  gpu_walk walk;
} gpu_operand;

/* A work-item makes a quad: up to four neighbours in a row of `length` elements. */
typedef struct gpu_quads {
  gpu_divisor in_row;
  unsigned length, count;
} gpu_quads;

/* ---- Chains: a kernel's epilogue ---- */

/* Values are floats or integers; a, b and c are earlier values, and k the instruction's constants.
 */
typedef enum gpu_op {
  OP_LOAD,     /* operand a */
  OP_STORE,    /* a into operand b */
  OP_CONSTANT, /* the bits k0, below k1 */
  OP_LOOK_UP,  /* entry a & k2 of the table at the place k0, k1 */
  OP_STEPS,    /* (float)(a - k0) * k1 */
  OP_ROUND,    /* a * k0 to nearest even, clamped to [k2, k3], plus k1. NaN counts as 0 */
  OP_QUANTIZE, /* the same for a / k0 */
  OP_SELECT,   /* c ? a : b */
  OP_CLAMP,    /* to [k0, k1] */
  OP_LINEAR,   /* a * k0 + k1 */
  /* The next eight also serve as the operators of reductions. */
  OP_ADD,
  OP_MUL,
  OP_MIN,
  OP_MAX,
  OP_ADD_INT,
  OP_MUL_INT,
  OP_MIN_INT,
  OP_MAX_INT,
  OP_SUB,
  OP_DIV,
  OP_PRELU,
  OP_COMPARE, /* k0 has a bit for each of less, equal, greater and unordered */
  OP_ABS,
  OP_SQRT,
  OP_RSQRT,
  OP_EXP,
  OP_SIGMOID,
  OP_TANH,
  OP_ELU, /* k0 is alpha */
  OP_HARD_SWISH,
  OP_GELU,
  OP_GELU_TANH,
  /* The rest are only in kernels that are built WIDE, whose integers have 64 bits. */
  OP_FIRST_WIDE,
  OP_SIGN = OP_FIRST_WIDE,
  OP_CBRT,
  OP_LOG,
  OP_ERF,
  OP_SIN,
  OP_COS,
  OP_TAN,
  OP_ASIN,
  OP_ACOS,
  OP_ATAN,
  OP_SINH,
  OP_COSH,
  OP_ASINH,
  OP_ACOSH,
  OP_ATANH,
  OP_FLOOR,
  OP_CEIL,
  OP_RINT,
  OP_SOFTPLUS,
  OP_POW,
  OP_ATAN2,
  OP_DIVIDE_WHOLE, /* k0 has the flags below */
  OP_TRUNCATE,     /* a float towards zero, saturating; NaN gives 0 */
  OP_WRAP,         /* to k0 bits, with a sign if k1 */
  OP_SUB_INT,
  OP_DIVIDE_INT, /* k0 has the flags below; a divisor of 0 reports k1 */
  OP_COMPARE_INT,
  OP_COMPARE_DOUBLE,
  OP_AND,
  OP_OR,
  OP_XOR,
} gpu_op;

enum { GPU_LESS = 1, GPU_EQUAL = 2, GPU_GREATER = 4, GPU_UNORDERED = 8 };
enum { GPU_DIVIDE_DOWN = 1, GPU_DIVIDE_REST = 2 };

enum { GPU_CHAIN_LENGTH = 13, GPU_CHAIN_OPERANDS = 4 };

typedef struct gpu_instruction {
  unsigned form; /* the bytes op, a, b and c, from the lowest */
  unsigned k[4];
} gpu_instruction;

/* Value 0 is the kernel's own result, and instruction i makes value i + 1. */
typedef struct gpu_chain {
  unsigned length;
  gpu_instruction code[GPU_CHAIN_LENGTH];
  gpu_operand operands[GPU_CHAIN_OPERANDS];
} gpu_chain;

typedef struct gpu_map_args {
  gpu_quads quads;
  gpu_chain chain;
} gpu_map_args;

/* ---- Windows ---- */

typedef struct gpu_window_axis {
  gpu_divisor output, size, stride;
  int input, dilation, before;
  int step; /* between input cells, in elements */
} gpu_window_axis;

typedef struct gpu_window {
  unsigned rank, transposed;
  gpu_window_axis axes[3]; /* the innermost first */
} gpu_window;

/* The rows of a product's table of terms, which has a column for each output channel. */
enum { GPU_TERM_BIAS, GPU_TERM_FACTOR, GPU_TERM_ZERO_POINT, GPU_TERM_ROWS };
#define GPU_TERM_PITCH(channels) (((channels) + 7) / 4 * 4) /* so that any quad can be read */

typedef enum gpu_filter_op { FILTER_WEIGH, FILTER_AVERAGE, FILTER_L2, FILTER_MAX } gpu_filter_op;
typedef enum gpu_sums { SUMS_FLOAT, SUMS_SCALED, SUMS_PLAIN, SUMS_OF_ROUNDED } gpu_sums;

/* A depthwise convolution or a pool. The terms of an average are a factor for each output pixel. */
typedef struct gpu_filter {
  gpu_window window;
  unsigned op, sums, taps, channels;
  int zero_point, padding; /* what a tap reads outside the input */
  unsigned weights, weights_space, terms;
} gpu_filter;

typedef struct gpu_filter_args {
  gpu_quads quads;
  gpu_operand input; /* walks the pictures */
  gpu_divisor multiplier;
  gpu_divisor strips; /* in a line of the output, if those are the quads' rows */
  int channel_stride;
  gpu_filter filter;
  gpu_chain chain;
} gpu_filter_args;

/* ---- Products ---- */

/* Products load words of 16 bytes. Tensor instructions take four words along K, for 16 columns. */
enum { GPU_WORD_SIZE = 16, GPU_TENSOR_RUN = 4, GPU_TENSOR_COLUMNS = 16 };
/* A warp issues a tensor instruction together. One register across the warp holds a band, which is
 * 8 rows or columns. */
enum { GPU_WARP = 32, GPU_BAND = 8 };

/* How a work-group's items, or warps, divide a tile along N, K and M; each count is a power of two.
 * Partial sums are reduced in local memory, where rows are `pitch` elements apart and the parts of
 * a split K are `plane` apart. */
typedef struct gpu_tiling {
  unsigned column_bits, split_bits, row_lanes, pitch, plane;
  gpu_divisor column_tiles, row_tiles;
} gpu_tiling;

/* Where a filter reads a product's output, a tile's rows are a patch of the picture. */
typedef struct gpu_patch_axis {
  gpu_divisor patches;
  unsigned cells, outputs;
} gpu_patch_axis;

/* The input is clamp(x * scale + bias), with terms for each channel. */
typedef struct gpu_scaling {
  gpu_place scale, bias;
  gpu_divisor rows; /* of a picture, if each has scales of its own */
  float min, max;
} gpu_scaling;

typedef struct gpu_product_args {
  gpu_operand input; /* walks the rows or, with a window, the pictures */
  union {
    gpu_window window;
    gpu_scaling scaling; /* in a build that SCALES, which has no window */
  } reading;
  gpu_divisor channels; /* under one tap */
  int channel_stride, zero_point;
  unsigned rows, columns, depth;
  unsigned row_stride, matrix_stride; /* in the output, whose rows have a term for each element */
  unsigned term_stride;               /* between matrices */
  unsigned weights, weights_space, column_sums, terms, sums;
  unsigned matrices;                   /* a table of each one's input position and weight matrix */
  unsigned encodings, encoding_stride; /* of rounded rows: a scale and a zero point each */
  gpu_tiling tiling;
  gpu_patch_axis patch[2];
  unsigned chain_split; /* the instructions that come before the filter */
  gpu_filter filter;
  gpu_chain chain;
} gpu_product_args;

/* ---- Lines: what reductions and normalisations work along ---- */

/* There are [outer, inner] lines. A quad lies `across` four of them, or else along one, and
 * `splits` work-items share a line. */
typedef struct gpu_lines {
  gpu_operand starts;
  gpu_walk along;
  gpu_quads quads;
  unsigned length, across, split_bits;
  unsigned is_grouped; /* a line takes runs of neighbours, from an input that is dense */
  int zero_point;      /* with `scale`, the real values of an input of integers */
  float scale;
} gpu_lines;

typedef enum gpu_ranking { RANK_NONE, RANK_FLOATS, RANK_INTEGERS } gpu_ranking;

/* Each slice of `chunk` elements gives a result of its own. With a ranking, an element counts as
 * its order, xor `order_flip`, above its index, xor `index_flip`. */
typedef struct gpu_reduce_args {
  gpu_lines lines;
  gpu_divisor groups; /* for each slice */
  unsigned chunk, results, op, identity[2];
  unsigned ranking, order_flip, index_flip;
  gpu_chain chain;
} gpu_reduce_args;

typedef struct gpu_softmax_args {
  gpu_lines lines;
  unsigned log;
  float beta, rate, unit, least_exponent, series[6];
  unsigned point, half_bits;
  gpu_chain chain;
} gpu_softmax_args;

typedef struct gpu_normalize_args {
  gpu_lines lines;
  unsigned centres, l2;
  float epsilon;
  gpu_chain chain;
} gpu_normalize_args;

/* Quantises each line to signed bytes, over its own range. */
typedef struct gpu_round_args {
  gpu_lines lines;
  unsigned symmetric, encodings;
  gpu_chain chain;
} gpu_round_args;

/* Each line is a column of weights. A matrix is packed as [padded / run, stored_columns, run],
 * with another order within each 16 columns `for_tensors`. */
typedef struct gpu_pack_args {
  gpu_lines lines;
  gpu_place packed;
  gpu_divisor columns;
  unsigned stored_columns, padded, run_bits, for_tensors, column_sums;
  gpu_operand zero_points; /* to subtract, for each line */
} gpu_pack_args;

/* ---- Weights in blocks ---- */

enum { GPU_GROUP_QUADS = 8 }; /* in a group of 32 elements along K */

/* Codes and zero points xor `flip` are unsigned nibbles, or signed bytes. */
typedef struct gpu_blocks {
  gpu_place codes, scales, zero_points;
  unsigned groups, blocks; /* in a column */
  gpu_divisor groups_a_block;
  unsigned zero_point_stride, flip;
} gpu_blocks;

/* An index for each row. One that is not among the choices gives the report. */
typedef struct gpu_picks {
  gpu_place place;
  unsigned choices, counts_back, report;
} gpu_picks;

typedef struct gpu_block_gather_args {
  gpu_quads quads;
  gpu_blocks blocks;
  gpu_picks picks;
  gpu_chain chain;
} gpu_block_gather_args;

typedef struct gpu_block_round_args {
  gpu_place input, rounded;
  unsigned groups;
  float largest_code, smallest_top;
} gpu_block_round_args;

typedef struct gpu_block_product_args {
  gpu_quads quads; /* whose rows are those of a work-item */
  gpu_blocks blocks;
  gpu_picks picks;
  gpu_place input, bias;
  unsigned rows, has_bias, split_bits;
  gpu_chain chain;
} gpu_block_product_args;

/* ---- Attention ---- */

/* In a CACHED build the rows come in sections, such as a cache's pages. */
typedef struct gpu_matrices {
  gpu_operand starts;
  int row_stride, column_stride;
  gpu_divisor section;
  int section_stride;
} gpu_matrices;

/* The positions of one entry of a batch. */
typedef struct gpu_entry {
  int keys, first_key, first_query;
} gpu_entry;

typedef struct gpu_cache_reading {
  unsigned entries, has_sinks, sinks; /* the first and the last are tables */
  gpu_divisor key_heads;
  int left_window, right_window;
  float soft_cap;
} gpu_cache_reading;

/* The queries, the keys or the values. Work-items from `first_item` on each move an element. */
typedef struct gpu_append_part {
  gpu_matrices from, to;
  gpu_divisor columns, rows;
  unsigned steps, first_item, count;
  unsigned pairs, turns; /* of a row that are turned, and the table of their cosines and sines */
} gpu_append_part;

typedef struct gpu_append_args {
  gpu_append_part parts[3];
  gpu_cache_reading reading;
  unsigned interleaved;
} gpu_append_args;

enum { GPU_QUERIES = 4, GPU_ATTENTION_COLUMNS = 64 };  /* of a work-group */
enum { GPU_WARP_QUERIES = 16, GPU_WARPS_GROUP = 128 }; /* with tensor instructions */

typedef struct gpu_attention_args {
  gpu_matrices query, key, value, mask, output;
  unsigned queries, keys, depth, width, has_mask, hides, omits, clears_nans;
  float scale, hiding; /* if it `hides`, mask entries up to the second replace their scores */
  gpu_divisor column_tiles, query_tiles;
  gpu_cache_reading reading;
} gpu_attention_args;

/* ---- The rest ---- */

/* A pass's table has a row for each output cell: the first input cell, and then `taps` weights. */
typedef struct gpu_resize_pass {
  gpu_divisor inner, output;
  unsigned taps, table;
  int step;
} gpu_resize_pass;

typedef struct gpu_resize_args {
  gpu_quads quads;
  gpu_operand input;
  int zero_point;
  gpu_resize_pass passes[2];
  gpu_chain chain;
} gpu_resize_args;

enum { GPU_COPY_RANK = 18, GPU_WIDEST_UNIT = 16 };

/* It moves units of a power of two of bytes, up to the widest, and its strides count those. */
typedef struct gpu_copy {
  gpu_place from, to;
  unsigned unit, count, rank;
  struct {
    gpu_divisor count;
    int from, to;
  } axes[GPU_COPY_RANK];
} gpu_copy;

typedef struct gpu_copy_args {
  unsigned copies;    /* a table */
  gpu_divisor groups; /* for each */
} gpu_copy_args;

/* The fields follow the host's `lookup`, but `inner` counts units of `unit` bytes. */
typedef struct gpu_gather_args {
  gpu_place table, indices, output;
  gpu_divisor inner, count, outer;
  unsigned unit, total, rows, depth, lengths[8], counts_back, report;
} gpu_gather_args;

/* All of these places hold floats, and lie in the arena but for the three inputs. */
typedef struct gpu_detection_args {
  gpu_place boxes, scores, anchors;
  unsigned outputs[4], decoded, entries;
  unsigned anchor_count, box_length, columns, classes;
  unsigned per_class, classes_per_box, max_detections, max_per_class;
  float min_score, max_overlap, scales[4];
} gpu_detection_args;

#endif
