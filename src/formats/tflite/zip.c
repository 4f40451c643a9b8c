/* Finding a member of the zip that follows a model with metadata. */
#include "formats/tflite/reader.h"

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

/* The writer leaves no zip comment. */
flat_vector tflite_zip_member(flat_buffer *zip, flat_vector name) {
  uint64_t end = zip->size - END_SIZE;
  if (zip->size < END_SIZE || !has_bytes_at(zip, end, "PK\5\6", 4)) return (flat_vector){0};
  uint64_t listing = end - flat_unsigned(zip, end + END_DIRECTORY_SIZE, 4);
  /* Positions count from the start of the file or of the zip, depending on the writer. */
  uint64_t start = listing - flat_unsigned(zip, end + END_DIRECTORY, 4);
  while (listing < end && has_bytes_at(zip, listing, "PK\1\2", 4)) {
    uint64_t name_size = flat_unsigned(zip, listing + LISTING_NAME_SIZE, 2);
    if (name_size == name.count && !flat_unsigned(zip, listing + LISTING_METHOD, 2) &&
        has_bytes_at(zip, listing + LISTING_SIZE, name.items, name.count)) {
      uint64_t header = start + flat_unsigned(zip, listing + LISTING_HEADER, 4);
      uint64_t data = header + HEADER_SIZE + flat_unsigned(zip, header + HEADER_NAME_SIZE, 2) +
                      flat_unsigned(zip, header + HEADER_NAME_SIZE + 2, 2);
      size_t size = (size_t)flat_unsigned(zip, listing + LISTING_DATA_SIZE, 4);
      const uint8_t *bytes = flat_range(zip, data, size);
      if (bytes && flat_charge(zip, size) && !zip->fault) return (flat_vector){zip, bytes, size};
    }
    listing += LISTING_SIZE + name_size + flat_unsigned(zip, listing + LISTING_NAME_SIZE + 2, 2) +
               flat_unsigned(zip, listing + LISTING_NAME_SIZE + 4, 2);
  }
  return (flat_vector){0};
}
