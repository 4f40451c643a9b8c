/* Finding the best instructions that a device's compiler takes for products. */
#include "backends/gpu_acc/programs.h"

#include <stdio.h>
#include <string.h>

#define BYTES "#define BYTES\n#define ELEMENT_SIZE 1\n"
#define HALVES "#define HALVES\n#define ELEMENT_SIZE 2\n"
#define FLOATS "#define FLOATS\n#define ELEMENT_SIZE 4\n"
#define TENSOR "#define TENSOR\n"
#define BOTH_BYTES (1 << OF_BYTES | 1 << OF_OWN_BYTES)

/* The best come first. */
static const struct candidate {
  unsigned operands; /* a bit for each that it serves */
  gpu_instructions level;
  const char *extension; /* that it needs; NULL for PTX */
  const char *options;
} candidates[] = {
    {1 << OF_BYTES, USE_TENSOR, NULL, BYTES TENSOR},
    {1 << OF_HALVES, USE_TENSOR, NULL, HALVES TENSOR},
    {1 << OF_FLOATS, USE_TENSOR, NULL, FLOATS TENSOR},
    {BOTH_BYTES, USE_DOT, NULL, BYTES "#define DOT_PTX\n"},
    {BOTH_BYTES, USE_DOT, "cl_arm_integer_dot_product_accumulate_int8",
     BYTES "#define DOT_ARM_ACCUMULATE\n"},
    {BOTH_BYTES, USE_DOT, "cl_khr_integer_dot_product", BYTES "#define DOT_KHR\n"},
    {BOTH_BYTES, USE_DOT, "cl_arm_integer_dot_product_int8", BYTES "#define DOT_ARM\n"},
    {1 << OF_HALVES, USE_DOT, "cl_khr_fp16", HALVES "#define HALF_ARITHMETIC\n"},
};

bool gpu_multiplies_tensors(const char *options) { return strstr(options, TENSOR); }

static ulna_status probe(gpu_device *d, const struct candidate *c, bool *compiles) {
  char prelude[256];
  (void)snprintf(prelude, sizeof prelude,
                 "%s#define GROUP 32\n#define ROWS 1\n#define COLUMNS 2\n#define ROW_SUMS 0\n"
                 "#define PORTS(X)\n",
                 c->options);
  ulna_status status = gpu_programs_get(d, &(gpu_program){KERNEL_PROBE, prelude}, 1);
  if (ulna_status_code(status) == ULNA_ERROR_MEMORY) return status;
  /* An older NVIDIA GPU lacks some of PTX, but a driver should keep the word of its extensions. */
  if (status)
    gpu_log(d, c->extension ? ULNA_LOG_WARNING : ULNA_LOG_DEBUG,
            "products do without %s, which does not compile: %s",
            c->extension ? c->extension : "an instruction of PTX", ulna_status_message(status));
  *compiles = !status;
  ulna_status_free(status);
  return NULL;
}

ulna_status gpu_multiply_options(gpu_device *d, gpu_operands operands, const char **options) {
  static const char *const plain[] = {
      [OF_BYTES] = BYTES, [OF_HALVES] = HALVES, [OF_FLOATS] = FLOATS, [OF_OWN_BYTES] = BYTES};
  const char **known = &d->multiply_options[operands];
  for (const struct candidate *c = candidates; !*known && c < candidates + COUNT_OF(candidates);
       c++) {
    bool suits = c->operands >> operands & 1 && (int)c->level <= d->settings.instructions &&
                 (c->extension ? gpu_has_extension(d, c->extension) : d->takes_ptx);
    if (suits) TRY(probe(d, c, &suits));
    if (suits) *known = c->options;
  }
  if (!*known) *known = plain[operands];
  *options = *known;
  return NULL;
}
