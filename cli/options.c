/* Parses and describes the options. */
#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
  const char *name, *value, *help;
} table[OPTION_COUNT] = {
#define OPTION(id, ...) {__VA_ARGS__},
#include "options.def"
#undef OPTION
};

void options_print_help(option_set allowed) {
  for (int id = 0; id < OPTION_COUNT; id++)
    if (allowed & OPTION_BIT(id))
      printf("  --%-19s %s\n",
             text_format("%s %s", table[id].name, table[id].value ? table[id].value : ""),
             table[id].help);
}

static ulna_status parse_count(const char *text, int *count) {
  char *end;
  long value = strtol(text, &end, 10);
  if (*end || value < 1 || value > INT_MAX) return bad_usage("a whole number from 1");
  *count = (int)value;
  return NULL;
}

static ulna_status parse_amount(const char *text, double *amount) {
  char *end;
  *amount = strtod(text, &end);
  if (*end || end == text || !isfinite(*amount) || *amount < 0) return bad_usage("a number from 0");
  return NULL;
}

static ulna_status parse_size(const char *text, size_t *size) {
  static const char units[] = "KMG";
  char *end;
  double amount = strtod(text, &end);
  const char *unit = *end && !end[1] ? strchr(units, toupper((unsigned char)*end)) : NULL;
  if (unit) amount = ldexp(amount, 10 * (int)(unit - units + 1));
  if ((*end && !unit) || !(amount >= 1 && amount < (double)SIZE_MAX))
    return bad_usage("a number of bytes, which may end in K, M or G");
  *size = (size_t)amount;
  return NULL;
}

const char *const kind_names[] = {"values", "classes", "boxes", "yolo", "mask", "points", NULL};
static const char *const level_names[] = {"debug", "info", "warning", "error", NULL},
                         *const fit_names[] = {"stretch", "letterbox", "crop", NULL},
                         *const mode_names[] = {"static", "dynamic", "4bit", NULL};

static ulna_status parse_choice(const char *text, const char *const *names, int *choice) {
  const char *list = names[0];
  for (int i = 0; names[i]; i++) {
    *choice = i;
    if (!strcmp(text, names[i])) return NULL;
    if (i) list = text_format("%s%s%s", list, names[i + 1] ? ", " : " or ", names[i]);
  }
  return bad_usage("%s", list);
}

static ulna_status parse_channels(const char *text, bool zero_allowed, float values[3]) {
  for (int count = 1; count <= 3; count++) {
    char *end;
    float value = strtof(text, &end);
    if (end == text || !isfinite(value) || (value == 0 && !zero_allowed)) break;
    for (int c = count - 1; c < 3; c++) values[c] = value;
    if (!*end && count != 2) return NULL;
    if (*end != ',') break;
    text = end + 1;
  }
  return bad_usage("one number or three%s", zero_allowed ? "" : ", other than 0");
}

static ulna_status parse_shape(const char *text, shape_option *option) {
  const char *equals = strrchr(text, '=');
  if (equals) option->input = text_format("%.*s", (int)(equals - text), text);
  ulna_shape *shape = &option->shape;
  const char *next = equals ? equals + 1 : text;
  while (shape->rank < ULNA_MAX_RANK && isdigit((unsigned char)*next)) {
    char *end;
    errno = 0;
    shape->dims[shape->rank++] = strtoll(next, &end, 10);
    if (errno || (*end && *end != 'x' && *end != ',')) break;
    if (!*end) return NULL;
    next = end + 1;
  }
  return bad_usage("up to %d sizes, as in 1x3x320x320 or NAME=1x128", ULNA_MAX_RANK);
}

