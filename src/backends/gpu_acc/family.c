/* The table of families. NVIDIA's row is measured, and the other GPUs' rows follow their makers'
 * programming guides. */
#include "backends/gpu_acc/family.h"

#include <string.h>

#include "base/sizes.h"

#define ITEMS(first, last) ((2U << (last)) - (1U << (first)))
#define DIRECT ITEMS(ITEM_DIRECT_1X4, ITEM_DIRECT_4X4)
#define SHARED_UP_TO(last) ITEMS(ITEM_SHARED_2X2, last)

static const gpu_family families[] = {
    {"nvidia", {"NVIDIA"}, .items = SHARED_UP_TO(ITEM_LAST_TENSOR), .group = 256},
    {"amd",
     {"AMD", "Advanced Micro"},
     .items = SHARED_UP_TO(ITEM_SHARED_8X8) | DIRECT,
     .group = 256,
     .busy_items = 512,
     .wraps_memory = true},
    /* A compute unit is one EU, with seven threads of 4 KiB of registers. 8x8 sums spill. */
    {"intel",
     {"Intel"},
     .items = SHARED_UP_TO(ITEM_SHARED_4X4) | DIRECT,
     .group = 128,
     .busy_items = 56,
     .wraps_memory = true},
    /* Its local memory is global memory, and a work-item has at most 64 registers. */
    {"mali", {"Mali", "Immortalis"}, .items = DIRECT, .group = 64, .busy_items = 256},
    {"adreno",
     {"Adreno", "QUALCOMM", "Qualcomm"},
     .items = SHARED_UP_TO(ITEM_SHARED_2X2) | DIRECT,
     .group = 128,
     .busy_items = 1024,
     .reads_images = true},
    {"generic", .items = SHARED_UP_TO(ITEM_SHARED_2X2) | DIRECT, .group = 128, .busy_items = 256},
    /* One program serves every shape, since building it takes longer than most runs. */
    {"cpu", .items = SHARED_UP_TO(ITEM_SHARED_2X2), .group = 256, .wraps_memory = true},
};
enum { GENERIC = COUNT_OF(families) - 2, CPU };

const gpu_family *gpu_family_of(const char *label, bool is_gpu) {
  for (const gpu_family *f = families; is_gpu && f < families + GENERIC; f++)
    for (size_t i = 0; i < COUNT_OF(f->marks) && f->marks[i]; i++)
      if (strstr(label, f->marks[i])) return f;
  return &families[is_gpu ? GENERIC : CPU];
}

ulna_status gpu_family_named(const char *name, const gpu_family **found) {
  for (*found = families; *found < families + COUNT_OF(families); ++*found)
    if (strcmp(name, (*found)->name) == 0) return NULL;
  return bad_argument("it takes nvidia, amd, intel, mali, adreno, generic or cpu");
}
