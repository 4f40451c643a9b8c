/* BlockMatMul: one step rounds the input, and the next multiplies it a band of rows at a time. */
#include "backends/cpu_acc/blocks/weights.h"
#include "backends/cpu_acc/elementwise/chain.h"
#include "backends/cpu_acc/indexing/rows.h"

#define ROUNDING_LANE_OPS 10
/* A band's rounded rows should stay in the second-level cache, but each band expands every panel
 * anew. */
#define FEWEST_BAND_M ((size_t)48)
#define MOST_BAND_M ((size_t)264)
/* The elementwise layers that follow are applied to strips of about so many outputs. */
#define STRIP_OUTPUTS ((size_t)32768)

static size_t records_size(const block_weights *w, size_t m) {
  return divide_up(m, w->kernels->record_m) * (w->format.k / GROUP_SIZE) * w->kernels->record_size;
}

/* ---- Rounding ---- */

typedef struct rounding_args {
  const block_weights *weights;
  const float *input;
  char *records;
  size_t m, tasks;
} rounding_args;

static void rounding_task(const void *args, size_t task, void *scratch) {
  (void)scratch;
  const rounding_args *a = args;
  const block_weights *w = a->weights;
  size_t unit = w->kernels->record_m, units = divide_up(a->m, unit);
  size_t first = part_start(units, a->tasks, task) * unit;
  size_t end = MIN(part_start(units, a->tasks, task + 1) * unit, a->m);
  w->kernels->round(&w->format, a->input + first * w->format.k, end - first,
                    a->records + records_size(w, first));
}

/* The input that was rounded last. A later layer that reads the same tensor reuses it, as the two
 * products of a gated feed-forward block do. */
typedef struct rounded_groups {
  buffer_id from, records;
  bool is_narrow;
} rounded_groups;

static buffer_id plan_rounding(planner *p, const block_weights *w, buffer_id input, size_t m) {
  const rounded_groups *last = p->rounded;
  if (last && last->from == input && last->is_narrow == w->format.is_narrow) return last->records;
  size_t tasks = schedule_tasks(
      p->s, CPU_TIME(p->cpu, .lane_ops = ROUNDING_LANE_OPS * (double)(m * w->format.k)),
      divide_up(m, w->kernels->record_m));
  rounded_groups *r = SCHEDULE_NEW(p->s, rounded_groups, 1);
  rounding_args *a =
      schedule_step(p->s, (step){"quantize", rounding_task, .tasks = tasks}, sizeof *a);
  if (!a) return ULNA_NONE;
  *a = (rounding_args){.weights = w, .m = m, .tasks = tasks};
  *r = (rounded_groups){.from = input,
                        .records = schedule_temporary(p->s, records_size(w, m)),
                        .is_narrow = w->format.is_narrow};
  p->rounded = r;
  schedule_use(p->s, &a->input, input);
  schedule_use(p->s, &a->records, r->records);
  return r->records;
}

/* ---- Multiplying ---- */

typedef struct product_args {
  const block_weights *weights;
  const char *input; /* its records, or its floats if it is exact or has picks */
  bool is_exact;
  const size_t *picks;
  float *output;
  chain *chain;
  size_t m, band_m, bands, tasks;
} product_args;

/* Some rows of the input, rounded, and some panels of one matrix. */
typedef struct patch_of_output {
  const char *records;
  size_t row, m;
  size_t matrix, panel, end_panel;
} patch_of_output;

static void multiply(const product_args *a, patch_of_output at, char *work) {
  const block_weights *w = a->weights;
  size_t width = w->kernels->panel_n;
  size_t strip = a->chain ? divide_up(STRIP_OUTPUTS, at.m * width) : w->matrix_panels;
  for (; at.panel < at.end_panel; at.panel += strip) {
    size_t panel = at.matrix * w->matrix_panels + at.panel, column = at.panel * width;
    block_call call = {.format = &w->format,
                       .inputs = at.records,
                       .panels = w->panels + panel * w->panel_size,
                       .m = at.m,
                       .n = MIN(MIN(at.panel + strip, at.end_panel) * width, w->n) - column,
                       .bias = w->bias ? w->bias + panel * width : NULL,
                       .output = a->output + at.row * w->n + column,
                       .stride = w->n,
                       .work = work};
    if (a->is_exact) call.inputs = a->input + at.row * w->format.k * sizeof(float);
    (a->is_exact ? w->kernels->multiply_exactly : w->kernels->multiply)(&call);
    if (a->chain)
      chain_run(a->chain, call.output, w->n * sizeof(float), at.row, at.m, column, call.n);
  }
}

