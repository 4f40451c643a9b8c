/* Write a backend, and add it to a runtime.
 *
 * A backend is a table of functions. It is given runs of layers, in the terms of docs/layers.md,
 * whose inputs and outputs lie in the host's memory, or in buffers of its own if it offers those. A
 * shared object that defines ulna_backend_entry is a plug-in; it need not link to Ulna. */
#ifndef ULNA_BACKEND_H
#define ULNA_BACKEND_H

#include "ulna/network.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Of everything in this file. A runtime refuses a backend of a version that it does not know. */
#define ULNA_BACKEND_VERSION 2

/* What a runtime offers a backend. It stays valid until the backend is closed. */
typedef struct ulna_backend_host {
  /* ulna_status_create. Every error that a backend returns comes from here. */
  ulna_status (*error)(ulna_code code, const char *format, ...);
  ulna_allocator allocator;
  void (*log)(void *user, ulna_log_level level, const char *message); /* may be NULL */
  void *log_user;
  const char *const *settings; /* this backend's own, as "key=value", and then NULL */
  void *user;                  /* the backend table's */
} ulna_backend_host;

typedef struct ulna_backend_layer {
  const char *type, *name;
  const ulna_id *inputs, *outputs; /* positions among the tensors, or ULNA_NONE */
  size_t input_count, output_count;
  const ulna_param *params; /* all that the type has */
  size_t param_count;
} ulna_backend_layer;

/* Layers in the order that they run. No shape depends on data that they compute. It stays valid
 * until what was compiled from it is released, except for the tensors' data. */
typedef struct ulna_partition {
  const ulna_backend_layer *layers;
  /* Constants have data, which may be misaligned. The others' shapes are a hint, and may be
   * open. */
  const ulna_tensor *tensors;
  const ulna_id *inputs, *outputs; /* the tensors that enter, but for constants, and that leave */
  size_t layer_count, tensor_count, input_count, output_count;
  bool float16;             /* float32 layers may compute in float16 */
  ulna_allocator allocator; /* the model's, which counts towards its memory limit */
  /* One for each tensor. `compile` sets those of the constants that it has copied, so that the host
   * can free them. Plans may then see them without data. */
  bool *copied;
} ulna_partition;

/* A part of a run, for profiles. */
typedef struct ulna_backend_step {
  const char *kernel;
  size_t layer;
  uint64_t multiply_adds, bytes;
} ulna_backend_step;

typedef struct ulna_backend_plan {
  void *state;
  const ulna_backend_step *steps; /* none, if the backend does not time its steps */
  size_t step_count;
} ulna_backend_plan;

typedef enum ulna_memory {
  ULNA_MEMORY_SHARED, /* the host reads and writes it between runs */
  /* The host never touches the other kinds, so their addresses only name them. */
  ULNA_MEMORY_DEVICE, /* the runtime's, for tensors that only this backend uses */
  ULNA_MEMORY_OPENCL,
  ULNA_MEMORY_DMA_BUF,
} ulna_memory;

typedef struct ulna_buffer_request {
  ulna_memory memory;
  size_t size;
  /* For ULNA_MEMORY_OPENCL, the cl_mem. For ULNA_MEMORY_DEVICE, NULL or the address of a smaller
   * buffer of that kind, whose bytes the new one starts with. */
  void *source;
  int fd; /* of a DMA-buf */
} ulna_buffer_request;

/* Between `open` and `close`, many threads may call these at once, but never on the same plan. */
typedef struct ulna_backend {
  uint32_t version; /* ULNA_BACKEND_VERSION */
  const char *name; /* letters, digits and '_' */
  void *user;

  /* Called when the runtime first needs the backend. Any error but ULNA_ERROR_ARGUMENT and
   * ULNA_ERROR_MEMORY means that it is not available here, and a list of backends goes on without
   * it. `description` lives as long as `state`. */
  ulna_status (*open)(const ulna_backend_host *host, void **state, const char **description);
  /* NULL if it runs this layer for every shape that the layer takes, up to its limits of size.
   * Otherwise the reason why not, which lives as long as `state`. */
  const char *(*declines)(void *state, const ulna_backend_layer *layer, const ulna_tensor *tensors);
  /* Called once for each partition, while a model loads. The result serves any shapes. */
  ulna_status (*compile)(void *state, const ulna_partition *partition, void **compiled);
  /* Called for each new set of shapes. `tensors` are the partition's, with all their shapes, and
   * with data where that is known by now. They stay valid until the plan is released. */
  ulna_status (*plan)(void *compiled, const ulna_tensor *tensors, ulna_backend_plan *plan);
  /* Reads the inputs and fills the outputs, in the partition's order, before it returns. Unless
   * `seconds` is NULL, it also stores there the time of each of the plan's steps. */
  ulna_status (*run)(void *plan, const void *const *inputs, void *const *outputs, double *seconds);

  /* Each undoes one call that succeeded, and may be NULL. */
  void (*release_plan)(void *plan);
  void (*release_compiled)(void *compiled);
  void (*close)(void *state);

  /* From version 2, and optional. A buffer has `size` addresses that no other memory has. Any input
   * or output may then lie in one. A run whose inputs and outputs are all ULNA_MEMORY_DEVICE may
   * return before its work is done, if later runs wait for that work. */
  ulna_status (*create_buffer)(void *state, const ulna_buffer_request *request, void **address);
  void (*release_buffer)(void *state, void *address);
  void *(*opencl_context)(void *state);
  /* Runs a CachedAttention layer, which is never planned. It needs `create_buffer`. The tensors
   * have their shapes and addresses. Only the query, key, value, mask and first output may lie in
   * buffers, and the caches if `page_rows` is not 0. Each cache is then one buffer for both its
   * past and its present, laid out as [pages, batch, key_heads, page_rows, depth]. With `waits`,
   * the work is done when the call returns. */
  ulna_status (*run_layer)(void *state, const ulna_backend_layer *layer, const ulna_tensor *tensors,
                           size_t page_rows, bool waits);
} ulna_backend;

/* What a plug-in exports. */
ULNA_EXPORT const ulna_backend *ulna_backend_entry(void);

/* Adds a backend, whose table must outlive the runtime. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_runtime_add_backend(ulna_runtime *runtime,
                                                              const ulna_backend *backend);
/* Adds a plug-in by its absolute path. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_runtime_load_backend(ulna_runtime *runtime,
                                                               const char *path);

#ifdef __cplusplus
}
#endif
#endif
