/* Winograd's method: choosing the form of its tiles, and packing its weights. */
#include "backends/cpu_acc/products/methods/winograd.h"

#include <assert.h>

#include "backends/cpu_acc/products/operands.h"
#include "backends/cpu_acc/products/sums.h"

/* When tiles repay their transforms and their larger weights. */
typedef struct winograd_threshold {
  double transform;  /* of a channel at a position takes as long as this many products */
  size_t squares;    /* the fewest in one image */
  size_t most_pairs; /* of an input and an output channel */
} winograd_threshold;

/* With Neon's four lanes, products are dearer beside the transforms' loads and stores. */
#if defined(__aarch64__)
#define FLOAT_TRANSFORM 14
#else
#define FLOAT_TRANSFORM 22
#endif

/* By the type that the layer would have otherwise. */
static const winograd_threshold thresholds[GEMM_TYPES] = {
    [GEMM_F32] = {FLOAT_TRANSFORM, 9, SIZE_MAX},
    [GEMM_F16] = {14, 9, SIZE_MAX},
    [GEMM_I16] = {34, 9, SIZE_MAX},
    [GEMM_I8] = {28, 36, 32768}};

/* A line tile saves fewer multiplications than a square one, so it takes more of them to pay. */
#define FEWEST_LINES 24
/* What an open length is taken to be, for a square window and for a line. A signal with a window
 * shorter than the last may well be a few frames of a stream. */
#define OPEN_SIDE 32
#define OPEN_LENGTH 960
#define SHORTEST_OPEN_SPAN 5
#define FEWEST_BAND_TILES 15

static gemm_type tiles_type(const filter *f) {
  return f->arithmetic == PRODUCT_REAL ? f->layout.type : GEMM_I16;
}

static double tiles_word_cost(const filter *f) {
  return gemm_select_type(f->cpu, tiles_type(f))->cost.word;
}

/* Without dot products, tiles pay on bytes as they do on int16. */
static winograd_threshold thresholds_for(const filter *f) {
  return thresholds[f->layout.type == GEMM_I8 && f->pairs_fit ? GEMM_I16 : f->layout.type];
}

/* What a tile takes for each of its positions, in products of two elements. */
static double position_cost(const filter *f, size_t chunks) {
  const filter_layout *l = &f->layout;
  double inputs = (double)(chunks * l->channels),
         outputs = (double)round_up(l->columns, filter_lanes(f));
  return inputs * outputs + thresholds_for(f).transform / tiles_word_cost(f) * (inputs + outputs);
}

/* The packed pixels that the output is likely to have along an axis. */
static size_t likely_length(const ulna_shape *hint, const filter_layout *l, int axis) {
  int at = hint->rank - 2 - (WIDTH - axis);
  const tap_map *taps = &l->axes[axis];
  if (hint->rank != ULNA_OPEN && at < 1) return 1;
  if (hint->rank != ULNA_OPEN && hint->dims[at] != ULNA_OPEN)
    return divide_up((size_t)hint->dims[at], taps->phases);
  if (l->axes[HEIGHT].taps > 1 && l->axes[WIDTH].taps > 1) return OPEN_SIDE;
  size_t span = (taps->taps - 1) * taps->dilation + 1;
  return hint->rank < 4 && span < SHORTEST_OPEN_SPAN ? 1 : OPEN_LENGTH;
}

/* Much of such a window meets only padding, which tiles cannot skip. */
static bool is_too_dilated(const tap_map *axis, size_t length) {
  return axis->dilation > 1 && 3 * axis->dilation > length;
}

/* How many of the form's windows make up the filter's, or 0 if none do. */
static size_t chunks_of(const filter_layout *l, winograd_form form) {
  size_t height = l->axes[HEIGHT].taps, width = l->axes[WIDTH].taps;
  if (form.axes == 2) return height == form.taps && width == form.taps;
  return MIN(height, width) == 1 && height * width > 2 ? divide_up(height * width, form.taps) : 0;
}

static bool may_take_tiles(const filter *f) {
  const filter_layout *l = &f->layout;
  return f->groups * l->merged == 1 && l->axes[HEIGHT].stride == 1 && l->axes[WIDTH].stride == 1 &&
         l->columns >= MAX(filter_lanes(f), MOST_NARROW_COLUMNS + 1) &&
         l->channels * l->columns <= thresholds_for(f).most_pairs &&
         (l->type == GEMM_F32 ||
          (l->channels % 2 == 0 &&
           (l->type == GEMM_F16 ? filter_phases(l) == 1 : f->epilogue.kind == EPILOGUE_BYTES)));
}

