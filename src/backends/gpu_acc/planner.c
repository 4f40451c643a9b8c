/* The planner's memory and launches. */
#include "backends/gpu_acc/planner.h"

#include <stdio.h>
#include <string.h>

#include "backends/gpu_acc/view.h"

_Static_assert(sizeof((gpu_launch){0}.args) == sizeof((gpu_launch){0}.args.words),
               "with eight pointers, a kernel's arguments must fit GPU_ARGUMENT_BYTES");

void gpu_fail(gpu_planner *p, ulna_status status) {
  if (p->failure) ulna_status_free(status);
  else p->failure = status;
}

static void *noted(gpu_planner *p, void *allocation) {
  if (!allocation) gpu_fail(p, out_of_memory());
  return allocation;
}

#define PUSH(p, list, ...)                                                                         \
  do {                                                                                             \
    if (noted(p, LIST_PUSH(&(p)->region, &(list)))) (list).items[(list).count - 1] = __VA_ARGS__;  \
  } while (0)

void *gpu_array(gpu_planner *p, size_t count, size_t size) {
  return noted(p, region_array(&p->region, count, size));
}

/* ---- Memory ---- */

bool gpu_storage_of(ulna_type type, gpu_storage *storage) {
  static const gpu_storage storages[ULNA_TYPE_COUNT] = {
      [ULNA_FLOAT32] = GPU_F32, [ULNA_FLOAT16] = GPU_F16, [ULNA_BFLOAT16] = GPU_BF16,
      [ULNA_INT8] = GPU_I8,     [ULNA_UINT8] = GPU_U8,    [ULNA_BOOL] = GPU_U8,
      [ULNA_INT16] = GPU_I16,   [ULNA_UINT16] = GPU_U16,  [ULNA_INT32] = GPU_I32,
      [ULNA_UINT32] = GPU_U32};
  *storage = type_size(type) == 8 ? GPU_I64 : storages[type];
  return type_size(type) != 0;
}

gpu_storage gpu_own_storage(const tensor *t) {
  gpu_storage storage;
  (void)gpu_storage_of(t->type, &storage);
  return storage;
}

size_t gpu_storage_size(gpu_storage storage) {
  static const uint8_t sizes[] = {
      [GPU_F32] = 4, [GPU_F16] = 2, [GPU_BF16] = 2, [GPU_I8] = 1,  [GPU_U8] = 1,
      [GPU_I16] = 2, [GPU_U16] = 2, [GPU_I32] = 4,  [GPU_U32] = 4, [GPU_I64] = 8};
  return sizes[storage];
}

gpu_view gpu_dense_view(gpu_space space, size_t base, gpu_storage storage,
                        const ulna_shape *shape) {
  gpu_view v = {.exists = true, .space = space, .storage = storage, .base = base, .shape = *shape};
  shape_strides(shape, v.strides);
  return v;
}

gpu_view gpu_temporary(gpu_planner *p, gpu_storage storage, const ulna_shape *shape) {
  gpu_view v = gpu_dense_view(GPU_ARENA, p->buffers.count, storage, shape);
  if (view_count(&v) > INT32_MAX)
    gpu_fail(p,
             over_limit("a tensor of shape %s has 2^31 elements or more", shape_text(shape).text));
  PUSH(p, p->buffers, size_multiply(view_count(&v), gpu_storage_size(storage)));
  return v;
}

unsigned gpu_table(gpu_planner *p, const void *data, size_t size) {
  size_t offset = p->tables_size;
  p->tables_size = size_add(offset, round_up(MAX(size, 1), CACHE_LINE));
  PUSH(p, p->tables, (struct gpu_table){data, offset, size});
  return (unsigned)offset;
}

static void set_offset(gpu_planner *p, struct gpu_use use, const gpu_view *v) {
  *use.offset = (unsigned)v->offset * (unsigned)gpu_storage_size(v->storage);
  use.buffer = v->base;
  if (v->space == GPU_ARENA) PUSH(p, p->uses, use);
  else *use.offset += (unsigned)v->base;
}

void gpu_add_transfer(gpu_planner *p, const gpu_view *v, bool is_output) {
  gpu_transfer *t = gpu_array(p, 1, sizeof *t);
  if (!t) return;
  *t = (gpu_transfer){.space = v->space,
                      .size = view_count(v) * gpu_storage_size(v->storage),
                      .is_output = is_output};
  set_offset(p, (struct gpu_use){.offset = &t->offset, .transfer = t}, v);
  if (is_output) PUSH(p, p->outputs, t);
  else PUSH(p, p->inputs, t);
}

