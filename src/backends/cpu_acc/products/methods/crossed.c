/* The crossed method: choosing, balancing and running such filters. */
#include "backends/cpu_acc/products/methods/crossed.h"

/* A part of a panel, the next one, and a block of pixels share the second-level cache. */
#define MOST_PART_K 512
#define MOST_BLOCK_PIXELS 240

/* Below these, crossing does not repay balancing the weights and finishing the sums. */
#define FEWEST_PIXELS 8
#define FEWEST_K 32

static size_t part_count(const filter_layout *l) { return divide_up(l->panel_rows, l->crossed_k); }

static size_t terms_offset(const filter *f, size_t first, size_t part) {
  const filter_layout *l = &f->layout;
  return l->panel_rows * panel_row_size(f, l->columns) +
         (divide_up(first, f->gemm->tile.n) * part_count(l) + part) * sizeof(crossed_terms);
}

static size_t factors_offset(const filter *f, size_t part) {
  return terms_offset(f, f->layout.columns, 0) + part * f->layout.crossed_k * sizeof(float);
}

const crossed_terms *crossed_terms_of(const filter *f, size_t first, size_t part) {
  return (const crossed_terms *)(f->weights + terms_offset(f, first, part));
}

const float *crossed_factors_of(const filter *f, size_t part) {
  return (const float *)(f->weights + factors_offset(f, part));
}

static bool has_few_pixels(const ulna_shape *hint) {
  return shape_is_known(hint) && shape_product(hint, 0, hint->rank - 1) < FEWEST_PIXELS;
}

/* Costs are for a word of a pixel, in plain multiplies. A last panel of one vector has too few sums
 * to keep the units busy. */
static bool saves_time(const filter *f, double scaling) {
  size_t lanes = cpu_lanes(f->cpu), vectors = divide_up(f->layout.columns, lanes);
  double tiles = 0.72 * (double)(vectors + (vectors % (f->gemm->tile.n / lanes) == 1));
  return tiles + scaling < 0.97 * (double)vectors;
}

static bool may_cross(const filter *f) {
  return cpu_has(f->cpu, CPU_AVX512 | CPU_SPARE_ADDERS) && f->arithmetic == PRODUCT_REAL &&
         f->layout.matrices == 1;
}

bool crossed_choose(const layer_call *call, size_t part_k, double scaling, filter *f) {
  filter_layout *l = &f->layout;
  if (!may_cross(f) || has_few_pixels(&output_of(call, 0)->shape) || part_k < FEWEST_K ||
      !saves_time(f, scaling))
    return false;
  l->crossed_k = part_k;
  f->weights_size = l->matrix_size = factors_offset(f, 0) + l->panel_rows * sizeof(float);
  f->band_unit = CROSSED_TILE_ROWS;
  f->packs_first_alone = true; /* its panel gives the factors */
  return true;
}

/* A widely dilated square gains more by skipping the taps that meet only padding. */
static bool applies(const layer_call *call, weights_kind weights, filter *f) {
  const filter_layout *l = &f->layout;
  if (weights == WEIGHTS_PLAIN || !may_cross(f) ||
      (l->axes[HEIGHT].taps > 1 && l->axes[WIDTH].dilation > 2))
    return false;
  matrices_lay_out(call, weights, f);
  matrices_measure(f);
  size_t parts = divide_up(l->panel_rows, MOST_PART_K);
  return !l->drops_runs &&
         crossed_choose(call,
                        parts == 1 ? l->panel_rows : round_up(divide_up(l->panel_rows, parts), 16),
                        0.7 + 14 / (double)l->run_length, f);
}

static double cost(const filter *f) { return CROSSED_COST * matrices_cost(f); }

