/* Planning: turns a partition's layers, with their shapes, into launches.
 *
 * A tensor on the device is a view: strides into a buffer. Movement layers mostly make new views,
 * and a kernel that cannot follow one asks for a dense copy. Running out of memory or past a limit
 * sticks in `failure`, so that the calls here need no checking. */
#pragma once

#include "backends/gpu_acc/kernels/args.h"
#include "backends/gpu_acc/programs.h"
#include "graph/network.h"

/* A partition, in the library's own terms. */
typedef struct gpu_partition {
  gpu_device *device;
  const ulna_partition *given;
  region region; /* holds the partition */
  layer *layers;
  cl_mem constants;
  cl_mem image;     /* an image of `constants`, if products read weights through one */
  size_t *resident; /* for each tensor: 1 + where it lies among the constants, or 0 */
  size_t *packed;   /* for each layer, the same of its packed weights */
} gpu_partition;

typedef struct gpu_view {
  bool exists;
  gpu_space space;
  gpu_storage storage;
  size_t base;    /* in the arena, a buffer's number; elsewhere a position in bytes */
  int64_t offset; /* in elements */
  ulna_shape shape;
  int64_t strides[ULNA_MAX_RANK];
} gpu_view;

enum { GPU_ARGS_WORDS = 240, GPU_ARGUMENT_BYTES = 1024 };

typedef struct gpu_launch {
  gpu_kernel kernel;
  union {
    unsigned words[GPU_ARGS_WORDS];
    gpu_append_args append;
    gpu_attention_args attention;
    gpu_block_gather_args block_gather;
    gpu_block_product_args block_product;
    gpu_block_round_args block_round;
    gpu_copy_args copy;
    gpu_detection_args detection;
    gpu_filter_args filter;
    gpu_gather_args gather;
    gpu_map_args map;
    gpu_normalize_args normalize;
    gpu_pack_args pack;
    gpu_product_args product;
    gpu_reduce_args reduce;
    gpu_resize_args resize;
    gpu_round_args round;
    gpu_softmax_args softmax;
  } args;
  bool pinned[GPU_ARGS_WORDS]; /* the words that a specialised build compiles in as constants */
  const gpu_chain *chain;      /* among the arguments, or NULL */
  char options[384];           /* macros */
  size_t group, groups, local_size;
  bool reads_image;
  size_t ports[GPU_MOST_PORTS], port_count; /* the transfers whose memory it takes as arguments */
  const struct gpu_problem *problem;        /* of a product, whose tile is chosen last */
  ulna_backend_step step;
  size_t number; /* in the plan, from 1 */
} gpu_launch;

/* An input or output, which a run moves between the caller's memory and the device. */
typedef struct gpu_transfer {
  gpu_space space;
  unsigned offset;
  size_t size;
  bool is_output;
  bool is_port; /* it has no place in the arena: kernels take its memory as an argument */
} gpu_transfer;

typedef enum gpu_purpose {
  FOR_PARTITION,
  FOR_PACKING, /* it runs once, so neither pinned memory nor ports would pay */
  FOR_LAYER,   /* a new one is made for each run, so it has no memory of its own */
} gpu_purpose;

/* A tensor's slice of a Concat's output, which its producer can write directly. */
typedef struct gpu_seat {
  bool exists;
  ulna_id whole;
  int64_t offset; /* in elements */
} gpu_seat;

