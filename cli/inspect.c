/* `ulna inspect`: a model's inputs, outputs and layers as text, JSON or a Graphviz graph. */
#include <math.h>
#include <string.h>

#include "json.h"
#include "labels.h"
#include "session.h"
#include "text.h"

/* ---- Text ---- */

/* As "batch, _, _, width", or NULL if none has a name. */
static const char *dimensions_text(const ulna_model *model, const ulna_port *port) {
  const char *text = "";
  bool has_names = false;
  for (int axis = 0; axis < port->tensor.shape.rank; axis++) {
    const char *name = ulna_model_dimension_name(model, port, axis);
    has_names |= name != NULL;
    text = text_format("%s%s%s", text, axis ? ", " : "", name ? printable(name) : "_");
  }
  return has_names ? text : NULL;
}

static void print_metadata(const ulna_model *model) {
  enum { LONGEST_SHOWN = 100 };
  const ulna_metadata *entry;
  for (size_t i = 0; (entry = ulna_model_metadata(model, i)); i++) {
    if (!i) puts("metadata");
    printf("  %s: %s\n", printable(entry->key),
           entry->size > LONGEST_SHOWN ? text_format("%zu bytes, which --json gives", entry->size)
                                       : printable(entry->value));
  }
}

static void print_ports(const ulna_model *model, const char *role, const ulna_port *ports,
                        size_t count) {
  for (const ulna_port *port = ports; port < ports + count; port++) {
    printf("  %s %td, %s: %s", role, port - ports, port_name(port), tensor_text(&port->tensor));
    const char *names = dimensions_text(model, port);
    if (names) printf("; named [%s]", names);
    if (port->has_scaling) printf("; has pixel scaling");
    if (port->labels) printf("; has %zu labels", labels_parse(port->labels).count);
    putchar('\n');
  }
}

static void print_tensors(const ulna_network *network, const ulna_id *ids, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const ulna_tensor *t = ids[i] == ULNA_NONE ? NULL : ulna_network_tensor(network, ids[i]);
    if (t)
      printf("%s#%d %s %s", i ? ", " : "", ids[i], ulna_type_name(t->type), shape_text(&t->shape));
  }
}

/* The type, with the operation of a layer that has many: "Binary add". */
static const char *layer_title(const ulna_network *network, size_t index, const char *type) {
  ulna_param param;
  for (size_t i = 0; ulna_network_layer_param(network, index, i, &param); i++)
    if (param.kind == ULNA_PARAM_CHOICE && !strcmp(param.name, "op"))
      return text_format("%s %s", type, param.text);
  return type;
}

static void print_text(const session *s, const ulna_network *network) {
  const ulna_signature *signature;
  for (size_t i = 0; (signature = ulna_model_signature(s->model, i)); i++) {
    printf("signature '%s'\n", printable(signature->name));
    print_ports(s->model, "input", signature->inputs, signature->input_count);
    print_ports(s->model, "output", signature->outputs, signature->output_count);
  }
  print_metadata(s->model);
  if (ulna_model_is_precompiled(s->model)) puts("precompiled for this build, CPU and options");
  printf("layers of '%s'\n", printable(s->signature->name));
  ulna_layer_info layer;
  for (size_t i = 0; ulna_network_layer(network, i, &layer); i++) {
    printf("%5zu  %-7s %-18s ", i, printable(layer.backend), layer_title(network, i, layer.type));
    print_tensors(network, layer.inputs, layer.input_count);
    printf(" -> ");
    print_tensors(network, layer.outputs, layer.output_count);
    putchar('\n');
    if (layer.fallback) printf("%15sfell back: %s\n", "", printable(layer.fallback));
  }
}

/* ---- JSON ---- */

static json_t *ids_json(const ulna_id *ids, size_t count) {
  json_t *list = json_array();
  for (size_t i = 0; i < count; i++)
    json_array_append_new(list, ids[i] == ULNA_NONE ? json_null() : json_integer(ids[i]));
  return list;
}

static json_t *quantization_json(const ulna_quantization *q) {
  if (q->count == 0) return json_null();
  if (q->count > 1)
    return json_pack("{sI si si}", "scale_count", (json_int_t)q->count, "axis", q->axis, "block",
                     q->block);
  return json_pack("{so si}", "scale", json_number(q->scales[0]), "zero_point",
                   q->zero_points ? q->zero_points[0] : 0);
}

static json_t *tensor_json(const ulna_tensor *t) {
  json_t *shape = t->shape.rank == ULNA_OPEN ? json_null()
                                             : json_integers(t->shape.dims, (size_t)t->shape.rank);
  return json_pack("{so ss so so}", "name", json_text(t->name), "type", ulna_type_name(t->type),
                   "shape", shape, "quantization", quantization_json(&t->quantization));
}

static json_t *channels_json(const float values[3]) {
  return json_pack("[ooo]", json_number(values[0]), json_number(values[1]), json_number(values[2]));
}

static json_t *metadata_json(const ulna_model *model, bool is_standard) {
  json_t *object = json_object();
  const ulna_metadata *entry;
  for (size_t i = 0; (entry = ulna_model_metadata(model, i)); i++) {
    if (entry->is_standard != is_standard) continue;
    json_t *key = json_text(entry->key);
    json_object_set_new(object, json_string_value(key), json_text(entry->value));
    json_decref(key);
  }
  return object;
}

