/* The methods of scaled products: choosing, converting and running such filters. */
#include "backends/cpu_acc/products/methods/scaled.h"

/* A part of a panel, the next one, and a block of pixels share the second-level cache. */
#define MOST_BLOCK_PIXELS 240

/* Times are in plain multiplies of a vector. */
static const struct form_cost {
  double word;   /* for a word of K and a vector of columns */
  double pixel;  /* to start a pixel's part */
  double vector; /* to finish a vector of sums, beyond the plain epilogue */
  double share;  /* of the plain time that a usual layer takes, with all of that */
  size_t fewest_pixels, fewest_k;
} costs[] = {
    [UNSCALED] = {.share = 1},
    [SCALED_CROSSED] = {.word = 0.72, .share = 0.85, .fewest_pixels = 8, .fewest_k = 32},
    [SCALED_FIXED] = {.word = 0.54, .pixel = 12, .vector = 3, .share = 0.65, .fewest_k = 16},
    [SCALED_BFLOAT16] = {
        .word = 0.15, .pixel = 20, .vector = 8, .share = 0.3, .fewest_pixels = 16, .fewest_k = 32}};

static size_t part_count(const filter_layout *l) { return divide_up(l->panel_rows, l->scaled_k); }

static size_t terms_offset(const filter *f, size_t first, size_t part) {
  const filter_layout *l = &f->layout;
  return l->panel_rows * panel_row_size(f, l->columns) +
         (divide_up(first, f->gemm->tile.n) * part_count(l) + part) * sizeof(scaled_terms);
}

static size_t factors_offset(const filter *f, size_t part) {
  return terms_offset(f, f->layout.columns, 0) + part * f->layout.scaled_k * sizeof(float);
}

const scaled_terms *scaled_terms_of(const filter *f, size_t first, size_t part) {
  return (const scaled_terms *)(f->weights + terms_offset(f, first, part));
}

const float *scaled_factors_of(const filter *f, size_t part) {
  return (const float *)(f->weights + factors_offset(f, part));
}

static bool has_few_pixels(const ulna_shape *hint, size_t fewest) {
  return shape_is_known(hint) && shape_product(hint, 0, hint->rank - 1) < (int64_t)fewest;
}

/* A last panel of one vector has too few sums to keep the units busy. */
static bool saves_time(const filter *f, const struct form_cost *cost, size_t part_k, double reads) {
  size_t lanes = cpu_lanes(f->cpu), vectors = divide_up(f->layout.columns, lanes);
  double tiles = cost->word * (double)(vectors + (vectors % (f->gemm->tile.n / lanes) == 1)),
         ends = (cost->pixel + cost->vector * (double)vectors) / (double)part_k;
  return tiles + ends + reads < 0.97 * (double)vectors;
}

static bool may_scale(const filter *f, scaled_form form) {
  return scaled_kernels_for(f->cpu, form) && f->arithmetic == PRODUCT_REAL &&
         f->layout.matrices == 1;
}

bool scaled_choose(const layer_call *call, scaled_form form, size_t part_k, double reads,
                   filter *f) {
  filter_layout *l = &f->layout;
  const struct form_cost *cost = &costs[form];
  if (!may_scale(f, form) || has_few_pixels(&output_of(call, 0)->shape, cost->fewest_pixels) ||
      part_k < cost->fewest_k || !saves_time(f, cost, part_k, reads))
    return false;
  const scaled_kernels *kernels = scaled_kernels_for(f->cpu, form);
  if (kernels->element_size < sizeof(float) &&
      ((part_k | l->panel_rows) % 2 || part_k > 4 * kernels->most_part_k))
    return false;
  l->scaled = form;
  l->scaled_k = part_k;
  f->weights_size = l->matrix_size = factors_offset(f, 0) + l->panel_rows * sizeof(float);
  f->band_unit = kernels->tile_rows;
  f->packs_first_alone = kernels->weigh_inputs; /* its panel gives the factors */
  if (form == SCALED_FIXED) f->pack_scratch += part_k * panel_row_size(f, f->gemm->tile.n);
  return true;
}

/* A widely dilated square gains more by skipping the taps that meet only padding. */
static bool applies(const layer_call *call, scaled_form form, filter *f) {
  const filter_layout *l = &f->layout;
  if (!may_scale(f, form) || (l->axes[HEIGHT].taps > 1 && l->axes[WIDTH].dilation > 2))
    return false;
  matrices_lay_out(call, WEIGHTS_CONSTANT, f);
  matrices_measure(f);
  size_t parts = divide_up(l->panel_rows, scaled_kernels_for(f->cpu, form)->most_part_k),
         part_k = parts == 1 ? l->panel_rows : round_up(divide_up(l->panel_rows, parts), 16),
         last_k = (l->panel_rows - 1) % part_k + 1;
  double reads = (0.7 + 14 / (double)l->run_length) * (form == SCALED_CROSSED ? 1 : 0.8);
  return !l->drops_runs && (form != SCALED_BFLOAT16 || last_k >= costs[form].fewest_k) &&
         scaled_choose(call, form, part_k, reads, f);
}