typedef struct gpu_planner {
  const gpu_partition *partition;
  gpu_device *device;
  region region;
  ulna_status failure;
  int specialize;
  tensor *tensors;
  gpu_view *views;
  struct gpu_tensor_facts {
    int32_t reads;     /* by the partition's layers, plus one if it leaves */
    bool needs_floats; /* in float16 mode too: it leaves, or holds scores, which masks make huge */
    bool is_multiplied;
    gpu_seat seat;
    gpu_view *joined;     /* the memory that the tensors with seats in this one are written to */
    gpu_view *rounded[2]; /* in groups, for weights in blocks of bytes and of nibbles */
  } * facts;
  size_t next;  /* the first layer that has not been planned */
  size_t layer; /* the one that a profile shows new launches under */
  LIST(gpu_launch *) launches;
  LIST(size_t) buffers; /* the sizes of those in the arena */
  LIST(struct gpu_use {
    unsigned *offset; /* to which the buffer's position is added */
    unsigned *form;   /* of its place; NULL if the kernel takes the buffer to be in the arena */
    size_t buffer;
    gpu_launch *launch; /* the user is this or `transfer` */
    gpu_transfer *transfer;
  }) uses;
  LIST(struct gpu_table {
    const void *data;
    size_t offset;
    size_t size;
  }) tables;
  size_t tables_size;
  LIST(gpu_transfer *) inputs, outputs;
  gpu_purpose purpose;
  bool checks_data; /* a kernel may report a fault */
  gpu_launch spare; /* what gpu_launch_start returns when it is out of memory */
} gpu_planner;

void gpu_fail(gpu_planner *p, ulna_status status);
/* Zeroed memory that lasts while planning; NULL on failure. */
void *gpu_array(gpu_planner *p, size_t count, size_t size);

static inline layer_call gpu_call(const gpu_planner *p, const layer *l) {
  return (layer_call){.layer = l, .params = &l->params, .tensors = p->tensors};
}

/* ---- Memory ---- */

/* False for a type that kernels cannot load. Any 8 bytes are GPU_I64. */
bool gpu_storage_of(ulna_type type, gpu_storage *storage);
size_t gpu_storage_size(gpu_storage storage);
static inline bool gpu_storage_is_float(gpu_storage storage) { return storage <= GPU_BF16; }
/* The storage of a type that has one. */
gpu_storage gpu_own_storage(const tensor *t);

gpu_view gpu_dense_view(gpu_space space, size_t base, gpu_storage storage, const ulna_shape *shape);
gpu_view gpu_temporary(gpu_planner *p, gpu_storage storage, const ulna_shape *shape);
/* Puts bytes in the plan's tables, and returns where. They are read when planning ends. */
unsigned gpu_table(gpu_planner *p, const void *data, size_t size);
/* A dense view that the host fills before each run. */
gpu_view gpu_add_input(gpu_planner *p, gpu_storage storage, const ulna_shape *shape);
/* The same for memory that the planner has already, or for an output. */
void gpu_add_transfer(gpu_planner *p, const gpu_view *v, bool is_output);
/* Takes the inputs and outputs out of the arena, where their kernels can have them as ports. */
void gpu_choose_ports(gpu_planner *p);
/* How many ports fit among a kernel's arguments. */
size_t gpu_most_ports(gpu_kernel kernel);

/* ---- Launches ---- */

/* Never NULL. Launches run in the order in which they are pushed, not started. */
gpu_launch *gpu_launch_start(gpu_planner *p, gpu_kernel kernel);
void gpu_launch_push(gpu_planner *p, gpu_launch *l);
/* Sets the macros that gpu_define then adds to. */
void gpu_set_options(gpu_launch *l, const char *options);
void gpu_define(gpu_launch *l, const char *name, size_t value);
/* Lets a specialised build take this argument as a constant. */
#define GPU_PIN(l, field) gpu_pin(l, &(field), sizeof(field))
void gpu_pin(gpu_launch *l, const void *field, size_t size);

/* These fill in an argument of the launch, or a part of a table that it reads. */
void gpu_set_offset(gpu_planner *p, gpu_launch *l, unsigned *offset, const gpu_view *v);
void gpu_set_place(gpu_planner *p, gpu_launch *l, gpu_place *place, const gpu_view *v, bool quads);
/* Requires view_fits_walk(v). */
void gpu_set_walk(gpu_launch *l, gpu_walk *walk, const gpu_view *v);
/* `row` is the length of the rows that quads are cut from. */
void gpu_set_operand(gpu_planner *p, gpu_launch *l, gpu_operand *o, const gpu_view *v, size_t row);

gpu_divisor gpu_divisor_of(size_t value);
gpu_quads gpu_quads_of(size_t rows, size_t length);
/* What a kernel reports, for this layer, when its data is bad. */
unsigned gpu_fault_report(gpu_planner *p, const layer *l);
