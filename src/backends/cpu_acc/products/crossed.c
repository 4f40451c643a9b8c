/* Choosing, balancing and running crossed filters. */
#include "backends/cpu_acc/products/crossed.h"

#include "backends/cpu_acc/products/parts.h"

/* A part of a panel, the next one, and a block of pixels share the second-level cache. */
#define MOST_PART_STEPS 512
#define BLOCK_BYTES ((size_t)256 << 10)
#define MOST_BLOCK_PIXELS 240

/* Below these, crossing does not repay balancing the weights and finishing the sums. */
#define FEWEST_PIXELS 8
#define FEWEST_STEPS 32

static size_t part_count(const filter_layout *l) {
  return divide_up(l->panel_rows, l->crossed_steps);
}

static size_t row_size(const filter *f, size_t columns) {
  return round_up(columns, gemm_kernels_for(f->isa)->lanes) * sizeof(float);
}

static size_t terms_offset(const filter *f, size_t column, size_t part) {
  const filter_layout *l = &f->layout;
  return l->panel_rows * row_size(f, l->columns) +
         (divide_up(column, filter_panel_width(f)) * part_count(l) + part) * sizeof(crossed_terms);
}

static size_t factors_offset(const filter *f, size_t part) {
  return terms_offset(f, f->layout.columns, 0) + part * f->layout.crossed_steps * sizeof(float);
}

const crossed_terms *crossed_terms_of(const filter *f, size_t column, size_t part) {
  return (const crossed_terms *)(f->weights + terms_offset(f, column, part));
}

const float *crossed_factors_of(const filter *f, size_t part) {
  return (const float *)(f->weights + factors_offset(f, part));
}

static bool has_few_pixels(const ulna_shape *hint) {
  return shape_is_known(hint) && shape_product(hint, 0, hint->rank - 1) < FEWEST_PIXELS;
}

/* Costs are for a step of a pixel, in plain multiplies. A last panel of one vector has too few sums
 * to keep the units busy. */
static bool saves_time(const filter *f) {
  const filter_layout *l = &f->layout;
  const gemm_kernels *kernels = gemm_kernels_for(f->isa);
  size_t vectors = divide_up(l->columns, kernels->lanes);
  double tiles = 0.72 * (double)(vectors + (vectors % kernels->panel_vectors == 1)),
         scaling = l->method == METHOD_WINOGRAD ? 1.3 : 0.7 + 14 / (double)l->run_length;
  return tiles + scaling < 0.97 * (double)vectors;
}

/* A widely dilated square gains more by skipping the taps that meet only padding. */
void crossed_choose(const ulna_shape *hint, filter *f) {
  filter_layout *l = &f->layout;
  bool tiled = l->method == METHOD_WINOGRAD;
  size_t steps = tiled ? l->chunks * l->channels : l->panel_rows;
  if (!isa_has_spare_adders(f->isa) || l->format != WORD_FLOAT || l->matrices > 1 ||
      l->compact.bits || l->drops_runs ||
      (!tiled && l->axes[HEIGHT].taps > 1 && l->axes[WIDTH].dilation > 2) || has_few_pixels(hint) ||
      steps < FEWEST_STEPS || !saves_time(f))
    return;
  size_t parts = tiled ? 1 : divide_up(steps, MOST_PART_STEPS);
  l->crossed_steps = parts == 1 ? steps : round_up(divide_up(steps, parts), 16);
  f->weights_size = l->matrix_size = factors_offset(f, 0) + l->panel_rows * sizeof(float);
}

void crossed_balance(const filter *f, char *weights, size_t column) {
  const filter_layout *l = &f->layout;
  const crossed_kernels *kernels = crossed_kernels_for(f->isa);
  size_t columns = MIN(l->columns - column, filter_panel_width(f));
  char *rows = weights + column * l->panel_rows * sizeof(float);
  for (size_t part = 0; part < part_count(l); part++) {
    size_t steps = MIN(l->panel_rows - part * l->crossed_steps, l->crossed_steps);
    float *factors = (float *)(weights + factors_offset(f, part));
    if (column == 0) kernels->weigh_steps(rows, columns, steps, factors);
    kernels->balance(rows, columns, steps, factors,
                     (crossed_terms *)(weights + terms_offset(f, column, part)));
    rows += steps * row_size(f, columns);
  }
}

/* With room for the zeros after a pixel. An odd count of cache lines keeps pixels out of each
 * other's way. */
static size_t block_stride(const filter_layout *l) {
  return round_up(l->crossed_steps * sizeof(float) + CACHE_LINE, CACHE_LINE) | CACHE_LINE;
}

static size_t most_block_pixels(const filter_layout *l) {
  return MIN(round_up(BLOCK_BYTES / block_stride(l), CROSSED_TILE_ROWS), MOST_BLOCK_PIXELS);
}

size_t crossed_work_size(const filter *f, size_t pixels) {
  const filter_layout *l = &f->layout;
  return MIN(pixels, most_block_pixels(l)) * (block_stride(l) + sizeof(crossed_pixel));
}

/* A part's rows in the panel at this column of a call. */
static const char *rows_of(const filter *f, const gemm_call *g, size_t column, size_t first_step) {
  return g->panels + column * f->layout.panel_rows * sizeof(float) +
         first_step * row_size(f, MIN(g->columns - column, filter_panel_width(f)));
}

static void multiply_block(const filter *f, size_t first_column, const gemm_call *whole,
                           const crossed_block *b) {
  const crossed_kernels *kernels = crossed_kernels_for(f->isa);
  size_t width = filter_panel_width(f), part = b->first_step / f->layout.crossed_steps,
         end = b->first_step + b->steps;
  kernels->prepare(whole, crossed_factors_of(f, part), b);
  for (size_t column = 0; column < whole->columns; column += width) {
    gemm_call g = gemm_panel_at(whole, column, width);
    gemm_accumulate(&g, part == 0, end == f->layout.panel_rows);
    g.panels = rows_of(f, whole, column, b->first_step);
    kernels->multiply(&g, b, crossed_terms_of(f, first_column + column, part),
                      column + width < whole->columns
                          ? rows_of(f, whole, column + width, b->first_step)
                          : rows_of(f, whole, 0, end < f->layout.panel_rows ? end : 0));
  }
}

void crossed_multiply(const filter *f, size_t first_column, const gemm_call *whole, char *work) {
  const filter_layout *l = &f->layout;
  size_t blocks = divide_up(whole->pixels, most_block_pixels(l)),
         most = MIN(round_up(divide_up(whole->pixels, blocks), CROSSED_TILE_ROWS), whole->pixels);
  crossed_block b = {.words = work,
                     .stride = block_stride(l),
                     .pixels = (crossed_pixel *)(work + most * block_stride(l))};
  for (; b.first_pixel < whole->pixels; b.first_pixel += b.count) {
    b.count = MIN(whole->pixels - b.first_pixel, most);
    for (b.first_step = 0; b.first_step < l->panel_rows; b.first_step += b.steps) {
      b.steps = MIN(l->panel_rows - b.first_step, l->crossed_steps);
      multiply_block(f, first_column, whole, &b);
    }
  }
}
