/* Layers that write at indices: the scatters, SegmentReduce, UpdateSlice and OneHot. */
#include <float.h>

#include "layers/elementwise.h"
#include "layers/indexing.h"

static void combine(scatter_op op, const tensor *output, size_t to, const tensor *updates,
                    size_t from, size_t count) {
  if (op == SCATTER_UPDATE) {
    copy_span(output, to, updates, from, count);
    return;
  }
  static const binary_op ops[] = {[SCATTER_ADD] = BINARY_ADD,
                                  [SCATTER_SUB] = BINARY_SUB,
                                  [SCATTER_MUL] = BINARY_MUL,
                                  [SCATTER_MIN] = BINARY_MINIMUM,
                                  [SCATTER_MAX] = BINARY_MAXIMUM};
  bool reals = holds_reals(output);
  for (size_t end = to + count; to < end; to++, from++) {
    if (reals) {
      store_real(output, to,
                 combine_reals(ops[op], load_real(output, to), load_real(updates, from)));
    } else {
      uint64_t a = (uint64_t)load_int(output, to), b = (uint64_t)load_int(updates, from);
      store_int(output, to, (int64_t)combine_integers(ops[op], a, b, output->type != ULNA_UINT64));
    }
  }
}

static ulna_status check_update(const layer_call *call, scatter_op op, const tensor *indices,
                                const tensor *updates) {
  const tensor *input = input_of(call, 0);
  if (op != SCATTER_UPDATE) TRY(require_not_complex(input));
  TRY(require_one_scale(input));
  TRY(require_indices(indices));
  TRY(require_same_encoding(updates, input));
  return output_match(output_of(call, 0), input);
}

static ulna_status require_shape(const tensor *t, const ulna_shape *shape) {
  REQUIRE(shape_fits(&t->shape, shape), "tensor '%s' has shape %s, but must have %s", t->name,
          shape_text(&t->shape).text, shape_text(shape).text);
  return NULL;
}

/* A loop updates its list in place. */
static const tensor *copy_of_input(const layer_call *call) {
  const tensor *input = input_of(call, 0), *output = output_of(call, 0);
  if (output->data != input->data) memcpy(output->data, input->data, ulna_tensor_size(output));
  return output;
}

/* ---- ScatterNd ---- */

ulna_status scatter_nd_check(layer_call *call) {
  return check_update(call, call->params->scatter_nd.op, input_of(call, 1), input_of(call, 2));
}

ulna_status scatter_nd_shape(layer_call *call) {
  ulna_shape updates;
  TRY(picked_shape(&input_of(call, 0)->shape, &input_of(call, 1)->shape, 0, &updates));
  output_of(call, 0)->shape = input_of(call, 0)->shape;
  return require_shape(input_of(call, 2), &updates);
}

ulna_status scatter_nd_reference(layer_call *call) {
  const tensor *output = copy_of_input(call);
  lookup l = lookup_of(call);
  for (size_t i = 0; i < l.count; i++) {
    size_t row;
    TRY(lookup_row(&l, input_of(call, 1), i, &row));
    combine(call->params->scatter_nd.op, output, row * l.inner, input_of(call, 2), i * l.inner,
            l.inner);
  }
  return NULL;
}

/* ---- ScatterElements ---- */

ulna_status scatter_elements_check(layer_call *call) {
  return check_update(call, call->params->scatter_elements.op, input_of(call, 1),
                      input_of(call, 2));
}

bool scatters_lines(const layer_call *call) {
  const tensor *input = input_of(call, 0);
  return input_of(call, 1)->shape.rank == 1 && input->shape.rank > 1 &&
         axis_from_front(call->params->scatter_elements.axis, input->shape.rank) ==
             input->shape.rank - 1;
}

ulna_status scatter_elements_shape(layer_call *call) {
  ulna_shape updates = output_of(call, 0)->shape = input_of(call, 0)->shape;
  if (scatters_lines(call)) {
    updates.dims[updates.rank - 1] = input_of(call, 1)->shape.dims[0];
  } else {
    TRY(check_element_indices(call, call->params->scatter_elements.axis));
    updates = input_of(call, 1)->shape;
  }
  return require_shape(input_of(call, 2), &updates);
}

ulna_status scatter_elements_reference(layer_call *call) {
  const scatter_elements_params *p = &call->params->scatter_elements;
  const tensor *output = copy_of_input(call), *updates = input_of(call, 2);
  int64_t coordinates[ULNA_MAX_RANK] = {0};
  size_t indices = ulna_tensor_count(input_of(call, 1));
  for (size_t at = 0, count = ulna_tensor_count(updates); at < count; at++) {
    size_t position;
    TRY(element_position(call, p->axis, at % indices, coordinates, &position));
    combine(p->op, output, position, updates, at, 1);
    shape_next_index(&updates->shape, coordinates);
  }
  return NULL;
}

/* ---- SegmentReduce ---- */