gpu_view gpu_add_input(gpu_planner *p, gpu_storage storage, const ulna_shape *shape) {
  gpu_view v = gpu_temporary(p, storage, shape);
  gpu_add_transfer(p, &v, false);
  return v;
}

/* ---- Launches ---- */

gpu_launch *gpu_launch_start(gpu_planner *p, gpu_kernel kernel) {
  gpu_launch *l = gpu_array(p, 1, sizeof *l);
  if (!l) l = memset(&p->spare, 0, sizeof *l);
  l->kernel = kernel;
  l->group = p->device->group;
  l->step = (ulna_backend_step){.kernel = gpu_kernel_name(kernel), .layer = p->layer};
  return l;
}

void gpu_launch_push(gpu_planner *p, gpu_launch *l) {
  PUSH(p, p->launches, l);
  l->number = p->launches.count;
}

void gpu_set_options(gpu_launch *l, const char *options) {
  (void)snprintf(l->options, sizeof l->options, "%s", options);
}

void gpu_define(gpu_launch *l, const char *name, size_t value) {
  size_t used = strlen(l->options);
  (void)snprintf(l->options + used, sizeof l->options - used, "#define %s %zu\n", name, value);
}

void gpu_pin(gpu_launch *l, const void *field, size_t size) {
  size_t first = ((uintptr_t)field - (uintptr_t)&l->args) / sizeof(unsigned);
  if (first < GPU_ARGS_WORDS) memset(&l->pinned[first], true, size / sizeof(unsigned));
}

static void use_in_launch(gpu_planner *p, struct gpu_use use, const gpu_view *v) {
  set_offset(p, use, v);
  use.launch->step.bytes += view_extent(v) * gpu_storage_size(v->storage);
}

void gpu_set_offset(gpu_planner *p, gpu_launch *l, unsigned *offset, const gpu_view *v) {
  use_in_launch(p, (struct gpu_use){.offset = offset, .launch = l}, v);
}

void gpu_set_place(gpu_planner *p, gpu_launch *l, gpu_place *place, const gpu_view *v, bool quads) {
  place->form = v->storage | v->space << GPU_SPACE_SHIFT | (quads ? GPU_QUADS : 0);
  GPU_PIN(l, place->form);
  use_in_launch(p, (struct gpu_use){.offset = &place->offset, .form = &place->form, .launch = l},
                v);
}

void gpu_set_walk(gpu_launch *l, gpu_walk *walk, const gpu_view *v) {
  gpu_view merged = view_merged(v);
  *walk = (gpu_walk){(unsigned)MIN(merged.shape.rank, GPU_WALK_RANK)};
  for (int i = 0, axis = merged.shape.rank - 1; i < (int)walk->rank; i++, axis--) {
    if (i < GPU_WALK_RANK - 1) walk->counts[i] = gpu_divisor_of((size_t)merged.shape.dims[axis]);
    walk->strides[i] = (int)merged.strides[axis];
    if (walk->strides[i] == 0 || walk->strides[i] == 1) GPU_PIN(l, walk->strides[i]);
  }
  GPU_PIN(l, walk->rank);
}

void gpu_set_operand(gpu_planner *p, gpu_launch *l, gpu_operand *o, const gpu_view *v, size_t row) {
  gpu_set_place(p, l, &o->place, v, row % 4 == 0 && view_has_runs(v, 4));
  gpu_set_walk(l, &o->walk, v);
}

gpu_divisor gpu_divisor_of(size_t value) {
  uint64_t d = CLAMP(value, 1, INT32_MAX), power = 1;
  while (power < d) power *= 2;
  return (gpu_divisor){(unsigned)d, (unsigned)(((power - d) << 32) / d + 1)};
}

gpu_quads gpu_quads_of(size_t rows, size_t length) {
  size_t in_row = divide_up(length, 4);
  return (gpu_quads){gpu_divisor_of(in_row), (unsigned)length, (unsigned)(rows * in_row)};
}

unsigned gpu_fault_report(gpu_planner *p, const layer *l) {
  p->checks_data = true;
  return UINT32_MAX - (unsigned)(l - p->partition->layers); /* the earliest is the largest */
}
