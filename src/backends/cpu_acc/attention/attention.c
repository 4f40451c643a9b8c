/* Attention as one step. A block of queries is scored, weighed and applied to the values while its
 * scores are in cache. */
#include "layers/attention.h"

#include "backends/cpu_acc/attention/crossed_keys.h"
#include "backends/cpu_acc/attention/gemms.h"
#include "backends/cpu_acc/attention/stacks.h"
#include "backends/cpu_acc/elementwise/operands.h"
#include "backends/cpu_acc/kernels/heads.h"
#include <string.h>

#define MOST_BLOCK_TILES ((size_t)8)
#define READ_AHEAD 4096

/* The keys or the values, as the K by N weights of a GEMM. */
typedef struct matrix {
  gemm_choice gemm;
  size_t k, n, k_stride, n_stride; /* in floats */
  bool is_panel;                   /* it is laid out as one already */
  bool is_crossed;
  direct_product *direct; /* if set, it takes the place of packing */
  size_t stride;          /* of the lines that it reads */
} matrix;

typedef struct attention_args {
  const cpu_info *cpu;
  const score_kernels *softmax;
  const lane_kernels *movers;
  element_source inputs[OUTPUT];
  element_sink sink;
  stack stacks[OPERANDS];
  ulna_shape batch;
  matrix keys, values;
  float scale, hiding;
  bool omits, clears_nans;
  size_t queries, block, blocks, count, tasks; /* `blocks` of queries a matrix, `count` in all */
  size_t threads;                              /* that run at once */
} attention_args;

static size_t packed_floats(const matrix *b) {
  return b->is_panel || b->direct ? 0 : b->k * round_up(b->n, WIDEST_LANES);
}

/* A task's scratch. */
typedef struct workspace {
  float *panels[VALUE + 1];
  const float *packed[VALUE + 1]; /* the matrices that the panels hold */
  float *scores, *totals, *results, *crossing;
  const float *mask; /* of the matrix at hand */
  size_t keys;       /* from the first, that any of its queries sees */
  char *work;        /* for packing, and then for the microkernel */
} workspace;

/* An odd number of cache lines, so that rows do not compete for the same sets. */
static size_t score_stride(const attention_args *a) {
  return round_up(a->keys.n, WIDEST_LANES) | WIDEST_LANES;
}

static size_t work_size(const attention_args *a, const matrix *b) {
  gemm_problem problem = {.type = GEMM_F32, .m = a->block, .runs = 1, .k_words = b->k, .n = b->n};
  return b->direct ? 0 : choice_work_size(a->cpu, b->gemm, problem);
}

static size_t crossing_floats(const attention_args *a) {
  return a->keys.is_crossed ? crossed_keys_floats(a->keys.gemm.core, a->block, a->keys.n, a->keys.k)
                            : 0;
}

static size_t workspace_size(const attention_args *a) {
  return lanes_size(crossing_floats(a)) + lanes_size(packed_floats(&a->keys)) +
         lanes_size(packed_floats(&a->values)) + lanes_size(a->block * score_stride(a)) +
         lanes_size(a->block) + lanes_size(a->block * a->values.n) +
         MAX(work_size(a, &a->keys), work_size(a, &a->values));
}

/* Where each operand's part in a block of queries starts. */
static void locate(const attention_args *a, size_t entry, size_t query, size_t at[OPERANDS]) {
  for (int k = 0; k < OPERANDS; k++)
    at[k] = k == KEY || k == VALUE ? 0 : query * (size_t)a->stacks[k].row;
  for (int i = a->batch.rank - 1; i >= 0; entry /= (size_t)a->batch.dims[i--])
    for (int k = 0; k < OPERANDS; k++) {
      size_t index = entry % (size_t)a->batch.dims[i], repeats = a->stacks[k].repeats;
      if (repeats > 1 && i == a->batch.rank - 1) index /= repeats;
      at[k] += index * (size_t)a->stacks[k].batch[i];
    }
}

static const float *input_at(const attention_args *a, int index, size_t at) {
  return (const float *)a->inputs[index].data + at;
}

