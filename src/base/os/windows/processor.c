/* Asking Windows about the CPU, its cores and their caches. */
#include "base/os/processor.h"

#include <stdlib.h>

#include "base/os/aarch64.h"
#include "base/os/cores.h"
#include "base/os/windows/win32.h"
#include "base/sizes.h"

#if defined(__aarch64__)
/* Windows's numbers for these features, which older headers do not name. */
enum { HAS_DOTPROD = 43, HAS_I8MM = 66, HAS_FLOAT16 = 67 };

cpu_features find_features(void) {
  return aarch64_features((IsProcessorFeaturePresent(HAS_FLOAT16) ? CPU_NEON_FLOAT16 : 0) |
                          (IsProcessorFeaturePresent(HAS_DOTPROD) ? CPU_NEON_DOT : 0) |
                          (IsProcessorFeaturePresent(HAS_I8MM) ? CPU_NEON_I8MM : 0));
}

/* The registry holds the first core's MIDR. */
uint32_t find_core_id(void) {
  uint64_t midr = 0;
  (void)RegGetValueW(HKEY_LOCAL_MACHINE, L"HARDWARE\\DESCRIPTION\\System\\CentralProcessor\\0",
                     L"CP 4000", RRF_RT_REG_QWORD, NULL, &midr, &(DWORD){sizeof midr});
  return core_id_of_midr(midr);
}
#else
/* A thread gets room for the tiles when it first uses them. */
bool system_grants_amx(void) {
  enum { TILE_CONFIGURATION_AND_DATA = 3 << 17 };
  return (GetEnabledXStateFeatures() & TILE_CONFIGURATION_AND_DATA) == TILE_CONFIGURATION_AND_DATA;
}
#endif

/* Those of one processor group, which has at most 64. */
int available_cores(void) {
  DWORD_PTR allowed, all;
  if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all)) return 1;
  /* The masks are empty once the process has threads in several groups. */
  return allowed ? __builtin_popcountll(allowed) : (int)GetActiveProcessorCount(0);
}

/* Windows ranks its cores, but does not say how far apart they are. */
double slowest_core_lag(int threads) {
  (void)threads;
  return 0;
}

void find_caches(core_caches *caches) {
  DWORD size = 0;
  GetLogicalProcessorInformation(NULL, &size);
  SYSTEM_LOGICAL_PROCESSOR_INFORMATION *entries = malloc(size);
  if (!entries || !GetLogicalProcessorInformation(entries, &size)) size = 0;
  core_caches found = {0};
  size_t threads_a_core = 1;
  for (size_t i = 0; i < size / sizeof *entries; i++) {
    if (!(entries[i].ProcessorMask & 1)) continue;
    size_t threads = (size_t)__builtin_popcountll(entries[i].ProcessorMask);
    const CACHE_DESCRIPTOR *cache = &entries[i].Cache;
    if (entries[i].Relationship == RelationProcessorCore) threads_a_core = threads;
    if (entries[i].Relationship != RelationCache || cache->Type == CacheInstruction) continue;
    if (cache->Level == 1) found.level1 = cache->Size;
    if (cache->Level == 2) found.level2 = cache->Size, found.level2_sharers = threads;
  }
  free(entries);
  if (!found.level1 || found.level2 < found.level1) return;
  found.level2_sharers = divide_up(found.level2_sharers, threads_a_core);
  *caches = found;
}
