/* Map kernels: one operation on each element of a block. A chain is a recipe of them. */
#pragma once

#include "backends/cpu_acc/simd/byte_output.h"
#include "backends/cpu_acc/simd/dispatch.h"
#include "graph/layer.h"

#define MAP_INPUTS 3

/* Where an operand's block lies. */
typedef struct map_place {
  char *data;
  size_t stride; /* bytes from one row to the next */
  bool single;   /* one element stands for its whole row */
} map_place;

typedef struct byte_table {
  uint8_t values[256];
  /* Each value xor the one 16 before it in its half, for CPUs that look up 16 entries at a time. */
  uint8_t changes[256];
} byte_table;

static inline void byte_table_fill(byte_table *table, const uint8_t values[256]) {
  for (size_t i = 0; i < 256; i++) {
    table->values[i] = values[i];
    table->changes[i] = values[i] ^ (i % 128 < 16 ? 0 : values[i - 16]);
  }
}

/* A smooth table, in fewer bytes. Runs of its values that differ only by a constant share a shape.
 */
#define TABLE_RUN 8
#define TABLE_RUNS (256 / TABLE_RUN)
#define SHAPE_BLOCK 32
#define MOST_SHAPE_BLOCKS 3

typedef struct short_table {
  uint8_t bases[TABLE_RUNS], starts[TABLE_RUNS], shapes[MOST_SHAPE_BLOCKS * SHAPE_BLOCK];
} short_table;

static inline uint8_t short_table_value(const short_table *t, uint8_t x) {
  return (uint8_t)(t->bases[x / TABLE_RUN] + t->shapes[(uint8_t)(t->starts[x / TABLE_RUN] + x)]);
}

/* The sum of two int8 values as (A x + B y + C) >> (16 + shift), which needs only byte multiplies.
 * A and B have signed digits in base 256, and C in base 65536, the lowest first. */
#define LEAST_SUM_SHIFT 5
#define SUM_SHIFTS 2

typedef struct fixed_sum {
  int8_t factors[2][3];
  int16_t offset[2];
} fixed_sum;

/* A quantised output's scale. Its inverse is 0 if the scale is too extreme to multiply by that. */
typedef struct map_step {
  float size, inverse;
} map_step;

static inline map_step step_of(float scale) {
  return (map_step){scale, scale > 0x1p-60F && scale < 0x1p60F ? 1 / scale : 0};
}

typedef struct map_constants {
  int op;                 /* the unary_op or binary_op, where one kernel serves many */
  float alpha, beta;      /* a function's parameters, or two scales */
  output_range range;     /* of a float result */
  int32_t zero_points[2]; /* of the inputs, after `flips` has made them unsigned */
  uint16_t flips[2];
  byte_output output; /* also serves 16 bits, with no flip */
  map_step step;
  union {
    const byte_table *table;
    const short_table *short_table;
    const uint16_t *wide_table; /* with an entry for each 16-bit value */
    fixed_sum sum;
  };
} map_constants;

typedef struct map_instruction map_instruction;

/* Touches nothing outside the block. The output may be an input with the same element size. */
typedef void map_kernel(const map_instruction *instruction, const map_place *places, size_t rows,
                        size_t columns);

struct map_instruction {
  map_kernel *kernel;
  uint8_t out, in[MAP_INPUTS]; /* among the places */
  map_constants constants;
};

#define UNARY_OP_COUNT (UNARY_IMAG + 1)
#define BINARY_OP_COUNT (BINARY_GREATER_EQUAL + 1)

/* In these tables a test gives 0 or 1 in its operands' width, and NULL marks a missing kernel. */

/* In floats of either size; add, sub and mul clamp to `range`. The next two tables lack these. */
typedef struct map_real_kernels {
  map_kernel *unary[UNARY_OP_COUNT], *binary[BINARY_OP_COUNT];
} map_real_kernels;
REAL_KERNEL_TABLE(map_real_kernels)

typedef struct map_unary_kernels {
  map_kernel *floats[UNARY_OP_COUNT];
  map_kernel *exact; /* unary_real on each element */
  /* Takes y, close to f(x), and x. It calls unary_real where y's error could change its rounding to
   * steps of `range.max`. The error is at most 2^-20 of |y| + `range.min`. */
  map_kernel *mend;
} map_unary_kernels;
KERNEL_TABLE(map_unary_kernels)

typedef struct map_binary_kernels {
  map_kernel *floats[BINARY_OP_COUNT]; /* div clamps to `range` */
  map_kernel *exact;                   /* binary_real on each element, as for quantised operands */
  map_kernel *length;                  /* of the vector (x, y) */
  map_kernel *int32[BINARY_OP_COUNT], *int64[BINARY_OP_COUNT];
  map_kernel *select8, *select32, *select64;
} map_binary_kernels;
KERNEL_TABLE(map_binary_kernels)

typedef struct map_byte_kernels {
  /* These three work on steps, and their results must fit in an int32 before they are clamped. */
  map_kernel *add, *mul;   /* with step_factors in alpha and beta */
  map_kernel *squared_sum; /* the square of what `add` sums, over `step`, which has an inverse */
  map_kernel *minimum, *maximum;
  map_kernel *bitwise[BINARY_XOR - BINARY_AND + 1];
  map_kernel *clamp; /* flips, clamps and flips again */
  map_kernel *look_up, *look_up_vbmi;
  /* The rest are NULL where they would gain nothing. */
  map_kernel *look_up_short[MOST_SHAPE_BLOCKS]; /* for 1, 2 or 3 blocks of shapes */
  map_kernel *add_fixed[SUM_SHIFTS];            /* int8 throughout */
  /* Those too, for results that fit in an int16. The product is not clamped. */
  map_kernel *add_small, *mul_small;
} map_byte_kernels;
KERNEL_TABLE(map_byte_kernels)

static inline map_kernel *look_up_kernel(const cpu_info *cpu) {
  const map_byte_kernels *kernels = map_byte_kernels_for(cpu);
  return cpu_has(cpu, CPU_AVX512_VBMI) ? kernels->look_up_vbmi : kernels->look_up;
}

typedef struct map_convert_kernels {
  map_kernel *copy8, *copy16, *copy32, *copy64;
  map_kernel *decode8, *decode16, *decode32; /* (x - zero point) * alpha */
  map_kernel *round8, *round16;              /* quantises what is in steps already */
  map_kernel *encode8, *encode16;            /* quantises to a `step` with an inverse */
  map_kernel *encode8_whole;                 /* faster, for an output that is not clamped */
  map_kernel *quantize8;                     /* round8 of round(x / y) + z */
  map_kernel *widen8, *widen16, *widen32;    /* x - zero point: to int32, int32 and int64 */
  map_kernel *narrow8, *narrow16, *narrow32; /* their converses, which wrap */
  map_kernel *to_float32[ULNA_FLOAT64 + 1], *from_float32[ULNA_FLOAT64 + 1];
  map_kernel *truncate32, *truncate64; /* float to the integer of its width, saturating */
  map_kernel *int64_to_float64;
  map_kernel *look_up16;
  /* Lays a block's rows end to end, and may write a vector past them. */
  void (*spread)(char *to, const map_place *from, size_t size, size_t rows, size_t columns);
} map_convert_kernels;
KERNEL_TABLE(map_convert_kernels)
