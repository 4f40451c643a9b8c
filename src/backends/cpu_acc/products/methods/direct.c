/* The direct method: a GEMM that reads each window where it lies. */
#include "backends/cpu_acc/products/methods/matrices.h"

#include "base/half.h"

/* This many pairs of 16-bit inputs and 9-bit weights fit int32. */
#define MOST_SAFE_PAIRS 128
/* With fewer, a tap's products do not repay another pass over the output. */
#define FEWEST_TAP_CHANNELS 48
/* A matrix unit is so quick that it takes this many of its tiles to repay fetching weights. */
#define FEWEST_BAND_SQUARES 4

/* A panel that drops runs is multiplied on its own, which would not repay packing the input. */
static void choose_matrix_unit(const layer_call *call, filter *f) {
  const gemm_microkernel *unit = gemm_select_unit(f->cpu, matrices_problem(call, f));
  if (!unit || f->layout.drops_runs) return;
  f->matrix_unit = unit;
  f->gemm = unit->unit.partner;
  f->band_unit = unit->tile.m;
  f->slice_unit = MAX(unit->tile.m, f->gemm->tile.n);
  f->fewest_pixels = FEWEST_BAND_SQUARES * unit->tile.m;
}

static bool applies(const layer_call *call, weights_kind weights, filter *f) {
  matrices_lay_out(call, weights, f);
  matrices_measure(f);
  choose_matrix_unit(call, f);
  return true;
}

static void pack(const packing *job, size_t task, void *scratch) {
  pack_panel(job, task, scratch, fill_panel);
}

/* ---- Floats, a block of K at a time ---- */

/* The most words of K for which all rows find a panel in cache, or 0 if all of K will do. */
static size_t block_k(const filter *f, const gemm_call *g) {
  if (f->layout.type != GEMM_F32 || g->m <= f->gemm->tile.m) return 0;
  size_t most = reused_bytes(f) / sizeof(float) / f->gemm->tile.n;
  if (f->gemm->block_k) most = MIN(most, f->gemm->block_k);
  return f->layout.panel_rows > most * 3 / 2 ? most : 0;
}

static void multiply_in_blocks(const filter *f, const gemm_call *whole, size_t most) {
  size_t rows = whole->runs * whole->k_words;
  if (most < whole->k_words) most = divide_up(whole->k_words, divide_up(whole->k_words, most));
  for (size_t row = 0, end; row < rows; row = end) {
    gemm_call g = block_of(f, whole, row, most);
    end = row + g.runs * g.k_words;
    gemm_accumulate(&g, row == 0, end == rows);
    f->gemm->multiply(&g);
  }
}

/* Whether much of a widely dilated float window lies in the padding, as in atrous pyramids. */
static bool is_mostly_padding(const stage *s) {
  const filter_layout *l = &s->filter->layout;
  return l->type == GEMM_F32 && l->axes[WIDTH].dilation > 1 && l->channels >= FEWEST_TAP_CHANNELS &&
         !l->drops_runs && 2 * s->x.span > s->x.input;
}

/* Which of `count` outputs from `first` on have this tap inside the input. */
static interval meeting_input(const reach *r, size_t tap_offset, size_t first, size_t count) {
  ptrdiff_t stride = (ptrdiff_t)r->stride,
            start = (ptrdiff_t)(first * r->stride + tap_offset) - r->before;
  ptrdiff_t before = MAX(-start, 0), inside = MAX((ptrdiff_t)r->input - start, 0);
  return interval_clip((interval){(before + stride - 1) / stride, (inside + stride - 1) / stride},
                       count);
}

/* Narrows a job's call to the pixels where this tap meets the input. */
static void skip_padding(const stage *s, const stage_job *job, size_t tap, gemm_call *g) {
  const tap_map *axes = s->filter->layout.axes;
  size_t across = axes[WIDTH].taps;
  interval y = meeting_input(&s->y, tap / across * axes[HEIGHT].dilation, job->y, job->rows),
           x = meeting_input(&s->x, tap % across * axes[WIDTH].dilation, job->x, job->width);
  g->input.data += y.first * g->input.line + x.first * g->input.pixel;
  g->output.data += y.first * g->output.line + x.first * g->output.pixel;
  g->width = interval_length(x);
  g->m = g->width * interval_length(y);
}

/* Makes one GEMM call for each tap, on only the pixels where that tap is not padding. The first
 * call adds the bias and the last runs the epilogue, so both must cover every pixel. Each of the
 * two takes half of the K of the middle tap, which meets the least padding. */
static void multiply_by_taps(const stage *s, const stage_job *job, const gemm_call *whole) {
  size_t taps = whole->runs, half = whole->k_words / 2;
  for (size_t turn = 0; turn <= taps; turn++) {
    size_t tap = (taps / 2 + turn) % taps;
    gemm_call g = block_of(s->filter, whole, tap * whole->k_words + (turn == taps ? half : 0),
                           turn == 0 ? half : whole->k_words);
    if (turn % taps) skip_padding(s, job, tap, &g);
    gemm_accumulate(&g, turn == 0, turn == taps);
    s->filter->gemm->multiply(&g);
  }
}

