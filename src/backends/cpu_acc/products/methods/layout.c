/* Laying a filter out as GEMMs. */
#include "backends/cpu_acc/products/methods/matrices.h"
#include "backends/cpu_acc/products/sums.h"

/* Narrow integer groups become one matrix with blocks on its diagonal. */
static void merge_groups(filter *f) {
  filter_layout *l = &f->layout;
  size_t merged = MIN(cpu_lanes(f->cpu) / l->columns, f->groups);
  while (merged > 1 && f->groups % merged) merged--;
  if (merged < 2) return;
  l->merged = merged;
  l->channels *= merged;
  l->columns *= merged;
  l->matrices = f->groups /= merged;
}

const gemm_microkernel *matrices_usual_kernel(const filter *f, gemm_type type) {
  return gemm_select(
      f->cpu,
      (gemm_problem){.type = type, .runs = 1, .k_words = LONG_K_WORDS, .pairs_fit = f->pairs_fit});
}

/* Signed pairs are exact unless a column of weights holds -128 twice. Fillers hold the zero point.
 * Unsigned ones are always exact, and quick if inputs are mostly small and repay their packing. */
static bool suits_pairs(const layer_call *call, const filter *f, const gemm_microkernel *kernel,
                        int_range zeros) {
  enum { HIGHEST_ZERO_POINT = 24, FEWEST_COLUMNS = 48, FEWEST_INPUTS = 32 };
  const filter_layout *l = &f->layout;
  if (!kernel->unsigned_input) return zeros.min > INT8_MIN && byte_pairs_fit(call);
  return f->arithmetic != PRODUCT_ROUNDED &&
         unsigned_zero_point(input_of(call, 0)) <= HIGHEST_ZERO_POINT &&
         l->columns >= FEWEST_COLUMNS && l->channels * l->axes[WIDTH].taps >= FEWEST_INPUTS;
}

void matrices_choose_type(const layer_call *call, filter *f) {
  if (f->arithmetic == PRODUCT_REAL) return;
  int_range zeros = weight_zeros(input_of(call, 1));
  bool bytes = input_of(call, 0)->type != ULNA_INT16 && zeros.min == zeros.max;
  if (bytes && !gemm_select_type(f->cpu, GEMM_I8)) {
    f->pairs_fit = true;
    const gemm_microkernel *pairing = matrices_usual_kernel(f, GEMM_I8);
    bytes = f->pairs_fit = pairing && suits_pairs(call, f, pairing, zeros);
  }
  f->layout.type = bytes ? GEMM_I8 : GEMM_I16;
  f->weight_zero = bytes ? (int32_t)zeros.min : 0;
  f->long_sums = f->epilogue.in_double && !sums_stay_below(call, INT32_MAX, false);
  merge_groups(f);
}

static tap_map folded_taps(tap_map axis, size_t fold) {
  axis.taps = axis.size + (fold - 1) * axis.stride;
  axis.phases = fold;
  axis.phase_step = -(ptrdiff_t)axis.stride;
  axis.stride *= fold;
  return axis;
}

static double folded_cost(const filter_layout *l, size_t taps, size_t fold) {
  return (double)(l->axes[HEIGHT].taps * divide_up(taps * l->channels, word_elements(l->type)) +
                  4) /
         (double)fold;
}

/* Folding fills idle lanes with neighbouring pixels, at the cost of a wider window and so a longer
 * K. */
double matrices_fold(const layer_call *call, weights_kind weights, filter *f) {
  filter_layout *l = &f->layout;
  const tap_map axis = l->axes[WIDTH];
  double best = folded_cost(l, axis.taps, 1);
  if (weights == WEIGHTS_PLAIN || call->layer->kind != LAYER_CONV || f->groups * l->merged > 1 ||
      axis.dilation > 1 || axis.size <= axis.stride)
    return best;
  for (size_t fold = 2; fold * l->outputs <= filter_lanes(f); fold++) {
    double cost = folded_cost(l, folded_taps(axis, fold).taps, fold);
    if (cost > 0.9 * best) continue;
    best = cost;
    f->fold = fold;
    l->axes[WIDTH] = folded_taps(axis, fold);
    l->columns = fold * l->outputs;
  }
  return best;
}

