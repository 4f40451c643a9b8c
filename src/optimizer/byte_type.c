/* Carrying 8-bit activations in the type that the backend computes in.
 *
 * int8 and uint8 with zero points 128 apart hold the same real values, so layers give the same
 * results on either. Tensors that must share an encoding form a group, and a group changes its type
 * unless something sees its bytes. The layers at its border then read one type and write the
 * other. */
#include "optimizer/passes.h"

/* A union-find forest over the tensors. */
typedef struct member {
  ulna_id parent;
  bool fixed; /* at a root: the group keeps its type */
} member;

static ulna_id root_of(member *members, ulna_id id) {
  while (members[id].parent != id) id = members[id].parent = members[members[id].parent].parent;
  return id;
}

static void fix(member *members, const ulna_id *ids, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (ids[i] != ULNA_NONE) members[root_of(members, ids[i])].fixed = true;
}

/* Joins those of the tensors that have the encoding of `first`. */
static void join(const network *net, member *members, ulna_id first, const ulna_id *ids,
                 int count) {
  for (int i = 0; i < count; i++) {
    if (ids[i] == ULNA_NONE || !same_encoding(tensor_at(net, first), tensor_at(net, ids[i])))
      continue;
    ulna_id a = root_of(members, first), b = root_of(members, ids[i]);
    members[a].fixed |= members[b].fixed;
    members[b].parent = a;
  }
}

static bool sees_only_real_values(const layer *l) {
  switch (l->kind) {
  case LAYER_CAST: return false;
  case LAYER_POOL:
  case LAYER_RESIZE:
  case LAYER_REDUCE:
  case LAYER_ARG_MAX:
  case LAYER_SOFTMAX:
  case LAYER_NORMALIZE: return true;
  default: return is_product(l) || layer_has(l, ELEMENTWISE | MOVES | READS_SHAPE_ONLY);
  }
}

static void group_operands(const network *net, member *members, const layer *l) {
  /* A Concat may gather its inputs' scales into a list, which has their type. */
  if (!sees_only_real_values(l) || has_many_scales(tensor_at(net, result(l))) ||
      has_many_scales(tensor_at(net, l->inputs[0]))) {
    fix(members, l->inputs, (size_t)l->input_count);
    fix(members, l->outputs, (size_t)l->output_count);
  } else if (is_product(l)) {
    /* Backends pack constant weights of either type. */
    if (tensor_at(net, l->inputs[1])->data) fix(members, l->inputs + 1, 1);
    fix(members, l->inputs + 2, (size_t)l->input_count - 2);
  } else if (!layer_has(l, ELEMENTWISE)) {
    join(net, members, l->inputs[0], l->inputs, l->input_count);
    join(net, members, l->inputs[0], l->outputs, l->output_count);
  }
}

static ulna_status change_type(module *m, tensor *t, ulna_type type) {
  int32_t *zero_point = REGION_NEW(&m->region, int32_t, 1);
  if (!zero_point) return out_of_memory();
  *zero_point = zero_point_of(t, 0) + (int32_t)(type_min(type) - type_min(t->type));
  t->quantization.zero_points = zero_point;
  t->type = type;
  if (!t->data) return NULL;
  size_t size = ulna_tensor_size(t);
  uint8_t *bytes = module_allocate(m, size);
  if (!bytes) return out_of_memory();
  for (size_t i = 0; i < size; i++) bytes[i] = ((const uint8_t *)t->data)[i] ^ 0x80;
  t->data = bytes;
  return NULL;
}

ulna_status carry_bytes_as(network *net, ulna_type type) {
  module *m = net->module;
  member *members = memory_allocate(&m->region.allocator, net->tensors.count * sizeof *members);
  if (!members) return out_of_memory();
  for (size_t i = 0; i < net->tensors.count; i++) members[i] = (member){(ulna_id)i, false};
  fix(members, net->inputs.items, net->inputs.count);
  fix(members, net->outputs.items, net->outputs.count);
  for (size_t i = 0; i < net->layers.count; i++)
    group_operands(net, members, &net->layers.items[i]);
  ulna_status status = NULL;
  for (ulna_id id = 0; !status && (size_t)id < net->tensors.count; id++) {
    tensor *t = tensor_at(net, id);
    if (type_is_byte(t->type) && t->type != type && t->quantization.count == 1 &&
        !members[root_of(members, id)].fixed)
      status = change_type(m, t, type);
  }
  memory_release(&m->region.allocator, members);
  return status;
}
