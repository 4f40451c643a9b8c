/* What the delegate shows on request: drawings, each layer's results, and profiles. */
#include <stdlib.h>

#include "base/os/file.h"
#include "base/utf8.h"
#include "delegate/delegate.h"

static ulna_status write_drawing(void *model, ulna_writer *write, void *user) {
  return ulna_network_write_drawing(ulna_model_network(model, 0), write, user);
}

ulna_status report_drawing(const ulna_model *model, const char *path) {
  TRY(delegate_check_output(path));
  return status_prefix(file_replace(path, write_drawing, (void *)model), "%s", path);
}

/* ---- JSON ---- */

/* `"key": "text", ` */
static void print_text(const char *key, const char *value) {
  printf("\"%s\": \"", key);
  for (const unsigned char *c = (const unsigned char *)value; c && *c;) {
    int size = (int)utf8_size(c);
    if (!size || *c < ' ' || *c == '"' || *c == '\\') printf("\\u%04x", *c);
    else printf("%.*s", size, c);
    c += MAX(size, 1);
  }
  printf("\", ");
}

static void print_layer(const char *name, const char *type, const char *place) {
  putchar('{');
  print_text("layer", name);
  print_text("type", type);
  print_text("backend", place);
}

static void print_shape(const ulna_shape *shape) {
  putchar('[');
  for (int i = 0; i < shape->rank; i++) printf("%s%" PRId64, i ? ", " : "", shape->dims[i]);
  putchar(']');
}

/* JSON has no NaN or infinity, and no decimal comma, which a program's locale may ask for. */
static void print_real(double value) {
  if (!isfinite(value)) {
    printf("\"%s\"", isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
    return;
  }
  char digits[32];
  (void)snprintf(digits, sizeof digits, "%.9g", value);
  for (const char *c = digits; *c; c++) putchar(*c == ',' ? '.' : *c);
}

static void end_line(void) {
  puts("}");
  (void)fflush(stdout);
  stream_unlock(stdout);
}

ulna_status report_data(void *user, const ulna_observation *o) {
  (void)user;
  tensor t = *o->output;
  size_t count = ulna_tensor_count(&t);
  if (t.type == ULNA_COMPLEX64) {
    t.type = ULNA_FLOAT32;
    count *= 2;
  }
  stream_lock(stdout);
  print_layer(o->layer, o->layer_type, o->backend);
  printf("\"output\": %zu, \"shape\": ", o->output_index);
  print_shape(&t.shape);
  printf(", \"data\": [");
  for (size_t i = 0; i < count; i++) {
    if (i) printf(", ");
    if (type_is_integer(t.type) && !is_quantized(&t)) printf("%" PRId64, load_int(&t, i));
    else print_real(load_real(&t, i));
  }
  putchar(']');
  end_line();
  return NULL;
}

static void print_tensors(const ulna_network *net, const ulna_id *ids, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const tensor *t = ulna_network_tensor(net, ids[i]);
    printf("%s%s", i ? ", " : "", t ? "{" : "null");
    if (!t) continue;
    print_text("type", ulna_type_name(t->type));
    printf("\"shape\": ");
    print_shape(&t->shape);
    putchar('}');
  }
}

static void print_layers(const ulna_network *net) {
  ulna_layer_info info;
  printf(", \"layers\": [");
  for (size_t i = 0; ulna_network_layer(net, i, &info); i++) {
    if (i) printf(", ");
    print_layer(info.name, info.type, info.backend);
    printf("\"inputs\": [");
    print_tensors(net, info.inputs, info.input_count);
    printf("], \"outputs\": [");
    print_tensors(net, info.outputs, info.output_count);
    printf("]}");
  }
  putchar(']');
}

static void print_steps(const ulna_context *context) {
  ulna_step_profile timed;
  printf(", \"steps\": [");
  for (size_t i = 0; ulna_context_profile(context, i, &timed); i++) {
    if (i) printf(", ");
    print_layer(timed.layer, timed.layer_type, timed.backend);
    print_text("kernel", timed.kernel);
    printf("\"runs\": %" PRIu64 ", \"seconds\": ", timed.runs);
    print_real(timed.seconds);
    putchar('}');
  }
  putchar(']');
}

void report_profile(const ulna_model *model, const ulna_context *context, int number, int detail) {
  stream_lock(stdout);
  printf("{\"partition\": %d", number);
  if (detail != PROFILE_STEPS) print_layers(ulna_model_network(model, 0));
  if (detail != PROFILE_LAYERS) print_steps(context);
  end_line();
}
