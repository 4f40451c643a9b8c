/* Mends the checksums of an edited .ulna file, as a forger would, so that the edit reaches the
 * reader. It follows docs/format.md and shares no code with the library but the checksum. */
#pragma once

#include <string.h>

#include "base/checksum.h"
#include "base/sizes.h"

static inline void reseal(uint8_t *file, size_t size) {
  enum { SUM = 8, SUMMED = 16, COUNT = 20, TABLE = 32, ENTRY = 16, ALIGNMENT = 64 };
  uint32_t count;
  if (size < TABLE) return;
  memcpy(&count, file + COUNT, sizeof count);
  if (count > (size - TABLE) / ENTRY) return;
  size_t table_end = TABLE + (size_t)count * ENTRY, at = table_end;
  for (uint8_t *entry = file + TABLE; entry < file + table_end; entry += ENTRY) {
    uint64_t length;
    memcpy(&length, entry, sizeof length);
    at = round_up(at, ALIGNMENT);
    if (at > size || length > size - at) break;
    memcpy(entry + sizeof length, &(uint64_t){checksum(file + at, (size_t)length, 0)}, 8);
    at += (size_t)length;
  }
  memcpy(file + SUM, &(uint64_t){checksum(file + SUMMED, table_end - SUMMED, 0)}, 8);
}
