/* Sharing out the lines of a tensor among work-items. */
#include "backends/gpu_acc/lines.h"

#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/view.h"

enum {
  QUADS_ACROSS = 8,  /* neighbours that read together */
  LOADS_AN_ITEM = 4, /* along a line, which pay for combining the items' totals */
};

static gpu_view axes_of(const gpu_view *v, unsigned mask) {
  gpu_view part = *v;
  part.shape.rank = 0;
  for (int i = 0; i < v->shape.rank; i++) {
    if (!(mask >> i & 1)) continue;
    part.strides[part.shape.rank] = v->strides[i];
    part.shape.dims[part.shape.rank++] = v->shape.dims[i];
  }
  return part;
}

gpu_view gpu_walkable(gpu_planner *p, const gpu_view *v, unsigned mask) {
  gpu_view along = axes_of(v, mask), starts = axes_of(v, ~mask);
  return view_fits_walk(&along) && view_fits_walk(&starts) ? *v : gpu_dense(p, v, v->storage);
}

static bool keeps_alignment(const gpu_view *v) {
  for (int i = 0; i < v->shape.rank; i++)
    if (v->shape.dims[i] > 1 && v->strides[i] % 4) return false;
  return true;
}

void gpu_set_lines(gpu_planner *p, gpu_launch *l, gpu_lines *lines, const gpu_view *v,
                   unsigned mask) {
  gpu_view along = axes_of(v, mask), starts = axes_of(v, ~mask);
  size_t count = view_count(&starts), length = view_count(&along), inner = 1;
  ASSUME(v->shape.rank >= 0 && v->shape.rank <= ULNA_MAX_RANK);
  for (int i = v->shape.rank - 1; i >= 0 && !(mask >> i & 1); i--)
    inner *= (size_t)v->shape.dims[i];
  bool across = inner > 1;
  *lines = (gpu_lines){
      .quads = gpu_quads_of(count / inner, inner), .length = (unsigned)length, .across = across};
  size_t quads = lines->quads.count, loads = across ? length : divide_up(length, 4), splits = 1;
  size_t most = across ? l->group / MIN(quads, QUADS_ACROSS) : l->group;
  size_t fewest = across ? 1 : CLAMP(loads / LOADS_AN_ITEM, QUADS_ACROSS, GPU_WARP);
  while (2 * splits <= most && splits < loads &&
         (quads * splits < p->device->units * GPU_ITEMS_A_UNIT || splits < fewest)) {
    splits *= 2;
    lines->split_bits++;
  }
  l->groups = divide_up(quads * splits, l->group);
  bool has_quads = across ? inner % 4 == 0 && view_has_runs(&starts, 4) && keeps_alignment(&along)
                          : view_has_runs(&along, 4) && keeps_alignment(&starts);
  gpu_set_place(p, l, &lines->starts.place, v, has_quads);
  gpu_set_walk(l, &lines->starts.walk, &starts);
  gpu_set_walk(l, &lines->along, &along);
  GPU_PIN(l, lines->across);
  GPU_PIN(l, lines->is_grouped);
}

size_t gpu_lines_row(const gpu_lines *lines) {
  return lines->across ? lines->quads.length : lines->length;
}

unsigned gpu_axes_between(const layer_call *call, int first, int last) {
  int rank = input_of(call, 0)->shape.rank;
  return (2U << axis_from_front(last, rank)) - (1U << axis_from_front(first, rank));
}
