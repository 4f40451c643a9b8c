/* Describing stages, and running one on a rectangle. */
#include "backends/cpu_acc/products/pipeline.h"

#include "base/half.h"

static reach reach_of(const filter *f, int along, const window_axis *axis) {
  const tap_map *taps = &f->layout.axes[along];
  size_t fold = along == WIDTH ? f->fold : 1, stride = taps->stride / fold,
         outputs = f->tiles[along].outputs, count = outputs ? f->tiles[along].taps : taps->taps;
  return (reach){.input = (size_t)axis->input,
                 .output = (size_t)axis->output,
                 .stride = stride,
                 .span = (count - 1) * taps->dilation + 1 - (fold - 1) * stride,
                 .align = outputs ? outputs * taps->dilation : fold,
                 .before = (ptrdiff_t)axis->before};
}

stage stage_for(const filter *f, const window_axis *y, const window_axis *x) {
  const filter_layout *l = &f->layout;
  return (stage){.filter = f,
                 .y = reach_of(f, HEIGHT, y),
                 .x = reach_of(f, WIDTH, x),
                 .channels = f->groups * l->columns / f->fold,
                 .epilogue = f->epilogue,
                 .weights_id = ULNA_NONE,
                 .headers_id = ULNA_NONE,
                 .addend_id = ULNA_NONE};
}

uint32_t padding_word(const filter *f, int32_t zero_point) {
  if (f->staged_size == 1) return (uint8_t)zero_point * 0x01010101U;
  return f->staged_size == 2 ? (uint32_t)zero_point * 0x00010001U : float_bits((float)zero_point);
}

static void run_conversion(const stage *s, const stage_job *job) {
  const filter *f = s->filter;
  convert_call c = {.input = job->input,
                    .output = job->output,
                    .lines = job->rows,
                    .runs = job->width,
                    .length = job->channels,
                    .flip = f->flip,
                    .scale = 1};
  if (c.input.pixel == (ptrdiff_t)(c.length * f->input_size) &&
      c.output.pixel == (ptrdiff_t)(c.length * f->staged_size)) {
    c.length *= c.runs;
    c.runs = 1;
    if (c.input.line == (ptrdiff_t)(c.length * f->input_size) &&
        c.output.line == (ptrdiff_t)(c.length * f->staged_size)) {
      c.length *= c.lines;
      c.lines = 1;
    }
  }
  if (f->conversion == CONVERT_COPY) c.length *= f->input_size;
  staging_kernels_for(f->cpu)->convert[f->conversion](&c);
}

static void run_chain(const stage *s, const stage_job *job) {
  size_t first = (job->image * s->y.output + job->y) * s->x.output + job->x,
         stride = (size_t)job->output.pixel;
  bool joined = job->width == s->x.output && (size_t)job->output.line == job->width * stride;
  size_t lines = joined ? 1 : job->rows, pixels = joined ? job->rows * job->width : job->width;
  for (size_t y = 0; y < lines; y++)
    chain_run(s->chain, job->output.data + (ptrdiff_t)y * job->output.line, stride,
              first + y * s->x.output, pixels, job->first_channel, job->channels);
}

void stage_run(const pipeline *p, const stage *s, const stage_job *job) {
  if (s->converts) {
    run_conversion(s, job);
    return;
  }
  s->filter->method->run(p, s, job);
  if (s->chain) run_chain(s, job);
}

size_t stage_work_size(const stage *s, size_t rows, size_t width) {
  const conv_method *method = s->filter->method;
  return s->converts || !method->work_size ? 0 : method->work_size(s->filter, rows, width);
}

double stage_nanoseconds(const stage *s) {
  const filter *f = s->filter;
  if (s->converts) return CPU_TIME(f->cpu, .lane_ops = (double)(s->channels * f->staged_size));
  return CPU_TIME(f->cpu, .vector_ops = f->method->cost(f),
                  .lane_ops = s->chain ? chain_lane_ops(s->chain) * (double)s->channels : 0);
}

double stage_unit_saving(const stage *s, size_t pixels, size_t channels, size_t threads) {
  const filter *f = s->filter;
  if (!f->matrix_unit || s->converts) return 0;
  const filter_layout *l = &f->layout;
  gemm_problem problem = {.m = pixels / f->fold,
                          .runs = l->runs,
                          .k_words = l->k_words,
                          .n = channels == s->channels ? l->columns : channels,
                          .threads = threads};
  return CPU_TIME(f->cpu, .vector_ops = f->method->cost(f) *
                                        gemm_unit_saving(f->matrix_unit, problem) /
                                        gemm_cost(f->gemm, &problem));
}
