/* Float matrix products on AMX, which rounds both operands to bfloat16 and sums in float32. K is
 * even, and at least 32. */
#include "backends/cpu_acc/kernels/scaled/parts.h"

#include "backends/cpu_acc/simd/amx.h"

static void balance(char *rows, size_t columns, size_t k_words, const float *factors,
                    scaled_terms *terms, char *scratch) {
  (void)factors, (void)terms, (void)scratch;
  part p = {rows, divide_up(columns, LANES), k_words};
  for (size_t k = 0; k < k_words; k += 2)
    for (size_t v = 0; v < p.vectors; v++)
      vi_store(rows + (k / 2 * p.vectors + v) * VEC_BYTES,
               (vf_to_bfloat16(weights_at(p, k, v)) & 0xffff) |
                   (vi)((vu)vf_to_bfloat16(weights_at(p, k + 1, v)) << 16));
}

static void prepare(const gemm_call *g, const float *factors, const scaled_block *b) {
  (void)factors;
  stretch_of_k first = first_stretch(g, b);
  pixel_walk walk = walk_from(g, b->first_pixel);
  for (size_t i = 0; i < b->count; i++) {
    scaled_pixel pixel = b->pixels[i] = take_pixel(g, &walk);
    char *row = b->words + i * b->stride;
    EACH_STRETCH (s, g, b, first, false)
      for (size_t k = 0; k < s.count; k += LANES) {
        vf x = vf_load_n(s.input + pixel.input + 4 * k, MIN(s.count - k, LANES));
        _mm256_storeu_si256((void *)(row + 2 * (s.done + k)), (__m256i)_mm512_cvtneps_pbh(x));
      }
    amx_finish_row(row, b->k_words / 2);
  }
}

KERNEL_INLINE void multiply_panel(size_t vectors, const gemm_call *g, const scaled_block *b) {
  vf sums[AMX_SQUARE][PANEL_VECTORS];
  for (size_t first = 0; first < b->count; first += AMX_SQUARE) {
    amx_multiply(true, &(amx_call){.input = b->words + first * b->stride,
                                   .panel = g->panels,
                                   .sums = (char *)sums,
                                   .input_stride = b->stride,
                                   .m = AMX_SQUARE,
                                   .vectors = vectors,
                                   .k_words = b->k_words / 2});
    for (size_t r = 0; r < MIN(b->count - first, AMX_SQUARE); r++) {
      tile_sums row;
      memcpy(row, sums[r], vectors * VEC_BYTES);
      finish_sums(1, vectors, g, b->pixels + first + r, NULL, row);
    }
  }
}

static void multiply(const gemm_call *g, const scaled_block *b, const scaled_terms *terms,
                     const char *next) {
  (void)terms, (void)next;
  amx_start();
  WITH_VECTORS(g->n, multiply_panel, g, b);
  amx_end();
}

const scaled_kernels PER_ISA(bfloat16_kernels) = {.element_size = sizeof(uint16_t),
                                                  .tile_rows = AMX_SQUARE,
                                                  .most_part_k = 1024,
                                                  .balance = balance,
                                                  .prepare = prepare,
                                                  .multiply = multiply};
