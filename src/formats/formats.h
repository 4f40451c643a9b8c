/* The readers of model files. Each fills in a fresh module, whose constants point into `bytes`. */
#pragma once

#include "graph/network.h"

typedef struct model_source {
  const uint8_t *bytes;
  size_t size;
  const char *path; /* NULL for bytes in memory */
  /* Whether the user registered a custom operator of this name. */
  bool (*has_custom_operator)(const ulna_runtime *runtime, const char *name);
  const char *const *overridden; /* as in ulna_options */
  /* Memory that stands in for an ONNX model's external files, whose names are indices into it. */
  const file_view *lent;
  size_t lent_count;
} model_source;

/* Reads whichever format the content shows, or says what the file is instead. */
ULNA_MUST_CHECK ulna_status format_read(const model_source *source, module *m);

/* Notes the pixel scaling of each signature's first input, where the metadata's keys or the first
 * layers show it. */
ULNA_MUST_CHECK ulna_status format_note_scaling(module *m);

/* Layers may rely on a bool being 0 or 1. */
ULNA_MUST_CHECK ulna_status format_check_bools(const tensor *constant);

bool saved_recognizes(const uint8_t *bytes, size_t size);
/* Reads the portable part of a .ulna file. */
ULNA_MUST_CHECK ulna_status saved_read(const model_source *source, module *m);

bool tflite_recognizes(const uint8_t *bytes, size_t size);
ULNA_MUST_CHECK ulna_status tflite_read(const model_source *source, module *m);

bool bundle_recognizes(const uint8_t *bytes, size_t size);
ULNA_MUST_CHECK ulna_status bundle_read(const model_source *source, module *m);

bool onnx_recognizes(const uint8_t *bytes, size_t size);
ULNA_MUST_CHECK ulna_status onnx_read(const model_source *source, module *m);
