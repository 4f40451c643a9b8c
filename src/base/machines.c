/* The table of machines. Only Zen 5's rates are measured. Arm's are estimates from each core's
 * optimisation guide, at the clock of its best-known board, whose caches the row also has. */
#include "base/cpu.h"
#include "base/sizes.h"

#define ARM(part) CORE_ID(MAKER_ARM, part)
#define CACHES(level1_kib, level2_kib, sharers)                                                    \
  .caches = {                                                                                      \
      .level1 = (level1_kib) << 10, .level2 = (level2_kib) << 10, .level2_sharers = (sharers)}
#define RATES(vector, scalar, near, far, remote, to_hand_off)                                      \
  .rates = {.vector_op = (vector),                                                                 \
            .scalar_op = (scalar),                                                                 \
            .near_byte = (near),                                                                   \
            .far_byte = (far),                                                                     \
            .remote_byte = (remote),                                                               \
            .handoff = (to_hand_off)}

#define ZEN5_RATES RATES(0.12, 0.057, 0.0055, 0.016, 0.051, 720)
#define A53_RATES RATES(0.8, 0.55, 0.2, 0.45, 0.3, 1500)
#define A55_RATES RATES(0.55, 0.4, 0.08, 0.2, 0.2, 1500)
#define A72_RATES RATES(0.6, 0.3, 0.1, 0.25, 0.15, 1200)
#define A76_RATES RATES(0.21, 0.15, 0.025, 0.08, 0.1, 1000)
#define V1_RATES RATES(0.1, 0.09, 0.02, 0.04, 0.1, 1000)

const machine machines[] = {
    {.name = "zen5",
     .id = CORE_ID(MAKER_AMD, 0x1a),
     CACHES(48, 1024, 1),
     ZEN5_RATES,
     .traits = CPU_SPARE_ADDERS},
    {.name = "zen",
     .id = CORE_ID(MAKER_AMD, 0),
     CACHES(32, 512, 1),
     ZEN5_RATES,
     .traits = CPU_SPARE_ADDERS},
    {.name = "cortex-a53", .id = ARM(0xd03), CACHES(32, 512, 4), A53_RATES},
    {.name = "cortex-a55", .id = ARM(0xd05), CACHES(32, 128, 1), A55_RATES},
    {.name = "cortex-a57", .id = ARM(0xd07), CACHES(32, 2048, 4), A72_RATES},
    {.name = "cortex-a72", .id = ARM(0xd08), CACHES(32, 1024, 4), A72_RATES},
    {.name = "cortex-a73", .id = ARM(0xd09), CACHES(64, 1024, 4), A72_RATES},
    {.name = "cortex-a76", .id = ARM(0xd0b), CACHES(64, 512, 1), A76_RATES},
    {.name = "cortex-a78", .id = ARM(0xd41), CACHES(32, 256, 1), A76_RATES},
    {.name = "neoverse-n1", .id = ARM(0xd0c), CACHES(64, 1024, 1), A76_RATES},
    {.name = "neoverse-n2", .id = ARM(0xd49), CACHES(64, 1024, 1), A76_RATES},
    {.name = "neoverse-v1", .id = ARM(0xd40), CACHES(64, 1024, 1), V1_RATES},
    {.name = "neoverse-v2", .id = ARM(0xd4f), CACHES(64, 1024, 1), V1_RATES},
    /* Like the V1, Apple's performance cores have four vector pipes. */
    {.name = "apple", .id = CORE_ID(MAKER_APPLE, 0), CACHES(128, 12288, 4), V1_RATES},
#if defined(__arm__)
    {.name = "other", CACHES(32, 512, 4), A53_RATES},
#elif defined(__aarch64__)
    {.name = "other", CACHES(32, 256, 1), A76_RATES},
#else
    {.name = "other", CACHES(32, 1024, 1), ZEN5_RATES},
#endif
};
const size_t machine_count = COUNT_OF(machines);

const machine *machine_of(uint32_t id) {
  const machine *m = machines;
  while (m->id && m->id != id && m->id != CORE_ID(id >> 16, 0)) m++;
  return m;
}
