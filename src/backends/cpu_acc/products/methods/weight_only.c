/* The weight-only method: large quantised weights stay as they are beside a float input, since
 * reading them is most of the work. */
#include "backends/cpu_acc/products/methods/matrices.h"

#define FEWEST_WEIGHTS 32768
/* Up to here, decoding the weights for each row beats expanding them once. */
#define MOST_UNEXPANDED_M 3
/* Below this, the expanded weights should stay in the first-level cache. */
#define FEWEST_LONG_BLOCK_M 32

static bool choose_format(const tensor *weights, filter_layout *l) {
  const ulna_quantization *q = &weights->quantization;
  size_t bits = (size_t)ulna_type_bits(weights->type);
  if (bits > 8 || ulna_tensor_count(weights) < FEWEST_WEIGHTS) return false;
  bool along_column =
      q->count > 1 && split_around(&weights->shape, q->axis, q->axis).inner == l->element_stride;
  if (q->count > 1 && along_column != (q->block > 0)) return false;
  size_t block = greatest_divisor(greatest_divisor(along_column ? (size_t)q->block : 0, l->inputs),
                                  LONGEST_WEIGHT_BLOCK);
  if (block < 16) return false;
  l->weight_only.bits = bits;
  l->weight_only.block = block;
  for (size_t i = 0; i < (q->zero_points ? q->count : 1); i++)
    l->weight_only.has_zeros |= zero_point_of(weights, i) != middle_code(weights->type);
  return true;
}

static bool applies(const layer_call *call, weights_kind weights, filter *f) {
  filter_layout *l = &f->layout;
  if (weights == WEIGHTS_PLAIN || call->layer->kind != LAYER_MAT_MUL ||
      f->arithmetic != PRODUCT_REAL || filter_has_halves(f) || !choose_format(input_of(call, 1), l))
    return false;
  matrices_choose_runs(call, f);
  l->panel_rows = l->inputs / l->weight_only.block * weight_only_block_rows(&l->weight_only);
  matrices_measure(f);
  return true;
}

static void read_blocks(const void *owner, size_t index, char *to) {
  const panel *at = owner;
  read_quantized_column(&at->reader, find_column(&at->reader, at->matrix, index), (uint32_t *)to);
}

static void fill(panel *to) {
  to->weights.k_words = to->reader.l->panel_rows;
  to->weights.read_column = read_blocks;
  fill_panel(to);
}

static void pack(const packing *job, size_t task, void *scratch) {
  pack_panel(job, task, scratch, fill);
}

static size_t longest_block(const filter *f) {
  return round_up(MIN(reused_bytes(f) / sizeof(float) / f->gemm->tile.n, f->layout.k_words),
                  LONGEST_WEIGHT_BLOCK);
}

static size_t expanded_size(const filter *f) {
  return longest_block(f) * f->gemm->tile.n * sizeof(float);
}

static size_t work_size(const filter *f, size_t rows, size_t width) {
  return expanded_size(f) + gemm_work_size(f->gemm, (gemm_problem){.type = GEMM_F32,
                                                                   .m = rows * width,
                                                                   .runs = 1,
                                                                   .k_words = longest_block(f)});
}

static void expand_and_multiply(const filter *f, const gemm_call *whole) {
  const weight_only_format *format = &f->layout.weight_only;
  size_t most = whole->m < FEWEST_LONG_BLOCK_M ? LONGEST_WEIGHT_BLOCK : longest_block(f);
  for (size_t k = 0; k < whole->k_words; k += most) {
    gemm_call g = block_of(f, whole, k, most);
    gemm_accumulate(&g, k == 0, k + most >= whole->k_words);
    size_t stored_row = k / format->block * weight_only_block_rows(format);
    weight_only_kernels_for(f->cpu)->expand(
        format, whole->panels + stored_row * panel_row_size(f, g.n), g.n, g.k_words, whole->work);
    g.panels = whole->work;
    g.work += expanded_size(f);
    g.cold = false;
    f->gemm->multiply(&g);
  }
}

static void multiply(const stage *s, const stage_job *job, gemm_call *g) {
  (void)job;
  const filter *f = s->filter;
  for (size_t first = 0; first < g->n; first += f->gemm->tile.n) {
    gemm_call one = gemm_panel_at(g, first, f->gemm->tile.n);
    one.panels += 4 * first * f->layout.panel_rows;
    if (g->m > MOST_UNEXPANDED_M) expand_and_multiply(f, &one);
    else weight_only_kernels_for(f->cpu)->multiply(&f->layout.weight_only, &one);
  }
}

const conv_method weight_only_method = {.name = "weight-only",
                                        .applies = applies,
                                        .cost = matrices_cost,
                                        .pack = pack,
                                        .prepare = matrices_prepare,
                                        .work_size = work_size,
                                        .run = matrices_run,
                                        .multiply = multiply};
