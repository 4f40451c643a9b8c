/* Reading and writing a .ulna file's header and table of blocks; see docs/format.md. */
#include "formats/ulna/container.h"

#include <inttypes.h>
#include <string.h>

#include "base/checksum.h"
#include "formats/formats.h"

#define NAME "\x89ULNA"
#define MAGIC NAME "\r\n\x1a"

enum { VERSION = 2, ALIGNMENT = 64, TAIL = 64 };
_Static_assert(ALIGNMENT % CACHE_LINE == 0 && TAIL >= SLACK, "blocks are used in place");

typedef struct table_entry {
  uint64_t size, sum;
} table_entry;

typedef struct header {
  char magic[8];
  uint64_t sum; /* of the rest, with the table */
  uint32_t version, block_count;
  uint64_t file_size;
  table_entry table[];
} header;

static size_t head_size(size_t blocks) { return sizeof(header) + blocks * sizeof(table_entry); }

static uint64_t head_sum(const void *head, size_t blocks) {
  size_t skipped = offsetof(header, version);
  return checksum((const char *)head + skipped, head_size(blocks) - skipped, 0);
}

/* ---- Reading ---- */

bool saved_recognizes(const uint8_t *bytes, size_t size) {
  return size >= strlen(NAME) && memcmp(bytes, NAME, strlen(NAME)) == 0;
}

static ulna_status read_header(const uint8_t *bytes, size_t size, header *h) {
  REQUIRE(size >= sizeof *h, "the file is cut short: it has only %zu bytes", size);
  memcpy(h, bytes, sizeof *h);
  REQUIRE(memcmp(h->magic, MAGIC, sizeof h->magic) == 0,
          "the file is damaged: its line ends were changed, as by a transfer in text mode");
  if (h->version < 1 || h->version > VERSION)
    return unsupported("the file has version %" PRIu32 " of the .ulna format, and this release of "
                       "Ulna reads versions 1 to %d",
                       h->version, VERSION);
  bool has_table = h->block_count <= (size - sizeof *h) / sizeof(table_entry);
  REQUIRE(!has_table || head_sum(bytes, h->block_count) == h->sum,
          "the file is damaged: its header does not match its checksum");
  REQUIRE(h->file_size <= size, "the file is cut short: it has %zu of its %" PRIu64 " bytes", size,
          h->file_size);
  REQUIRE(has_table && h->file_size >= TAIL, "the file is damaged: its header does not fit it");
  return NULL;
}

ulna_status container_open(const uint8_t *bytes, size_t size, region *scratch, container *c) {
  header h;
  TRY(read_header(bytes, size, &h));
  *c = (container){.scratch = scratch, .file = {bytes, (size_t)h.file_size}, .version = h.version};
  c->blocks.count = c->blocks.capacity = h.block_count;
  c->blocks.items = REGION_NEW(scratch, file_block, h.block_count);
  if (!c->blocks.items) return out_of_memory();
  size_t at = head_size(h.block_count), end = c->file.size - TAIL;
  for (size_t i = 0; i < h.block_count; i++) {
    table_entry entry;
    memcpy(&entry, bytes + head_size(i), sizeof entry);
    at = round_up(at, ALIGNMENT);
    REQUIRE(at <= end && entry.size <= end - at, "the file is damaged: block %zu lies outside it",
            i);
    c->blocks.items[i] =
        (file_block){.bytes = bytes + at, .size = (size_t)entry.size, .sum = entry.sum};
    at += (size_t)entry.size;
  }
  return NULL;
}

ulna_status container_find(const container *c, size_t index, file_block **block) {
  REQUIRE(index < c->blocks.count, "the file has no block %zu", index);
  *block = &c->blocks.items[index];
  return NULL;
}

static ulna_status compare_sum(const container *c, const file_block *block, uint64_t sum) {
  REQUIRE(sum == block->sum, "the file is damaged: block %td does not match its checksum",
          block - c->blocks.items);
  return NULL;
}

ulna_status container_check(const container *c, file_block *block) {
  if (block->is_checked || (c->trusts_data && block - c->blocks.items >= FIRST_DATA_BLOCK))
    return NULL;
  TRY(compare_sum(c, block, checksum(block->bytes, block->size, 0)));
  block->is_checked = true;
  return NULL;
}

ulna_status container_copy(const container *c, const file_block *block, void *to) {
  uint64_t sum = checksum_copy(to, block->bytes, block->size);
  if (c->is_mapped) (void)file_drop_pages(&c->file, block->bytes, block->size);
  return compare_sum(c, block, sum);
}

/* ---- Writing ---- */

bool container_add(container *c, const void *bytes, size_t size, uint64_t sum) {
  file_block *block = LIST_PUSH(c->scratch, &c->blocks);
  if (block) *block = (file_block){.bytes = bytes, .size = size, .sum = sum};
  return block;
}

static const char zeros[MAX(ALIGNMENT, TAIL)];

static ulna_status write_padded(const void *bytes, size_t size, ulna_writer *write, void *user) {
  if (size) TRY(write(user, bytes, size));
  return size % ALIGNMENT ? write(user, zeros, -size % ALIGNMENT) : NULL;
}

ulna_status container_write(const container *c, ulna_writer *write, void *user) {
  const file_block *blocks = c->blocks.items;
  size_t count = c->blocks.count;
  header *h = region_array(c->scratch, 1, head_size(count));
  if (!h) return out_of_memory();
  *h = (header){.version = VERSION,
                .block_count = (uint32_t)count,
                .file_size = round_up(head_size(count), ALIGNMENT) + TAIL};
  memcpy(h->magic, MAGIC, sizeof h->magic); /* NOLINT(bugprone-not-null-terminated-result) */
  for (size_t i = 0; i < count; i++) {
    h->table[i] = (table_entry){blocks[i].size, blocks[i].sum};
    h->file_size += round_up(blocks[i].size, ALIGNMENT);
  }
  h->sum = head_sum(h, count);
  TRY(write_padded(h, head_size(count), write, user));
  for (size_t i = 0; i < count; i++)
    TRY(write_padded(blocks[i].bytes, blocks[i].size, write, user));
  return write(user, zeros, TAIL);
}