void crossed_balance(const panel *to) {
  const filter *f = to->reader.f;
  const filter_layout *l = &f->layout;
  const crossed_kernels *kernels = crossed_kernels_for(f->cpu);
  size_t first = to->first, columns = to->count;
  char *rows = to->rows, *weights = rows - first * l->panel_rows * sizeof(float);
  for (size_t part = 0; part < part_count(l); part++) {
    size_t k_words = MIN(l->panel_rows - part * l->crossed_k, l->crossed_k);
    float *factors = (float *)(weights + factors_offset(f, part));
    if (first == 0) kernels->weigh_inputs(rows, columns, k_words, factors);
    kernels->balance(rows, columns, k_words, factors,
                     (crossed_terms *)(weights + terms_offset(f, first, part)));
    rows += k_words * panel_row_size(f, columns);
  }
}

static void fill(panel *to) {
  fill_panel(to);
  crossed_balance(to);
}

static void pack(const packing *job, size_t task, void *scratch) {
  pack_panel(job, task, scratch, fill);
}

static size_t most_block_pixels(const filter *f) {
  return MIN(round_up(cpu_cache_share(f->cpu) / 4 / crossed_stride(f->layout.crossed_k),
                      CROSSED_TILE_ROWS),
             MOST_BLOCK_PIXELS);
}

static size_t work_size(const filter *f, size_t rows, size_t width) {
  const filter_layout *l = &f->layout;
  return repair_work_size(f) + MIN(rows * width, most_block_pixels(f)) *
                                   (crossed_stride(l->crossed_k) + sizeof(crossed_pixel));
}

/* A part's rows in the panel at this column of a call. */
static const char *rows_of(const filter *f, const gemm_call *g, size_t first, size_t first_k) {
  return g->panels + first * f->layout.panel_rows * sizeof(float) +
         first_k * panel_row_size(f, MIN(g->n - first, f->gemm->tile.n));
}

static void multiply_block(const filter *f, size_t first_column, const gemm_call *whole,
                           const crossed_block *b) {
  const crossed_kernels *kernels = crossed_kernels_for(f->cpu);
  size_t width = f->gemm->tile.n, part = b->first_k / f->layout.crossed_k,
         end = b->first_k + b->k_words;
  kernels->prepare(whole, crossed_factors_of(f, part), b);
  for (size_t first = 0; first < whole->n; first += width) {
    gemm_call g = gemm_panel_at(whole, first, width);
    gemm_accumulate(&g, part == 0, end == f->layout.panel_rows);
    g.panels = rows_of(f, whole, first, b->first_k);
    kernels->multiply(&g, b, crossed_terms_of(f, first_column + first, part),
                      first + width < whole->n
                          ? rows_of(f, whole, first + width, b->first_k)
                          : rows_of(f, whole, 0, end < f->layout.panel_rows ? end : 0));
  }
}

static void multiply(const stage *s, const stage_job *job, gemm_call *whole) {
  const filter *f = s->filter;
  char *work = job->work;
  const filter_layout *l = &f->layout;
  size_t blocks = divide_up(whole->m, most_block_pixels(f)),
         most = MIN(round_up(divide_up(whole->m, blocks), CROSSED_TILE_ROWS), whole->m);
  crossed_block b = {.words = work,
                     .stride = crossed_stride(l->crossed_k),
                     .pixels = (crossed_pixel *)(work + most * crossed_stride(l->crossed_k))};
  for (; b.first_pixel < whole->m; b.first_pixel += b.count) {
    b.count = MIN(whole->m - b.first_pixel, most);
    for (b.first_k = 0; b.first_k < l->panel_rows; b.first_k += b.k_words) {
      b.k_words = MIN(l->panel_rows - b.first_k, l->crossed_k);
      multiply_block(f, job->first_channel, whole, &b);
    }
  }
}

const conv_method crossed_method = {.name = "crossed",
                                    .applies = applies,
                                    .cost = cost,
                                    .pack = pack,
                                    .prepare = matrices_prepare,
                                    .work_size = work_size,
                                    .run = matrices_run,
                                    .multiply = multiply};
