/* Classifies a camera frame with shapes.tflite. Run it in the project's root, or give the path. */
#include <stdio.h>
#include <stdlib.h>

#include <ulna/ulna.h>

enum { WIDTH = 320, HEIGHT = 240 };

static void check(ulna_status status) {
  if (!status) return;
  fprintf(stderr, "%s\n", ulna_status_message(status));
  exit(EXIT_FAILURE);
}

/* Stands in for a camera: a white triangle on black. */
static ulna_frame capture(void) {
  static uint8_t pixels[HEIGHT][WIDTH];
  for (int y = 40; y < 200; y++)
    for (int x = 0; x < WIDTH; x++) pixels[y][x] = 4 * abs(x - 160) < 3 * (y - 40) ? 255 : 0;
  return (ulna_frame){&pixels[0][0], WIDTH, HEIGHT, .format = ULNA_GREY};
}

int main(int argc, char **argv) {
  ulna_model *model;
  ulna_context *context;
  check(ulna_model_load(argc > 1 ? argv[1] : "examples/shapes.tflite", NULL, &model));
  check(ulna_context_create(model, &context));

  const ulna_port *port = &ulna_model_signature(model, 0)->inputs[0];
  ulna_tensor input = port->tensor;
  input.data = malloc(ulna_tensor_size(&input));
  ulna_frame frame = capture();
  /* Unless the model's file says, you must know what it was trained on. -1 to 1 is common. */
  ulna_pixel_scaling scaling = {{127.5F, 127.5F, 127.5F}, {127.5F, 127.5F, 127.5F}};
  check(ulna_tensor_set_frame(&input, &frame, port->has_scaling ? &port->scaling : &scaling));
  check(ulna_context_bind_input(context, 0, input.data, ulna_tensor_size(&input)));
  check(ulna_context_run(context));

  const char *names[] = {"circle", "triangle", "square", "star", "cross"};
  float scores[5];
  check(ulna_tensor_dequantize(ulna_context_output(context, 0), scores, 5));
  for (int i = 0; i < 5; i++) printf("%-8s %.2f\n", names[i], scores[i]);

  ulna_context_destroy(context);
  ulna_model_destroy(model);
  free(input.data);
  return 0;
}
