/* CpuAcc's layers with weights in blocks, and the step of BlockGather. */
#include "backends/cpu_acc/blocks/weights.h"
#include "backends/cpu_acc/indexing/rows.h"

#define ELEMENT_OPS 8

typedef struct gather_args {
  const block_weights *weights;
  const size_t *rows;
  float *output;
  size_t count, tasks;
} gather_args;

static void gather_task(const void *args, size_t task, void *scratch) {
  (void)scratch;
  const gather_args *a = args;
  size_t end = part_start(a->count, a->tasks, task + 1);
  for (size_t i = part_start(a->count, a->tasks, task); i < end; i++)
    blocks_read_column(a->weights, a->rows[i], a->output + i * a->weights->format.k);
}

static ulna_status plan_block_gather(planner *p, const layer_call *call) {
  const block_weights *w = planner_packed(p, call->layer);
  row_list rows = plan_listed_rows(p, call->layer->inputs[BLOCKS_INPUT], w->n);
  size_t tasks = schedule_tasks(
      p->s, CPU_TIME(p->cpu, .scalar_ops = ELEMENT_OPS * (double)(rows.count * w->format.k)),
      rows.count);
  gather_args *a = schedule_step(p->s, (step){"gather", gather_task, .tasks = tasks}, sizeof *a);
  if (!a) return NULL;
  *a = (gather_args){.weights = w, .count = rows.count, .tasks = tasks};
  use_rows(p->s, &a->rows, &rows);
  schedule_use(p->s, &a->output, call->layer->outputs[0]);
  return NULL;
}

const acc_layer acc_block_layers[] = {
    {LAYER_BLOCK_MAT_MUL, plan_block_mat_mul, blocks_decline, blocks_pack},
    {LAYER_BLOCK_GATHER, plan_block_gather, blocks_decline, blocks_pack},
    {0},
};