/* The cost of some products with the fetching of their weights, which they partly hide. Weights
 * that far outgrow the cache come from memory, which is about three times as far as the next cache.
 */
static double with_fetching(const filter *f, double products, double weights) {
  const core_rates *rates = &f->cpu->core.rates;
  size_t per_word = word_elements(f->layout.type);
  if (4 * weights < 1.9 * (double)(cpu_cache_share(f->cpu) * per_word)) return products;
  double word_ops = 4 * 3.3 * rates->far_byte / rates->vector_op;
  return hypot(products, weights * word_ops / tiles_word_cost(f) * (double)filter_lanes(f));
}

/* The share of the direct method's time that is left where a matrix unit takes its products. */
static double share_beside_unit(const layer_call *call, const filter *f) {
  filter direct = *f;
  matrices_choose_runs(call, &direct);
  return gemm_unit_share(f->cpu, matrices_problem(call, &direct));
}

/* Sets the form that saves most, if any does. */
static bool choose_form(const layer_call *call, filter *f) {
  filter_layout *l = &f->layout;
  const tap_map *y = &l->axes[HEIGHT], *x = &l->axes[WIDTH];
  const ulna_shape *hint = &output_of(call, 0)->shape;
  size_t height = likely_length(hint, l, HEIGHT), width = likely_length(hint, l, WIDTH);
  if (is_too_dilated(y, height) || is_too_dilated(x, width)) return false;
  /* What a direct product costs, beside one of the tiles'. */
  double direct = matrices_usual_kernel(f, l->type)->cost.word / (double)word_elements(l->type) /
                  (tiles_word_cost(f) / (double)word_elements(tiles_type(f)));
  double pairs = (double)(l->channels * round_up(l->columns, filter_lanes(f))),
         weights = pairs * (double)(y->size * x->size) / (double)(y->phases * x->phases) * direct,
         least = with_fetching(
             f, (double)height * (double)width * weights * share_beside_unit(call, f), weights);
  size_t first = l->type == GEMM_F16 ? WINOGRAD_HALF_FORM : 0;
  for (size_t i = first; i < (l->type == GEMM_F32 ? COUNT_OF(winograd_forms) : first + 1); i++) {
    winograd_form form = winograd_forms[i];
    size_t chunks = chunks_of(l, form);
    double tiles = (double)winograd_tiles_along(y, form, height) *
                   (double)winograd_tiles_along(x, form, width),
           positions = (double)winograd_positions(form),
           cost = with_fetching(f, tiles * positions * position_cost(f, chunks),
                                positions * (double)chunks * pairs);
    if (!chunks || cost >= least ||
        tiles < (double)(form.axes == 2 ? thresholds_for(f).squares : FEWEST_LINES))
      continue;
    least = cost;
    l->form = i;
    l->chunks = chunks;
  }
  return l->chunks && (gemm_is_float(l->type) || sums_stay_below(call, WINOGRAD_SUM_LIMIT, true));
}

static bool applies(const layer_call *call, weights_kind weights, filter *f) {
  filter_layout *l = &f->layout;
  if (weights == WEIGHTS_PLAIN || l->axes[HEIGHT].taps * l->axes[WIDTH].taps == 1) return false;
  if (weights == WEIGHTS_LOOSE && f->arithmetic == PRODUCT_REAL &&
      scaled_kernels_for(f->cpu, SCALED_BFLOAT16))
    return false;
  matrices_choose_type(call, f);
  if (!may_take_tiles(f) || !choose_form(call, f)) return false;
  winograd_form form = winograd_form_of(l);
  l->type = tiles_type(f);
  f->weight_zero = 0;
  matrices_choose_runs(call, f);
  size_t k_words = l->chunks * l->channels / word_elements(l->type);
  f->gemm = gemm_select(f->cpu, (gemm_problem){.type = l->type, .runs = 1, .k_words = k_words});
  assert(!f->gemm->arrange || l->type == GEMM_F16);
  l->panel_rows = winograd_positions(form) * k_words;
  matrices_measure(f);
  if (weights != WEIGHTS_LOOSE || !scaled_choose(call, SCALED_FIXED, k_words, 1.0, f))
    scaled_choose(call, SCALED_CROSSED, k_words, 1.3, f);
  for (int i = HEIGHT; i <= WIDTH; i++) {
    if (l->axes[i].taps == 1) continue;
    f->tiles[i].outputs = form.outputs;
    f->tiles[i].taps = l->chunks * form.taps;
  }
  f->fewest_pixels = FEWEST_BAND_TILES * winograd_tile_pixels(l);
  f->pack_scratch += 2 * gemm_pack_scratch(f->cpu, l->runs * l->k_words);
  return true;
}

