/* GpuAcc's side of the plug-in interface.
 *
 * The plug-in has its own copy of the layer table and of what every backend must agree on. It turns
 * the host's descriptions into those terms, and shares nothing else with the host. */
#include <stdatomic.h>

#include "backends/gpu_acc/attention.h"
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/plan.h"
#include "backends/gpu_acc/weights.h"
#include "graph/params.h"

/* The process that started the driver. A child inherits its state without its threads, so it may
 * not call it, even to release what it inherited. */
static atomic_int owner;

static bool has_forked(void) { return owner != process_id(); }

static ulna_status forked_error(const ulna_backend_host *host) {
  return host->error(ULNA_ERROR_SYSTEM,
                     "OpenCL does not work in a process that forked after using it");
}

static ulna_status for_host(const ulna_backend_host *host, ulna_status own) {
  if (!own) return NULL;
  ulna_status status = host->error(ulna_status_code(own), "%s", ulna_status_message(own));
  ulna_status_free(own);
  return status;
}

/* Makes a call with the device's lock held, and returns its status to the host. */
#define RETURN_LOCKED(d, call)                                                                     \
  do {                                                                                             \
    if (has_forked()) return forked_error((d)->host);                                              \
    mutex_lock(&(d)->lock);                                                                        \
    ulna_status locked_status = (call);                                                            \
    mutex_unlock(&(d)->lock);                                                                      \
    return for_host((d)->host, locked_status);                                                     \
  } while (0)

static ulna_status open_device(const ulna_backend_host *host, void **state,
                               const char **description) {
  atomic_compare_exchange_strong(&owner, &(int){0}, process_id());
  if (has_forked()) return forked_error(host);
  gpu_device *d;
  TRY(for_host(host, gpu_device_open(host, &d)));
  *state = d;
  *description = d->description;
  return NULL;
}

static void close_device(void *state) {
  if (!has_forked()) gpu_device_close(state);
}

/* ---- Layers ---- */

static ulna_status read_layer(const ulna_backend_layer *given, layer *l) {
  *l = (layer){.name = given->name,
               .inputs = (ulna_id *)given->inputs,
               .outputs = (ulna_id *)given->outputs,
               .input_count = (int)given->input_count,
               .output_count = (int)given->output_count};
  if (!layer_kind_find(given->type, &l->kind) || !gpu_layer_of(l))
    return unsupported("unknown layer");
  l->params = layer_defaults(l->kind);
  for (size_t i = 0; i < given->param_count; i++)
    TRY(params_set(NULL, l->kind, &l->params, &given->params[i]));
  return NULL;
}

static const char *declines(void *state, const ulna_backend_layer *given,
                            const ulna_tensor *tensors) {
  const gpu_device *d = state;
  layer l;
  if (status_failed(read_layer(given, &l))) return "it has no kernel";
  layer_call call = {.layer = &l, .params = &l.params, .tensors = (tensor *)tensors};
  bool has_blocks = gpu_layer_of(&l) == &gpu_block_layers;
  for (int i = 0; i < l.input_count + l.output_count; i++) {
    const tensor *t = i < l.input_count ? input_of(&call, i) : output_of(&call, i - l.input_count);
    if (t && !gpu_storage_of(t->type, &(gpu_storage){0}) &&
        !(t->data && (has_blocks || gpu_is_weights(&l, i))))
      return "a tensor has 4 bits";
    if (t && (ulna_tensor_count(t) > INT32_MAX || ulna_tensor_size(t) > d->largest_buffer))
      return "a tensor is too large for the device";
  }
  const gpu_layer *family = gpu_layer_of(&l);
  return family->declines ? family->declines(&call) : NULL;
}

/* ---- Partitions ---- */

static void destroy_partition(gpu_partition *part) {
  const gpu_device *d = part->device;
  if (part->image && !has_forked()) d->cl.ReleaseMemObject(part->image);
  if (part->constants && !has_forked()) d->cl.ReleaseMemObject(part->constants);
  region_clear(&part->region);
}

