/* The delegate on a runtime that is too old. tests/python/test_delegate.py has it on LiteRT. */
#include <string.h>

#include "delegate/litert.h"
#include "support.h"

litert_delegate *tflite_plugin_create_delegate(const char *const *keys, const char *const *values,
                                               size_t count, void (*report)(const char *message));
void tflite_plugin_destroy_delegate(litert_delegate *litert);

ULNA_PRINTF(2, 3) static void keep(litert_context *c, const char *format, ...) {
  va_list args;
  va_start(args, format);
  (void)vsnprintf(c->subgraph, 200, format, args);
  va_end(args);
}

/* TensorFlow Lite 2.13 has data where later contexts end with two functions. */
TEST(an_old_runtime_is_told_the_version_needed) {
  char message[200] = "";
  litert_context old = {.subgraph = message,
                        .report = keep,
                        .get_node = (void *)keep,
                        .acquire_subgraph = (void *)message};
  litert_delegate *d = tflite_plugin_create_delegate(NULL, NULL, 0, NULL);
  assert_int_equal(d->apply(&old, d), LITERT_ERROR);
  assert_non_null(strstr(message, "TensorFlow Lite 2.14 or later"));
  tflite_plugin_destroy_delegate(d);
}
