/* Gather and GatherNd. */
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/view.h"
#include "layers/indexing.h"

/* One index that is known makes a slice. */
static bool gather_view(gpu_planner *p, const layer_call *call, const lookup *k) {
  const tensor *indices = input_of(call, 1);
  size_t row;
  if (!indices->data || k->batches * k->count != 1) return false;
  if (status_failed(lookup_row(k, indices, 0, &row))) return false;
  strided_copy c = {.from = (int64_t)(row * k->inner)};
  copy_add_axis(&c, (int64_t)k->outer, (int64_t)(k->rows * k->inner), (int64_t)k->inner);
  copy_add_axis(&c, (int64_t)k->inner, 1, 1);
  (void)copy_simplify(&c);
  gpu_view v = gpu_elements_of(p, call->layer->inputs[0]);
  if (!view_compose(&v, &c) || !view_of_copy(&v, &c)) return false;
  p->views[call->layer->outputs[0]] = v;
  return true;
}

static ulna_status plan_gather(gpu_planner *p, const layer_call *call) {
  lookup k = lookup_of(call);
  if (gather_view(p, call, &k)) return NULL;
  gpu_view table = gpu_dense_tensor(p, call->layer->inputs[0]);
  gpu_view indices = gpu_dense_tensor(p, call->layer->inputs[1]);
  gpu_view *output = &p->views[call->layer->outputs[0]];
  *output = gpu_temporary(p, table.storage, &output_of(call, 0)->shape);
  size_t unit = gpu_storage_size(table.storage), inner = k.inner;
  for (int64_t offset = table.offset; unit < GPU_WIDEST_UNIT && ((int64_t)inner | offset) % 2 == 0;
       offset /= 2) {
    unit *= 2;
    inner /= 2;
  }
  gpu_launch *l = gpu_launch_start(p, KERNEL_GATHER);
  gpu_gather_args *a = &l->args.gather;
  *a = (gpu_gather_args){.inner = gpu_divisor_of(inner),
                         .count = gpu_divisor_of(k.count),
                         .outer = gpu_divisor_of(k.outer),
                         .unit = (unsigned)unit,
                         .total = (unsigned)(k.batches * k.outer * k.count * inner),
                         .rows = (unsigned)k.rows,
                         .depth = (unsigned)k.depth,
                         .counts_back = input_of(call, 1)->type != ULNA_UINT64,
                         .report = gpu_fault_report(p, call->layer)};
  for (int i = 0; i < k.depth; i++) a->lengths[i] = (unsigned)k.lengths[i];
  table.shape = output->shape; /* for the count of bytes */
  gpu_set_place(p, l, &a->table, &table, false);
  gpu_set_place(p, l, &a->indices, &indices, false);
  gpu_set_place(p, l, &a->output, output, false);
  l->groups = divide_up(a->total, l->group);
  gpu_launch_push(p, l);
  return NULL;
}

const gpu_layer gpu_gather = {.plan = plan_gather};
