/* Asking macOS about the CPU, its cores and their caches. */
#include "base/os/processor.h"

#include <sys/sysctl.h>
#undef MAX /* Ulna has its own */
#undef MIN

#include "base/os/aarch64.h"
#include "base/os/cores.h"
#include "base/sizes.h"

/* A number of 32 or 64 bits, or 0 if this release of macOS does not know the name. */
static size_t ask(const char *name) {
  uint64_t value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

#if defined(__aarch64__)
cpu_features find_features(void) {
  return aarch64_features((ask("hw.optional.arm.FEAT_FP16") ? CPU_NEON_FLOAT16 : 0) |
                          (ask("hw.optional.arm.FEAT_DotProd") ? CPU_NEON_DOT : 0) |
                          (ask("hw.optional.arm.FEAT_I8MM") ? CPU_NEON_I8MM : 0) |
                          (ask("hw.optional.arm.FEAT_SME2") ? CPU_SME2 : 0));
}

uint32_t find_core_id(void) { return CORE_ID(MAKER_APPLE, 0); }
#else
bool system_grants_amx(void) { return false; }
#endif

/* Level 0 is the performance cores, or all of them if they are alike. */
static size_t fast_cores(void) {
  size_t cores = ask("hw.perflevel0.logicalcpu");
  return cores ? cores : ask("hw.logicalcpu");
}

/* The efficiency cores are left to the system's own work, unless the caller asks for them. */
int available_cores(void) {
  int cores = (int)fast_cores();
  return MAX(cores, 1);
}

/* macOS does not rate its cores. An efficiency core is taken to need three times as long. */
double slowest_core_lag(int threads) {
  return ask("hw.nperflevels") > 1 && (size_t)threads > fast_cores() ? 2 : 0;
}

void find_caches(core_caches *caches) {
  core_caches found = {.level1 = ask("hw.perflevel0.l1dcachesize"),
                       .level2 = ask("hw.perflevel0.l2cachesize"),
                       .level2_sharers = ask("hw.perflevel0.cpusperl2")};
  size_t physical = ask("hw.physicalcpu"), logical = ask("hw.logicalcpu");
  if (!found.level1 || found.level2 < found.level1 || !found.level2_sharers || !physical) return;
  size_t threads_a_core = MAX(logical / physical, 1);
  found.level2_sharers = divide_up(found.level2_sharers, threads_a_core);
  *caches = found;
}
