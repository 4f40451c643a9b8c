/* Reading a subgraph: handing each of its operators to the mapping as a node. */
#include "formats/tflite/reader.h"

/* Small enough to cost nothing, and enough for the arithmetic on shapes and axes. */
enum { FOLD_LIMIT = 256 };
enum { VARIABLE_BUCKETS = 1024 };

struct named_variable {
  option_list container, name;
  int32_t index;
  struct named_variable *next;
};

static int32_t read_body(tflite_node *n, int32_t subgraph, int first_input);
static void expand(tflite_node *n, int32_t subgraph);
static int32_t find_variable(tflite_node *n);

static ulna_status find_tensor(const file_subgraph *g, flat_vector indices, size_t i,
                               file_tensor **found) {
  int32_t index = flat_int32_at(indices, i);
  *found = g->tensors;
  REQUIRE(index >= 0 && (size_t)index < g->tensor_tables.count, "tensor %d does not exist",
          (int)index);
  *found = &g->tensors[index];
  return NULL;
}

/* The tensor that holds the present value of `t`. */
static ulna_id value_of(emitter *e, file_tensor *t) {
  if (t->is_state) {
    layer_params p = {.read_variable = {t->note.variable}};
    return emit(e, LAYER_READ_VARIABLE, &p, NULL, 0, emit_like(e, t->id));
  }
  if (t->is_made) return t->id;
  /* An empty constant has no buffer, and so looks like any other tensor until it is used. */
  tensor empty = emitted(e, t->id);
  empty.shape = t->note.shape;
  if (ulna_tensor_count(&empty))
    return emit_fail(e, bad_model("tensor '%s' is used before it is made", empty.name));
  void *data;
  return emit_constant(e, &empty, &data);
}

/* Old converters gave RESHAPE a second input that has no value and is no list. */
typedef enum operand_role { READ, READ_BY_RESHAPE, WRITTEN, DESCRIBED } operand_role;

static ulna_status read_operands(const file_subgraph *g, emitter *e, flat_vector indices,
                                 operand_role role, ulna_id **ids, operand_note **notes) {
  *ids = REGION_NEW(&g->reader->scratch, ulna_id, indices.count);
  *notes = REGION_NEW(&g->reader->scratch, operand_note, indices.count);
  if (!*ids || !*notes) return out_of_memory();
  for (size_t i = 0; i < indices.count; i++) {
    (*ids)[i] = ULNA_NONE;
    (*notes)[i].variable = -1;
    if (role != WRITTEN && flat_int32_at(indices, i) == -1) continue;
    file_tensor *t;
    TRY(find_tensor(g, indices, i, &t));
    if (role == READ_BY_RESHAPE && i == 1 && !t->is_made && t->note.shape.rank != 1) continue;
    (*notes)[i] = t->note;
    (*ids)[i] = role == WRITTEN || role == DESCRIBED ? t->id : value_of(e, t);
    TRY(emit_finish(e));
    if (role != WRITTEN) continue;
    REQUIRE(!t->is_made, "its output '%s' already has a value", tensor_at(g->net, t->id)->name);
    t->is_made = true;
  }
  return NULL;
}

/* A lowering may leave an output unwritten, such as scratch space, and then nothing may use it. */
static void record_outputs(const file_subgraph *g, const tflite_node *n, flat_vector outputs,
                           size_t first_layer) {
  for (size_t i = 0; i < outputs.count; i++) {
    file_tensor *t = &g->tensors[flat_int32_at(outputs, i)];
    t->is_made = tensor_at(g->net, t->id)->data != NULL;
    t->note.variable = n->output_notes[i].variable;
  }
  for (size_t i = first_layer; i < g->net->layers.count; i++) {
    const layer *l = &g->net->layers.items[i];
    for (int k = 0; k < l->output_count; k++) {
      size_t index = (size_t)l->outputs[k] - (size_t)g->first_id;
      if (index < g->tensor_tables.count) g->tensors[index].is_made = true;
    }
  }
}

