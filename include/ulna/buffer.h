/* Memory for a model's inputs and outputs that its GPU reaches without a further copy.
 *
 * A buffer serves every model of the same runtime. Destroy it after its last run, and before that
 * runtime, or before the model if the runtime is private. */
#ifndef ULNA_BUFFER_H
#define ULNA_BUFFER_H

#include "ulna/ulna.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ulna_buffer ulna_buffer;

/* Allocates memory that the caller reads and writes between runs. It is pinned for a separate GPU,
 * shared with an integrated one, and ordinary memory for a model that runs on the CPU. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_buffer_create(const ulna_model *model, size_t size,
                                                        ulna_buffer **buffer);
ULNA_API void ulna_buffer_destroy(ulna_buffer *buffer);
/* The memory, which may also be bound like any other. NULL for a buffer that was imported. */
ULNA_API void *ulna_buffer_data(const ulna_buffer *buffer);

/* The cl_context that the model runs in, or NULL. It stays the runtime's. */
ULNA_API void *ulna_model_opencl_context(const ulna_model *model);
/* Takes a reference to a cl_mem of that context, for its first `size` bytes. Finish the commands
 * that use it before a run. The run has finished with it when it returns. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_buffer_import_opencl(const ulna_model *model,
                                                               void *memory, size_t size,
                                                               ulna_buffer **buffer);
/* The same for a DMA-buf, on a driver with cl_arm_import_memory_dma_buf. The file descriptor stays
 * the caller's, who keeps it open while the buffer lives. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_buffer_import_dma_buf(const ulna_model *model, int fd,
                                                                size_t size, ulna_buffer **buffer);

/* These bind the first `size` bytes of a buffer, as ulna_context_bind_input and
 * ulna_context_bind_output do. A buffer that was imported can be bound only to a port that no layer
 * on the CPU reads or writes, and not to both an input and an output. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_bind_input_buffer(ulna_context *context,
                                                                    size_t index,
                                                                    const ulna_buffer *buffer,
                                                                    size_t size);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_bind_output_buffer(ulna_context *context,
                                                                     size_t index,
                                                                     const ulna_buffer *buffer,
                                                                     size_t size);

#ifdef __cplusplus
}
#endif
#endif
