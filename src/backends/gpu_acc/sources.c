/* The kernels' sources, which the plug-in holds as text. */
#include "backends/gpu_acc/sources.h"

#include "backends/gpu_acc/kernels/args.h"

/* The build writes this file. It has a string NAME_source for each file in kernels/. */
#include "kernel_sources.def"

enum { SHARED_SOURCES = 2, OWN_SOURCES = GPU_MOST_SOURCES - SHARED_SOURCES };

#define PRODUCT_SOURCES                                                                            \
  chain_source, window_source, dot_source, multiply_source, tile_source, sum_source, finish_source

#define ROW(name, ...) #name, sizeof(gpu_##name##_args), .sources = {__VA_ARGS__ name##_source }
static const struct {
  const char *name;
  size_t args_size;
  const char *sources[OWN_SOURCES];
} kernels[] = {
    [KERNEL_APPEND] = {ROW(append, matrices_source, )},
    [KERNEL_ATTENTION] = {ROW(attention, matrices_source, masking_source, )},
    [KERNEL_BLOCK_GATHER] = {ROW(block_gather, chain_source, blocks_source, )},
    [KERNEL_BLOCK_PRODUCT] = {ROW(block_product, chain_source, lines_source, dot_source,
                                  blocks_source, )},
    [KERNEL_BLOCK_ROUND] = {ROW(block_round, )},
    [KERNEL_COPY] = {ROW(copy, move_source, )},
    [KERNEL_DETECTION] = {ROW(detection, )},
    [KERNEL_DIRECT_PRODUCT] = {"product",
                               sizeof(gpu_product_args),
                               {PRODUCT_SOURCES, direct_source}},
    [KERNEL_FILTER] = {ROW(filter, chain_source, window_source, )},
    [KERNEL_GATHER] = {ROW(gather, move_source, )},
    [KERNEL_MAP] = {ROW(map, chain_source, )},
    [KERNEL_NORMALIZE] = {ROW(normalize, chain_source, lines_source, )},
    [KERNEL_PACK] = {ROW(pack, lines_source, )},
    [KERNEL_PROBE] = {"probe", sizeof(int), {dot_source, multiply_source, probe_source}},
    [KERNEL_PRODUCT] = {ROW(product, PRODUCT_SOURCES, )},
    [KERNEL_REDUCE] = {ROW(reduce, chain_source, lines_source, )},
    [KERNEL_RESIZE] = {ROW(resize, chain_source, )},
    [KERNEL_ROUND] = {ROW(round, chain_source, lines_source, )},
    [KERNEL_SOFTMAX] = {ROW(softmax, chain_source, lines_source, )},
    [KERNEL_WARP_ATTENTION] = {"attention",
                               sizeof(gpu_attention_args),
                               {matrices_source, masking_source, multiply_source,
                                warp_attention_source}},
};

const char *gpu_kernel_name(gpu_kernel kernel) { return kernels[kernel].name; }
size_t gpu_kernel_args_size(gpu_kernel kernel) { return kernels[kernel].args_size; }

size_t gpu_kernel_sources(gpu_kernel kernel, const char *sources[GPU_MOST_SOURCES]) {
  size_t count = 0;
  sources[count++] = args_source;
  sources[count++] = common_source;
  for (size_t i = 0; i < OWN_SOURCES && kernels[kernel].sources[i]; i++)
    sources[count++] = kernels[kernel].sources[i];
  return count;
}