static ulna_status read_node(file_subgraph *g, flat_table op, tflite_node *n) {
  flat_vector inputs = flat_items(op, OPERATOR_INPUTS, 4);
  flat_vector outputs = flat_items(op, OPERATOR_OUTPUTS, 4);
  flat_vector intermediates = flat_items(op, OPERATOR_INTERMEDIATES, 4);
  if (MAX(MAX(inputs.count, outputs.count), intermediates.count) > MAX_LAYERS)
    return over_limit("it has more than %d operands", MAX_LAYERS);
  n->input_count = (int)inputs.count;
  n->output_count = (int)outputs.count;
  n->intermediate_count = (int)intermediates.count;
  operand_note *unused;
  TRY(tflite_read_options(op, n));
  operand_role reading = n->def->options == RESHAPE_OPTIONS ? READ_BY_RESHAPE : READ;
  TRY(read_operands(g, n->e, inputs, reading, &n->inputs, &n->input_notes));
  TRY(read_operands(g, n->e, outputs, WRITTEN, &n->outputs, &n->output_notes));
  TRY(read_operands(g, n->e, intermediates, DESCRIBED, &n->intermediates, &unused));
  n->e->name = outputs.count ? output_tensor(n, 0).name : n->def->name;
  size_t first_layer = g->net->layers.count;
  TRY(tflite_lower(n));
  record_outputs(g, n, outputs, first_layer);
  return NULL;
}

static ulna_status read_operators(file_subgraph *g, flat_table subgraph) {
  tflite_reader *r = g->reader;
  const tflite_scope scope = {read_body, expand, find_variable, g};
  flat_vector operators = flat_items(subgraph, SUBGRAPH_OPERATORS, 4);
  for (size_t i = 0; i < operators.count; i++) {
    flat_table op = flat_table_at(operators, i);
    uint32_t index = (uint32_t)flat_int32(op, OPERATOR_CODE);
    const operator_code *code = index < r->code_count ? &r->codes[index] : NULL;
    REQUIRE(code && code->def && code->def->lower, "operator %zu has no known code", i);
    emitter e = {g->net, "", FOLD_LIMIT};
    tflite_node n = {&e, code->def, &scope, .custom_name = code->custom_name};
    TRY(status_prefix(read_node(g, op, &n), "operator %zu (%s)", i,
                      code->code == TFLITE_CUSTOM ? code->custom_name : code->def->name));
  }
  return NULL;
}

static ulna_status read_tensors(tflite_reader *r, flat_table subgraph, network *net,
                                file_subgraph *g) {
  *g = (file_subgraph){r,
                       net,
                       flat_items(subgraph, SUBGRAPH_TENSORS, 4),
                       flat_items(subgraph, SUBGRAPH_INPUTS, 4),
                       flat_items(subgraph, SUBGRAPH_OUTPUTS, 4),
                       .first_id = (ulna_id)net->tensors.count};
  g->tensors = REGION_NEW(&r->scratch, file_tensor, g->tensor_tables.count);
  if (!g->tensors) return out_of_memory();
  for (size_t i = 0; i < g->inputs.count; i++) {
    file_tensor *t;
    TRY(find_tensor(g, g->inputs, i, &t));
    REQUIRE(!t->is_input, "input %zu is listed twice", i);
    t->is_input = true;
  }
  for (size_t i = 0; i < g->tensor_tables.count; i++) TRY(tflite_read_tensor(g, i));
  return NULL;
}

/* What the caller passes in counts for more than what the subgraph declares. */
static ulna_status bind_inputs(file_subgraph *g, const tflite_node *caller, int first_input,
                               bool in_place) {
  REQUIRE(!caller || g->inputs.count == (size_t)(caller->input_count - first_input),
          "it takes %zu inputs, but is given %d", g->inputs.count,
          caller->input_count - first_input);
  for (size_t i = 0; i < g->inputs.count; i++) {
    file_tensor *t = &g->tensors[flat_int32_at(g->inputs, i)];
    if (caller) {
      int given = first_input + (int)i;
      REQUIRE(caller->inputs[given] != ULNA_NONE, "its input %zu is missing", i);
      t->note.variable = caller->input_notes[given].variable;
      if (tflite_rank(caller, given) != t->note.shape.rank) {
        tensor_at(g->net, t->id)->shape.rank = ULNA_OPEN;
        if (!t->note.shape.rank) t->note = caller->input_notes[given];
      }
      if (in_place) t->id = caller->inputs[given];
    }
    if (!in_place) TRY(network_push_id(g->net, &g->net->inputs, t->id));
  }
  return NULL;
}

