/* What the CPU says of itself. On x86 that is the same under every system, and on Arm only the
 * system can tell. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The bits of cpu.h for the instructions that it has. */
uint32_t find_features(void);
/* A CORE_ID, or 0. */
uint32_t find_core_id(void);

/* Whether the system lets this process use AMX's tile registers. */
bool system_grants_amx(void);