/* Multiplies by the keys or values at `at`, which are packed again only if they have changed. */
static void multiply_by(const attention_args *a, workspace *w, int index, size_t at,
                        const float_block *input, const float_block *output) {
  const float *data = input_at(a, index, at);
  matrix seen = index == KEY ? a->keys : a->values, *b = &seen;
  *(index == KEY ? &seen.n : &seen.k) = w->keys;
  if (b->direct) {
    b->direct(input,
              &(matrix_lines){(const char *)data, b->stride * sizeof(float), .ahead = READ_AHEAD},
              output);
    return;
  }
  bool is_fresh = w->packed[index] != data;
  if (!b->is_panel && is_fresh) {
    strided_weights weights = {.data = (const char *)data,
                               .k = b->k,
                               .n = b->n,
                               .k_stride = b->k_stride * sizeof(float),
                               .n_stride = b->n_stride * sizeof(float)};
    pack_strided(a->cpu, b->gemm, weights, w->panels[index], w->work);
  }
  w->packed[index] = data;
  gemm_call g = gemm_of_rows(grid_of(input), input->rows, b->k,
                             (const char *)(b->is_panel ? data : w->panels[index]), b->n,
                             grid_of(output), &unclamped_floats);
  if (b->is_crossed) {
    if (is_fresh) balance_keys(a->cpu, b->gemm.core, &g, w->crossing);
    multiply_crossed_keys(a->cpu, b->gemm.core, &g, w->crossing);
    return;
  }
  g.work = w->work;
  multiply_on_either(b->gemm, a->threads, &g);
}

static bool has_nan(const float *x, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (isnan(x[i])) return true;
  return false;
}

/* Makes a row of results again, from only the values that its mask does not omit. */
static void mix_kept_values(const attention_args *a, const float *values, const float *mask,
                            const float *weights, size_t keys, float total,
                            float *restrict results) {
  const stack *v = &a->stacks[VALUE];
  size_t width = a->values.n;
  size_t pitch = (size_t)a->stacks[MASK].column;
  memset(results, 0, width * sizeof *results);
  size_t key = 0;
  while (key < keys && mask[key * pitch] == -INFINITY) key++;
  for (; key < keys; key++) {
    if (is_omitted(mask[key * pitch], weights[key])) continue;
    const float *value = values + key * (size_t)v->row;
    float share = weights[key] / total;
    for (size_t i = 0; i < width; i++) results[i] += share * value[i * (size_t)v->column];
  }
}

static void attend(const attention_args *a, workspace *w, const size_t at[OPERANDS], size_t rows) {
  const stack *stacks = a->stacks;
  float_block queries = {(float *)input_at(a, QUERY, at[QUERY]), rows, a->keys.k,
                         (size_t)stacks[QUERY].row};
  float_block scores = {w->scores, rows, w->keys, score_stride(a)};
  score_mask mask = {input_at(a, MASK, at[MASK]), (size_t)stacks[MASK].row,
                     (size_t)stacks[MASK].column, a->hiding};
  multiply_by(a, w, KEY, at[KEY], &queries, &scores);
  a->softmax->weigh(&scores, a->scale, &mask, w->totals);
  for (size_t r = 0; a->clears_nans && r < rows; r++) {
    if (!isnan(w->totals[r])) continue;
    memset(scores.data + r * scores.stride, 0, scores.columns * sizeof(float));
    w->totals[r] = 1;
  }

  size_t width = a->values.n, stride = (size_t)stacks[OUTPUT].row;
  bool is_direct = a->sink.type == ULNA_FLOAT32;
  float_block results = {is_direct ? (float *)a->sink.data + at[OUTPUT] : w->results, rows, width,
                         is_direct ? stride : width};
  multiply_by(a, w, VALUE, at[VALUE], &scores, &results);
  /* An omitted value has weight 0, so it changes a result only by making it NaN. A row with no
   * visible key is NaN too. So only rows with a NaN are computed again. */
  bool doubtful = a->softmax->divide(&results, w->totals) && a->omits;
  for (size_t r = 0; doubtful && r < rows; r++) {
    float *y = results.data + r * results.stride;
    if (has_nan(y, width))
      mix_kept_values(a, input_at(a, VALUE, at[VALUE]), mask.data + r * mask.row,
                      scores.data + r * scores.stride, w->keys, w->totals[r], y);
  }
  for (size_t r = 0; !is_direct && r < rows; r++)
    a->movers->narrow(&a->sink, &(lane_finish){1}, w->results + r * width, at[OUTPUT] + r * stride,
                      width);
}

/* Leaves out the last keys if the mask hides them from every query of this matrix, as it does the
 * unused rows of a cache of fixed size. */
