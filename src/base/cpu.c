/* Matching the CPU with a level and a row of the table of machines. */
#include "base/cpu.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/processor.h"
#include "base/sizes.h"
#include "base/status.h"

/* Each level needs the feature that it adds, and those that it `builds_on`. */
static const struct level {
  const char *name;
  cpu_features adds, builds_on;
} levels[] = {
#if !defined(ULNA_WITHOUT_PORTABLE)
    {"portable"},
#endif
#if defined(__x86_64__)
    {"avx2", CPU_AVX2},
    {"avxvnni", CPU_AVX_VNNI},
    {"avx512", CPU_AVX512},
    {"avx512vbmi", CPU_AVX512_VBMI},
    {"zen4", CPU_SPARE_ADDERS, CPU_AVX512_VBMI},
    {"amx", CPU_AMX},
#elif defined(__aarch64__)
    {"neon", CPU_NEON},
    {"dotprod", CPU_NEON_DOT},
    {"i8mm", CPU_NEON_I8MM},
    {"sme2", CPU_SME2},
#elif defined(__ARM_FP)
    {"neon", CPU_NEON},
#endif
};

static ulna_status find_core(machine *core) {
  const char *name = getenv("ULNA_CORE");
  if (!name || !*name) name = machine_of(find_core_id())->name;
  for (const machine *m = machines; m < machines + machine_count; m++) {
    if (strcmp(name, m->name) != 0) continue;
    *core = *m;
    if (m->id == CORE_ID(m->id >> 16, 0)) find_caches(&core->caches);
    return NULL;
  }
  return bad_argument("ULNA_CORE is '%s', which is not a core that Ulna knows, such as '%s'", name,
                      machines[0].name);
}

const char *cpu_level_name(size_t index) {
  return index < COUNT_OF(levels) ? levels[index].name : NULL;
}

ulna_status cpu_detect(cpu_info *cpu) {
  TRY(find_core(&cpu->core));
  cpu->features = find_features() | cpu->core.traits;
  const struct level *level = levels + COUNT_OF(levels) - 1, *highest = level;
  for (const char *cap = getenv("ULNA_MAX_ISA"); cap && *cap && strcmp(cap, level->name) != 0;) {
    if (level == levels)
      return bad_argument("ULNA_MAX_ISA is '%s', which is not a level from '%s' to '%s'", cap,
                          levels[0].name, highest->name);
    cpu->features &= ~level->adds;
    level--;
  }
  while (!cpu_has(cpu, level->adds | level->builds_on)) level--;
  if (!level->adds) cpu->features = 0;
  cpu->level = level->name;
  return NULL;
}
