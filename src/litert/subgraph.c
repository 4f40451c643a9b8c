/* Describing a subgraph's tensors, giving them memory, and running on it in place. */
#include "litert/subgraph.h"

#include "formats/tflite/reader.h"

static void set_shape(port *p, const ulna_shape *shape) {
  p->tensor.dims->count = shape->rank;
  for (int i = 0; i < shape->rank; i++) p->tensor.dims->items[i] = (int)shape->dims[i];
  p->tensor.bytes = ulna_tensor_size(&(ulna_tensor){.type = p->type, .shape = *shape});
}

static ulna_shape shape_of(const int *dims, int rank) {
  ulna_shape shape = {rank};
  for (int i = 0; i < rank; i++) shape.dims[i] = dims[i];
  return shape;
}

/* ---- Describing ---- */

/* A list with room for any shape. NULL on failure. */
static litert_ints *copy_dims(region *r, flat_vector stored) {
  litert_ints *dims = region_array(r, 1 + ULNA_MAX_RANK, sizeof(int));
  for (size_t i = 0; dims && i < MIN(stored.count, ULNA_MAX_RANK); i++)
    dims->items[dims->count++] = flat_int32_at(stored, i);
  return dims;
}

static ulna_status describe_scales(const ulna_quantization *q, region *r, litert_tensor *t) {
  if (!q->count || q->block) return NULL;
  litert_affine *affine = REGION_NEW(r, litert_affine, 1);
  litert_floats *scales = region_array(r, 1 + q->count, sizeof(float));
  litert_ints *zero_points = region_array(r, 1 + q->count, sizeof(int));
  if (!affine || !scales || !zero_points) return out_of_memory();
  scales->count = zero_points->count = (int)q->count;
  memcpy(scales->items, q->scales, q->count * sizeof(float));
  if (q->zero_points) memcpy(zero_points->items, q->zero_points, q->count * sizeof(int));
  *affine = (litert_affine){scales, zero_points, q->axis};
  t->scheme = LITERT_AFFINE;
  t->quantization = affine;
  if (q->count > 1) return NULL;
  t->first_scale = scales->items[0];
  t->first_zero_point = zero_points->items[0];
  return NULL;
}

static void release_port(void *object) {
  ulna_allocator allocator = default_allocator();
  memory_release(&allocator, ((port *)object)->memory);
}

static ulna_status describe_port(const ulna_tensor *own, flat_table stored, region *r, port *p) {
  litert_tensor *t = &p->tensor;
  *t = (litert_tensor){.type = litert_type_of(flat_int8(stored, TENSOR_TYPE)),
                       .dims = copy_dims(r, flat_items(stored, TENSOR_SHAPE, 4)),
                       .allocation = LITERT_IN_ARENA,
                       .name = flat_text(r, flat_items(stored, TENSOR_NAME, 1)),
                       .buffer_handle = -1,
                       .signature = copy_dims(r, flat_items(stored, TENSOR_SHAPE_SIGNATURE, 4))};
  if (!t->dims || !t->name || !t->signature || !region_own(r, release_port, p))
    return out_of_memory();
  p->type = own->type;
  ulna_shape shape = shape_of(t->dims->items, t->dims->count);
  set_shape(p, &shape);
  return describe_scales(&own->quantization, r, t);
}

static ulna_status describe_ports(const ulna_port *own, flat_table table, int side, region *r,
                                  port_list *ports) {
  flat_vector indices = flat_items(table, side, 4),
              tensors = flat_items(table, SUBGRAPH_TENSORS, 4);
  *ports = (port_list){REGION_NEW(r, port, indices.count), REGION_NEW(r, int, indices.count),
                       (int)indices.count};
  if (!ports->items || !ports->indices) return out_of_memory();
  for (size_t i = 0; i < indices.count; i++) {
    ports->indices[i] = flat_int32_at(indices, i);
    TRY(describe_port(&own[i].tensor, flat_table_at(tensors, (size_t)ports->indices[i]), r,
                      &ports->items[i]));
  }
  return NULL;
}

ulna_status subgraph_create(const ulna_model *model, size_t signature_index, ulna_context *context,
                            flat_table table, region *r, subgraph **created) {
  subgraph *g = *created = REGION_NEW(r, subgraph, 1);
  if (!g) return out_of_memory();
  *g = (subgraph){.context = context, .signature = signature_index};
  flat_vector tensors = flat_items(table, SUBGRAPH_TENSORS, 4);
  for (size_t i = 0; i < tensors.count; i++)
    g->has_variables |= flat_int8(flat_table_at(tensors, i), TENSOR_IS_VARIABLE) != 0;
  const ulna_signature *own = ulna_model_signature(model, signature_index);
  TRY(describe_ports(own->inputs, table, SUBGRAPH_INPUTS, r, &g->inputs));
  return describe_ports(own->outputs, table, SUBGRAPH_OUTPUTS, r, &g->outputs);
}