/* An error says what the option takes. */
static ulna_status parse_value(int id, const char *text, options *o) {
  switch (id) {
  case OPTION_THREADS: return parse_count(text, &o->threads);
  case OPTION_TOP: return parse_count(text, &o->top);
  case OPTION_MEMORY_LIMIT: return parse_size(text, &o->memory_limit);
  case OPTION_LOG: return parse_choice(text, level_names, &o->log_level);
  case OPTION_FIT: return parse_choice(text, fit_names, &o->fit);
  case OPTION_KIND: return parse_choice(text, kind_names, &o->kind);
  case OPTION_MODE: return parse_choice(text, mode_names, &o->mode);
  case OPTION_RATE: return parse_count(text, &o->rate);
  case OPTION_HOP: return parse_count(text, &o->hop);
  case OPTION_THRESHOLD: return parse_amount(text, &o->threshold);
  case OPTION_MAX_ERROR: return parse_amount(text, &o->max_error);
  case OPTION_SECONDS: return parse_amount(text, &o->seconds);
  case OPTION_TOLERANCE: return parse_amount(text, &o->tolerance);
  case OPTION_MEAN: return parse_channels(text, true, o->scaling.mean);
  case OPTION_STD: return parse_channels(text, false, o->scaling.std);
  case OPTION_SHAPE: return parse_shape(text, &o->shapes[o->shape_count++]);
  case OPTION_BACKENDS: o->backends = text; break;
  case OPTION_PLUGIN: o->plugins[o->plugin_count++] = text; break;
  case OPTION_BACKEND_SETTING: o->backend_settings[o->backend_setting_count++] = text; break;
  case OPTION_KEEP:
    o->kept[o->kept_count++] = text;
    return strchr(text, '=') ? NULL : bad_usage("%s", table[id].value);
  case OPTION_DRAW: o->draw = text; break;
  case OPTION_SIGNATURE: o->signature = text; break;
  case OPTION_OUTPUT: o->output = text; break;
  case OPTION_OUTPUT_DIR: o->output_dir = text; break;
  case OPTION_DUMP_DIR: o->dump_dir = text; break;
  case OPTION_TRACE: o->trace = text; break;
  case OPTION_LABELS: o->labels = text; break;
  case OPTION_AGAINST: o->against = text; break;
  default: return NULL;
  }
  return *text ? NULL : bad_usage("%s", table[id].value);
}

ulna_status options_parse(int argc, char **argv, option_set allowed, options *parsed) {
  *parsed = (options){
      .top = 5, .seconds = 1, .tolerance = 1e-4, .threshold = 0.25, .scaling.std = {1, 1, 1}};
  parsed->log_level = ULNA_LOG_WARNING;
  parsed->shapes = allocate((size_t)argc, sizeof *parsed->shapes);
  parsed->plugins = allocate((size_t)argc, sizeof *parsed->plugins);
  parsed->backend_settings = allocate((size_t)argc, sizeof *parsed->backend_settings);
  parsed->kept = allocate((size_t)argc, sizeof *parsed->kept);
  enum { FIRST_LONG_OPTION = UCHAR_MAX + 1 }; /* past every letter */
  struct option known[OPTION_COUNT + 1] = {0};
  for (int id = 0, count = 0; id < OPTION_COUNT; id++)
    if (allowed & OPTION_BIT(id))
      known[count++] = (struct option){.name = table[id].name,
                                       .has_arg = table[id].value != NULL,
                                       .flag = NULL,
                                       .val = FIRST_LONG_OPTION + id};

  const char *letters = allowed & TAKES(OUTPUT) ? ":ho:" : ":h";
  for (int id; (id = getopt_long(argc, argv, letters, known, NULL)) != -1;) {
    if ((id == '?' || id == ':') && optopt >= FIRST_LONG_OPTION &&
        !table[optopt - FIRST_LONG_OPTION].value)
      return bad_usage("--%s takes no value", table[optopt - FIRST_LONG_OPTION].name);
    if (id == ':') return bad_usage("%s needs a value", argv[optind - 1]);
    if (id == '?' && isgraph((unsigned char)optopt))
      return bad_usage("%s has no option -%c", argv[0], optopt);
    if (id == '?') return bad_usage("%s has no option %s", argv[0], argv[optind - 1]);
    id = id == 'h' ? OPTION_HELP : id == 'o' ? OPTION_OUTPUT : id - FIRST_LONG_OPTION;
    parsed->given |= OPTION_BIT(id);
    ulna_status takes = parse_value(id, optarg, parsed);
    if (!takes) continue;
    ulna_status status =
        bad_usage("--%s takes %s, not '%s'", table[id].name, ulna_status_message(takes), optarg);
    ulna_status_free(takes);
    return status;
  }
  parsed->operands = argv + optind;
  parsed->operand_count = (size_t)(argc - optind);
  return NULL;
}

void note(const options *o, const char *format, ...) {
  if (o->log_level == ULNA_LOG_ERROR) return;
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
}
