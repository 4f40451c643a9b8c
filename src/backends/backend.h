/* A backend: which layers it can run, and how it compiles and plans a run of them. */
#pragma once

#include "backends/schedule.h"
#include "base/cpu.h"
#include "base/pool.h"

/* Layers that follow each other in a network and run on one backend. No shape within a partition
 * depends on data that it computes. Its layers are neither BY_RUNTIME nor computed while
 * planning. */
typedef struct partition {
  const network *network;
  size_t first, end; /* of the network's layers */
  /* For each tensor: how often any layer reads its data, plus one if it is an output of the
   * network. A tensor whose readers are all fused with its maker need never be stored. */
  const int32_t *readers;
} partition;

/* Memory for packed weights, aligned and with SLACK, which a .ulna file may save and supply. Anyone
 * may have written that file, so it is for values alone: no pointer, size or index. */
typedef struct packed_buffer {
  char *bytes;
  size_t size;
  bool filled; /* it holds the packed weights already, and is read-only */
} packed_buffer;

enum { MEMO_OF_FILTER, MEMO_OF_BLOCKS, MEMO_SLOTS };

typedef struct compile_request {
  const struct backend *backend;
  partition partition;
  region *region; /* lives as long as the model */
  /* The network's tensors with the shapes that the declared inputs give, which may still be open.
   * They are a hint: what is compiled serves any shape. Constants may be misaligned and lack
   * SLACK. */
  const tensor *hints;
  const cpu_info *cpu;
  bool float16;      /* float32 layers may compute in float16 */
  thread_pool *pool; /* entered, or NULL */
  /* Tells the runtime that one read of this constant was packed and will not be repeated. When no
   * reader is left its data goes away, and plans see the tensor without data. */
  void (*consumed)(void *user, ulna_id constant);
  /* The same, for a read that only fills buffers, so that a file which has them may leave the
   * constant out. Its data is then junk. */
  ulna_status (*replaced)(void *user, ulna_id constant);
  /* Says that the first `size` bytes of a constant are packed, so that their pages may go early. */
  void (*passed)(void *user, ulna_id constant, size_t size);
  /* MEMO_SLOTS slots for the backend's own use, one for each type of note that it keeps. They start
   * as NULL, and all of the model's constants with this one's data have the same slots. */
  const void **(*memo)(void *user, ulna_id constant);
  /* Hands out the next buffer. `layout` is a checksum of whatever arranges its bytes and might
   * differ between two loads of one network; a file's buffers are used only if all agree. */
  ulna_status (*buffer)(void *user, size_t size, uint64_t layout, packed_buffer *buffer);
  void *user;
  const void *earlier; /* what this backend compiled for the network's last partition, or NULL */
  const void **memos;  /* the backend's own to set: a slot for each tensor, while it compiles */
} compile_request;

/* What a backend gets to run an UNPLANNED layer. */
typedef struct direct_request {
  const struct backend *backend;
  const cpu_info *cpu;
  thread_pool *pool;
  step *described;
  bool is_timed; /* so the work must be done when the call returns */
} direct_request;

typedef struct backend {
  const char *name;
  const char *(*describe)(const cpu_info *cpu);
  /* NULL if it runs this layer for every shape that the layer takes; otherwise the reason why
   * not. */
  const char *(*declines)(const struct backend *self, const layer_call *call);
  /* The 8-bit type that it computes in, or ULNA_TYPE_UNSET. It takes both. May be NULL. */
  ulna_type (*byte_type)(const cpu_info *cpu);
  /* What stands in for it under the float16 option. May be NULL. */
  const struct backend *(*in_halves)(const cpu_info *cpu);
  bool computes_halves; /* it is quicker on float16 tensors, whose arithmetic it rounds as such */
  /* About how many bytes it packs a layer's second input into, if that is constant. May be NULL. */
  size_t (*packed_size)(const layer_call *call);
  /* Packs weights. May be NULL. */
  ulna_status (*compile)(const compile_request *request, void **compiled);
  /* Appends the partition's steps. All its shapes are known. Many threads may plan at once. */
  ulna_status (*plan)(const partition *p, const void *compiled, schedule *s);
  /* Runs an UNPLANNED layer, once `direct_scratch`, if there is one, has given its scratch size
   * from its shapes. A backend without `run_directly` is not offered such layers. */
  size_t (*direct_scratch)(const layer_call *call, const cpu_info *cpu, int threads);
  ulna_status (*run_directly)(layer_call *call, const direct_request *request);
  bool is_remote;   /* entering it costs so much that its layers should follow each other */
  bool has_buffers; /* it is remote, and tensors can stay there: see plugin.h */
} backend;

extern const backend cpu_ref_backend, cpu_acc_backend;
