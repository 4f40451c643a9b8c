/* Parsing the delegate's options. */
#include "delegate/settings.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/os/file.h"
#include "base/status.h"

enum { SEVERITY_TRACE, SEVERITY_DEBUG, SEVERITY_INFO, SEVERITY_WARNING };
static const char severities[] = "trace, debug, info, warning, error, fatal";

typedef enum value_form { FLAG, NUMBER, CHOICE, TEXT, FOLDER } value_form;

/* In place of a member. The first asks for what Ulna does in any case. */
enum { ALWAYS_SO = -1, FOR_ARM_TOOLS = -2 };
#define AT(member) (int)offsetof(settings, member)

static const struct key {
  const char *name;
  int member;
  value_form form;
  int most;
  const char *choices;
} known_keys[] = {
    {.name = "backends", .member = AT(backends), .form = TEXT},
    {.name = "dynamic-backends-path", .member = AT(backend_path), .form = FOLDER},
    {.name = "logging-severity", .member = AT(severity), .form = CHOICE, .choices = severities},
    {.name = "number-of-threads", .member = AT(threads), .form = NUMBER, .most = 64},
    {.name = "reduce-fp32-to-fp16", .member = AT(float16), .form = FLAG},
    {.name = "disable-tflite-runtime-fallback", .member = AT(forbids_fallback), .form = FLAG},
    {.name = "save-cached-network", .member = AT(saves_cache), .form = FLAG},
    {.name = "cached-network-filepath", .member = AT(cache_path), .form = TEXT},
    {.name = "gpu-tuning-level", .member = AT(tuning_level), .form = NUMBER, .most = 3},
    {.name = "gpu-tuning-file", .member = AT(tuning_file), .form = TEXT},
    {.name = "enable-internal-profiling", .member = AT(profiles), .form = FLAG},
    {.name = "gpu-enable-profiling", .member = AT(profiles_gpu), .form = FLAG},
    {.name = "gpu-kernel-profiling-enabled", .member = AT(profiles_kernels), .form = FLAG},
    {.name = "internal-profiling-detail",
     .member = AT(profile_detail),
     .form = NUMBER,
     .most = PROFILE_LAYERS},
    {.name = "debug-data", .member = AT(prints_data), .form = FLAG},
    {.name = "serialize-to-dot", .member = AT(dot_path), .form = TEXT},
    {.name = "infer-output-shape", .member = AT(infers_shapes), .form = FLAG},
    {.name = "allow-expanded-dims", .member = AT(expands_dims), .form = FLAG},
    {.name = "memory-import", .member = ALWAYS_SO, .form = FLAG},
    {.name = "enable-fast-math", .member = ALWAYS_SO, .form = FLAG},
    {.name = "gpu-mlgo-tuning-file", .member = FOR_ARM_TOOLS, .form = TEXT},
    {.name = "enable-external-profiling", .member = FOR_ARM_TOOLS, .form = FLAG},
    {.name = "timeline-profiling", .member = FOR_ARM_TOOLS, .form = FLAG},
    {.name = "outgoing-capture-file", .member = FOR_ARM_TOOLS, .form = TEXT},
    {.name = "incoming-capture-file", .member = FOR_ARM_TOOLS, .form = TEXT},
    {.name = "file-only-external-profiling", .member = FOR_ARM_TOOLS, .form = FLAG},
    {.name = "counter-capture-period", .member = FOR_ARM_TOOLS, .form = NUMBER, .most = INT_MAX},
    {.name = "profiling-file-format", .member = FOR_ARM_TOOLS, .form = CHOICE, .choices = "binary"},
};

/* The position of `word` in a list with ", " between its words, in any letter case; or -1. */
static int position_in(const char *list, const char *word) {
  for (int position = 0; *list; position++) {
    size_t length = strcspn(list, ",");
    if (length == strlen(word) && strncasecmp(list, word, length) == 0) return position;
    list += length + strspn(list + length, ", ");
  }
  return -1;
}

/* An error says what the key takes. */
static ulna_status parse_value(const struct key *key, const char *text, int *number) {
  switch (key->form) {
  case FLAG:
    *number = position_in("false, true, 0, 1", text) % 2;
    return *number < 0 ? bad_argument("true, false, 1 or 0") : NULL;
  case CHOICE:
    *number = position_in(key->choices, text);
    return *number < 0 ? bad_argument("one of %s", key->choices) : NULL;
  case NUMBER: {
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < 0 || value > key->most)
      return bad_argument("a whole number from 0 to %d", key->most);
    *number = (int)value;
    return NULL;
  }
  case FOLDER:
    if (path_is_absolute(text) && file_stamp_of(text).is_folder) return NULL;
    return bad_argument("a folder's absolute path");
  default: return *text ? NULL : bad_argument("some text");
  }
}

static ulna_status parse_option(const char *name, const char *text, region *r, settings *s) {
  const struct key *key = known_keys, *end = key + COUNT_OF(known_keys);
  while (key < end && strcmp(key->name, name) != 0) key++;
  if (key == end) return bad_argument("there is no option '%s'", name);
  int number = 0;
  ulna_status takes = parse_value(key, text, &number);
  if (takes) {
    ulna_status status =
        bad_argument("option '%s' takes %s, not '%s'", name, ulna_status_message(takes), text);
    ulna_status_free(takes);
    return status;
  }
  if (key->member == ALWAYS_SO) return NULL;
  if (key->member == FOR_ARM_TOOLS) {
    const char *before = s->without_effect;
    s->without_effect = before ? region_format(r, "%s, %s", before, name) : key->name;
    return s->without_effect ? NULL : out_of_memory();
  }
  void *member = (char *)s + key->member;
  if (key->form != TEXT && key->form != FOLDER) *(int *)member = number;
  else if (!(*(char **)member = region_text(r, text, strlen(text)))) return out_of_memory();
  return NULL;
}

ulna_status settings_parse(const char *const *keys, const char *const *values, size_t count,
                           region *r, settings *s) {
  *s = (settings){.severity = SEVERITY_WARNING, .tuning_level = -1, .threads = -1};
  for (size_t i = 0; i < count; i++) {
    if (!keys || !values || !keys[i] || !values[i]) return bad_argument("option %zu is NULL", i);
    TRY(parse_option(keys[i], values[i], r, s));
  }
  if (s->infers_shapes && s->expands_dims)
    return bad_argument("'infer-output-shape' and 'allow-expanded-dims' cannot be combined");
  if (s->saves_cache && !s->cache_path)
    return bad_argument("'save-cached-network' needs 'cached-network-filepath'");
  return NULL;
}

bool settings_logs(const settings *s, ulna_log_level level) {
  return (int)level - ULNA_LOG_DEBUG + SEVERITY_DEBUG >= s->severity;
}