static void find_visible_keys(const attention_args *a, workspace *w, size_t entry) {
  size_t at[OPERANDS], keys = 0, all = a->keys.n;
  locate(a, entry, 0, at);
  const float *mask = input_at(a, MASK, at[MASK]);
  if (mask == w->mask) return;
  w->mask = mask;
  size_t stride = (size_t)a->stacks[MASK].row;
  for (size_t row = stride ? a->queries : 1; row-- > 0 && keys < all;) {
    size_t end = a->softmax->visible_end(mask + row * stride, all);
    keys = MAX(keys, end ? end : all); /* where all are hidden, they weigh the same */
  }
  if (keys != w->keys) w->packed[KEY] = w->packed[VALUE] = NULL;
  w->keys = keys;
}

static void attention_task(const void *args, size_t task, void *scratch) {
  const attention_args *a = args;
  workspace w = {.keys = a->keys.n};
  w.panels[KEY] = take_lanes(&scratch, packed_floats(&a->keys));
  w.panels[VALUE] = take_lanes(&scratch, packed_floats(&a->values));
  w.scores = take_lanes(&scratch, a->block * score_stride(a));
  w.totals = take_lanes(&scratch, a->block);
  w.results = take_lanes(&scratch, a->block * a->values.n);
  w.crossing = take_lanes(&scratch, crossing_floats(a));
  w.work = scratch;
  size_t end = part_start(a->count, a->tasks, task + 1);
  for (size_t i = part_start(a->count, a->tasks, task); i < end; i++) {
    size_t query = i % a->blocks * a->block, at[OPERANDS];
    if (a->omits && a->stacks[MASK].column && !a->keys.is_panel)
      find_visible_keys(a, &w, i / a->blocks);
    locate(a, i / a->blocks, query, at);
    attend(a, &w, at, MIN(a->block, a->queries - query));
  }
}

/* ---- Planning ---- */

static matrix describe_matrix(const attention_args *a, int64_t k, int64_t k_stride, int64_t n,
                              int64_t n_stride) {
  matrix b = {
      .k = (size_t)k, .n = (size_t)n, .k_stride = (size_t)k_stride, .n_stride = (size_t)n_stride};
  gemm_problem problem = {.type = GEMM_F32, .m = a->queries, .runs = 1, .k_words = b.k, .n = b.n};
  b.gemm = choose_gemm(a->cpu, problem);
  b.is_panel = n_stride == 1 && k_stride == n && b.n <= b.gemm.core->tile.n &&
               b.n % b.gemm.core->lanes == 0 && !b.gemm.core->arrange;
  bool mixes = (n_stride == 1 || n == 1) && a->queries <= MOST_MIXED_QUERIES;
  if (mixes || (k_stride == 1 && a->queries <= MOST_DOTTED_QUERIES)) {
    b.direct = mixes ? head_kernels_for(a->cpu)->mix : head_kernels_for(a->cpu)->dot;
    b.stride = mixes ? b.k_stride : b.n_stride;
  }
  return b;
}

static void describe_matrices(const layer_call *call, attention_args *a) {
  const ulna_shape *key = &input_of(call, KEY)->shape;
  int64_t keys = key->dims[key->rank - 2], width = shape_last(&input_of(call, VALUE)->shape);
  a->keys = describe_matrix(a, shape_last(key), a->stacks[KEY].column, keys, a->stacks[KEY].row);
  /* The balancing of crossed products looks at all keys, so a masked key would change how the
   * others round. */
  a->keys.is_crossed =
      !input_of(call, MASK) && crossing_keys_pays(a->cpu, a->queries, a->keys.n, a->keys.k);
  a->values = describe_matrix(a, keys, a->stacks[VALUE].row, width, a->stacks[VALUE].column);
}

/* When decoding, the lone queries of heads that share keys and values become one matrix's rows. */
static void join_heads(attention_args *a) {
  int axis = a->batch.rank - 1;
  if (a->queries > 1 || axis < 0) return;
  const stack *keys = &a->stacks[KEY], *values = &a->stacks[VALUE];
  size_t heads = keys->repeats == values->repeats ? keys->repeats : 0;
  if (!keys->batch[axis] && !values->batch[axis]) heads = (size_t)a->batch.dims[axis];
  if (heads < 2) return;
  a->queries = heads;
  a->batch.dims[axis] /= (int64_t)heads;
  for (int k = 0; k < OPERANDS; k++) {
    stack *s = &a->stacks[k];
    s->repeats = 0;
    if (k == KEY || k == VALUE) continue;
    s->row = s->batch[axis];
    s->batch[axis] *= (int64_t)heads;
  }
}

