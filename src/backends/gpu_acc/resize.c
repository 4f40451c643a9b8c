/* Resize, with two of its passes in each launch. */
#include "layers/resize.h"
#include "backends/gpu_acc/chain.h"
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/view.h"

/* NULL gives the pass that changes nothing. */
static gpu_resize_pass describe_pass(gpu_planner *p, const resize_params *params,
                                     const resize_pass *pass, const gpu_view *from,
                                     const ulna_shape *to) {
  static const float same[] = {0, 1};
  if (!pass)
    return (gpu_resize_pass){.inner = gpu_divisor_of(1),
                             .output = gpu_divisor_of(1),
                             .taps = 1,
                             .table = gpu_table(p, same, sizeof same)};
  size_t pitch = pass->taps + 1;
  float *table = gpu_array(p, pass->output, pitch * sizeof *table);
  for (size_t cell = 0; table && cell < pass->output; cell++) {
    int32_t first = (int32_t)resize_weights(params, pass, cell, &table[cell * pitch + 1]);
    memcpy(&table[cell * pitch], &first, sizeof first);
  }
  return (gpu_resize_pass){.inner =
                               gpu_divisor_of((size_t)shape_product(to, pass->axis + 1, to->rank)),
                           .output = gpu_divisor_of(pass->output),
                           .taps = (unsigned)pass->taps,
                           .table = gpu_table(p, table, pass->output * pitch * sizeof *table),
                           .step = (int)from->strides[pass->axis]};
}

/* What the output's index gives of an input position, before the passes add theirs. */
static gpu_view unresized(const gpu_view *from, const resize_pass *passes, int count) {
  gpu_view v = *from;
  for (int i = 0; i < count; i++) {
    v.shape.dims[passes[i].axis] = (int64_t)passes[i].output;
    v.strides[passes[i].axis] = 0;
  }
  return v;
}

static int finish(chain_builder *c, const layer_call *call) {
  const tensor *output = output_of(call, 0);
  float factor = steps_factor(call, 1);
  if (!type_is_float(output->type))
    return chain_from_steps(c, output, CHAIN_RESULT, factor, WHOLE_RANGE);
  return factor == 1 ? CHAIN_RESULT
                     : CHAIN(c, OP_LINEAR, .k = {float_bits(factor), float_bits(-0.0F)});
}

static ulna_status plan(gpu_planner *p, const layer_call *call) {
  resize_passes passes;
  TRY(resize_passes_of(call, &passes));
  gpu_view from = gpu_dense_tensor(p, call->layer->inputs[0]);
  for (int done = 0;;) {
    const resize_pass *next = &passes.items[done];
    int count = MIN(passes.count - done, 2), innermost = -1;
    gpu_view starts = unresized(&from, next, count);
    if (!view_fits_walk(&starts)) starts = unresized(&from, next, --count);
    gpu_launch *l = gpu_launch_start(p, KERNEL_RESIZE);
    gpu_resize_args *a = &l->args.resize;
    for (int i = 0; i < 2; i++) {
      a->passes[i] = describe_pass(p, &call->params->resize, i < count ? &next[i] : NULL, &from,
                                   &starts.shape);
      if (a->passes[i].taps <= 4) GPU_PIN(l, a->passes[i].taps);
      if (i < count) innermost = MAX(innermost, next[i].axis);
    }
    size_t total = view_count(&starts),
           row = (size_t)shape_product(&starts.shape, innermost + 1, starts.shape.rank);
    a->quads = gpu_quads_of(total / row, row);
    a->zero_point = zero_point_of(input_of(call, 0), 0);
    gpu_set_operand(p, l, &a->input, &starts, row);
    l->groups = divide_up(a->quads.count, l->group);
    chain_builder c = chain_start(p, total, row);
    c.stores_halves = from.storage == GPU_F16;
    if ((done += count) == passes.count) {
      chain_finish(&c, call, finish(&c, call), l, &a->chain);
      return NULL;
    }
    from = gpu_temporary(p, GPU_F32, &starts.shape);
    chain_store(&c, &from, CHAIN_RESULT);
    chain_end(&c, l, &a->chain);
  }
}

static bool fits_floats(const tensor *t) {
  return gpu_is_float(t) || (type_is_integer(t->type) && type_size(t->type) <= 2);
}

static const char *declines(const layer_call *call) {
  return fits_floats(input_of(call, 0)) && fits_floats(output_of(call, 0))
             ? NULL
             : "float32 does not hold its values";
}

const gpu_layer gpu_resize = {declines, plan};