/* ---- 16-bit inputs whose sums could overflow int32 ---- */

static void store_long(const gemm_call *g, const int64_t *totals, size_t stride) {
  const epilogue *end = g->epilogue;
  const int32_t *header = (const int32_t *)g->header;
  size_t row = g->header_stride / sizeof *header;
  for (size_t i = 0; i < g->m; i++, totals += stride) {
    char *output = g->output.data + (ptrdiff_t)(i / g->width) * g->output.line +
                   (ptrdiff_t)(i % g->width) * g->output.pixel;
    for (size_t n = 0; n < g->n; n++) {
      int64_t bias = header[HEADER_BIAS_HIGH * row + n] * (INT64_C(1) << WIDE_BIAS_SHIFT) +
                     header[HEADER_BIAS_LOW * row + n];
      float factor = float_from_bits((uint32_t)header[HEADER_FACTOR * row + n]);
      int64_t value =
          requantize_wide(totals[n] + bias, factor, 0, end->words) + end->word_zero_point;
      if (end->element_size == 1) ((uint8_t *)output)[n] = (uint8_t)value;
      else ((int16_t *)output)[n] = (int16_t)value;
    }
  }
}

/* Multiplies K in parts that are short enough for int32, and adds their sums in int64. */
static void multiply_long(const filter *f, const gemm_call *whole, char *work) {
  size_t size = panel_row_size(f, whole->n), stride = size / sizeof(int32_t),
         count = whole->m * stride;
  int64_t *totals = memset(work, 0, count * sizeof *totals);
  int32_t *sums = (int32_t *)(totals + count);
  gemm_call g;
  for (size_t row = 0; row < whole->runs * whole->k_words; row += g.runs * g.k_words) {
    g = block_of(f, whole, row, MOST_SAFE_PAIRS);
    g.output = (grid){(char *)sums, (ptrdiff_t)size, (ptrdiff_t)(g.width * size)};
    g.epilogue = &plain_sums;
    f->gemm->multiply(&g);
    for (size_t i = 0; i < count; i += stride)
      for (size_t n = 0; n < g.n; n++) totals[i + n] += sums[i + n];
  }
  store_long(whole, totals, stride);
}

/* ---- Whole matrices ---- */

static size_t own_work_size(const filter *f, size_t m) {
  if (f->long_sums) return m * f->gemm->tile.n * (sizeof(int64_t) + sizeof(int32_t));
  return f->weight_zero ? round_up(m * sizeof(int32_t), CACHE_LINE) : 0;
}

static void multiply(const stage *s, const stage_job *job, gemm_call *g) {
  const filter *f = s->filter;
  const filter_layout *l = &f->layout;
  char *work = job->work;
  if (f->weight_zero) {
    panel_kernels_for(f->cpu)->sum_rows(g, l->run_length, -f->weight_zero, (int32_t *)work);
    g->row_terms = (int32_t *)work;
  }
  g->work += own_work_size(f, g->m);
  if (gemm_repays_unit(f->matrix_unit, g, s->threads)) {
    f->matrix_unit->multiply(g);
    return;
  }
  size_t width = f->gemm->tile.n, block = block_k(f, g);
  if (!s->skips_padding && !block && !f->long_sums && !l->drops_runs) {
    f->gemm->multiply(g);
    return;
  }
  for (size_t first = 0; first < g->n; first += width) {
    gemm_call one = gemm_panel_at(g, first, width);
    one.panels += 4 * first * l->panel_rows;
    if (l->drops_runs) {
      one.offsets = s->taps.kept_runs[(job->first_channel + first) / width].offsets;
      one.runs = s->taps.kept_runs[(job->first_channel + first) / width].count;
    }
    if (f->long_sums) multiply_long(f, &one, work);
    else if (s->skips_padding) multiply_by_taps(s, job, &one);
    else if (block) multiply_in_blocks(f, &one, block);
    else f->gemm->multiply(&one);
  }
}

static void prepare(stage *s, schedule *into) {
  matrices_prepare(s, into);
  s->skips_padding = is_mostly_padding(s);
}

static size_t work_size(const filter *f, size_t rows, size_t width) {
  const filter_layout *l = &f->layout;
  gemm_problem problem = {
      .type = l->type, .m = rows * width, .runs = l->runs, .k_words = l->k_words, .n = l->columns};
  return repair_work_size(f) + own_work_size(f, rows * width) +
         MAX(gemm_work_size(f->gemm, problem), gemm_work_size(f->matrix_unit, problem));
}

const conv_method direct_method = {.name = "direct",
                                   .applies = applies,
                                   .cost = matrices_cost,
                                   .pack = pack,
                                   .prepare = prepare,
                                   .work_size = work_size,
                                   .run = matrices_run,
                                   .multiply = multiply};
