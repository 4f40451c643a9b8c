/* For tests of .ulna files: their bytes, and whether a loaded model is whole. */
#pragma once

#include "sample.h"

typedef struct bytes {
  char *data;
  size_t size;
} bytes;

/* Keeps a NUL after the bytes. */
static inline ulna_status append(void *user, const void *data, size_t size) {
  bytes *to = user;
  to->data = realloc(to->data, to->size + size + 1); /* NOLINT(bugprone-suspicious-realloc-usage) */
  assert_non_null(to->data);
  memcpy(to->data + to->size, data, size);
  to->data[to->size += size] = '\0';
  return NULL;
}

ULNA_PRINTF(2, 3) static inline void print(bytes *to, const char *format, ...) {
  char piece[1024];
  va_list args;
  va_start(args, format);
  assert_in_range(vsnprintf(piece, sizeof piece, format, args), 0, sizeof piece - 1);
  va_end(args);
  assert_ok(append(to, piece, strlen(piece)));
}

static inline bytes written_from(const ulna_network *net, ulna_save_options options) {
  bytes file = {0};
  assert_ok(ulna_network_write(net, &options, append, &file));
  return file;
}

static inline bytes written(const rig *r, bool portable_only) {
  return written_from(r->net, (ulna_save_options){r->options, portable_only});
}

/* ---- Reports: all that a caller can see of a model, as text ---- */

static inline void report_ports(bytes *to, const ulna_port *ports, size_t count) {
  for (const ulna_port *p = ports; p < ports + count; p++) {
    print(to, "port %s alias %s %s %s scale %g zero %d labels %s", p->tensor.name,
          p->alias ? p->alias : "-", ulna_type_name(p->tensor.type),
          shape_text(&p->tensor.shape).text, scale_of(&p->tensor, 0), zero_point_of(&p->tensor, 0),
          p->labels ? p->labels : "-");
    for (int c = 0; p->has_scaling && c < 3; c++)
      print(to, " mean %g std %g", p->scaling.mean[c], p->scaling.std[c]);
    print(to, "\n");
  }
}

static inline void report_run(bytes *to, ulna_context *context, const ulna_signature *s) {
  uint64_t data[512] = {0};
  for (size_t i = 0; i < s->input_count; i++) {
    tensor t = *ulna_context_input(context, i);
    assert_true(ulna_tensor_size(&t) <= sizeof data);
    t.data = data;
    fill_pattern(&t);
    assert_ok(ulna_context_bind_input(context, i, data, ulna_tensor_size(&t)));
  }
  assert_ok(ulna_context_run(context));
  for (size_t i = 0; i < s->output_count; i++) {
    const tensor *t = ulna_context_output(context, i);
    print(to, "output %s", shape_text(&t->shape).text);
    for (size_t k = 0; k < MIN(ulna_tensor_count(t), 64); k++) print(to, " %.9g", load_real(t, k));
    print(to, "\n");
  }
}

static inline char *report(const ulna_model *model) {
  ulna_context *context;
  assert_ok(ulna_context_create(model, &context));
  bytes words = {0}, *to = &words;
  const ulna_signature *s;
  for (size_t i = 0; (s = ulna_model_signature(model, i)); i++) {
    print(to, "signature %s\n", s->name);
    report_ports(to, s->inputs, s->input_count);
    report_ports(to, s->outputs, s->output_count);
    assert_ok(ulna_context_select(context, i));
    for (int run = 0; run < 2; run++) report_run(to, context, s); /* the second shows state */
  }
  ulna_context_destroy(context);
  return words.data;
}

/* Takes the model, which must be just like one that is made from the rig's network. */
static inline void check_model(rig *r, ulna_model *model, bool precompiled) {
  ulna_model *direct;
  assert_ok(ulna_model_create(r->net, &r->options, &direct));
  char *expected = report(direct), *got = report(model);
  assert_string_equal(got, expected);
  assert_int_equal(ulna_model_is_precompiled(model), precompiled);
  free(expected);
  free(got);
  ulna_model_destroy(direct);
  ulna_model_destroy(model);
}
