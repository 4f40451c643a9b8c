/* The inner step of a product: ROWS words of the input times COLUMNS words of the weights.
 *
 * A word is 16 bytes along the depth: FLOATS, HALVES or BYTES. With TENSOR, a warp multiplies
 * together: each four neighbouring work-items hold four words of one row and of one column, and
 * each gets two neighbouring sums for every row and column that it holds. The order within the
 * depth does not matter while both operands agree on it, so they are loaded as they lie.
 *
 * With ROW_SUMS there is one more column of sums, as if of weights that are all 1. */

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
#define WARP 32
#define RUN 4  /* words that a warp takes at once */
#define BAND 8 /* rows or columns that it holds in one register */
#define PAIR 2
#else
#define WARP 1
#define RUN 1
#define BAND 1
#define PAIR 1
#endif

#define SUM_COLUMNS (COLUMNS + ROW_SUMS)

typedef struct words {
  uint4 input[ROWS], weights[COLUMNS];
} words;

typedef struct sums {
  sum at[ROWS][SUM_COLUMNS][PAIR];
} sums;

#if defined(TENSOR) && defined(BYTES)
#define MMA "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
#define SUM "+r"
#elif defined(TENSOR)
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#define SUM "+f"
#endif

#ifdef TENSOR
INLINE void multiply_tiles(sum *upper, sum *lower, uint2 a_upper, uint2 a_lower, uint2 b) {
  __asm__ volatile(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : SUM(upper[0]), SUM(upper[1]), SUM(lower[0]), SUM(lower[1])
                   : "r"(a_upper.x), "r"(a_lower.x), "r"(a_upper.y), "r"(a_lower.y), "r"(b.x),
                     "r"(b.y));
}
#elif defined(BYTES)
INLINE int dot_bytes(uint a, uint b, int total) {
#if defined(DOT_PTX)
  __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b));
  return total;
#elif defined(DOT_KHR)
  return total + dot_4x8packed_ss_int(a, b);
#else
  int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return total + products.x + products.y + products.z + products.w;
#endif
}

INLINE int dot_words(uint4 a, uint4 b, int total) {
  return dot_bytes(a.w, b.w, dot_bytes(a.z, b.z, dot_bytes(a.y, b.y, dot_bytes(a.x, b.x, total))));
}
#else
INLINE float dot_floats(float4 a, float4 b, float total) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, total))));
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

INLINE void multiply(sums *s, const words *w) {
  UNROLL for (uint j = 0; j < SUM_COLUMNS; j++) {
    uint4 b = j < COLUMNS ? w->weights[j % COLUMNS] : (uint4)0x01010101;
    UNROLL for (uint i = 0; i < ROWS; i += PAIR) {
#ifdef TENSOR
      multiply_tiles(s->at[i][j], s->at[i + 1][j], w->input[i].lo, w->input[i + 1].lo, b.lo);
      multiply_tiles(s->at[i][j], s->at[i + 1][j], w->input[i].hi, w->input[i + 1].hi, b.hi);
#else
      s->at[i][j][0] = dot_words(w->input[i], b, s->at[i][j][0]);
#endif
    }
  }
}
