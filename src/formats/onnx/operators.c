/* The operators that Ulna has, and the one message for all that a model needs and it lacks. */
#include <string.h>

#include "formats/onnx/scope.h"

enum { MOST_LISTED = 40 };

/* clang-format off */
#define TABLES(X) \
  X(attention) X(control) X(convolution) X(einsum) X(elementwise) X(expert) X(fused) X(grouped) \
  X(indexing) X(integer_product) X(linear_attention) X(linear_model) X(loss) X(movement) \
  X(multi_head) X(normalization) X(packing) X(pooling) X(product) X(qlinear) X(quantization) \
  X(random) X(recurrent) X(reduction) X(resize) X(retired) X(rotary) X(sequence) X(signal) \
  X(source) X(transformer) X(vision) X(weight)
/* clang-format on */
#define DECLARED(name) extern const onnx_operator onnx_##name##_operators[];
#define LISTED(name) onnx_##name##_operators,
TABLES(DECLARED)
static const onnx_operator *const operator_tables[] = {TABLES(LISTED)};

typedef struct survey {
  onnx_importer *importer;
  name_table seen;
  const char *list;
  int count;
} survey;

static const char *why_out_of_scope(const char *type) {
  static const struct {
    const char *part, *reason;
  } families[] = {
      {"ai.onnx.ml.", " (of classical machine learning, Ulna has only linear models)"},
      {"training.", " (training is out of scope)"},
      {"Optional", " (optional values are out of scope)"},
      {"String", " (strings are out of scope)"},
      {"Regex", " (strings are out of scope)"},
      {"TfIdf", " (strings are out of scope)"},
  };
  for (size_t i = 0; i < COUNT_OF(families); i++)
    if (strstr(type, families[i].part)) return families[i].reason;
  return "";
}

static ulna_status check_opset(int opset) {
  if (opset <= ONNX_NEWEST_OPSET) return NULL;
  return unsupported("the model has opset %d, and Ulna reads up to %d; onnx.version_converter can "
                     "change it",
                     opset, ONNX_NEWEST_OPSET);
}

static ulna_status survey_graph(survey *s, const graph_message *graph, int depth);

static ulna_status survey_type(survey *s, const char *type, int depth) {
  onnx_importer *importer = s->importer;
  if (name_find(&importer->operators, type) || name_find(&s->seen, type)) return NULL;
  TRY(name_put(&s->seen, type, type));
  const function_message *function = name_find(&importer->model.functions, type);
  if (function) {
    TRY(check_opset(function->opset));
    return survey_graph(s, &function->body, depth + 1);
  }
  const model_source *source = importer->tensors.source;
  if (source->has_custom_operator &&
      source->has_custom_operator(importer->tensors.module->runtime, type))
    return NULL;
  if (s->count++ < MOST_LISTED)
    s->list = region_format(&importer->scratch, "%s%s%.100s%s", s->list, *s->list ? ", " : "", type,
                            why_out_of_scope(type));
  return s->list ? NULL : out_of_memory();
}

static ulna_status survey_graph(survey *s, const graph_message *graph, int depth) {
  if (depth > MAX_NESTING)
    return over_limit("graphs and functions are nested more than %d deep", MAX_NESTING);
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const node_message *node = &graph->nodes.items[i];
    TRY(survey_type(s, node->type, depth));
    for (int j = 0; j < node->attributes.count; j++)
      if (node->attributes.items[j].graph)
        TRY(survey_graph(s, node->attributes.items[j].graph, depth + 1));
  }
  return NULL;
}

ulna_status onnx_find_operators(onnx_importer *importer) {
  for (size_t i = 0; i < COUNT_OF(operator_tables); i++)
    for (const onnx_operator *op = operator_tables[i]; op->type; op++)
      TRY(name_put(&importer->operators, op->type, op));
  survey s = {.importer = importer, .seen = {&importer->scratch}, .list = ""};
  TRY(survey_graph(&s, importer->model.graph, 0));
  if (!s.count) return check_opset(importer->model.opset);
  return unsupported("the model needs %d operator%s that Ulna lacks: %s%s", s.count,
                     s.count == 1 ? "" : "s", s.list, s.count > MOST_LISTED ? ", ..." : "");
}
