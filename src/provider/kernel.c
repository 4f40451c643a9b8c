/* A partition as a model, and its runs on ONNX Runtime's tensors, which are bound in place. */
#include <string.h>

#include "base/os/thread.h"
#include "formats/names.h"
#include "provider/defaults.h"
#include "provider/excerpt.h"
#include "provider/provider.h"

/* What one run at a time uses. */
typedef struct runner {
  ulna_context *context;
  struct runner *next; /* among the idle ones */
} runner;

/* The partition, compiled in one way. */
typedef struct variant {
  const OrtApi *api;
  ulna_model *model;
  const ulna_signature *signature;
  size_t *sources; /* for each of the model's inputs, its index among the fused node's */
  runner *idle;
} variant;

typedef struct kernel {
  OrtNodeComputeInfo base;
  const OrtApi *api;
  /* `folded` has the defaults as constants, which are packed once. It may have no model. */
  variant general, folded;
  default_list defaults;
  os_mutex lock; /* for the region, and the lists of idle runners */
  region region;
} kernel;

/* ---- Running ---- */

static ulna_status bind_input(const variant *v, ulna_context *c, const OrtKernelContext *call,
                              size_t index) {
  const OrtValue *value;
  ONNXTensorElementDataType type;
  const int64_t *dims;
  const void *data;
  size_t rank;
  HOST(v->api, KernelContext_GetInput, call, v->sources[index], &value);
  HOST(v->api, GetTensorElementTypeAndShapeDataReference, value, &type, &dims, &rank);
  HOST(v->api, GetTensorData, value, &data);
  if (rank > ULNA_MAX_RANK)
    return over_limit("an input has rank %zu, and the limit is %d", rank, ULNA_MAX_RANK);
  ulna_shape shape = {(int)rank};
  for (size_t i = 0; i < rank; i++) shape.dims[i] = dims[i];
  TRY(ulna_context_resize_input(c, index, &shape));
  return ulna_context_bind_input(c, index, data, ulna_tensor_size(ulna_context_input(c, index)));
}

/* ONNX Runtime allocates an output when it is first told its shape. */
static ulna_status output_memory(const variant *v, OrtKernelContext *call, size_t index,
                                 const ulna_shape *shape, void **data) {
  OrtValue *value;
  HOST(v->api, KernelContext_GetOutput, call, index, shape->dims, (size_t)shape->rank, &value);
  HOST(v->api, GetTensorMutableData, value, data);
  return NULL;
}

static ulna_status run(const variant *v, ulna_context *c, OrtKernelContext *call) {
  for (size_t i = 0; i < v->signature->input_count; i++) TRY(bind_input(v, c, call, i));
  TRY(ulna_context_prepare(c));
  bool copies = false;
  for (size_t i = 0; i < v->signature->output_count; i++) {
    const ulna_tensor *output = ulna_context_output(c, i);
    void *data = NULL;
    if (shape_is_known(&output->shape)) TRY(output_memory(v, call, i, &output->shape, &data));
    else copies = true;
    TRY(ulna_context_bind_output(c, i, data, ulna_tensor_size(output)));
  }
  TRY(ulna_context_run(c));
  for (size_t i = 0; copies && i < v->signature->output_count; i++) {
    const ulna_tensor *output = ulna_context_output(c, i);
    void *data;
    TRY(output_memory(v, call, i, &output->shape, &data));
    if (data != output->data && ulna_tensor_size(output))
      memcpy(data, output->data, ulna_tensor_size(output));
  }
  return NULL;
}

static void destroy_context(void *context) { ulna_context_destroy(context); }

static ulna_status take_runner(kernel *k, variant *v, runner **taken) {
  runner *r = v->idle;
  if (r) {
    v->idle = r->next;
  } else {
    if (!(r = REGION_NEW(&k->region, runner, 1))) return out_of_memory();
    TRY(ulna_context_create(v->model, &r->context));
    if (!region_own(&k->region, destroy_context, r->context)) return out_of_memory();
  }
  *taken = r;
  return NULL;
}

static ulna_status run_on_idle(kernel *k, OrtKernelContext *call) {
  bool overridden = true;
  if (k->folded.model) TRY(defaults_are_overridden(k->api, &k->defaults, call, &overridden));
  variant *v = overridden ? &k->general : &k->folded;
  runner *r = NULL;
  mutex_lock(&k->lock);
  ulna_status status = take_runner(k, v, &r);
  mutex_unlock(&k->lock);
  TRY(status);
  status = run(v, r->context, call);
  mutex_lock(&k->lock);
  r->next = v->idle;
  v->idle = r;
  mutex_unlock(&k->lock);
  return status;
}

