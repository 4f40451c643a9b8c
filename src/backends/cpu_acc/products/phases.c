/* What turns a TransposedConv into a convolution: each packed pixel holds several of its output. */
#include "backends/cpu_acc/products/operands.h"

static int64_t divide_down(int64_t n, int64_t by) { return n / by - (n % by < 0); }

window_geometry transposed_window(const filter *f, const window_geometry *layer_window) {
  window_geometry packed = *layer_window;
  for (int i = DEPTH; i <= WIDTH; i++) {
    const window_axis *axis = &layer_window->axes[i];
    const tap_map *taps = &f->layout.axes[i];
    int64_t first = divide_down(axis->before, axis->stride);
    packed.axes[i].output = divide_down(axis->before + axis->output - 1, axis->stride) - first + 1;
    packed.axes[i].before = (int64_t)((taps->taps - 1) * taps->dilation) - first;
  }
  return packed;
}

typedef struct spreading_args {
  const filter *filter;
  struct spread_axis {
    size_t output, packed, phases;
    size_t skipped; /* the phases before the first output */
  } axes[MAX_SPATIAL_RANK];
  size_t lines, tasks;
  const char *input;
  char *output;
  const chain *chain;
} spreading_args;

static void spread_line(const spreading_args *a, size_t line) {
  const filter *f = a->filter;
  const struct spread_axis *z = &a->axes[DEPTH], *y = &a->axes[HEIGHT], *x = &a->axes[WIDTH];
  size_t at_y = line % y->output + y->skipped, at_z = line / y->output % z->output + z->skipped,
         entry = line / y->output / z->output;
  size_t groups = f->groups * f->layout.merged, run = f->layout.outputs * f->finish.element_size,
         pixel = groups * run;
  size_t group_size = z->phases * y->phases * x->phases * run, packed_pixel = groups * group_size;
  const char *from = a->input +
                     ((entry * z->packed + at_z / z->phases) * y->packed + at_y / y->phases) *
                         x->packed * packed_pixel +
                     (at_z % z->phases * y->phases + at_y % y->phases) * x->phases * run;
  char *to = a->output + line * x->output * pixel;
  /* With one group and no phase cut off, a packed pixel's phases are neighbours in the output too.
   */
  size_t together = groups == 1 && !x->skipped && x->output % x->phases == 0 ? x->phases : 1;
  for (size_t first = 0; first < MIN(x->phases, x->output); first += together) {
    size_t at_x = first + x->skipped;
    staging_kernels_for(f->isa)->convert[CONVERT_COPY](
        &(convert_call){{(char *)from + at_x / x->phases * packed_pixel + at_x % x->phases * run,
                         (ptrdiff_t)packed_pixel, (ptrdiff_t)group_size},
                        {to + first * pixel, (ptrdiff_t)(x->phases * pixel), (ptrdiff_t)run},
                        groups,
                        divide_up(x->output - first, x->phases),
                        together * run});
  }
  if (a->chain)
    chain_run(a->chain, to, pixel, line * x->output, x->output, 0, groups * f->layout.outputs);
}

static void spreading_task(const void *args, size_t task, void *scratch) {
  (void)scratch;
  const spreading_args *a = args;
  for (size_t line = part_start(a->lines, a->tasks, task);
       line < part_start(a->lines, a->tasks, task + 1); line++)
    spread_line(a, line);
}

void schedule_spreading(schedule *s, const filter *f, const window_geometry *layer_window,
                        size_t batch, buffer_id phases, chain *then, buffer_id output) {
  window_geometry packed = transposed_window(f, layer_window);
  size_t lines =
      batch * (size_t)(layer_window->axes[DEPTH].output * layer_window->axes[HEIGHT].output);
  size_t size = lines * (size_t)layer_window->axes[WIDTH].output * f->groups * f->layout.merged *
                f->layout.outputs * f->finish.element_size;
  size_t tasks = schedule_tasks(s, (double)size / COPIED_BYTES_PER_NS, lines);
  spreading_args *a =
      schedule_step(s, (step){"spread_phases", spreading_task, .tasks = tasks}, sizeof *a);
  if (!a) return;
  *a = (spreading_args){f, .lines = lines, tasks, .chain = then};
  for (int i = DEPTH; i <= WIDTH; i++) {
    const window_axis *axis = &layer_window->axes[i];
    a->axes[i] = (struct spread_axis){
        (size_t)axis->output, (size_t)packed.axes[i].output, (size_t)axis->stride,
        (size_t)(axis->before - divide_down(axis->before, axis->stride) * axis->stride)};
  }
  schedule_use(s, &a->input, phases);
  schedule_use(s, &a->output, output);
  if (then) chain_use(then, s);
}
