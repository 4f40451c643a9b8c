/* A MediaPipe task bundle: a zip of TFLite models, each of which becomes a signature. */
#include "formats/tflite/reader.h"
#include "formats/tflite/zip.h"

enum { MOST_BUNDLE_NESTING = 2 };

static bool has_suffix(flat_vector name, const char *suffix) {
  size_t size = strlen(suffix);
  return name.count > size && !memcmp(name.items + name.count - size, suffix, size);
}

static bool is_model(const zip_member *member) { return has_suffix(member->name, ".tflite"); }

static bool holds_models(const zip_member *member) {
  return is_model(member) || has_suffix(member->name, ".task");
}

/* MediaPipe may put up to two bytes in front of the zip, to align its members. */
bool bundle_recognizes(const uint8_t *bytes, size_t size) {
  if (!find_bytes(bytes, MIN(size, 6), "PK\3\4", 4)) return false;
  flat_buffer zip = flat_open(bytes, size);
  zip_listing listing = zip_open(&zip);
  for (zip_member member; zip_next(&listing, &member);)
    if (holds_models(&member)) return true;
  return false;
}

static ulna_status read_model(const model_source *source, flat_vector file_name, module *m,
                              size_t *count) {
  REQUIRE(tflite_recognizes(source->bytes, source->size), "this is not a TFLite model");
  size_t first = *count ? m->signatures.count : 0;
  TRY(tflite_read_more(source, m, (*count)++ > 0));
  int stem = (int)(file_name.count - strlen(".tflite"));
  for (signature *s = m->signatures.items + first; s < LIST_END(&m->signatures); s++) {
    bool is_first = s == m->signatures.items + first;
    s->name = region_format(&m->region, "%.*s%s%s", stem, (const char *)file_name.items,
                            is_first ? "" : "/", is_first ? "" : s->name);
    if (!s->name) return out_of_memory();
  }
  return NULL;
}

static ulna_status read_members(const model_source *source, int depth, module *m, size_t *count) {
  if (depth > MOST_BUNDLE_NESTING)
    return over_limit("bundles are nested more than %d deep", MOST_BUNDLE_NESTING);
  flat_buffer zip = flat_open(source->bytes, source->size);
  zip_listing listing = zip_open(&zip);
  size_t left = source->size;
  for (zip_member member; zip_next(&listing, &member);) {
    if (!holds_models(&member)) continue;
    REQUIRE(!member.is_compressed, "this is a compressed zip archive; unpack it first");
    REQUIRE(member.data.count <= left, "the bundle's members overlap");
    left -= member.data.count;
    model_source inner = *source;
    inner.bytes = member.data.items;
    inner.size = member.data.count;
    TRY(status_prefix(is_model(&member) ? read_model(&inner, member.name, m, count)
                                        : read_members(&inner, depth + 1, m, count),
                      "%.*s", (int)member.name.count, (const char *)member.name.items));
  }
  return flat_check(&zip);
}

ulna_status bundle_read(const model_source *source, module *m) {
  size_t count = 0;
  TRY(read_members(source, 1, m, &count));
  REQUIRE(count, "the bundle holds no TFLite model");
  return NULL;
}
