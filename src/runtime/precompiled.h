/* Making a model from the precompiled part of a .ulna file. */
#pragma once

#include "runtime/model.h"

/* Names the build, CPU level and options that a model is compiled for. NULL on failure. */
const char *model_target(const ulna_model *model, region *r);

/* Fills a fresh model and sets `is_precompiled`, if the file has a part that fits. Otherwise, even
 * if the file is malformed, it leaves the model as it was. `path` is NULL for bytes in memory. */
ULNA_MUST_CHECK ulna_status model_load_precompiled(ulna_model *model, const char *path,
                                                   const mapped_file *file, region *scratch);
