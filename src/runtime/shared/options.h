/* Reading the option structs of a program that may have been compiled with older headers. */
#pragma once

#include "ulna/network.h"

typedef enum options_struct {
  RUNTIME_OPTIONS,
  MODEL_OPTIONS,
  SAVE_OPTIONS,
  QUEUE_OPTIONS,
  FRAME_OPTIONS,
  QUANTIZE_OPTIONS,
} options_struct;

/* Copies the fields that `version` has into `options`, which starts zeroed. `given` may be NULL. */
ULNA_MUST_CHECK ulna_status options_read(options_struct which, int version, const void *given,
                                         void *options);
