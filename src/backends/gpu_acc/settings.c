/* GpuAcc's settings. */
#include <stdlib.h>
#include <string.h>

#include "backends/gpu_acc/device.h"
#include "base/os/path.h"

static ulna_status parse_number(const char *value, int most, int *number) {
  char *end;
  long parsed = strtol(value, &end, 10);
  if (end == value || *end || parsed < 0 || parsed > most)
    return bad_argument("it takes a number from 0 to %d", most);
  *number = (int)parsed;
  return NULL;
}

static ulna_status parse_instructions(const char *value, int *instructions) {
  static const char *const names[] = {"portable", "dot", "tensor"};
  for (*instructions = 0; *instructions <= USE_TENSOR; ++*instructions)
    if (strcmp(value, names[*instructions]) == 0) return NULL;
  return bad_argument("it takes portable, dot or tensor");
}

static ulna_status parse_setting(const char *setting, gpu_settings *s) {
  const char *value = strchr(setting, '=') + 1;
#define IS(key) (strncmp(setting, key "=", sizeof(key)) == 0)
  if (IS("device")) return parse_number(value, UINT16_MAX, &s->device);
  if (IS("specialize")) return parse_number(value, 2, &s->specialize);
  if (IS("threads")) return parse_number(value, 64, &s->threads);
  if (IS("tuning")) return parse_number(value, 3, &s->tuning);
  if (IS("instructions")) return parse_instructions(value, &s->instructions);
  if (IS("family")) return gpu_family_named(value, &s->family);
  if (IS("cache")) s->cache = value;
  else if (IS("library")) s->library = value;
  else if (IS("tuning_file")) s->tuning_file = value;
  else
    return bad_argument(
        "the settings are device, library, family, cache, tuning, tuning_file, specialize, "
        "instructions and threads");
  return NULL;
}

ulna_status gpu_settings_parse(const char *const *given, region *r, gpu_settings *s) {
  *s = (gpu_settings){.device = -1, .specialize = -1, .instructions = USE_TENSOR, .cache = ""};
  char caches[PATH_BYTES];
  if (folder_of_caches(caches)) s->cache = region_format(r, "%s/ulna", caches);
  if (!s->cache) return out_of_memory();
  for (; *given; given++) TRY(status_prefix(parse_setting(*given, s), "setting '%s'", *given));
  if (!s->tuning_file && *s->cache && !(s->tuning_file = region_format(r, "%s/tuning", s->cache)))
    return out_of_memory();
  if (!*s->cache) s->cache = NULL;
  if (s->tuning_file && !*s->tuning_file) s->tuning_file = NULL;
  return NULL;
}
