/* Families of devices, and what suits each. */
#pragma once

#include "base/status.h"

/* The register tile of one work-item of a GEMM, as M by N. Saved tuning results refer to these by
 * number. */
typedef enum gpu_item {
  /* The work-group reduces its accumulators through local memory, which allows split-K and a fused
     depthwise convolution or pool. */
  ITEM_SHARED_2X2,
  ITEM_SHARED_4X4,
  ITEM_SHARED_8X8,
  ITEM_FIRST_TENSOR, /* tiles of a whole warp, which uses tensor instructions */
  ITEM_LAST_TENSOR = ITEM_FIRST_TENSOR + 8,
  /* Each work-item runs the epilogue on its own accumulators, with no local memory or barrier. */
  ITEM_DIRECT_1X4,
  ITEM_DIRECT_2X4,
  ITEM_DIRECT_4X4,
  ITEM_COUNT
} gpu_item;

typedef struct gpu_family {
  const char *name;
  const char *marks[3]; /* one of these is in the name or the vendor of each of its GPUs */
  unsigned items;       /* a bit for each gpu_item that its products may use */
  size_t group;         /* the most work-items in a group */
  /* How many work-items keep a compute unit busy, for the cost model that counts instructions. 0
   * selects the cost model that is fitted to an H100 instead. */
  size_t busy_items;
  bool reads_images; /* weights load faster through the texture cache */
  bool wraps_memory; /* if it shares the host's memory, CL_MEM_USE_HOST_PTR makes no copy */
} gpu_family;

/* `label` holds the device's name and vendor. */
const gpu_family *gpu_family_of(const char *label, bool is_gpu);
ULNA_MUST_CHECK ulna_status gpu_family_named(const char *name, const gpu_family **found);

static inline bool gpu_family_has(const gpu_family *f, gpu_item item) {
  return f->items >> item & 1;
}
