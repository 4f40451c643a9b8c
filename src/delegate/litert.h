/* The parts of LiteRT's classic delegate interface that are used here. Few systems have its
 * headers, so these follow the layouts in its tflite/core/c/common.h from version 2.14 on, under
 * names of our own.
 *
 * Everything arrives through function pointers, and the delegate links to nothing of LiteRT's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ulna/ulna.h"

typedef enum litert_status { LITERT_OK, LITERT_ERROR, LITERT_CANCELLED = 8 } litert_status;

typedef struct litert_context litert_context;
typedef struct litert_delegate litert_delegate;

/* LiteRT frees one that it is handed with free(). */
typedef struct litert_ints {
  int count;
  int items[];
} litert_ints;

typedef struct litert_floats {
  int count;
  float items[];
} litert_floats;

/* ---- Tensors ---- */

enum { LITERT_FLOAT32 = 1, LITERT_FLOAT16 = 10 };
enum { LITERT_CONSTANT = 1, LITERT_IN_ARENA, LITERT_DYNAMIC = 4, LITERT_PRECOMPUTED = 5 };
enum { LITERT_PLAIN, LITERT_AFFINE, LITERT_BLOCKS };

/* LiteRT keeps 0 for no type, which moved float32 up and float16 away. */
static inline int litert_schema_type(int type) {
  if (type == LITERT_FLOAT32) return 0;
  if (type == LITERT_FLOAT16) return 1;
  return type && type < LITERT_FLOAT16 ? type : type - 1;
}

static inline int litert_type_of(int schema_type) {
  int type = LITERT_FLOAT32;
  while (litert_schema_type(type) != schema_type) type++;
  return type;
}

typedef struct litert_affine {
  const litert_floats *scales;
  const litert_ints *zero_points;
  int32_t axis;
} litert_affine;

typedef struct litert_blocks {
  int32_t scales, zero_points; /* indices of tensors */
  int32_t size;
} litert_blocks;

typedef struct litert_sparsity {
  const litert_ints *order, *block_axes;
  const struct litert_level {
    int is_listed, size;
    const litert_ints *segments, *indices;
  } * levels;
  int level_count;
} litert_sparsity;

typedef struct litert_tensor {
  int type;
  void *data; /* may move between invocations */
  litert_ints *dims;
  float first_scale;
  int32_t first_zero_point;
  int allocation;
  size_t bytes;
  const void *file;
  const char *name;
  litert_delegate *delegate;
  int buffer_handle;
  bool is_stale, is_variable;
  int scheme;
  const void *quantization;
  const litert_sparsity *sparsity;
  const litert_ints *signature;
} litert_tensor;

/* ---- Operators ---- */

enum { LITERT_FULLY_CONNECTED = 9, LITERT_DELEGATE = 51 };

/* The leading fields. What they point to lives as long as the interpreter. */
typedef struct litert_node {
  const litert_ints *inputs, *outputs, *intermediates, *temporaries;
  void *user;
  const void *params, *custom_options;
  int custom_options_size;
} litert_node;

typedef struct litert_registration {
  void *(*init)(litert_context *context, const char *buffer, size_t length);
  void (*free)(litert_context *context, void *user);
  litert_status (*prepare)(litert_context *context, litert_node *node);
  litert_status (*invoke)(litert_context *context, litert_node *node);
  void *profiling_string;
  int32_t code;
  const char *custom_name;
  int version;
  void *external, *async_kernel;
  uint64_t in_place;
} litert_registration;

/* Nodes that become one, which is what `init` gets as its buffer. The tensors are sorted. */
typedef struct litert_partition {
  litert_delegate *delegate;
  const litert_ints *nodes, *inputs, *outputs;
} litert_partition;

/* ---- Subgraphs and delegates ---- */

/* The leading fields of one subgraph. The calls that concern nodes or other subgraphs work only
 * while a delegate is being applied. */
struct litert_context {
  size_t tensor_count;
  litert_status (*get_plan)(litert_context *context, const litert_ints **nodes);
  litert_tensor *tensors; /* may move between calls */
  void *subgraph;
  litert_status (*resize)(litert_context *context, litert_tensor *t, litert_ints *dims);
  void (*report)(litert_context *context, const char *format, ...) ULNA_PRINTF(2, 3);
  void *add_tensors;
  litert_status (*get_node)(litert_context *context, int index, const litert_node **node,
                            const litert_registration **registration);
  litert_status (*replace)(litert_context *context, litert_registration registration,
                           const litert_ints *nodes, litert_delegate *delegate);
  int threads; /* -1 if the program has not chosen */
  void *get_external_context, *set_external_context;
  bool allows_float16;
  void *profiler, *allocate_persistent, *allocate_for_eval, *request_scratch, *get_scratch,
      *resize_explicit;
  litert_status (*preview)(litert_context *context, const litert_ints *nodes,
                           const litert_partition **partitions, int *count);
  void *get_tensor, *get_eval_tensor, *get_metadata;
  litert_status (*acquire_subgraph)(litert_context *context, int index, litert_context **acquired);
  litert_status (*release_subgraph)(litert_context *context, int index);
};

enum { LITERT_ALLOWS_DYNAMIC_TENSORS = 1 };

struct litert_delegate {
  void *user;
  /* Called for each subgraph of an interpreter, in order. */
  litert_status (*apply)(litert_context *context, litert_delegate *delegate);
  void *copy_from_handle, *copy_to_handle, *free_handle;
  int64_t flags;
  void *opaque_builder;
};

#if UINTPTR_MAX == UINT64_MAX
_Static_assert(sizeof(litert_tensor) == 112 && sizeof(litert_registration) == 88 &&
                   sizeof(litert_delegate) == 56 && offsetof(litert_context, threads) == 72 &&
                   offsetof(litert_context, release_subgraph) == 192,
               "the layouts are LiteRT's");
#endif