port *port_find(const port_list *ports, int index) {
  for (int i = 0; i < ports->count; i++)
    if (ports->indices[i] == index) return &ports->items[i];
  return NULL;
}

/* ---- Running ---- */

static bool signature_allows(const litert_tensor *t, const ulna_shape *shape) {
  const litert_ints *allowed = t->signature->count ? t->signature : t->dims;
  ulna_shape open = shape_of(allowed->items, allowed->count);
  return shape_fits(shape, &open);
}

ulna_status subgraph_resize(subgraph *g, port *input, const int *dims, int rank, bool strict) {
  litert_tensor *t = &input->tensor;
  if (rank < 0 || rank > ULNA_MAX_RANK)
    return bad_argument("input '%s' cannot have rank %d", t->name, rank);
  ulna_shape shape = shape_of(dims, rank), before = shape_of(t->dims->items, t->dims->count);
  if (shape_equal(&shape, &before)) return NULL;
  if (strict && !signature_allows(t, &shape))
    return bad_argument("input '%s' cannot be %s; a signature may change only dimensions of -1",
                        t->name, shape_text(&shape).text);
  TRY(ulna_context_select(g->context, g->signature));
  TRY(ulna_context_resize_input(g->context, (size_t)(input - g->inputs.items), &shape));
  set_shape(input, &shape);
  t->data = NULL;
  g->is_allocated = false;
  return NULL;
}

static ulna_status give_memory(port *p) {
  if (!p->memory || p->capacity < p->tensor.bytes) {
    ulna_allocator allocator = default_allocator();
    release_port(p);
    p->capacity = p->tensor.bytes;
    p->tensor.data = p->memory = memory_allocate(&allocator, p->capacity);
    if (!p->memory) return out_of_memory();
    memset(p->memory, 0, p->capacity);
  }
  p->tensor.data = p->memory;
  return NULL;
}

/* As in LiteRT, only the first call and those after a resize do anything. */
ulna_status subgraph_allocate(subgraph *g) {
  if (g->is_allocated) return NULL;
  for (int i = 0; i < g->inputs.count; i++) TRY(give_memory(&g->inputs.items[i]));
  subgraph_reset(g);
  TRY(ulna_context_select(g->context, g->signature));
  TRY(ulna_context_prepare(g->context));
  for (int i = 0; i < g->outputs.count; i++) {
    port *p = &g->outputs.items[i];
    const ulna_shape *shape = &ulna_context_output(g->context, (size_t)i)->shape;
    p->tensor.allocation = shape_is_known(shape) ? LITERT_IN_ARENA : LITERT_DYNAMIC;
    p->tensor.data = NULL;
    if (!shape_is_known(shape)) continue;
    set_shape(p, shape);
    TRY(give_memory(p));
  }
  g->is_allocated = true;
  return NULL;
}

/* An output whose shape depends on data stays in the context, until the subgraph next runs. */
ulna_status subgraph_invoke(subgraph *g) {
  if (!g->is_allocated)
    return bad_argument("the tensors must be allocated first, and again after a resize");
  ulna_context *c = g->context;
  TRY(ulna_context_select(c, g->signature));
  for (int i = 0; i < g->inputs.count; i++) {
    const litert_tensor *t = &g->inputs.items[i].tensor;
    TRY(ulna_context_bind_input(c, (size_t)i, t->data, t->bytes));
  }
  for (int i = 0; i < g->outputs.count; i++) {
    litert_tensor *t = &g->outputs.items[i].tensor;
    if (t->allocation == LITERT_DYNAMIC) t->data = NULL;
    TRY(ulna_context_bind_output(c, (size_t)i, t->data, t->bytes));
  }
  TRY(ulna_context_run(c));
  for (int i = 0; i < g->outputs.count; i++) {
    port *p = &g->outputs.items[i];
    if (p->tensor.allocation != LITERT_DYNAMIC) continue;
    const ulna_tensor *result = ulna_context_output(c, (size_t)i);
    set_shape(p, &result->shape);
    p->tensor.data = result->data;
  }
  return NULL;
}

/* LiteRT resets variable tensors, and leaves the variables that operators name. */
void subgraph_reset(const subgraph *g) {
  if (g->has_variables) ulna_context_reset(g->context);
}
