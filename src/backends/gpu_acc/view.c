/* Arithmetic on views. */
#include "backends/gpu_acc/view.h"

#include <stdlib.h>

size_t view_count(const gpu_view *v) { return (size_t)shape_product(&v->shape, 0, v->shape.rank); }

size_t view_extent(const gpu_view *v) {
  size_t count = 1;
  for (int i = 0; i < v->shape.rank; i++) count *= v->strides[i] ? (size_t)v->shape.dims[i] : 1;
  return count;
}

gpu_view view_merged(const gpu_view *v) {
  gpu_view merged = *v;
  int rank = 0;
  for (int i = 0; i < v->shape.rank && view_count(v); i++) {
    int64_t count = v->shape.dims[i];
    if (count == 1) continue;
    if (rank && merged.strides[rank - 1] == v->strides[i] * count)
      count *= merged.shape.dims[--rank];
    merged.shape.dims[rank] = count;
    merged.strides[rank++] = v->strides[i];
  }
  merged.shape.rank = rank;
  return merged;
}

bool view_is_dense(const gpu_view *v) {
  gpu_view merged = view_merged(v);
  return merged.shape.rank == 0 || (merged.shape.rank == 1 && merged.strides[0] == 1);
}

bool view_fits_walk(const gpu_view *v) { return view_merged(v).shape.rank <= GPU_WALK_RANK; }

bool view_has_runs(const gpu_view *v, int64_t run) {
  gpu_view merged = view_merged(v);
  int last = merged.shape.rank - 1;
  if (last < 0 || merged.strides[last] != 1 || merged.shape.dims[last] % run) return false;
  for (int i = 0; i < last; i++)
    if (merged.strides[i] % run) return false;
  return v->offset % run == 0;
}

gpu_view view_part(const gpu_view *v, int first, int end) {
  gpu_view part = *v;
  part.shape.rank = end - first;
  for (int i = first; i < end; i++) {
    part.shape.dims[i - first] = v->shape.dims[i];
    part.strides[i - first] = v->strides[i];
  }
  return part;
}

gpu_view view_broadcast(const gpu_view *v, const ulna_shape *shape) {
  gpu_view wide = *v;
  wide.shape = *shape;
  for (int i = shape->rank - 1, own = v->shape.rank - 1; i >= 0; i--, own--)
    wide.strides[i] = own >= 0 && v->shape.dims[own] != 1 ? v->strides[own] : 0;
  return wide;
}

gpu_view view_swapped(const gpu_view *v, int a, int b) {
  gpu_view swapped = *v;
  swapped.shape.dims[a] = v->shape.dims[b];
  swapped.shape.dims[b] = v->shape.dims[a];
  swapped.strides[a] = v->strides[b];
  swapped.strides[b] = v->strides[a];
  return swapped;
}

bool view_reshape(gpu_view *v, const ulna_shape *shape) {
  gpu_view merged = view_merged(v), result = *v;
  result.shape = *shape;
  for (int i = shape->rank - 1, axis = merged.shape.rank - 1; i >= 0; i--) {
    result.strides[i] = axis >= 0 ? merged.strides[axis] : 1;
    if (axis < 0) continue;
    if (merged.shape.dims[axis] % shape->dims[i]) return false;
    merged.strides[axis] *= shape->dims[i];
    if ((merged.shape.dims[axis] /= shape->dims[i]) == 1) axis--;
  }
  *v = result;
  return true;
}

bool view_of_copy(gpu_view *v, const strided_copy *copy) {
  if (copy->rank > ULNA_MAX_RANK) return false;
  v->offset = copy->from;
  v->shape.rank = copy->rank;
  for (int i = 0; i < copy->rank; i++) {
    v->shape.dims[i] = copy->axes[i].count;
    v->strides[i] = copy->axes[i].from;
  }
  return true;
}

/* Positions in the dense tensor are numbers whose digits are the view's coordinates. The copy can
 * follow the view if each of its loops, once cut where it wraps, moves one digit and none carries.
 */
bool view_compose(const gpu_view *view, strided_copy *copy) {
  gpu_view v = view_merged(view);
  int64_t units[ULNA_MAX_RANK], least[ULNA_MAX_RANK] = {0}, most[ULNA_MAX_RANK] = {0};
  shape_strides(&v.shape, units);
  strided_copy result = {.from = v.offset, .to = copy->to};
  for (int d = 0; d < v.shape.rank; d++) {
    least[d] = most[d] = copy->from / units[d] % v.shape.dims[d];
    result.from += least[d] * v.strides[d];
  }
  for (int i = 0; i < copy->rank; i++) {
    for (copy_axis loop = copy->axes[i]; loop.count > 1;) {
      if (result.rank == MAX_COPY_RANK) return false;
      int64_t count = loop.count, stride = 0;
      if (loop.from) {
        int d = 0;
        while (units[d] > llabs(loop.from)) d++;
        int64_t step = loop.from / units[d], length = v.shape.dims[d];
        if (llabs(step) * (count - 1) >= length) count = length / llabs(step);
        if (loop.from % units[d] || count < 2 || loop.count % count) return false;
        (step < 0 ? least : most)[d] += step * (count - 1);
        if (least[d] < 0 || most[d] >= length) return false;
        stride = step * v.strides[d];
      }
      copy_add_axis(&result, count, stride, loop.to);
      loop = (copy_axis){loop.count / count, loop.from * count, loop.to * count};
    }
  }
  (void)copy_simplify(&result);
  *copy = result;
  return true;
}
