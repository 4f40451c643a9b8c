/* Lowering a node that needs its input's rank, where that is known only at run time, as after a
 * Squeeze of an open shape. The node is lowered into one body, a "form", for each rank that it can
 * take, and If layers pick among the forms. */
#include "formats/onnx/node.h"

#include "formats/onnx/loop.h"
#include "formats/onnx/scope.h"

/* If a node takes no rank at all, the error for this rank is reported. */
enum { USUAL_RANK = 4 };

typedef struct dispatch {
  onnx_node *n;
  const onnx_operator *op;
  ulna_id open;                      /* the input whose rank decides */
  int count;                         /* of the ranks that suit the node */
  int32_t forms[ULNA_MAX_RANK + 1];  /* a body for each */
  int64_t places[ULNA_MAX_RANK + 1]; /* for each rank, the index of its form */
  id_list arguments;                 /* what every body takes */
} dispatch;

static void lower(onnx_node *n, const onnx_operator *op) {
  n->variant = op->variant;
  ulna_id first = op->lower(n);
  if (first != ULNA_NONE) onnx_set_output(n, 0, first);
}

static bool has_open_rank(const onnx_node *n, int index) {
  return onnx_has_input(n, index) && !n->inputs[index]->sequence &&
         emitted(n->e, n->inputs[index]->id).shape.rank == ULNA_OPEN;
}

/* The input of open rank that `wanted` is, or else the first such input, or ULNA_NONE. */
static ulna_id open_input(const onnx_node *n, ulna_id wanted) {
  ulna_id found = ULNA_NONE;
  for (int i = n->input_count - 1; i >= 0; i--) {
    if (!has_open_rank(n, i)) continue;
    found = n->inputs[i]->id;
    if (found == wanted || n->inputs[i]->computed == wanted) break;
  }
  return found;
}

/* A body takes and gives only tensors, and a subgraph would miss the names around the node. */
static bool fits_a_body(const onnx_node *n) {
  for (int i = 0; i < n->input_count; i++)
    if (onnx_has_input(n, i) && n->inputs[i]->sequence) return false;
  for (int i = 0; i < n->attribute_count; i++)
    if (n->attributes[i]->graph) return false;
  return true;
}

/* The node as it stands within `body`, where the deciding input has this rank. */
static onnx_node node_within(const dispatch *d, onnx_body *body, int rank) {
  const onnx_node *n = d->n;
  onnx_node inner = *n;
  inner.e = &body->e;
  inner.inputs = onnx_scratch(&inner, (size_t)n->input_count, sizeof(onnx_value *));
  inner.outputs = onnx_scratch(&inner, (size_t)n->output_count, sizeof *inner.outputs);
  onnx_value *values = onnx_scratch(&inner, (size_t)n->input_count, sizeof *values);
  for (int i = 0; i < n->output_count && !body->e.status; i++) inner.outputs[i].id = ULNA_NONE;
  for (int i = 0; i < n->input_count && !body->e.status; i++) {
    if (!onnx_has_input(n, i)) continue;
    ulna_id id = body_capture(body, n->inputs[i]->id);
    if (id != ULNA_NONE && n->inputs[i]->id == d->open)
      tensor_at(body->e.net, id)->shape = shape_open(rank);
    values[i] = onnx_value_of(id, n->inputs[i]->type);
    inner.inputs[i] = &values[i];
  }
  return inner;
}

/* Each further input of open rank multiplies the forms by nine, and one that is discarded keeps its
 * memory. So all of them count against what the file may describe. */
static void charge_for_form(onnx_node *n, const network *form) {
  size_t size = form->tensors.capacity * sizeof(tensor) + form->layers.capacity * sizeof(layer);
  emit_fail(n->e, onnx_charge(&n->importer->tensors, size + n->message->bytes.size));
}

/* Adds the body for one rank, or gives the reason why the node cannot take that rank. */
static ulna_status add_form(dispatch *d, int rank) {
  onnx_node *n = d->n;
  if (n->scope->depth >= MAX_NESTING)
    return over_limit("the forms for its inputs' ranks are nested more than %d deep", MAX_NESTING);
  size_t networks = n->e->net->module->networks.count;
  onnx_body body;
  body_begin(&body, n);
  onnx_node inner = node_within(d, &body, rank);
  n->scope->depth++;
  if (!body.e.status) onnx_lower_for_any_rank(&inner, d->op);
  n->scope->depth--;
  for (int i = 0; i < n->output_count && !body.e.status; i++) {
    if (!onnx_wants_output(n, i)) continue;
    if (!onnx_value_exists(&inner.outputs[i])) onnx_refuse(&inner, "output %d is not supported", i);
    emit_output(&body.e, onnx_value_computed(&body.e, &inner.outputs[i]));
    n->outputs[i].type = inner.outputs[i].type;
  }
  charge_for_form(n, body.e.net);
  if (body.e.status) {
    n->e->net->module->networks.count = networks;
    return emit_finish(&body.e);
  }
  d->arguments = body.arguments;
  d->places[rank] = d->count;
  d->forms[d->count++] = body_end(&body);
  return NULL;
}

static void add_forms(dispatch *d) {
  emitter *e = d->n->e;
  ulna_status complaint = NULL;
  for (int rank = 0; rank <= ULNA_MAX_RANK && !e->status; rank++) {
    ulna_status status = add_form(d, rank);
    if (ulna_status_code(status) == ULNA_ERROR_MEMORY) emit_fail(e, status);
    else if (rank == USUAL_RANK) complaint = status;
    else ulna_status_free(status);
  }
  if (d->count) ulna_status_free(complaint);
  else emit_fail(e, complaint);
}

/* A rank that has no form selects the first form, which then fails at run time. */
static void lower_by_rank(onnx_node *n, const onnx_operator *op, ulna_id open) {
  emitter *e = n->e;
  dispatch d = {.n = n, .op = op, .open = open};
  add_forms(&d);
  ulna_id *results = onnx_scratch(n, (size_t)n->output_count, sizeof *results);
  if (!results) return;
  int count = (int)network_body(e->net, d.forms[0])->outputs.count;
  for (int i = 0; i < count; i++) results[i] = NEW;
  ulna_id places = emit_ints(e, d.places, ULNA_MAX_RANK + 1);
  ulna_id index = emit_gather(e, places, rank_of_tensor(e, open), 0, NEW);
  emit_switch(e, index, d.forms, d.count, d.arguments.items, (int)d.arguments.count, results,
              count);
  for (int i = 0; i < n->output_count; i++)
    if (onnx_wants_output(n, i)) n->outputs[i] = onnx_value_of(*results++, n->outputs[i].type);
}

void onnx_lower_for_any_rank(onnx_node *n, const onnx_operator *op) {
  if (open_input(n, ULNA_NONE) == ULNA_NONE || !fits_a_body(n)) {
    lower(n, op);
    return;
  }
  /* Most lowerings never ask for a rank, so the node is first lowered as it is. A lowering may edit
   * its node, so a copy is kept for the second attempt. */
  onnx_node before = *n;
  before.inputs =
      region_copy(&n->importer->scratch, n->inputs, (size_t)n->input_count * sizeof(onnx_value *));
  if (!before.inputs) {
    emit_fail(n->e, out_of_memory());
    return;
  }
  n->unranked = ULNA_NONE;
  lower(n, op);
  ulna_id unranked = n->unranked;
  if (unranked == ULNA_NONE) return;
  ulna_status_free(emit_finish(n->e));
  *n = before;
  lower_by_rank(n, op, open_input(n, unranked));
}
