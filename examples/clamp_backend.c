/* A plug-in backend that runs one kind of layer: clamps of float32 tensors, which is every ReLU.
 * The optimiser fuses most of them into the layer before, and --original keeps them apart.
 *
 *   cc -shared -fPIC clamp_backend.c $(pkg-config --cflags ulna) -o libulna_clamp.so
 *   ulna bench MODEL --original --plugin ./libulna_clamp.so --backends Clamp,CpuAcc --profile */
#include <string.h>

#include <ulna/backend.h>

static const ulna_param *param(const ulna_backend_layer *layer, const char *name) {
  const ulna_param *found = layer->params;
  while (strcmp(found->name, name) != 0) found++;
  return found;
}

static ulna_status open_backend(const ulna_backend_host *host, void **state,
                                const char **description) {
  if (host->settings[0]) return host->error(ULNA_ERROR_ARGUMENT, "it has no settings");
  *state = (void *)host;
  *description = "an example that clamps floats";
  return NULL;
}

static const char *declines(void *state, const ulna_backend_layer *layer,
                            const ulna_tensor *tensors) {
  (void)state;
  if (strcmp(layer->type, "Unary") != 0 || strcmp(param(layer, "op")->text, "clamp") != 0)
    return "it only clamps";
  const ulna_tensor *input = &tensors[layer->inputs[0]], *output = &tensors[layer->outputs[0]];
  if (input->data) return "its input is a constant";
  return input->type == ULNA_FLOAT32 && output->type == ULNA_FLOAT32 ? NULL : "it is not float32";
}

/* It serves as both what is compiled and a plan, which has room for every tensor. */
typedef struct job {
  const ulna_backend_host *host;
  const ulna_partition *partition;
  size_t stride; /* between tensors */
  const ulna_tensor *tensors;
  float values[];
} job;

static ulna_status create_job(const job *wanted, void **created) {
  const ulna_allocator *allocator = &wanted->partition->allocator;
  size_t size = sizeof(job) + wanted->stride * wanted->partition->tensor_count * sizeof(float);
  if (!(*created = allocator->allocate(allocator->user, size, _Alignof(job))))
    return wanted->host->error(ULNA_ERROR_MEMORY, "out of memory");
  *(job *)*created = *wanted;
  return NULL;
}

static void release_job(void *state) {
  const ulna_allocator *allocator = &((job *)state)->partition->allocator;
  allocator->release(allocator->user, state);
}

static size_t count_of(const ulna_tensor *tensor) {
  size_t count = 1;
  for (int i = 0; i < tensor->shape.rank; i++) count *= (size_t)tensor->shape.dims[i];
  return count;
}

static ulna_status compile(void *state, const ulna_partition *partition, void **compiled) {
  return create_job(&(job){state, partition}, compiled);
}

static ulna_status plan(void *compiled, const ulna_tensor *tensors, ulna_backend_plan *made) {
  job planned = *(job *)compiled;
  planned.tensors = tensors;
  for (size_t i = 0; i < planned.partition->tensor_count; i++)
    if (count_of(&tensors[i]) > planned.stride) planned.stride = count_of(&tensors[i]);
  return create_job(&planned, &made->state);
}

static float *values_of(job *j, ulna_id id) { return j->values + (size_t)id * j->stride; }

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static ulna_status run(void *state, const void *const *inputs, void *const *outputs,
                       double *seconds) {
  (void)seconds;
  job *j = state;
  const ulna_partition *p = j->partition;
  for (size_t i = 0; i < p->input_count; i++)
    memcpy(values_of(j, p->inputs[i]), inputs[i],
           count_of(&j->tensors[p->inputs[i]]) * sizeof(float));
  for (const ulna_backend_layer *layer = p->layers; layer < p->layers + p->layer_count; layer++) {
    float low = param(layer, "alpha")->real, high = param(layer, "beta")->real;
    const float *x = values_of(j, layer->inputs[0]);
    float *y = values_of(j, layer->outputs[0]);
    for (size_t i = 0, count = count_of(&j->tensors[layer->inputs[0]]); i < count; i++)
      y[i] = x[i] < low ? low : x[i] > high ? high : x[i];
  }
  for (size_t i = 0; i < p->output_count; i++)
    memcpy(outputs[i], values_of(j, p->outputs[i]),
           count_of(&j->tensors[p->outputs[i]]) * sizeof(float));
  return NULL;
}

const ulna_backend *ulna_backend_entry(void) {
  static const ulna_backend backend = {.version = ULNA_BACKEND_VERSION,
                                       .name = "Clamp",
                                       .open = open_backend,
                                       .declines = declines,
                                       .compile = compile,
                                       .plan = plan,
                                       .run = run,
                                       .release_plan = release_job,
                                       .release_compiled = release_job};
  return &backend;
}
