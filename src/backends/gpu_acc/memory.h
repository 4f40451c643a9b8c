/* Memory on the device: working memory, and the buffers that are made for the host. The caller of
 * each function holds the device's lock. */
#pragma once

#include "backends/gpu_acc/device.h"

/* `contents` may be NULL. */
ULNA_MUST_CHECK ulna_status gpu_memory_create(gpu_device *d, size_t size, void *contents,
                                              cl_mem *created);

ULNA_MUST_CHECK ulna_status gpu_arena_reserve(gpu_device *d, size_t size);
/* Spare memory for a plan's input or output of this number. */
ULNA_MUST_CHECK ulna_status gpu_spare_reserve(gpu_device *d, size_t number, size_t size,
                                              cl_mem *spare);
/* Makes `direct_tables` hold these bytes. A decoder's layers mostly have the same ones, and then it
 * does not wait for the device. */
ULNA_MUST_CHECK ulna_status gpu_direct_tables_set(gpu_device *d, const void *bytes, size_t size);
void gpu_working_memory_release(gpu_device *d);

/* Memory that the host can map, mapped. It is made of `own`, or else the driver allocates it. */
ULNA_MUST_CHECK ulna_status gpu_pinned_create(gpu_device *d, size_t size, void *own,
                                              cl_mem *created, char **bytes);
void gpu_pinned_release(gpu_device *d, cl_mem memory, void *bytes);

/* ---- Buffers ---- */

typedef struct gpu_buffer {
  struct gpu_buffer *next;
  ulna_memory kind;
  cl_mem memory;
  char *address;
  void *own; /* the host's memory that it is made of, or NULL */
  size_t size;
  bool is_lent; /* it is shared, and unmapped for the run in progress */
} gpu_buffer;

ULNA_MUST_CHECK ulna_status gpu_buffer_create(gpu_device *d, const ulna_buffer_request *request,
                                              void **address);
void gpu_buffer_release(gpu_device *d, void *address);
/* The buffer that an address lies in, or NULL. */
gpu_buffer *gpu_buffer_at(const gpu_device *d, const void *address);
