/* Scaled products: float GEMMs that first bring both operands into a form which multiplies faster.
 *
 * The weights are converted in place when they are packed, one panel and one part of K at a time.
 * The input is converted while running, a block of pixels at a time. */
#pragma once

#include "backends/cpu_acc/kernels/gemm.h"

/* What converting leaves of a panel's part, besides its weights. */
typedef struct scaled_terms {
  float start[64]; /* of each column's sum, in crossed products */
  float factor[64];
  float half_factor[64]; /* of the float16 copy, in fixed-point products */
  float least_spread;    /* of a pixel that may take the fast way */
} __attribute__((aligned(CACHE_LINE))) scaled_terms;

typedef struct scaled_pixel {
  ptrdiff_t input, output; /* from the call's first */
  float start, factor;     /* as a column's */
  float spread;            /* about how many of its inputs matter; 0 if it must take the slow way */
} scaled_pixel;

/* Some pixels' words for one part of K, converted. */
typedef struct scaled_block {
  size_t first_pixel, count, first_k, k_words;
  char *words; /* aligned, with room for whole tiles */
  size_t stride;
  scaled_pixel *pixels;
} scaled_block;

/* A stride with room for the zeros after a pixel. An odd count of cache lines keeps pixels out of
 * each other's way. */
static inline size_t scaled_stride(size_t bytes) {
  return round_up(bytes + CACHE_LINE, CACHE_LINE) | CACHE_LINE;
}

typedef struct scaled_kernels {
  size_t element_size; /* of a converted input. Floats may take the place of an input of one run */
  size_t tile_rows, most_part_k;
  /* Chooses, by one panel's part, what each input is multiplied and its row of weights divided by.
   * It may be NULL. */
  void (*weigh_inputs)(const char *rows, size_t columns, size_t k_words, float *factors);
  /* Converts a panel's part in place. `scratch` is as large as the part. */
  void (*balance)(char *rows, size_t columns, size_t k_words, const float *factors,
                  scaled_terms *terms, char *scratch);
  /* Fills a block from the call's input. `factors` starts at the block's `first_k`. */
  void (*prepare)(const gemm_call *call, const float *factors, const scaled_block *block);
  /* Multiplies by the call's `panels`, which is one part of one, and fetches as much at `next`. */
  void (*multiply)(const gemm_call *call, const scaled_block *block, const scaled_terms *terms,
                   const char *next);
} scaled_kernels;

typedef enum scaled_form { UNSCALED, SCALED_CROSSED, SCALED_FIXED, SCALED_BFLOAT16 } scaled_form;

/* Each is in the file of its name in kernels/scaled, which describes the form. */
extern const scaled_kernels crossed_kernels_avx512, fixed_kernels_avx2, fixed_kernels_avxvnni,
    fixed_kernels_avx512, bfloat16_kernels_amx;

/* NULL if the CPU gains nothing by the form. */
static inline const scaled_kernels *scaled_kernels_for(const cpu_info *cpu, scaled_form form) {
#if defined(__x86_64__)
  if (form == SCALED_CROSSED && cpu_has(cpu, CPU_AVX512 | CPU_SPARE_ADDERS))
    return &crossed_kernels_avx512;
  if (form == SCALED_BFLOAT16 && cpu_has(cpu, CPU_AVX512 | CPU_AMX)) return &bfloat16_kernels_amx;
  if (form == SCALED_FIXED && cpu_has(cpu, CPU_AVX2))
    return cpu_has(cpu, CPU_AVX512)     ? &fixed_kernels_avx512
           : cpu_has(cpu, CPU_AVX_VNNI) ? &fixed_kernels_avxvnni
                                        : &fixed_kernels_avx2;
#endif
  return (void)cpu, (void)form, NULL;
}
