/* A fast checksum, against accidents and not against forgers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* XXH64. A checksum that is given as the next one's seed chains them. */
uint64_t checksum(const void *bytes, size_t size, uint64_t seed);
