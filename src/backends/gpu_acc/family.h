/* Families of devices, and what suits each. */
#pragma once

#include "base/status.h"

/* What one work-item of a product sums: rows by columns. Tuning results name these by number. */
typedef enum gpu_item {
  /* The group's sums meet in local memory, so it can split K, and run a filter over its tile. */
  ITEM_SHARED_2X2,
  ITEM_SHARED_4X4,
  ITEM_SHARED_8X8,
  ITEM_FIRST_TENSOR, /* these are a warp's, with tensor instructions */
  ITEM_LAST_TENSOR = ITEM_FIRST_TENSOR + 8,
  /* Each item finishes its own sums, with no local memory and no barrier. */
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
  /* How many work-items keep a compute unit busy. 0 chooses the model that is fitted to an H100. */
  size_t busy_items;
  bool reads_images; /* its texture cache is the quicker way to weights */
  bool wraps_memory; /* if it shares the host's memory, CL_MEM_USE_HOST_PTR makes no copy */
} gpu_family;

/* `label` holds the device's name and vendor. */
const gpu_family *gpu_family_of(const char *label, bool is_gpu);
ULNA_MUST_CHECK ulna_status gpu_family_named(const char *name, const gpu_family **found);

static inline bool gpu_family_has(const gpu_family *f, gpu_item item) {
  return f->items >> item & 1;
}
