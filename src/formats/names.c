/* Open addressing with linear probing, at most half full. */
#include "formats/names.h"

#include <string.h>

#include "base/checksum.h"
#include "base/status.h"

struct name_entry {
  const char *name;
  const void *item;
};

static struct name_entry *slot_for(const name_table *table, const char *name) {
  for (size_t i = (size_t)checksum(name, strlen(name), 0);; i++) {
    struct name_entry *entry = &table->entries[i & (table->capacity - 1)];
    if (!entry->name || strcmp(entry->name, name) == 0) return entry;
  }
}

void *name_find(const name_table *table, const char *name) {
  return table->count ? (void *)slot_for(table, name)->item : NULL;
}

static ulna_status grow(name_table *table) {
  name_table larger = *table;
  larger.capacity = MAX(4 * table->capacity, 16);
  larger.entries = REGION_NEW(table->region, struct name_entry, larger.capacity);
  if (!larger.entries) return out_of_memory();
  for (size_t i = 0; i < table->capacity; i++)
    if (table->entries[i].name) *slot_for(&larger, table->entries[i].name) = table->entries[i];
  *table = larger;
  return NULL;
}

ulna_status name_put(name_table *table, const char *name, const void *item) {
  if (2 * table->count >= table->capacity) TRY(grow(table));
  struct name_entry *entry = slot_for(table, name);
  table->count += !entry->name;
  *entry = (struct name_entry){name, item};
  return NULL;
}
