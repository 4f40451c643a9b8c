/* A library that is built with one reader. Linking shows that nothing else
 * needs the other. */
#include "support.h"

static ulna_status try_loading(const void *bytes, size_t size) {
  ulna_network *loaded;
  ulna_status status = ulna_network_load_memory(NULL, bytes, size, &loaded);
  if (!status) ulna_network_destroy(loaded);
  return status;
}

TEST(tflite_loads_or_names_the_option) {
  ulna_model *model;
  ulna_status status = ulna_model_load("examples/shapes.tflite", NULL, &model);
  if (ULNA_READS_TFLITE) assert_ok(status), ulna_model_destroy(model);
  else assert_error(status, ULNA_ERROR_UNSUPPORTED, "ULNA_TFLITE=OFF");
}

TEST(onnx_loads_or_names_the_option) {
  /* IR version 8, a graph whose input x, a float scalar, is also its output, and opset 17. */
#define VALUE_X "\x0b\x0a\x01x\x12\x06\x0a\x04\x08\x01\x12\x00"
  const char model[] = "\x08\x08\x3a\x1a\x5a" VALUE_X "\x62" VALUE_X "\x42\x02\x10\x11";
  ulna_status status = try_loading(model, sizeof model - 1);
  if (ULNA_READS_ONNX) assert_ok(status);
  else assert_error(status, ULNA_ERROR_UNSUPPORTED, "ULNA_ONNX=OFF");
}
