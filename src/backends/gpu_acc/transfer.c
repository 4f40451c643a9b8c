/* Copying tensors between the host's memory and the device.
 *
 * A separate GPU reaches only pinned memory, so its driver copies through some, on one thread and
 * at a fraction of the bus's rate. Large tensors go through our own instead, a piece at a time on
 * several threads. */
#include "backends/gpu_acc/plan.h"

#include <stdatomic.h>
#include <string.h>

enum { PIECE = 1 << 20, MOST_STAGED = 32 * PIECE };

/* Below these sizes, waking the threads costs more than they save. */
static bool is_large(const gpu_transfer *t) {
  return t->size >= (size_t)(t->is_output ? 16 : 4) * PIECE;
}

ulna_status gpu_staging_reserve(gpu_device *d, const gpu_transfer *t) {
  struct gpu_staging *s = &d->staging;
  size_t size = MIN(t->size, MOST_STAGED);
  if (!d->pool || !is_large(t) || size <= s->size) return NULL;
  gpu_staging_release(d);
  TRY(gpu_pinned_create(d, size, NULL, &s->buffer, &s->bytes));
  s->size = size;
  return NULL;
}

void gpu_staging_release(gpu_device *d) {
  struct gpu_staging *s = &d->staging;
  if (s->size) gpu_pinned_release(d, s->buffer, s->bytes);
  *s = (struct gpu_staging){0};
}

/* As much of a transfer as the pinned memory holds. */
typedef struct load {
  const gpu_device *device;
  cl_command_queue queue;
  cl_mem buffer;
  gpu_transfer part;
  char *host, *pinned;
  _Atomic cl_int result;
} load;

static cl_int enqueue(const gpu_device *d, cl_command_queue queue, const gpu_transfer *t,
                      cl_mem buffer, void *host, bool waits) {
  return t->is_output ? d->cl.EnqueueReadBuffer(queue, buffer, waits, t->offset, t->size, host, 0,
                                                NULL, NULL)
                      : d->cl.EnqueueWriteBuffer(queue, buffer, waits, t->offset, t->size, host, 0,
                                                 NULL, NULL);
}

static gpu_transfer part_of(gpu_transfer t, size_t start, size_t most) {
  t.offset += (unsigned)start;
  t.size = MIN(t.size - start, most);
  return t;
}

/* A piece crosses the bus while others are being copied. */
static void move_piece(void *user, size_t number, int thread) {
  (void)thread;
  load *l = user;
  const gpu_device *d = l->device;
  size_t start = number * PIECE;
  gpu_transfer piece = part_of(l->part, start, PIECE);
  if (!piece.is_output) memcpy(l->pinned + start, l->host + start, piece.size);
  cl_int result = enqueue(d, l->queue, &piece, l->buffer, l->pinned + start, piece.is_output);
  if (result == CL_SUCCESS) result = d->cl.Flush(l->queue);
  if (result != CL_SUCCESS) l->result = result;
  else if (piece.is_output) memcpy(l->host + start, l->pinned + start, piece.size);
}

cl_int gpu_transfer_run(gpu_device *d, cl_command_queue queue, const gpu_transfer *t,
                        const gpu_route *r, bool waits) {
  const struct gpu_staging *s = &d->staging;
  if (!t->size) return CL_SUCCESS;
  if (r->buffer || !is_large(t) || !s->size)
    return enqueue(d, queue, t, r->memory, r->address, waits);
  cl_int result = CL_SUCCESS;
  thread_pool *pool = pool_enter(d->pool);
  for (size_t start = 0; start < t->size && result == CL_SUCCESS; start += s->size) {
    load l = {.device = d,
              .queue = queue,
              .buffer = r->memory,
              .part = part_of(*t, start, s->size),
              .host = r->address + start,
              .pinned = s->bytes};
    l.result = d->cl.Finish(queue); /* what is queued may still read the pinned memory */
    if (l.result == CL_SUCCESS) pool_for(pool, move_piece, &l, divide_up(l.part.size, PIECE));
    result = l.result;
  }
  pool_leave(pool);
  return result;
}