static ulna_status create_partition(gpu_device *d, const ulna_partition *given, void **compiled) {
  region r = {.allocator = given->allocator};
  gpu_partition *part = REGION_NEW(&r, gpu_partition, 1);
  if (!part) return out_of_memory();
  *part = (gpu_partition){.device = d, .given = given, .region = r};
  part->layers = REGION_NEW(&part->region, layer, given->layer_count);
  ulna_status status = part->layers ? NULL : out_of_memory();
  for (size_t i = 0; !status && i < given->layer_count; i++)
    status = read_layer(&given->layers[i], &part->layers[i]);
  if (!status) status = gpu_constants_create(part);
  if (status) destroy_partition(part);
  else *compiled = part;
  return status;
}

static ulna_status compile(void *state, const ulna_partition *given, void **compiled) {
  gpu_device *d = state;
  RETURN_LOCKED(d, create_partition(d, given, compiled));
}

static void release_compiled(void *compiled) { destroy_partition(compiled); }

/* ---- Plans ---- */

static ulna_status create_plan(const gpu_partition *part, const tensor *tensors,
                               ulna_backend_plan *made) {
  gpu_plan *plan;
  TRY(gpu_plan_create(part, tensors, &plan));
  *made = (ulna_backend_plan){plan, plan->steps,
                              plan->input_count + plan->kernel_count + plan->output_count};
  return NULL;
}

static ulna_status plan(void *compiled, const ulna_tensor *tensors, ulna_backend_plan *made) {
  const gpu_partition *part = compiled;
  RETURN_LOCKED(part->device, create_plan(part, tensors, made));
}

static ulna_status run(void *state, const void *const *inputs, void *const *outputs,
                       double *seconds) {
  gpu_device *d = ((gpu_plan *)state)->partition->device;
  RETURN_LOCKED(d, gpu_plan_run(state, inputs, outputs, seconds));
}

static void release_plan(void *state) {
  gpu_plan *made = state;
  gpu_device *d = made->partition->device;
  if (has_forked()) {
    region_clear(&made->region);
    return;
  }
  mutex_lock(&d->lock);
  gpu_plan_destroy(made);
  mutex_unlock(&d->lock);
}

static ulna_status run_layer(void *state, const ulna_backend_layer *given,
                             const ulna_tensor *tensors, size_t page_rows, bool waits) {
  gpu_device *d = state;
  layer l;
  TRY(for_host(d->host, read_layer(given, &l)));
  layer_call call = {
      .layer = &l, .params = &l.params, .tensors = (tensor *)tensors, .page_rows = page_rows};
  RETURN_LOCKED(d, gpu_run_cached_attention(d, &call, waits));
}

/* ---- Buffers ---- */

static ulna_status create_buffer(void *state, const ulna_buffer_request *request, void **address) {
  gpu_device *d = state;
  RETURN_LOCKED(d, gpu_buffer_create(d, request, address));
}

static void release_buffer(void *state, void *address) {
  gpu_device *d = state;
  if (has_forked()) return;
  mutex_lock(&d->lock);
  gpu_buffer_release(d, address);
  mutex_unlock(&d->lock);
}

static void *opencl_context(void *state) { return ((gpu_device *)state)->context; }

const ulna_backend *ulna_backend_entry(void) {
  static const ulna_backend table = {.version = ULNA_BACKEND_VERSION,
                                     .name = "GpuAcc",
                                     .open = open_device,
                                     .declines = declines,
                                     .compile = compile,
                                     .plan = plan,
                                     .run = run,
                                     .release_plan = release_plan,
                                     .release_compiled = release_compiled,
                                     .close = close_device,
                                     .create_buffer = create_buffer,
                                     .release_buffer = release_buffer,
                                     .opencl_context = opencl_context,
                                     .run_layer = run_layer};
  return &table;
}