gemm_problem matrices_problem(const layer_call *call, const filter *f) {
  const filter_layout *l = &f->layout;
  const ulna_shape *hint = &output_of(call, 0)->shape;
  size_t pixels = shape_is_known(hint) ? (size_t)shape_product(hint, 0, hint->rank - 1) : 0;
  return (gemm_problem){.type = l->type,
                        .m = divide_up(pixels, filter_phases(l) * (l->matrices / f->groups)),
                        .runs = l->runs,
                        .k_words = l->k_words,
                        .pairs_fit = f->pairs_fit,
                        .n = l->columns};
}

/* A line of the window is one run if its pixels follow each other in memory. */
void matrices_choose_runs(const layer_call *call, filter *f) {
  filter_layout *l = &f->layout;
  size_t across =
      f->groups == 1 && l->axes[WIDTH].dilation == 1 && !l->drops_runs ? l->axes[WIDTH].taps : 1;
  l->runs = l->axes[HEIGHT].taps * l->axes[WIDTH].taps / across;
  l->run_length = across * l->channels;
  l->k_words = divide_up(l->run_length, word_elements(l->type));
  l->panel_rows = l->runs * l->k_words;
  f->gemm = gemm_select(f->cpu, matrices_problem(call, f));
  stage_input(input_of(call, 0), 4 / word_elements(l->type), f->gemm->unsigned_input, f);
}

/* A transposed window that its stride does not divide gives some phases fewer taps than others. */
static bool has_idle_taps(const filter *f) {
  const filter_layout *l = &f->layout;
  const tap_map *y = &l->axes[HEIGHT], *x = &l->axes[WIDTH];
  return f->fold == 1 && l->merged == 1 && !f->weight_zero && l->columns > f->gemm->tile.n &&
         l->channels >= 8 && y->taps * x->taps > 1 &&
         y->taps * y->phases * x->taps * x->phases > y->size * x->size;
}

bool matrices_keep_run(const filter *f, size_t index, size_t run) {
  const filter_layout *l = &f->layout;
  const tap_map *y = &l->axes[HEIGHT], *x = &l->axes[WIDTH];
  size_t first = index * f->gemm->tile.n, last = MIN(first + f->gemm->tile.n, l->columns) - 1, tap;
  for (size_t phase = first / l->outputs; phase <= last / l->outputs; phase++)
    if (find_tap(y, phase / x->phases % y->phases, run / x->taps, &tap) &&
        find_tap(x, phase % x->phases, run % x->taps, &tap))
      return true;
  return run + 1 == l->runs; /* no panel is empty */
}

void matrices_lay_out(const layer_call *call, weights_kind weights, filter *f) {
  matrices_choose_type(call, f);
  matrices_fold(call, weights, f);
  matrices_choose_runs(call, f);
  f->layout.drops_runs = weights != WEIGHTS_PLAIN && has_idle_taps(f);
  if (f->layout.drops_runs) matrices_choose_runs(call, f);
}

void matrices_measure(filter *f) {
  filter_layout *l = &f->layout;
  size_t row_size = panel_row_size(f, l->columns);
  l->matrix_size = size_multiply(l->panel_rows + !gemm_is_float(l->type), row_size);
  f->weights_size = size_multiply(l->matrices, l->matrix_size);
  f->header_stride = l->matrices * row_size;
  f->headers_size = header_rows(f->epilogue.kind) * f->header_stride;
  f->slice_unit = f->gemm->tile.n;
  f->band_unit = f->gemm->tile.m;
  f->fewest_pixels = FEWEST_BAND_PIXELS;
  f->straddles_pixels = f->fold > 1;
  f->reads_ahead = !filter_has_halves(f) && l->run_length * f->staged_size % 4;
  f->takes_addend = f->epilogue.kind == EPILOGUE_FLOATS && !has_fillers(f);
  f->pack_tasks = l->matrices * divide_up(l->columns, f->gemm->tile.n);
  f->pack_scratch = size_add(2 * column_room(l), gemm_pack_scratch(f->cpu, l->runs * l->k_words));
}

double matrices_cost(const filter *f) {
  const filter_layout *l = &f->layout;
  return (double)(f->groups * divide_up(l->columns, filter_lanes(f))) / (double)f->fold *
         gemm_cost(f->gemm,
                   &(gemm_problem){.type = l->type, .runs = l->runs, .k_words = l->k_words});
}
