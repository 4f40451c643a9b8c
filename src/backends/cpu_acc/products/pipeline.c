/* Cutting a run of convolutions into pipelines, and adding a step for each. */
#include "backends/cpu_acc/products/pipeline.h"

#include <stdio.h>

/* Such as "depthwise.i8+direct.i8". */
static const char *describe(schedule *s, const pipeline *p, size_t threads) {
  static const char *const types[] = {"f32", "i16", "i8", "f16"};
  size_t size = p->count * sizeof "weight-only.f32.sme2+", used = 0;
  char *name = SCHEDULE_NEW(s, char, size);
  for (const stage *at = p->stages; name && used < size && at < p->stages + p->count; at++) {
    if (at->converts) continue;
    const char *unit =
        pipeline_takes_unit(p, at, threads) ? at->filter->matrix_unit->unit.mark : "";
    used += (size_t)snprintf(name + used, size - used, "%s%s.%s%s", used ? "+" : "",
                             at->filter->method->name, types[at->filter->layout.type], unit);
  }
  return name;
}

static uint64_t multiply_adds(const pipeline *p) {
  uint64_t total = 0;
  for (const stage *s = p->stages; s < p->stages + p->count; s++) {
    const filter_layout *l = &s->filter->layout;
    uint64_t taps = l->axes[DEPTH].size * l->axes[HEIGHT].size * l->axes[WIDTH].size;
    if (!s->converts)
      total +=
          taps * l->inputs * l->outputs * l->merged * s->filter->groups * s->y.output * s->x.output;
  }
  return total * p->source.images;
}

static void add_step(schedule *s, const pipeline *planned) {
  const tiling *t = &planned->tiling;
  buffer_id input = reads_ahead(planned->stages) ? schedule_with_slack(s, planned->source.id)
                                                 : planned->source.id;
  size_t size = offsetof(pipeline, stages) + planned->count * sizeof(stage),
         tasks = planned->source.images * t->parts * t->strips * t->slices,
         threads = MIN(tasks, (size_t)s->threads);
  s->layer = planned->stages[planned->stages[0].converts].layer;
  pipeline *p = schedule_step(s,
                              (step){describe(s, planned, threads), pipeline_task, .tasks = tasks,
                                     .scratch_size = planned->scratch_size,
                                     .multiply_adds = multiply_adds(planned)},
                              size);
  if (!p) return;
  memcpy(p, planned, size);
  schedule_use(s, &p->input, input);
  schedule_use(s, &p->encodings, p->source.encodings_id);
  schedule_use(s, &p->output, p->stages[p->count - 1].output_id);
  for (stage *at = p->stages; at < p->stages + p->count; at++) {
    if (at->converts) continue;
    at->threads = threads;
    if (at->copies_edges) {
      stage direct = *at;
      direct.pixel = p->stages->pixel;
      direct.line = p->stages->line;
      at->filter->method->prepare(&direct, s);
      at->source_taps = direct.taps;
    }
    at->filter->method->prepare(at, s);
    at->weights = at->filter->weights;
    at->headers = at->filter->headers;
    if (at->weights) schedule_last(s)->bytes += at->filter->weights_size;
    schedule_use(s, &at->weights, at->weights_id);
    schedule_use(s, &at->headers, at->headers_id);
    schedule_use(s, &at->addend, at->addend_id);
    if (at->addend_id != ULNA_NONE) schedule_overwrite(s, at->output_id, at->addend_id);
    if (at->chain) chain_use(at->chain, s);
    if (at->spreading) spreading_use(at->spreading, s);
  }
}

static bool ends_pipeline(const stage *s) {
  return s->addend_id != ULNA_NONE || s->filter->method->ends_pipeline;
}

void pipeline_schedule(schedule *s, image_source source, const stage *convolutions, size_t count) {
  image_source later = {.images = source.images, .encodings_id = ULNA_NONE};
  /* For each convolution: the least time from there on, and the length of the pipeline that gives
   * it. */
  struct route {
    double nanoseconds;
    size_t length;
  } best[MOST_IN_A_RUN + 1];
  pipeline p;
  best[count].nanoseconds = 0;
  for (size_t i = count; i-- > 0;) {
    best[i] = (struct route){INFINITY, 1};
    for (size_t n = 1; count > 1 && n <= MIN(count - i, MOST_FUSED); n++) {
      double ns =
          pipeline_tile(&p, i ? &later : &source, convolutions + i, n, s) + best[i + n].nanoseconds;
      if (ns < best[i].nanoseconds) best[i] = (struct route){ns, n};
      if (ends_pipeline(&convolutions[i + n - 1])) break;
    }
  }
  for (size_t i = 0; i < count; i += best[i].length) {
    if (i) later.id = convolutions[i - 1].output_id;
    pipeline_tile(&p, i ? &later : &source, convolutions + i, best[i].length, s);
    pipeline_place_buffers(&p);
    add_step(s, &p);
  }
}