static OrtStatus *ORT_API_CALL compute(OrtNodeComputeInfo *info, void *state,
                                       OrtKernelContext *call) {
  (void)state;
  kernel *k = (kernel *)info;
  return status_for_host(k->api, run_on_idle(k, call));
}

/* ---- Life. All the state is in the kernel itself. ---- */

static OrtStatus *ORT_API_CALL create_state(OrtNodeComputeInfo *info,
                                            OrtNodeComputeContext *context, void **state) {
  (void)context;
  *state = info;
  return NULL;
}

static void ORT_API_CALL release_state(OrtNodeComputeInfo *info, void *state) {
  (void)info, (void)state;
}

static ulna_status find_sources(kernel *k, variant *v, const value_list *inputs, region *scratch) {
  name_table places = {scratch};
  for (size_t i = 0; i < inputs->count; i++) {
    const char *name;
    HOST(k->api, GetValueInfoName, inputs->items[i], &name);
    TRY(name_put(&places, name, &inputs->items[i]));
  }
  if (!(v->sources = REGION_NEW(&k->region, size_t, v->signature->input_count)))
    return out_of_memory();
  for (size_t i = 0; i < v->signature->input_count; i++) {
    const char *name = v->signature->inputs[i].tensor.name;
    const OrtValueInfo **place = name_find(&places, name);
    REQUIRE(place, "ONNX Runtime does not pass '%s' to the partition", name);
    v->sources[i] = (size_t)(place - inputs->items);
  }
  return NULL;
}

static void destroy_model(void *model) { ulna_model_destroy(model); }

static ulna_status build(kernel *k, variant *v, const network *net, const ulna_options *options,
                         const value_list *inputs, region *scratch) {
  TRY(ulna_model_create(net, options, &v->model));
  if (!region_own(&k->region, destroy_model, v->model)) return out_of_memory();
  v->api = k->api;
  v->signature = ulna_model_signature(v->model, 0);
  return find_sources(k, v, inputs, scratch);
}

static size_t constant_bytes(const network *net) {
  size_t total = 0;
  for (size_t i = 0; i < net->tensors.count; i++)
    if (net->tensors.items[i].data) total += ulna_tensor_size(&net->tensors.items[i]);
  return total;
}

static ulna_status compile(kernel *k, const provider *p, const OrtGraph *graph,
                           const OrtNode *fused, region *scratch) {
  excerpt part = {graph};
  value_list inputs, read;
  network *net;
  HOST_LIST(k->api, scratch, Graph, Nodes, graph, &part.nodes);
  HOST_LIST(k->api, scratch, Node, Inputs, fused, &inputs);
  HOST_LIST(k->api, scratch, Node, Outputs, fused, &part.outputs);
  TRY(excerpt_read(k->api, &part, p->options.runtime, scratch, &net, &read));
  TRY(build(k, &k->general, net, &p->options, &inputs, scratch));
  for (size_t i = 0; i < read.count; i++)
    TRY(defaults_add(k->api, read.items[i], k->general.sources[i], &k->region, &k->defaults));
  size_t default_bytes = 0;
  for (size_t i = 0; i < k->defaults.count; i++) default_bytes += k->defaults.items[i].size;
  /* A second model holds the constants again, which pays only if the defaults are the weights. */
  if (default_bytes <= constant_bytes(net)) return NULL;
  part.folds_defaults = true;
  TRY(excerpt_read(k->api, &part, p->options.runtime, scratch, &net, &read));
  return build(k, &k->folded, net, &p->options, &inputs, scratch);
}

ulna_status kernel_create(const provider *p, const OrtGraph *graph, const OrtNode *fused,
                          OrtNodeComputeInfo **created) {
  region r = {.allocator = default_allocator()}, scratch = r;
  kernel *k = REGION_NEW(&r, kernel, 1);
  if (!k) return out_of_memory();
  *k = (kernel){.base = {.ort_version_supported = HOST_API_VERSION,
                         .CreateState = create_state,
                         .Compute = compute,
                         .ReleaseState = release_state},
                .api = p->api,
                .lock = OS_MUTEX,
                .region = r};
  ulna_status status = compile(k, p, graph, fused, &scratch);
  region_clear(&scratch);
  if (status) kernel_destroy(&k->base);
  else *created = &k->base;
  return status;
}

void kernel_destroy(OrtNodeComputeInfo *info) { region_clear(&((kernel *)info)->region); }
