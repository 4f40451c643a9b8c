/* A MatMul of two int16 tensors, as the attention of a 16x8 model has. */
#include "backends/cpu_acc/kernels/words.h"
#include "backends/cpu_acc/products/operands.h"

/* So many products of 17-bit differences sum exactly in float64. */
#define MOST_K (INT64_C(1) << 21)
/* Each part widens the other operand anew. */
#define FEWEST_PART_M 48

bool multiplies_words(const layer_call *call) {
  const tensor *operands[] = {input_of(call, 0), input_of(call, 1), output_of(call, 0)};
  for (size_t i = 0; i < COUNT_OF(operands); i++)
    if (operands[i]->type != ULNA_INT16 || !is_narrow_quantized(operands[i])) return false;
  return call->layer->kind == LAYER_MAT_MUL && !input_of(call, 2);
}

typedef struct word_args {
  const word_kernels *kernels;
  word_call call; /* at the first matrices */
  ulna_shape a_shape, b_shape, batch;
  size_t parts, units, tasks; /* `parts` of a matrix's rows */
} word_args;

static void word_task(const void *args, size_t task, void *scratch) {
  const word_args *a = args;
  size_t end = part_start(a->units, a->tasks, task + 1), m = a->call.a.count;
  for (size_t unit = part_start(a->units, a->tasks, task); unit < end; unit++) {
    size_t matrix = unit / a->parts, first = part_start(m, a->parts, unit % a->parts);
    word_call c = a->call;
    c.a.data += matrix_index(&a->a_shape, &a->batch, matrix) * m * c.k + first * c.a.row_stride;
    c.a.count = part_start(m, a->parts, unit % a->parts + 1) - first;
    c.b.data += matrix_index(&a->b_shape, &a->batch, matrix) * c.b.count * c.k;
    c.output += (matrix * m + first) * c.b.count;
    c.work = scratch;
    a->kernels->multiply(&c);
  }
}

static word_rows rows_of(const tensor *t, size_t count, size_t k, bool k_is_last) {
  return (word_rows){.count = count,
                     .row_stride = k_is_last ? k : 1,
                     .k_stride = k_is_last ? 1 : count,
                     .zero_point = zero_point_of(t, 0)};
}

ulna_status plan_words(planner *p, const layer_call *call) {
  mat_mul_geometry g;
  TRY(mat_mul_geometry_of(call, &g));
  if (!g.depth || g.depth > MOST_K) return plan_reference(p, call);
  const tensor *x = input_of(call, 0), *w = input_of(call, 1), *y = output_of(call, 0);
  size_t m = (size_t)g.rows, n = (size_t)g.columns, k = (size_t)g.depth;
  size_t matrices = (size_t)shape_count(&g.batch);
  output_range range = call->params->mat_mul.range;
  word_args args = {.kernels = word_kernels_for(p->cpu),
                    .call = {.a = rows_of(x, m, k, !g.transpose_a),
                             .b = rows_of(w, n, k, g.transpose_b),
                             .k = k,
                             .factor = product_factor(call, 0),
                             .zero_point = zero_point_of(y, 0),
                             .range = quantized_range(y, range.min, range.max)},
                    .a_shape = x->shape,
                    .b_shape = w->shape,
                    .batch = g.batch,
                    .parts =
                        CLAMP(m / FEWEST_PART_M, 1, divide_up((size_t)p->s->threads, matrices))};
  args.units = matrices * args.parts;
  uint64_t multiply_adds = (uint64_t)matrices * m * n * k;
  args.tasks =
      schedule_tasks(p->s, CPU_TIME(p->cpu, .lane_ops = 3 * (double)multiply_adds), args.units);
  size_t lines = args.kernels->tile_m + round_up(n, args.kernels->tile_n);
  word_args *a = schedule_step(p->s,
                               (step){"int16 by int16", word_task, .tasks = args.tasks,
                                      .scratch_size = size_multiply(lines, k * sizeof(double)),
                                      .multiply_adds = multiply_adds},
                               sizeof *a);
  if (!a) return NULL;
  *a = args;
  schedule_use(p->s, &a->call.a.data, call->layer->inputs[0]);
  schedule_use(p->s, &a->call.b.data, call->layer->inputs[1]);
  schedule_use(p->s, &a->call.output, call->layer->outputs[0]);
  return NULL;
}