/* Lists the outputs as the network's or, in a caller's place, makes them the caller's. */
static ulna_status bind_outputs(file_subgraph *g, const tflite_node *replaced) {
  REQUIRE(!replaced || g->outputs.count == (size_t)replaced->output_count,
          "it has %zu outputs, but %d are wanted", g->outputs.count, replaced->output_count);
  emitter e = {g->net, replaced ? replaced->e->name : "", FOLD_LIMIT};
  for (size_t i = 0; i < g->outputs.count; i++) {
    file_tensor *t;
    TRY(find_tensor(g, g->outputs, i, &t));
    ulna_id value = value_of(&e, t);
    if (replaced) {
      tensor from = emitted(&e, value), to = output_tensor(replaced, (int)i);
      emit(&e, same_encoding(&from, &to) ? LAYER_IDENTITY : LAYER_CONVERT, NULL, IDS(value),
           replaced->outputs[i]);
    }
    TRY(emit_finish(&e));
    if (!replaced) TRY(network_push_id(g->net, &g->net->outputs, value));
  }
  return NULL;
}

/* A subgraph is read anew for each caller, whose handles and ranks it takes on. It goes in the
 * caller's place if `net` is the caller's. */
static ulna_status read_called(tflite_reader *r, int64_t index, network *net,
                               const tflite_node *caller, int first_input, file_subgraph *g) {
  REQUIRE((uint64_t)index < r->subgraphs.count, "subgraph %" PRId64 " does not exist", index);
  if (r->depth > MAX_NESTING)
    return over_limit("subgraphs call themselves, or nest more than %d deep", MAX_NESTING);
  flat_table subgraph = flat_table_at(r->subgraphs, (size_t)index);
  bool in_place = caller && caller->e->net == net;
  TRY(read_tensors(r, subgraph, net, g));
  TRY(bind_inputs(g, caller, first_input, in_place));
  r->depth++;
  TRY(read_operators(g, subgraph));
  r->depth--;
  return bind_outputs(g, in_place ? caller : NULL);
}

ulna_status tflite_read_subgraph(tflite_reader *r, int64_t index, network *net, file_subgraph *g) {
  return read_called(r, index, net, NULL, 0, g);
}

static tflite_reader *reader_of(const tflite_node *n) {
  return ((const file_subgraph *)n->scope->user)->reader;
}

static void read_for(tflite_node *n, int32_t subgraph, network *net, int first_input) {
  file_subgraph g;
  if (n->e->status) return;
  ulna_status status = read_called(reader_of(n), subgraph, net, n, first_input, &g);
  emit_fail(n->e, status_prefix(status, "subgraph %d", (int)subgraph));
}

static int32_t read_body(tflite_node *n, int32_t subgraph, int first_input) {
  network *net = NULL;
  if (!n->e->status) emit_fail(n->e, module_add_network(n->e->net->module, &net));
  read_for(n, subgraph, net, first_input);
  return n->e->status ? -1 : net->index;
}

static void expand(tflite_node *n, int32_t subgraph) { read_for(n, subgraph, n->e->net, 0); }

static bool same_text(option_list a, option_list b) {
  return a.count == b.count && !memcmp(a.items, b.items, a.count);
}

static struct named_variable **bucket_of(tflite_reader *r, option_list name) {
  if (!r->variables)
    r->variables = REGION_NEW(&r->scratch, struct named_variable *, VARIABLE_BUCKETS);
  uint32_t hash = 0;
  for (size_t i = 0; i < name.count; i++) hash = hash * 31 + (uint32_t)option_at(name, i);
  return r->variables ? &r->variables[hash % VARIABLE_BUCKETS] : NULL;
}

static int32_t find_variable(tflite_node *n) {
  tflite_reader *r = reader_of(n);
  option_list container = n->options.container, name = n->options.name;
  struct named_variable **bucket = bucket_of(r, name), *v = bucket ? *bucket : NULL;
  for (; v && flat_charge(&r->file, 1 + container.count + name.count); v = v->next)
    if (same_text(v->container, container) && same_text(v->name, name)) return v->index;
  module *m = r->module;
  const char *kept = region_text(&m->region, name.items, name.count);
  v = bucket && kept ? REGION_NEW(&r->scratch, struct named_variable, 1) : NULL;
  tensor *variable = v ? LIST_PUSH(&m->region, &m->variables) : NULL;
  if (!variable) return emit_fail(n->e, out_of_memory());
  variable->name = kept;
  *v = (struct named_variable){container, name, (int32_t)m->variables.count - 1, *bucket};
  *bucket = v;
  return v->index;
}