/* Cuts the queries into blocks and the blocks into tasks. Returns the multiply-adds of the
 * layer. */
static uint64_t cut_into_blocks(const schedule *s, attention_args *a) {
  gemm_choice gemm = a->keys.gemm;
  size_t tile = (gemm.matrix_unit ? gemm.matrix_unit : gemm.core)->tile.m,
         matrices = (size_t)shape_product(&a->batch, 0, a->batch.rank);
  if (a->keys.is_crossed) tile = CROSSED_QUERY_UNIT;
  size_t most = tile * CLAMP(cpu_cache_share(a->cpu) / 8 / sizeof(float) / a->keys.n / tile, 1,
                             MOST_BLOCK_TILES);
  a->block = round_up(divide_up(a->queries, divide_up(a->queries, most)), tile);
  a->blocks = divide_up(a->queries, a->block);
  a->count = matrices * a->blocks;
  uint64_t a_query = (uint64_t)matrices * a->keys.n * (a->keys.k + a->values.n);
  /* Packing costs as much as a few more queries, and each task that shares a matrix repeats it. */
  a->tasks = schedule_tasks(
      s, CPU_TIME(s->cpu, .lane_ops = 2 * (double)a_query * (double)(a->queries + tile)),
      MIN(a->count, MAX(matrices, (size_t)s->threads)));
  a->threads = MIN(a->tasks, (size_t)s->threads);
  return a_query * a->queries;
}

static ulna_status plan_attention(planner *p, const layer_call *call) {
  if (has_empty_input(p->s, call->layer)) return schedule_reference(p->s, call->layer);
  const ulna_shape *shape = &output_of(call, 0)->shape;

  attention_args plan = {
      .cpu = p->cpu,
      .softmax = score_kernels_for(p->cpu),
      .movers = lane_kernels_for(p->cpu),
      .sink = sink_of(output_of(call, 0), WHOLE_RANGE),
      .batch = matrix_batch(shape),
      .scale = call->params->attention.scale,
      .hiding = input_of(call, MASK) ? hiding_limit(&call->params->attention) : NAN,
      .omits = input_of(call, MASK) && call->params->attention.masking == MASKING_OMIT,
      .clears_nans = clears_nans(&call->params->attention),
      .queries = (size_t)shape->dims[shape->rank - 2]};

  static const float no_mask = 0;
  plan.inputs[MASK].data = (const char *)&no_mask;
  operand inputs[OUTPUT];
  for (int i = 0; i < OUTPUT && input_of(call, i); i++) {
    inputs[i] = operand_of(
        p->s, find_stack(p, call->layer->inputs[i], false, shape->rank, &plan.stacks[i]));
    widen_halves(p, &inputs[i], false);
  }
  ulna_id output = find_stack(p, call->layer->outputs[0], true, shape->rank, &plan.stacks[OUTPUT]);
  join_heads(&plan);
  describe_matrices(call, &plan);
  uint64_t multiply_adds = cut_into_blocks(p->s, &plan);
  bool has_unit = plan.keys.gemm.matrix_unit || plan.values.gemm.matrix_unit;
  attention_args *a = schedule_step(
      p->s,
      (step){has_unit ? "attention.sme2" : "attention", attention_task, .tasks = plan.tasks,
             .scratch_size = workspace_size(&plan), .multiply_adds = multiply_adds},
      sizeof *a);
  if (!a) return out_of_memory();
  *a = plan;
  for (int i = 0; i < OUTPUT && input_of(call, i); i++)
    use_operand(p->s, &a->inputs[i], &inputs[i]);
  schedule_use(p->s, &a->sink.data, output);
  return NULL;
}

static const char *attention_declines(const layer_call *call) {
  for (int i = 0; i < call->layer->input_count; i++)
    if (input_of(call, i) && !is_short_float(input_of(call, i))) return unless(false);
  return unless(has_floats(call));
}

const acc_layer acc_attention_layers[] = {{LAYER_ATTENTION, plan_attention, attention_declines},
                                          {0}};
