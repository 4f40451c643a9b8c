/* The `ulna` program: chooses a command and turns its result into an exit status. */
#include <string.h>

#include "base/os/program.h"
#include "files.h"
#include "session.h"
#include "text.h"

enum { EXIT_BAD_INPUT = 1, EXIT_BAD_USAGE = 2 };

static ulna_status command_backends(const options *o, session *s) {
  TRY(session_create_runtime(s, o));
  ulna_backend_info backend;
  for (size_t i = 0; ulna_runtime_backend(s->runtime, i, &backend); i++)
    printf("%-8s %s\n", backend.name, backend.description);
  return NULL;
}

#define FINDS_BACKENDS (TAKES(PLUGIN) | TAKES(BACKEND_SETTING))
#define COMPILES                                                                                   \
  (FINDS_BACKENDS | TAKES(BACKENDS) | TAKES(THREADS) | TAKES(FLOAT16) | TAKES(MEMORY_LIMIT) |      \
   TAKES(LOG))
#define LOADS (COMPILES | TAKES(MAP_FILE) | TAKES(SIGNATURE))
#define READS                                                                                      \
  (TAKES(SHAPE) | TAKES(MEAN) | TAKES(STD) | TAKES(FIT) | TAKES(BGR) | TAKES(RATE) | TAKES(HOP) |  \
   TAKES(KEEP))
#define RUNS (LOADS | READS | TAKES(ORIGINAL))
#define SHOWS                                                                                      \
  (TAKES(LABELS) | TAKES(TOP) | TAKES(KIND) | TAKES(THRESHOLD) | TAKES(DRAW) | TAKES(JSON))

typedef struct command {
  const char *name, *operands, *summary;
  ulna_status (*perform)(const options *o, session *s);
  size_t most_operands; /* a command that takes any needs a model */
  option_set options;
} command;

static const command commands[] = {
    {.name = "run",
     .operands = "MODEL [INPUT...]",
     .summary = "Run a model on its inputs, or on each file in a folder",
     .perform = command_run,
     .most_operands = SIZE_MAX,
     .options = RUNS | TAKES(OUTPUT_DIR) | TAKES(DUMP_DIR) | SHOWS},
    {.name = "bench",
     .operands = "MODEL [INPUT...]",
     .summary = "Time a model; inputs that are left out are random",
     .perform = command_bench,
     .most_operands = SIZE_MAX,
     .options = RUNS | TAKES(SECONDS) | TAKES(PROFILE) | TAKES(TRACE) | TAKES(JSON)},
    {.name = "inspect",
     .operands = "MODEL",
     .summary = "Show a model's inputs, outputs and layers, and where each runs",
     .perform = command_inspect,
     .most_operands = 1,
     .options = LOADS | TAKES(ORIGINAL) | TAKES(JSON) | TAKES(DOT)},
    {.name = "compile",
     .operands = "MODEL -o FILE.ulna",
     .summary = "Save a model in a file that loads quickly on this CPU",
     .perform = command_compile,
     .most_operands = 1,
     .options = COMPILES | TAKES(OUTPUT) | TAKES(PORTABLE)},
    {.name = "quantize",
     .operands = "MODEL SAMPLES... -o FILE.ulna",
     .summary = "Quantise a float model, with a folder of sample inputs",
     .perform = command_quantize,
     .most_operands = SIZE_MAX,
     .options = READS | TAKES(THREADS) | TAKES(LOG) | TAKES(OUTPUT) | TAKES(MODE) |
                TAKES(MAX_ERROR) | TAKES(INTEGER_PORTS) | TAKES(JSON)},
    {.name = "compare",
     .operands = "MODEL [INPUT...] --against A,B",
     .summary = "Find where two lists of backends part",
     .perform = command_compare,
     .most_operands = SIZE_MAX,
     .options = RUNS | TAKES(AGAINST) | TAKES(TOLERANCE)},
    {.name = "backends",
     .operands = "",
     .summary = "List the backends",
     .perform = command_backends,
     .most_operands = 0,
     .options = FINDS_BACKENDS},
};

static const char about_inputs[] =
    "An INPUT is a .npy or .npz, a picture, a recording, or raw bytes. Give them in the model's\n"
    "order, or as NAME=FILE.";

static void print_help(FILE *stream) {
  fputs("Ulna runs TFLite and ONNX models.\n\n", stream);
  for (const command *c = commands; c < commands + COUNT_OF(commands); c++)
    fprintf(stream, "  ulna %s %s\n      %s\n", c->name, c->operands, c->summary);
  fprintf(stream,
          "\n%s\n'ulna COMMAND --help' lists a command's options; 'ulna --version' the "
          "version.\n",
          about_inputs);
}

static ulna_status perform(const command *c, int argc, char **argv) {
  options o;
  TRY(options_parse(argc, argv, c->options | TAKES(HELP), &o));
  if (GIVEN(&o, HELP)) {
    printf("Usage: ulna %s %s\n\n%s.\n", c->name, c->operands, c->summary);
    if (c->most_operands > 1) puts(about_inputs);
    putchar('\n');
    options_print_help(c->options | TAKES(HELP));
    return NULL;
  }
  if (c->most_operands && !o.operand_count) return bad_usage("%s needs a model", c->name);
  if (o.operand_count > c->most_operands)
    return bad_usage("%s has no use for '%s'", c->name, o.operands[c->most_operands]);
  session s = {0};
  ulna_status status = c->perform(&o, &s);
  session_close(&s);
  return status;
}

static const command *find_command(const char *name) {
  for (const command *c = commands; c < commands + COUNT_OF(commands); c++)
    if (!strcmp(name, c->name)) return c;
  return NULL;
}

static ulna_status describe_program(const char *name) {
  if (!strcmp(name, "--version")) printf("ulna %s\n", ulna_version());
  else if (!strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help"))
    print_help(stdout);
  else return bad_usage("there is no command '%s'", name);
  return NULL;
}

int main(int argc, char **argv) {
  program_set_up();
  if (argc < 2) {
    print_help(stderr);
    return EXIT_BAD_USAGE;
  }
  const command *c = find_command(argv[1]);
  ulna_status status = c ? perform(c, argc - 1, argv + 1) : describe_program(argv[1]);
  if ((fflush(stdout) || ferror(stdout)) && !status) status = file_error("standard output");
  if (status) report(ulna_status_message(status));
  release_after(NULL);
  if (!status) return 0;
  bool usage = ulna_status_code(status) == ULNA_ERROR_ARGUMENT;
  if (usage) fprintf(stderr, "Try 'ulna %s%s--help'.\n", c ? c->name : "", c ? " " : "");
  ulna_status_free(status);
  return usage ? EXIT_BAD_USAGE : EXIT_BAD_INPUT;
}