static bool crossing_applies(const layer_call *call, weights_kind weights, filter *f) {
  return weights != WEIGHTS_PLAIN && applies(call, SCALED_CROSSED, f);
}

static bool fixed_applies(const layer_call *call, weights_kind weights, filter *f) {
  return weights == WEIGHTS_LOOSE && applies(call, SCALED_FIXED, f);
}

static bool bfloat16_applies(const layer_call *call, weights_kind weights, filter *f) {
  return weights == WEIGHTS_LOOSE && applies(call, SCALED_BFLOAT16, f);
}

double scaled_share(const filter *f) { return costs[f->layout.scaled].share; }

static double cost(const filter *f) { return scaled_share(f) * matrices_cost(f); }

void scaled_balance(const panel *to) {
  const filter *f = to->reader.f;
  const filter_layout *l = &f->layout;
  const scaled_kernels *kernels = scaled_kernels_of(f);
  size_t first = to->first, columns = to->count;
  char *rows = to->rows, *weights = rows - first * l->panel_rows * sizeof(float);
  for (size_t part = 0; part < part_count(l); part++) {
    size_t k_words = MIN(l->panel_rows - part * l->scaled_k, l->scaled_k);
    float *factors = (float *)(weights + factors_offset(f, part));
    if (first == 0 && kernels->weigh_inputs) kernels->weigh_inputs(rows, columns, k_words, factors);
    kernels->balance(rows, columns, k_words, factors,
                     (scaled_terms *)(weights + terms_offset(f, first, part)), to->scratch);
    rows += k_words * panel_row_size(f, columns);
  }
}

static void fill(panel *to) {
  fill_panel(to);
  scaled_balance(to);
}

static void pack(const packing *job, size_t task, void *scratch) {
  pack_panel(job, task, scratch, fill);
}

static size_t stride_of(const filter *f) {
  return scaled_stride(f->layout.scaled_k * scaled_kernels_of(f)->element_size);
}

static size_t most_block_pixels(const filter *f) {
  size_t most = MIN(cpu_cache_share(f->cpu) / 4 / stride_of(f), MOST_BLOCK_PIXELS);
  return round_up(most, scaled_kernels_of(f)->tile_rows);
}

static size_t work_size(const filter *f, size_t rows, size_t width) {
  size_t pixels =
      MIN(round_up(rows * width, scaled_kernels_of(f)->tile_rows), most_block_pixels(f));
  return repair_work_size(f) + pixels * (stride_of(f) + sizeof(scaled_pixel));
}

/* A part's rows in the panel at this column of a call. */
static const char *rows_of(const filter *f, const gemm_call *g, size_t first, size_t first_k) {
  return g->panels + first * f->layout.panel_rows * sizeof(float) +
         first_k * panel_row_size(f, MIN(g->n - first, f->gemm->tile.n));
}

static void multiply_block(const filter *f, size_t first_column, const gemm_call *whole,
                           const scaled_block *b) {
  const scaled_kernels *kernels = scaled_kernels_of(f);
  size_t width = f->gemm->tile.n, part = b->first_k / f->layout.scaled_k,
         end = b->first_k + b->k_words;
  kernels->prepare(whole, scaled_factors_of(f, part), b);
  for (size_t first = 0; first < whole->n; first += width) {
    gemm_call g = gemm_panel_at(whole, first, width);
    gemm_accumulate(&g, part == 0, end == f->layout.panel_rows);
    g.panels = rows_of(f, whole, first, b->first_k);
    kernels->multiply(&g, b, scaled_terms_of(f, first_column + first, part),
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
         most = round_up(divide_up(whole->m, blocks), scaled_kernels_of(f)->tile_rows);
  scaled_block b = {.words = work,
                    .stride = stride_of(f),
                    .pixels = (scaled_pixel *)(work + most * stride_of(f))};
  for (; b.first_pixel < whole->m; b.first_pixel += b.count) {
    b.count = MIN(whole->m - b.first_pixel, most);
    for (b.first_k = 0; b.first_k < l->panel_rows; b.first_k += b.k_words) {
      b.k_words = MIN(l->panel_rows - b.first_k, l->scaled_k);
      multiply_block(f, job->first_channel, whole, &b);
    }
  }
}

#define SCALED_METHOD                                                                              \
  .cost = cost, .pack = pack, .prepare = matrices_prepare, .work_size = work_size,                 \
  .run = matrices_run, .multiply = multiply

const conv_method crossed_method = {.name = "crossed", .applies = crossing_applies, SCALED_METHOD},
                  fixed_method = {.name = "fixed", .applies = fixed_applies, SCALED_METHOD},
                  bfloat16_method = {
                      .name = "bfloat16", .applies = bfloat16_applies, SCALED_METHOD};
