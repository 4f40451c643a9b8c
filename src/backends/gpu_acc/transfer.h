/* Moving tensors between the caller's memory and the device. */
#pragma once

#include "backends/gpu_acc/planner.h"

/* Pins memory for the transfer, if that will speed it up. */
ULNA_MUST_CHECK ulna_status gpu_staging_reserve(gpu_device *d, const gpu_transfer *t);
void gpu_staging_release(gpu_device *d);

/* Copies between `host` and the transfer's part of `buffer`. It may last until the queue is
 * finished, unless `waits`. */
cl_int gpu_transfer_run(gpu_device *d, cl_command_queue queue, const gpu_transfer *t, cl_mem buffer,
                        void *host, bool waits);
