/* DynamicSlice and UpdateSlice: a block at a position that is known only when running. */
#include "backends/cpu_acc/indexing/family.h"

typedef struct block_args {
  copy_loop loop;
  ulna_shape whole, block;
  tensor starts;
  bool writes;
  size_t size, tasks;
  char *to;
  const char *from;
} block_args;

static void block_task(const void *args, size_t task, void *scratch) {
  (void)scratch;
  const block_args *a = args;
  size_t offset = (size_t)block_position(&a->whole, &a->block, &a->starts) * a->size;
  copy_run(&a->loop, a->to + (a->writes ? offset : 0), a->from + (a->writes ? 0 : offset), task,
           a->tasks);
}

ulna_status plan_block(planner *p, const layer_call *call) {
  if (!element_size(call)) return plan_reference(p, call);
  bool writes = call->layer->kind == LAYER_UPDATE_SLICE;
  if (writes) start_from_input(p, call, SCATTER_UPDATE);
  const ulna_shape *from = &input_of(call, writes)->shape, *to = &output_of(call, 0)->shape;
  block_args args = {.whole = writes ? *to : *from,
                     writes ? *from : *to,
                     *input_of(call, 1 + writes),
                     writes,
                     element_size(call)};
  if (!copy_prepare(p, args.size, copy_of_block(&args.block, from, to), &args.loop)) return NULL;
  args.tasks = schedule_tasks(p->s, args.loop.nanoseconds, args.loop.tiles);
  block_args *a = schedule_step(p->s, (step){"copy", block_task, .tasks = args.tasks}, sizeof *a);
  if (!a) return NULL;
  *a = args;
  schedule_use(p->s, &a->to, call->layer->outputs[0]);
  schedule_use(p->s, &a->from, call->layer->inputs[writes]);
  schedule_use(p->s, &a->starts.data, call->layer->inputs[1 + writes]);
  return NULL;
}
