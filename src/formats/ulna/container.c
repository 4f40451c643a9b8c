/* Reading and writing a .ulna file's header and table of blocks; see docs/format.md. */
#include "formats/ulna/container.h"

#include <inttypes.h>
#include <string.h>

#include "base/checksum.h"
#include "formats/formats.h"

#define NAME "\x89ULNA"
#define MAGIC NAME "\r\n\x1a"

enum { VERSION = 1, ALIGNMENT = 64, TAIL = 64 };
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
  if (h->version != VERSION)
    return unsupported("the file has version %" PRIu32 " of the .ulna format, and this release of "
                       "Ulna reads version %d",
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
  *c = (container){scratch,
                   {REGION_NEW(scratch, file_block, h.block_count), h.block_count, h.block_count},
                   bytes,
                   (size_t)h.file_size};
  if (!c->blocks.items) return out_of_memory();
  size_t at = head_size(h.block_count), end = c->size - TAIL;
  for (size_t i = 0; i < h.block_count; i++) {
    table_entry entry;
    memcpy(&entry, bytes + head_size(i), sizeof entry);
    at = round_up(at, ALIGNMENT);
    REQUIRE(at <= end && entry.size <= end - at, "the file is damaged: block %zu lies outside it",
            i);
    c->blocks.items[i] = (file_block){bytes + at, (size_t)entry.size, entry.sum};
    at += (size_t)entry.size;
  }
  return NULL;
}

ulna_status container_get(container *c, size_t index, file_block *block) {
  REQUIRE(index < c->blocks.count, "the file has no block %zu", index);
  file_block *b = &c->blocks.items[index];
  bool is_trusted = b->is_checked || (c->trusts_data && index >= FIRST_DATA_BLOCK);
  REQUIRE(is_trusted || checksum(b->bytes, b->size, 0) == b->sum,
          "the file is damaged: block %zu does not match its checksum", index);
  b->is_checked = true;
  *block = *b;
  return NULL;
}

/* ---- Writing ---- */

bool container_add(container *c, const void *bytes, size_t size, uint64_t sum) {
  file_block *block = LIST_PUSH(c->scratch, &c->blocks);
  if (block) *block = (file_block){bytes, size, sum};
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
  *h = (header){MAGIC, 0, VERSION, (uint32_t)count, round_up(head_size(count), ALIGNMENT) + TAIL};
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
