/* Putting a partition's weights and other large constants on the device. */
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/plan.h"
#include "backends/gpu_acc/weights.h"
#include "layers/products.h"

enum {
  LARGE_CONSTANT = 64 << 10, /* smaller ones go with each plan's tables */
  PACKED_AT_ONCE = 32 << 20,
};

typedef struct uploader {
  gpu_partition *part;
  region scratch;
  gpu_packing *packings; /* for each layer that is the first to pack its weights this way */
  size_t *last_packer;   /* for each tensor, 1 + that layer */
  size_t size;
} uploader;

static layer_call call_at(const gpu_partition *part, size_t at) {
  const layer *l = &part->layers[at];
  return (layer_call){.layer = l, .params = &l->params, .tensors = (tensor *)part->given->tensors};
}

static size_t reserve(uploader *u, size_t size) {
  size_t position = u->size;
  u->size = size_add(u->size, round_up(size, CACHE_LINE));
  return position + 1;
}

static bool packs_alike(const uploader *u, size_t earlier, size_t at, const gpu_packing *k) {
  const layer *a = &u->part->layers[earlier], *b = &u->part->layers[at];
  const gpu_packing *known = &u->packings[earlier];
  return a->kind == b->kind && known->storage == k->storage && known->matrices == k->matrices &&
         known->is_filter == k->is_filter &&
         (a->kind != LAYER_MAT_MUL ||
          a->params.mat_mul.transpose_b == b->params.mat_mul.transpose_b);
}

static ulna_status place_weights(uploader *u, size_t at) {
  layer_call call = call_at(u->part, at);
  size_t *packer = &u->last_packer[call.layer->inputs[1]];
  gpu_packing k;
  TRY(gpu_packing_of(u->part, &call, &k));
  if (*packer && packs_alike(u, *packer - 1, at, &k)) {
    u->part->packed[at] = u->part->packed[*packer - 1];
    return NULL;
  }
  u->packings[at] = k;
  u->part->packed[at] = reserve(u, k.size);
  *packer = at + 1;
  return NULL;
}

static ulna_status place_constants(uploader *u) {
  const ulna_partition *given = u->part->given;
  for (size_t id = 0; id < given->tensor_count; id++) given->copied[id] = given->tensors[id].data;
  for (size_t at = 0; at < given->layer_count; at++) {
    layer_call call = call_at(u->part, at);
    const layer *l = call.layer;
    for (int i = 0; i < l->input_count; i++) {
      const tensor *t = input_of(&call, i);
      if (!t || !t->data) continue;
      bool plans_read_it =
          gpu_is_weights(l, i - 1) || layer_input_flags(l, i) & ULNA_OPERAND_SIZING;
      size_t *resident = &u->part->resident[l->inputs[i]];
      if (gpu_is_weights(l, i)) TRY(layer_blame(l, place_weights(u, at)));
      else if (plans_read_it || ulna_tensor_size(t) < LARGE_CONSTANT)
        given->copied[l->inputs[i]] = false;
      else if (!*resident) *resident = reserve(u, ulna_tensor_size(t));
    }
  }
  return NULL;
}

/* The pack kernel reads floats and bytes. Anything else becomes one of those here. */
static ulna_status make_readable(const gpu_packing *k, region *r, tensor *weights) {
  bool floats = gpu_storage_is_float(k->storage);
  if (floats ? gpu_is_float(weights) : type_is_byte(weights->type)) return NULL;
  tensor wide = {.type = floats ? ULNA_FLOAT32 : ULNA_INT8, .shape = weights->shape};
  if (!(wide.data = region_data(r, ulna_tensor_size(&wide)))) return out_of_memory();
  for (size_t i = 0, count = ulna_tensor_count(&wide); i < count; i++) {
    if (floats) ((float *)wide.data)[i] = (float)load_real(weights, i);
    else ((int8_t *)wide.data)[i] = (int8_t)load_int(weights, i);
  }
  *weights = wide;
  return NULL;
}

/* Packs the weights of some layers from `*at` on, with a plan that runs once. */
static ulna_status pack_some(uploader *u, gpu_planner *p, size_t *at) {
  size_t count = u->part->given->layer_count, size = 0;
  const void **inputs = gpu_array(p, count - *at, sizeof *inputs);
  for (; !p->failure && *at < count && size < PACKED_AT_ONCE; ++*at) {
    const gpu_packing *k = &u->packings[*at];
    if (!k->size) continue;
    layer_call call = call_at(u->part, *at);
    tensor weights = *input_of(&call, 1);
    TRY(make_readable(k, &p->region, &weights));
    inputs[p->inputs.count] = weights.data;
    size += ulna_tensor_size(&weights);
    gpu_view source = gpu_add_input(p, gpu_own_storage(&weights), &weights.shape);
    gpu_view packed =
        gpu_dense_view(GPU_CONSTANTS, u->part->packed[*at] - 1, GPU_U8, &(ulna_shape){0});
    gpu_pack(p, &call, k, &source, &packed);
  }
  return gpu_plan_run_once(p, inputs, NULL);
}

/* Weights that are too many for an image are read as a buffer. */
static ulna_status create_image(gpu_partition *part, size_t size) {
  const gpu_device *d = part->device;
  cl_image_desc words = {.image_type = CL_MEM_OBJECT_IMAGE1D_BUFFER,
                         .image_width = size / GPU_WORD_SIZE,
                         .buffer = part->constants};
  if (words.image_width > d->largest_image) return NULL;
  cl_int result;
  part->image =
      d->cl.CreateImage(d->context, CL_MEM_READ_ONLY,
                        &(cl_image_format){CL_RGBA, CL_UNSIGNED_INT32}, &words, NULL, &result);
  return gpu_check(result, "making an image of the weights");
}

static ulna_status upload(uploader *u) {
  gpu_partition *part = u->part;
  const ulna_partition *given = part->given;
  gpu_device *d = part->device;
  part->resident = REGION_NEW(&part->region, size_t, given->tensor_count);
  part->packed = REGION_NEW(&part->region, size_t, given->layer_count);
  u->packings = REGION_NEW(&u->scratch, gpu_packing, given->layer_count);
  u->last_packer = REGION_NEW(&u->scratch, size_t, given->tensor_count);
  if (!part->resident || !part->packed || !u->packings || !u->last_packer) return out_of_memory();
  TRY(place_constants(u));
  if (!u->size) return NULL;
  TRY(gpu_memory_create(d, u->size, NULL, &part->constants));
  for (size_t id = 0; id < given->tensor_count; id++) {
    const tensor *t = &given->tensors[id];
    if (!part->resident[id]) continue;
    TRY(gpu_check(d->cl.EnqueueWriteBuffer(d->queue, part->constants, CL_TRUE,
                                           part->resident[id] - 1, ulna_tensor_size(t), t->data, 0,
                                           NULL, NULL),
                  "uploading a constant"));
  }
  for (size_t at = 0; at < given->layer_count;) {
    gpu_planner p = {
        .partition = part, .device = d, .region = {given->allocator}, .purpose = FOR_PACKING};
    size_t first = at, group = d->group;
    ulna_status status = pack_some(u, &p, &at);
    ulna_status_free(p.failure);
    region_clear(&p.region);
    if (gpu_should_replan(d, group, status)) at = first;
    else TRY(status);
  }
  return create_image(part, u->size);
}

ulna_status gpu_constants_create(gpu_partition *part) {
  uploader u = {.part = part, .scratch = {part->given->allocator}};
  ulna_status status = upload(&u);
  region_clear(&u.scratch);
  return status;
}
