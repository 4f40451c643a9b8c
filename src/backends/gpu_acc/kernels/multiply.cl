/* The inner step of a product: ROWS words of the input times COLUMNS words of the weights.
 *
 * A word is 16 bytes along the depth: FLOATS, HALVES or BYTES. With TENSOR, a warp multiplies
 * together. Each four neighbouring work-items hold four words of one row; the order within the
 * depth does not matter while both operands agree on it, so rows are loaded as they lie. The
 * weights are packed as the instruction's other operand, with two words for 16 columns. An item
 * gets the sums of two neighbouring rows.
 *
 * With ROW_SUMS, extra columns of weights that are all 1 give the sum of each input row, which the
 * epilogue needs to correct for the weights' zero points.
 *
 * With HALF_ARITHMETIC, pairs of halves are summed as halves, at twice the rate of floats. The
 * caller settles those partial sums into floats every UNSETTLED_WORDS. A DIRECT item of one row has
 * partial sums too, of floats, since it takes the whole of a classifier's long K alone. */

#ifdef HALF_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define UNSETTLED_WORDS 4
typedef half2 partial_sum;
#elif DIRECT && ROWS == 1 && !defined(BYTES)
#define UNSETTLED_WORDS 32
typedef float partial_sum;
#endif

#ifdef BYTES
typedef int sum;
typedef int4 sum4;
#define PER_WORD 16
#else
typedef float sum;
typedef float4 sum4;
#define PER_WORD (16 / ELEMENT_SIZE)
#endif

#ifdef TENSOR
#define WARP GPU_WARP
#define RUN GPU_TENSOR_RUN
#define BAND GPU_BAND
#define PAIR 2
#else
#define WARP 1
#define RUN 1
#define BAND 1
#define PAIR 1
#endif

#define SUM_COLUMNS (COLUMNS + ROW_SUMS * PAIR)

typedef struct words {
  uint4 input[ROWS], weights[COLUMNS];
} words;

typedef struct sums {
  sum at[ROWS][SUM_COLUMNS][PAIR];
#if defined(TENSOR) && defined(FLOATS)
  sum small[ROWS][COLUMNS][PAIR];
#elif defined(UNSETTLED_WORDS)
  partial_sum partial[ROWS][COLUMNS];
#endif
} sums;

#ifdef TENSOR
#if defined(BYTES)
#define MMA "m16n8k32.row.col.s32.s8.s8.s32"
#define SUM "+r"
#elif defined(HALVES)
#define MMA "m16n8k16.row.col.f32.f16.f16.f32"
#define SUM "+f"
#else
#define MMA "m16n8k8.row.col.f32.tf32.tf32.f32"
#define SUM "+f"
#endif

INLINE void multiply_halfway(sum (*s)[PAIR], uint4 weights, uint2 input) {
  __asm__("mma.sync.aligned." MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : SUM(s[0][0]), SUM(s[0][1]), SUM(s[1][0]), SUM(s[1][1])
          : "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "r"(input.x),
            "r"(input.y));
}

INLINE void multiply_tiles(sum (*s)[PAIR], uint8 weights, uint4 input) {
  multiply_halfway(s, weights.lo, input.lo);
  multiply_halfway(s, weights.hi, input.hi);
}
#elif defined(HALF_ARITHMETIC)
INLINE float settled(half2 x) { return (float)x.x + (float)x.y; }

INLINE half2 dot_words(uint4 a, uint4 b, half2 total) {
  total = mad(as_half2(a.y), as_half2(b.y), mad(as_half2(a.x), as_half2(b.x), total));
  return mad(as_half2(a.w), as_half2(b.w), mad(as_half2(a.z), as_half2(b.z), total));
}
#elif !defined(BYTES)
INLINE float settled(float x) { return x; }

INLINE float dot_floats(float4 a, float4 b, float total) {
  return mad(a.w, b.w, mad(a.z, b.z, mad(a.y, b.y, mad(a.x, b.x, total))));
}

INLINE float dot_words(uint4 a, uint4 b, float total) {
#ifdef HALVES
  float8 x = vload_half8(0, (half *)&a), y = vload_half8(0, (half *)&b);
  return dot_floats(x.hi, y.hi, dot_floats(x.lo, y.lo, total));
#else
  return dot_floats(as_float4(a), as_float4(b), total);
#endif
}
#endif

#if defined(TENSOR) && defined(FLOATS)
/* 3xTF32. The instruction uses only the top 11 bits of a significand, so each operand is split into
 * those and the rest, and only the product of the two rests is left out.
 *
 * The small products have accumulators of their own, which are ignored if the large sum is not
 * finite, since the rest of an infinity is NaN. The instruction rounds towards zero, so the large
 * products are accumulated outside it. */
INLINE uint4 rest_of(uint4 x) { return as_uint4(as_float4(x) - as_float4(x & 0xffffe000)); }

INLINE void multiply(sums *s, const words *w) {
  UNROLL for (uint j = 0; j < COLUMNS; j += 2) {
    uint8 weights = (uint8)(w->weights[j], w->weights[j + 1]);
    EACH (i, ROWS) {
      sum large[2][PAIR] = {{0}};
      multiply_tiles(large, weights, w->input[i]);
      multiply_tiles(&s->small[i][j], weights, rest_of(w->input[i]));
      multiply_tiles(&s->small[i][j], (uint8)(rest_of(weights.lo), rest_of(weights.hi)),
                     w->input[i]);
      EACH (p, 4) s->at[i][j + p / 2][p % 2] += large[p / 2][p % 2];
    }
  }
}

INLINE sum sum_at(const sums *s, uint i, uint j, uint p) {
  return isfinite(s->at[i][j][p]) ? s->at[i][j][p] + s->small[i][j][p] : s->at[i][j][p];
}
#elif defined(UNSETTLED_WORDS)
INLINE void multiply(sums *s, const words *w) {
  EACH (j, COLUMNS)
    EACH (i, ROWS) s->partial[i][j] = dot_words(w->input[i], w->weights[j], s->partial[i][j]);
}

INLINE sum sum_at(const sums *s, uint i, uint j, uint p) {
  return s->at[i][j][p] + settled(s->partial[i][j]);
}

INLINE void settle(sums *s) {
  EACH (i, ROWS) {
    EACH (j, COLUMNS) {
      s->at[i][j][0] = sum_at(s, i, j, 0);
      s->partial[i][j] = 0;
    }
  }
}
#else
INLINE uint4 weights_at(const words *w, uint j) {
  return j < COLUMNS ? w->weights[j % COLUMNS] : (uint4)0x01010101;
}

INLINE void multiply(sums *s, const words *w) {
  UNROLL for (uint j = 0; j < SUM_COLUMNS; j += PAIR) {
    EACH (i, ROWS) {
#ifdef TENSOR
      multiply_tiles(&s->at[i][j], (uint8)(weights_at(w, j), weights_at(w, j + 1)), w->input[i]);
#else
      s->at[i][j][0] = dot_words(w->input[i], weights_at(w, j), s->at[i][j][0]);
#endif
    }
  }
}

INLINE sum sum_at(const sums *s, uint i, uint j, uint p) { return s->at[i][j][p]; }
#endif
