/* Builds relu6(x . weights' + bias) layer by layer, and runs it on the caller's buffers. */
#include <stdio.h>
#include <stdlib.h>

#include <ulna/network.h>

static void check(ulna_status status) {
  if (!status) return;
  fprintf(stderr, "%s\n", ulna_status_message(status));
  exit(EXIT_FAILURE);
}

static ulna_model *build(void) {
  float weights[2][3] = {{1, 2, 3}, {-1, -2, -3}}, bias[2] = {0.5F, 0.5F};
  ulna_tensor x = {"x", ULNA_FLOAT32, {2, {1, 3}}};
  ulna_tensor w = {"weights", ULNA_FLOAT32, {2, {2, 3}}, .data = weights};
  ulna_tensor b = {"bias", ULNA_FLOAT32, {1, {2}}, .data = bias};

  ulna_network *network;
  ulna_id operands[3], sum, result;
  check(ulna_network_create(NULL, &network));
  check(ulna_network_add_input(network, &x, &operands[0]));
  check(ulna_network_add_constant(network, &w, &operands[1]));
  check(ulna_network_add_constant(network, &b, &operands[2]));

  ulna_param transposed[] = {ULNA_FLAG("transpose_b", true)};
  ulna_param relu6[] = {ULNA_CHOICE("op", "clamp"), ULNA_FLOAT("alpha", 0), ULNA_FLOAT("beta", 6)};
  ulna_layer_spec dense = {"MatMul", "dense", operands, 3, transposed, 1};
  check(ulna_network_add_layer(network, &dense, &sum));
  ulna_layer_spec activation = {"Unary", "relu6", &sum, 1, relu6, 3};
  check(ulna_network_add_layer(network, &activation, &result));
  check(ulna_network_set_outputs(network, &result, 1));

  ulna_model *model;
  check(ulna_model_create(network, NULL, &model));
  ulna_network_destroy(network);
  return model;
}

int main(void) {
  ulna_model *model = build();
  ulna_context *context;
  float x[3] = {1, 0, 1}, y[2];
  check(ulna_context_create(model, &context));
  check(ulna_context_bind_input(context, 0, x, sizeof x));
  check(ulna_context_bind_output(context, 0, y, sizeof y));
  check(ulna_context_run(context));
  printf("y = [%g, %g]\n", y[0], y[1]);
  ulna_context_destroy(context);
  ulna_model_destroy(model);
  return 0;
}