static double cost(const filter *f) {
  const filter_layout *l = &f->layout;
  return position_cost(f, l->chunks) * tiles_word_cost(f) * scaled_share(f) *
         (double)winograd_positions(winograd_form_of(l)) /
         (double)(winograd_tile_pixels(l) * filter_lanes(f) * word_elements(l->type));
}

/* ---- Packing ---- */

/* `taps` has room for the zeros that fill the last chunk. */
static void transform_vector(const filter *f, char *taps, char *to, size_t row_size) {
  const filter_layout *l = &f->layout;
  winograd_form form = winograd_form_of(l);
  bool halves = filter_has_halves(f);
  if (halves) row_size /= 2; /* there is a row for each half of a word */
  size_t k_words = l->channels / (l->type == GEMM_I16 ? 2 : 1),
         tap_size = k_words * 4 * cpu_lanes(f->cpu),
         given = l->axes[HEIGHT].taps * l->axes[WIDTH].taps;
  if (form.axes == 1)
    memset(taps + given * tap_size, 0, (l->chunks * form.taps - given) * tap_size);
  for (size_t chunk = 0; chunk < l->chunks; chunk++)
    winograd_kernels_in(f->cpu, halves)
        ->from_weights(l->type, l->form, taps + chunk * form.taps * tap_size, k_words,
                       (grid){to + chunk * k_words * row_size, (ptrdiff_t)row_size,
                              (ptrdiff_t)(l->chunks * k_words * row_size)});
}

static void fill(panel *to) {
  const filter *f = to->reader.f;
  size_t lanes = filter_lanes(f);
  char *taps = to->scratch + gemm_pack_scratch(f->cpu, f->layout.runs * f->layout.k_words);
  for (size_t done = 0; done < to->count; done += lanes) {
    gemm_pack_panel(&to->weights, to->first + done, MIN(to->count - done, lanes), taps,
                    to->sums ? to->sums + done : NULL, to->scratch);
    transform_vector(f, taps, to->rows + done * bare_epilogue(f->layout.type)->element_size,
                     to->row_size);
  }
  if (f->layout.scaled_k) scaled_balance(to);
}

static void pack(const packing *job, size_t task, void *scratch) {
  pack_panel(job, task, scratch, fill);
}

static ulna_status pack_guard(const compile_request *request, const layer_call *call,
                              const filter *earlier, filter *f) {
  if (f->layout.type != GEMM_F32) return NULL;
  filter *direct = REGION_NEW(request->region, filter, 1);
  if (!direct) return out_of_memory();
  TRY(filter_choose(call, request->cpu, WEIGHTS_PLAIN, direct));
  TRY(pack_filter(request, call, earlier ? earlier->direct : NULL, direct));
  const filter_layout *l = &direct->layout;
  size_t height = l->axes[HEIGHT].taps, width = l->axes[WIDTH].taps;
  packed_buffer guard;
  TRY(request->buffer(request->user, 2 * round_up(l->channels * sizeof(float), CACHE_LINE), 0,
                      &guard));
  if (!guard.filled)
    winograd_kernels_for(f->cpu)->weigh_channels(direct->weights, l->columns, height * width,
                                                 l->channels, height / 2 * width + width / 2,
                                                 (float *)guard.bytes);
  f->direct = direct;
  f->guard = (const float *)guard.bytes;
  return NULL;
}

/* Tiles stay on one grid, whatever the bands, only if nothing follows them in their pipeline. */
const conv_method winograd_method = {.name = "winograd",
                                     .ends_pipeline = true,
                                     .applies = applies,
                                     .cost = cost,
                                     .pack = pack,
                                     .pack_more = pack_guard,
                                     .prepare = matrices_prepare,
                                     .work_size = winograd_work_size,
                                     .run = winograd_run};
