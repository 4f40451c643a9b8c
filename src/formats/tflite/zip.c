/* Listing the zip that follows a model with metadata, or that a bundle is. */
#include "formats/tflite/zip.h"

/* The sizes of a zip's records, and where their fields lie. */
enum { END_SIZE = 22, END_DIRECTORY_SIZE = 12, END_DIRECTORY = 16 };
enum {
  LISTING_SIZE = 46,
  LISTING_METHOD = 10,
  LISTING_DATA_SIZE = 20,
  LISTING_NAME_SIZE = 28,
  LISTING_HEADER = 42
};
enum { HEADER_SIZE = 30, HEADER_NAME_SIZE = 26 };

static bool has_bytes_at(flat_buffer *zip, uint64_t position, const void *wanted, size_t size) {
  const uint8_t *bytes = flat_range(zip, position, size);
  return bytes && flat_charge(zip, size) && !memcmp(bytes, wanted, size);
}

/* The writers leave no zip comment. */
zip_listing zip_open(flat_buffer *zip) {
  uint64_t end = zip->size - END_SIZE;
  if (zip->size < END_SIZE || !has_bytes_at(zip, end, "PK\5\6", 4)) return (zip_listing){zip};
  uint64_t first = end - flat_unsigned(zip, end + END_DIRECTORY_SIZE, 4);
  /* Positions count from the start of the file or of the zip, depending on the writer. */
  uint64_t origin = first - flat_unsigned(zip, end + END_DIRECTORY, 4);
  return (zip_listing){.zip = zip, .origin = origin, .next = first, .end = end};
}

static flat_vector span_at(flat_buffer *zip, uint64_t position, uint64_t size) {
  const uint8_t *bytes = flat_range(zip, position, size);
  return (flat_vector){zip, bytes, bytes ? (size_t)size : 0};
}

bool zip_next(zip_listing *l, zip_member *member) {
  flat_buffer *zip = l->zip;
  uint64_t at = l->next;
  if (at >= l->end || !has_bytes_at(zip, at, "PK\1\2", 4)) return false;
  uint64_t name_size = flat_unsigned(zip, at + LISTING_NAME_SIZE, 2),
           header = l->origin + flat_unsigned(zip, at + LISTING_HEADER, 4),
           data = header + HEADER_SIZE + flat_unsigned(zip, header + HEADER_NAME_SIZE, 2) +
                  flat_unsigned(zip, header + HEADER_NAME_SIZE + 2, 2);
  *member = (zip_member){.name = span_at(zip, at + LISTING_SIZE, name_size),
                         .data = span_at(zip, data, flat_unsigned(zip, at + LISTING_DATA_SIZE, 4)),
                         .is_compressed = flat_unsigned(zip, at + LISTING_METHOD, 2) != 0};
  l->next += LISTING_SIZE + name_size + flat_unsigned(zip, at + LISTING_NAME_SIZE + 2, 2) +
             flat_unsigned(zip, at + LISTING_NAME_SIZE + 4, 2);
  return flat_charge(zip, member->name.count) && !zip->fault;
}

flat_vector zip_find(flat_buffer *zip, flat_vector name) {
  zip_listing listing = zip_open(zip);
  for (zip_member m; zip_next(&listing, &m);)
    if (name.count && m.name.count == name.count && !m.is_compressed &&
        !memcmp(m.name.items, name.items, name.count) && flat_charge(zip, m.data.count))
      return m.data;
  return (flat_vector){0};
}