ulna_status segment_reduce_check(layer_call *call) {
  TRY(require_indices(input_of(call, 2)));
  return check_update(call, call->params->segment_reduce.op, input_of(call, 1), NULL);
}

ulna_status segment_reduce_shape(layer_call *call) {
  const ulna_shape *input = &input_of(call, 0)->shape;
  ulna_shape *output = &output_of(call, 0)->shape, leading = *input;
  int64_t count;
  leading.rank = MIN(input->rank, input_of(call, 1)->shape.rank);
  TRY(require_shape(input_of(call, 1), &leading));
  TRY(size_read(input_of(call, 2), &count));
  *output = *input;
  for (int i = 0; i < leading.rank; i++) shape_remove(output, 0);
  return shape_insert(output, 0, count);
}

static double largest_finite(ulna_type type) {
  switch (type) {
  case ULNA_FLOAT16: return 65504;
  case ULNA_BFLOAT16: return 0x1.fep127;
  case ULNA_FLOAT32: return FLT_MAX;
  default: return DBL_MAX;
  }
}

uint64_t identity_element(scatter_op op, const tensor *like) {
  uint64_t bytes = 0;
  tensor t = {.type = like->type, .quantization = like->quantization, .data = &bytes};
  if (op == SCATTER_MUL) store_real(&t, 0, 1);
  else if (op != SCATTER_MIN && op != SCATTER_MAX) return zero_element(like);
  else if (type_is_float(t.type))
    store_real(&t, 0, op == SCATTER_MIN ? largest_finite(t.type) : -largest_finite(t.type));
  else if (op == SCATTER_MAX) store_int(&t, 0, type_min(t.type));
  else store_int(&t, 0, t.type == ULNA_UINT64 ? -1 : type_max(t.type));
  return bytes;
}

static void fill_with(const tensor *output, const tensor *value) {
  copy_elements(output, value,
                (strided_copy){1, .axes = {{(int64_t)ulna_tensor_count(output), 0, 1}}});
}

ulna_status segment_reduce_reference(layer_call *call) {
  const tensor *ids = input_of(call, 1), *output = output_of(call, 0);
  scatter_op op = call->params->segment_reduce.op;
  uint64_t identity = identity_element(op, output);
  fill_with(output, &(tensor){.type = output->type, .data = &identity});
  size_t inner = split_around(&output->shape, 0, 0).inner;
  for (size_t i = 0, count = ulna_tensor_count(ids); i < count; i++) {
    int64_t id = load_int(ids, i);
    if (id < 0) continue;
    TRY(index_read(ids, i, output->shape.dims[0], &id));
    combine(op, output, (size_t)id * inner, input_of(call, 0), i * inner, inner);
  }
  return NULL;
}

/* ---- UpdateSlice ---- */

ulna_status update_slice_check(layer_call *call) {
  return check_update(call, SCATTER_UPDATE, input_of(call, 2), input_of(call, 1));
}

ulna_status update_slice_shape(layer_call *call) {
  output_of(call, 0)->shape = input_of(call, 0)->shape;
  return check_block_fits(&input_of(call, 0)->shape, &input_of(call, 1)->shape, input_of(call, 2));
}

ulna_status update_slice_reference(layer_call *call) {
  const tensor *output = copy_of_input(call), *update = input_of(call, 1);
  strided_copy c = copy_of_block(&update->shape, &update->shape, &output->shape);
  c.to = block_position(&output->shape, &update->shape, input_of(call, 2));
  copy_elements(output, update, c);
  return NULL;
}

/* ---- OneHot ---- */

ulna_status one_hot_check(layer_call *call) {
  const tensor *on = input_of(call, 2);
  TRY(require_index_inputs(call, 0, 2));
  TRY(require_one_scale(on));
  TRY(require_same_encoding(input_of(call, 3), on));
  return output_match(output_of(call, 0), on);
}

ulna_status one_hot_shape(layer_call *call) {
  ulna_shape *output = &output_of(call, 0)->shape;
  int64_t depth;
  for (int i = 2; i < 4; i++) TRY(require_one_element(input_of(call, i)));
  TRY(size_read(input_of(call, 1), &depth));
  *output = input_of(call, 0)->shape;
  int axis;
  TRY(axis_resolve(call->params->one_hot.axis, output->rank + 1, &axis));
  return shape_insert(output, axis, depth);
}

ulna_status one_hot_reference(layer_call *call) {
  const tensor *output = output_of(call, 0);
  int axis = axis_from_front(call->params->one_hot.axis, output->shape.rank);
  axis_split s = split_around(&output->shape, axis, axis);
  fill_with(output, input_of(call, 3));
  for (size_t i = 0; i < s.outer * s.inner; i++) {
    uint64_t index = (uint64_t)load_int(input_of(call, 0), i);
    if (index < s.length)
      copy_span(output, (i / s.inner * s.length + index) * s.inner + i % s.inner, input_of(call, 2),
                0, 1);
  }
  return NULL;
}
