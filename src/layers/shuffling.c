/* SpaceToDepth, DepthToSpace and ChannelShuffle: transposes between two reshapes. */
#include "layers/movement.h"

static ulna_status check_block(layer_call *call, int32_t block) {
  REQUIRE(block > 0, "the block size is %d", (int)block);
  return check_plain_move(call);
}

static ulna_status require_pictures(const ulna_shape *shape) {
  REQUIRE(shape->rank == 4, "its input has shape %s, but must have rank 4", shape_text(shape).text);
  return NULL;
}

static ulna_status divide_axis(ulna_shape *shape, int axis, int64_t divisor) {
  if (shape->dims[axis] == ULNA_OPEN) return NULL;
  REQUIRE(shape->dims[axis] % divisor == 0,
          "dimension %d, of %" PRId64 ", is no multiple of %" PRId64, axis, shape->dims[axis],
          divisor);
  shape->dims[axis] /= divisor;
  return NULL;
}

static void move_transposed(const layer_call *call, const ulna_shape *shape, const int *order,
                            mover *m) {
  strided_copy c = copy_transposing(shape, order);
  m->move(m, output_of(call, 0), input_of(call, 0), &c);
}

ulna_status space_to_depth_check(layer_call *call) {
  return check_block(call, call->params->space_to_depth.block);
}

ulna_status space_to_depth_shape(layer_call *call) {
  int64_t block = call->params->space_to_depth.block;
  ulna_shape *shape = &output_of(call, 0)->shape;
  *shape = input_of(call, 0)->shape;
  TRY(require_pictures(shape));
  TRY(divide_axis(shape, 1, block));
  TRY(divide_axis(shape, 2, block));
  return dims_multiply(shape->dims[3], block * block, &shape->dims[3]);
}

ulna_status space_to_depth_moves(const layer_call *call, mover *m) {
  const space_to_depth_params *p = &call->params->space_to_depth;
  const ulna_shape shape = input_of(call, 0)->shape;
  const int64_t *dims = shape.dims;
  ulna_shape blocks = {
      5, {dims[0] * dims[1] / p->block, p->block, dims[2] / p->block, p->block, dims[3]}};
  static const int orders[2][5] = {{0, 2, 1, 3, 4}, {0, 2, 4, 1, 3}};
  move_transposed(call, &blocks, orders[p->channel_major], m);
  return NULL;
}

ulna_status depth_to_space_check(layer_call *call) {
  return check_block(call, call->params->depth_to_space.block);
}

ulna_status depth_to_space_shape(layer_call *call) {
  int64_t block = call->params->depth_to_space.block;
  ulna_shape *shape = &output_of(call, 0)->shape;
  *shape = input_of(call, 0)->shape;
  TRY(require_pictures(shape));
  TRY(dims_multiply(shape->dims[1], block, &shape->dims[1]));
  TRY(dims_multiply(shape->dims[2], block, &shape->dims[2]));
  return divide_axis(shape, 3, block * block);
}

ulna_status depth_to_space_moves(const layer_call *call, mover *m) {
  const depth_to_space_params *p = &call->params->depth_to_space;
  const ulna_shape shape = input_of(call, 0)->shape;
  const int64_t *dims = shape.dims;
  ulna_shape blocks = {5, {dims[0] * dims[1], dims[2], p->block, p->block, p->block}};
  blocks.dims[p->channel_major ? 2 : 4] = output_of(call, 0)->shape.dims[3];
  static const int orders[2][5] = {{0, 2, 1, 3, 4}, {0, 3, 1, 4, 2}};
  move_transposed(call, &blocks, orders[p->channel_major], m);
  return NULL;
}

ulna_status channel_shuffle_check(layer_call *call) {
  int32_t groups = call->params->channel_shuffle.groups;
  REQUIRE(groups > 0, "it has %d groups", (int)groups);
  return check_plain_move(call);
}

ulna_status channel_shuffle_shape(layer_call *call) {
  const channel_shuffle_params *p = &call->params->channel_shuffle;
  ulna_shape shape = input_of(call, 0)->shape;
  output_of(call, 0)->shape = shape;
  int axis;
  TRY(axis_resolve(p->axis, shape.rank, &axis));
  return divide_axis(&shape, axis, p->groups);
}

ulna_status channel_shuffle_moves(const layer_call *call, mover *m) {
  const channel_shuffle_params *p = &call->params->channel_shuffle;
  const ulna_shape *input = &input_of(call, 0)->shape;
  int axis;
  TRY(axis_resolve(p->axis, input->rank, &axis));
  ulna_shape groups = {4,
                       {shape_product(input, 0, axis), p->groups, input->dims[axis] / p->groups,
                        shape_product(input, axis + 1, input->rank)}};
  move_transposed(call, &groups, (const int[]){0, 2, 1, 3}, m);
  return NULL;
}
