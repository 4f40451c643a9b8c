/* The outside of a .ulna file: numbered blocks of bytes, each with a checksum. */
#pragma once

#include "base/os/file.h"
#include "base/status.h"
#include "ulna/network.h"

/* Numbers and constants are used where they lie. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, ".ulna files are little-endian");

/* The blocks that describe the two parts. The others hold constants and packed weights. */
enum { PORTABLE_BLOCK, PRECOMPILED_BLOCK, FIRST_DATA_BLOCK };

typedef struct file_block {
  const uint8_t *bytes;
  size_t size;
  uint64_t sum;
  bool is_checked;
} file_block;

/* In a file, each block starts a cache line, and SLACK bytes or more follow it. */
typedef struct container {
  region *scratch;
  LIST(file_block) blocks;
  file_view file;   /* that is read */
  uint32_t version; /* that it has */
  bool is_mapped;   /* so the pages of a block that was copied can be dropped */
  bool trusts_data; /* only the descriptions are checked against their sums */
} container;

/* Checks the header and the table of blocks. */
ULNA_MUST_CHECK ulna_status container_open(const uint8_t *bytes, size_t size, region *scratch,
                                           container *c);
/* Refuses a block that is missing. Its bytes are not checked yet. */
ULNA_MUST_CHECK ulna_status container_find(const container *c, size_t index, file_block **block);
/* Refuses a block that is damaged. */
ULNA_MUST_CHECK ulna_status container_check(const container *c, file_block *block);
/* The same, while it copies the block. */
ULNA_MUST_CHECK ulna_status container_copy(const container *c, const file_block *block, void *to);

/* Appends a block that borrows these bytes. False on failure. */
bool container_add(container *c, const void *bytes, size_t size, uint64_t sum);
ULNA_MUST_CHECK ulna_status container_write(const container *c, ulna_writer *write, void *user);
