/* The arguments of a command. */
#pragma once

#include "common.h"

/* Each is a bit in the set that a command takes. */
enum option_id {
#define OPTION(id, ...) OPTION_##id,
#include "options.def"
#undef OPTION
  OPTION_COUNT
};
typedef uint64_t option_set;
#define OPTION_BIT(id) ((option_set)1 << (id))
#define TAKES(name) OPTION_BIT(OPTION_##name)

/* What a model's outputs stand for. */
typedef enum result_kind {
  KIND_VALUES,
  KIND_CLASSES,
  KIND_BOXES,
  KIND_YOLO,
  KIND_MASK,
  KIND_POINTS,
} result_kind;
extern const char *const kind_names[];

typedef struct shape_option {
  const char *input; /* a name or a position; NULL for the next input in order */
  ulna_shape shape;
} shape_option;

typedef struct options {
  option_set given;
  char **operands; /* the model, then the inputs */
  size_t operand_count;
  const char *backends, *signature, *output, *output_dir, *dump_dir, *labels, *trace, *against;
  const char *draw;
  int threads, top, rate, hop;
  int fit, kind, mode; /* a ulna_fit, a result_kind and a ulna_quantize_mode */
  size_t memory_limit;
  int log_level; /* a ulna_log_level */
  double seconds, tolerance, threshold, max_error;
  ulna_pixel_scaling scaling;
  shape_option *shapes;
  const char **plugins, **backend_settings, **kept; /* each ends with NULL */
  size_t shape_count, plugin_count, backend_setting_count, kept_count;
} options;

#define GIVEN(options, name) (((options)->given & TAKES(name)) != 0)

/* `argv[0]` is the command's name. */
ULNA_MUST_CHECK ulna_status options_parse(int argc, char **argv, option_set allowed,
                                          options *parsed);
void options_print_help(option_set allowed);

/* Writes a line to standard error, unless --log asks for errors alone. */
void note(const options *o, const char *format, ...) ULNA_PRINTF(2, 3);