/* The tasks share out the panels of all bands, in order. */
static void product_task(const void *args, size_t task, void *scratch) {
  const product_args *a = args;
  size_t panels = a->weights->matrix_panels,
         end = part_start(a->bands * panels, a->tasks, task + 1);
  for (size_t unit = part_start(a->bands * panels, a->tasks, task); unit < end;) {
    size_t row = unit / panels * a->band_m, first = unit % panels;
    size_t count = MIN(panels - first, end - unit);
    multiply(
        a,
        (patch_of_output){.records = a->is_exact ? NULL : a->input + records_size(a->weights, row),
                          .row = row,
                          .m = MIN(a->band_m, a->m - row),
                          .panel = first,
                          .end_panel = first + count},
        scratch);
    unit += count;
  }
}

/* Each task has some columns of every matrix. Neighbouring rows with one pick make a band. */
static void picked_task(const void *args, size_t task, void *scratch) {
  const product_args *a = args;
  const block_weights *w = a->weights;
  patch_of_output at = {.records = scratch,
                        .panel = part_start(w->matrix_panels, a->tasks, task),
                        .end_panel = part_start(w->matrix_panels, a->tasks, task + 1)};
  for (; at.row < a->m; at.row += at.m) {
    at.matrix = a->picks[at.row];
    at.m = 1;
    while (at.m < MIN(a->band_m, a->m - at.row) && a->picks[at.row + at.m] == at.matrix) at.m++;
    if (!a->is_exact)
      w->kernels->round(&w->format, (const float *)a->input + at.row * w->format.k, at.m, scratch);
    multiply(a, at, (char *)scratch + round_up(records_size(w, a->band_m), CACHE_LINE));
  }
}

static void cut_into_bands(const cpu_info *cpu, product_args *a) {
  size_t tile = a->weights->kernels->tile_m;
  size_t fitting = cpu_cache_share(cpu) / 3 / records_size(a->weights, tile) * tile;
  size_t bands = divide_up(a->m, CLAMP(fitting, FEWEST_BAND_M, MOST_BAND_M));
  a->band_m = round_up(divide_up(a->m, bands), tile);
  a->bands = divide_up(a->m, a->band_m);
}

ulna_status plan_block_mat_mul(planner *p, const layer_call *call) {
  const block_weights *w = planner_packed(p, call->layer);
  bool has_picks = input_of(call, BLOCKS_PICKS);
  product_args args = {.weights = w,
                       .is_exact = call->params->block_mat_mul.exact,
                       .m = ulna_tensor_count(input_of(call, BLOCKS_INPUT)) / w->format.k};
  cut_into_bands(p->cpu, &args);
  buffer_id input = call->layer->inputs[BLOCKS_INPUT], output = call->layer->outputs[0];
  row_list picks = {0};
  if (has_picks) picks = plan_listed_rows(p, call->layer->inputs[BLOCKS_PICKS], w->matrices);
  else if (!args.is_exact) input = plan_rounding(p, w, input, args.m);
  args.chain = chain_absorb(p, &output);

  uint64_t multiply_adds = (uint64_t)args.m * w->n * w->format.k;
  size_t weight_bytes = MIN(args.m, w->matrices) * w->matrix_panels * w->panel_size;
  double computing =
      CPU_TIME(p->cpu, .vector_ops = (double)multiply_adds / GROUP_SIZE * w->kernels->group_ops);
  double fetching = (double)weight_bytes * p->cpu->core.rates.far_byte;
  args.tasks = schedule_tasks(p->s, MAX(computing, fetching),
                              has_picks ? MIN(w->matrix_panels, (size_t)p->s->threads)
                                        : args.bands * w->matrix_panels);
  block_format expanded = block_format_expanded(w->format);
  size_t scratch_size = w->kernels->panel_n * block_column_size(&expanded) +
                        (has_picks ? round_up(records_size(w, args.band_m), CACHE_LINE) : 0);
  product_args *a = schedule_step(p->s,
                                  (step){w->kernels->name, has_picks ? picked_task : product_task,
                                         .tasks = args.tasks, .scratch_size = scratch_size,
                                         .multiply_adds = multiply_adds},
                                  sizeof *a);
  if (!a) return NULL;
  *a = args;
  schedule_use(p->s, &a->input, input);
  schedule_use(p->s, &a->output, output);
  if (has_picks) use_rows(p->s, &a->picks, &picks);
  if (a->chain) chain_use(a->chain, p->s);
  schedule_last(p->s)->bytes += weight_bytes;
  return NULL;
}