static json_t *ports_json(const ulna_model *model, const ulna_port *ports, size_t count) {
  json_t *list = json_array();
  for (const ulna_port *port = ports; port < ports + count; port++) {
    json_t *entry = tensor_json(&port->tensor);
    json_object_set_new(entry, "alias", json_text(port->alias));
    json_t *names = json_array();
    for (int axis = 0; axis < port->tensor.shape.rank; axis++)
      json_array_append_new(names, json_text(ulna_model_dimension_name(model, port, axis)));
    json_object_set_new(entry, "dimension_names", names);
    if (port->has_scaling) {
      json_object_set_new(entry, "mean", channels_json(port->scaling.mean));
      json_object_set_new(entry, "std", channels_json(port->scaling.std));
    }
    if (port->labels)
      json_object_set_new(entry, "label_count",
                          json_integer((json_int_t)labels_parse(port->labels).count));
    json_array_append_new(list, entry);
  }
  return list;
}

static json_t *param_json(const ulna_param *param) {
  switch (param->kind) {
  case ULNA_PARAM_INT: return json_integer(param->ints[0]);
  case ULNA_PARAM_BOOL: return json_boolean(param->ints[0]);
  case ULNA_PARAM_INTS: return json_integers(param->ints, param->count);
  case ULNA_PARAM_FLOAT: return json_number(param->real);
  case ULNA_PARAM_CHOICE: return json_text(param->text);
  case ULNA_PARAM_TEXT:
    return json_text(param->text ? text_format("%.*s", (int)param->count, param->text) : NULL);
  default: return json_null();
  }
}

/* A body may be used in many places, so each is listed once, and layers give its position. */
typedef struct body_list {
  json_t *bodies, *positions; /* the positions are by address */
} body_list;

static json_t *with_network(json_t *object, const ulna_network *network, const body_list *list);

/* Bodies nest only as deep as the library allows. */
static json_t *body_json(const ulna_network *body, const body_list *list) {
  const char *key = text_format("%p", (const void *)body);
  if (!json_object_get(list->positions, key)) {
    json_array_append_new(list->bodies, with_network(json_object(), body, list));
    json_object_set_new(list->positions, key,
                        json_integer((json_int_t)json_array_size(list->bodies) - 1));
  }
  return json_incref(json_object_get(list->positions, key));
}

/* Adds "tensors" and "layers" to the object. */
static json_t *with_network(json_t *object, const ulna_network *network, const body_list *list) {
  json_t *tensors = json_array(), *layers = json_array();
  const ulna_tensor *t;
  for (ulna_id id = 0; (t = ulna_network_tensor(network, id)); id++)
    json_array_append_new(tensors, tensor_json(t));
  ulna_layer_info layer;
  for (size_t i = 0; ulna_network_layer(network, i, &layer); i++) {
    json_t *params = json_object();
    ulna_param param;
    for (size_t p = 0; ulna_network_layer_param(network, i, p, &param); p++) {
      bool body = param.kind == ULNA_PARAM_BODY && param.body;
      json_object_set_new(params, param.name,
                          body ? body_json(param.body, list) : param_json(&param));
    }
    json_array_append_new(layers,
                          json_pack("{ss so so so so so so}", "type", layer.type, "name",
                                    json_text(layer.name), "backend", json_text(layer.backend),
                                    "fallback", json_text(layer.fallback), "inputs",
                                    ids_json(layer.inputs, layer.input_count), "outputs",
                                    ids_json(layer.outputs, layer.output_count), "params", params));
  }
  json_object_set_new(object, "layers", layers);
  json_object_set_new(object, "tensors", tensors);
  return object;
}

static json_t *model_json(const session *s, const ulna_network *network) {
  json_t *names = json_array();
  const ulna_signature *signature;
  for (size_t i = 0; (signature = ulna_model_signature(s->model, i)); i++)
    json_array_append_new(names, json_text(signature->name));
  signature = s->signature;
  body_list list = {json_array(), json_object()};
  json_t *model = with_network(
      json_pack("{so so so so}", "signatures", names, "signature", json_text(signature->name),
                "inputs", ports_json(s->model, signature->inputs, signature->input_count),
                "outputs", ports_json(s->model, signature->outputs, signature->output_count)),
      network, &list);
  json_object_set_new(model, "bodies", list.bodies);
  json_decref(list.positions);
  json_object_set_new(model, "metadata", metadata_json(s->model, false));
  json_object_set_new(model, "origin", metadata_json(s->model, true));
  json_object_set_new(model, "precompiled", json_boolean(ulna_model_is_precompiled(s->model)));
  return model;
}

ulna_status command_inspect(const options *o, session *s) {
  if (GIVEN(o, JSON) && GIVEN(o, DOT)) return bad_usage("give --json or --dot, not both");
  TRY(session_open(s, o, o->backends, NULL));
  const ulna_network *network = ulna_model_network(s->model, s->signature_index);
  if (GIVEN(o, ORIGINAL)) {
    if (s->signature_index) return bad_usage("--original shows only the first signature");
    TRY(ulna_network_load(s->runtime, s->path, &s->network));
    network = s->network;
  }
  if (GIVEN(o, JSON)) return print_json(model_json(s, network));
  if (GIVEN(o, DOT)) return ulna_network_draw(network, stdout);
  print_text(s, network);
  return NULL;
}
