/* Writing the float network again, with integer layers in place of some.
 *
 * Between quantised products, other layers work on integers too, if all their inputs are integers
 * already. A product that only float layers read gives floats, and so saves a rounding. If it is
 * depthwise, it stays in float altogether, which is several times as fast. */
#include "graph/element.h"
#include "graph/prune.h"
#include "layers/emit.h"
#include "optimizer/rewrite.h"
#include "quantizer/candidates.h"

/* What becomes of one float tensor. */
typedef struct form {
  bool is_wanted; /* as integers, by some reader */
  bool is_native; /* an integer layer makes it */
  bool is_spared; /* its maker stays in float, though it is chosen */
  byte_encoding encoding;
  ulna_id integers; /* the tensor that holds them, or ULNA_NONE */
} form;

typedef struct builder {
  quantizer *q;
  const candidate *only;
  emitter e;
  form *forms;
  region *scratch;
} builder;

static const tensor_study *study(const builder *b, ulna_id id) {
  return study_of(b->q, b->e.net, id);
}

static const candidate *chosen(const builder *b, const layer *l) {
  const candidate *c =
      l->output_count && l->outputs[0] != ULNA_NONE ? study(b, l->outputs[0])->maker : NULL;
  return c && c->is_chosen && !b->forms[l->outputs[0]].is_spared ? c : NULL;
}

/* ---- Which tensors are integers ---- */

/* True for a layer whose outputs can keep the encoding of its input. */
static bool keeps_encoding(const layer *l) {
  return layer_has(l, MOVES) || (l->kind == LAYER_POOL && l->params.pool.op == POOL_MAX) ||
         (l->kind == LAYER_RESIZE && l->params.resize.filter == RESIZE_NEAREST);
}

/* How many leading inputs hold the data of a layer that is not a product and suits 8 bits; or 0. */
static int data_operands(const layer *l) {
  switch (l->kind) {
  case LAYER_CONCAT: return l->input_count;
  case LAYER_BINARY:
    return l->params.binary.op <= BINARY_MUL || l->params.binary.op == BINARY_PRELU ? 2 : 0;
  case LAYER_REDUCE: return l->params.reduce.op == REDUCE_MEAN;
  case LAYER_POOL:
  case LAYER_RESIZE:
  case LAYER_UNARY: return 1;
  default: return layer_has(l, MOVES) && l->kind != LAYER_DILATE;
  }
}

static bool is_wanted(const builder *b, const layer *l) {
  bool wanted = false;
  for (int i = 0; i < l->output_count; i++) {
    if (l->outputs[i] == ULNA_NONE || b->forms[l->outputs[i]].encoding.scale == 0) return false;
    wanted |= b->forms[l->outputs[i]].is_wanted;
  }
  return wanted;
}

static bool takes_integers(const builder *b, const layer *l) {
  return chosen(b, l) && is_product(l) && b->forms[l->inputs[0]].encoding.scale > 0;
}

/* Marks the inputs that a layer wants as integers. Layers are visited from last to first. A tensor
 * whose only reader keeps encodings takes that of the reader's output, which saves requantising. */
static void mark_wanted(builder *b, const layer *l) {
  const candidate *c = chosen(b, l);
  if (c && is_depthwise(c) && !is_wanted(b, l)) b->forms[l->outputs[0]].is_spared = true;
  if (takes_integers(b, l)) b->forms[l->inputs[0]].is_wanted = true;
  for (int i = 0; is_wanted(b, l) && i < data_operands(l); i++) {
    form *input = &b->forms[l->inputs[i]];
    const tensor_study *s = study(b, l->inputs[i]);
    input->is_wanted = true;
    if (keeps_encoding(l) && l->output_count == 1 && s->readers == 1 && !s->is_given &&
        input->encoding.scale > 0)
      input->encoding = b->forms[l->outputs[0]].encoding;
  }
}

static bool is_small_constant(const builder *b, ulna_id id) {
  tensor t = emitted(&b->e, id);
  for (size_t i = 0; t.data && i < ulna_tensor_count(&t); i++)
    if (!(fabs(load_real(&t, i)) < LARGEST_QUANTITY)) return false;
  return t.data && t.type == ULNA_FLOAT32;
}

static bool runs_on_integers(const builder *b, const layer *l) {
  int natives = 0;
  for (int i = 0; i < data_operands(l); i++) {
    natives += b->forms[l->inputs[i]].is_native;
    if (!b->forms[l->inputs[i]].is_native && !is_small_constant(b, l->inputs[i])) return false;
  }
  return natives && is_wanted(b, l);
}

/* ---- Emitting ---- */

static ulna_id encoded(builder *b, byte_encoding e, const char *name) {
  return emit_tensor(&b->e, &(tensor){.name = name,
                                      .type = ULNA_INT8,
                                      .shape.rank = ULNA_OPEN,
                                      .quantization = {1, &e.scale, &e.zero_point}});
}

static byte_encoding constant_encoding(const tensor *t) {
  double low = 0, high = 0;
  for (size_t i = 0; i < ulna_tensor_count(t); i++)
    low = fmin(low, load_real(t, i)), high = fmax(high, load_real(t, i));
  return high - low > 0x1p-60 ? encoding_of_range(low, high) : (byte_encoding){1, 0};
}

static ulna_id integers_of(builder *b, ulna_id id) {
  form *f = &b->forms[id];
  tensor t = emitted(&b->e, id);
  if (f->integers == ULNA_NONE)
    f->integers = emit(&b->e, LAYER_CONVERT, NULL, IDS(id),
                       encoded(b, t.data ? constant_encoding(&t) : f->encoding, NULL));
  return f->integers;
}

/* Records that an integer layer makes this tensor. A Convert still gives the floats, and is pruned
 * if nothing reads them. */
static void set_native(builder *b, ulna_id id, ulna_id integers) {
  b->forms[id].is_native = true;
  b->forms[id].integers = integers;
  emit(&b->e, LAYER_CONVERT, NULL, IDS(integers), id);
}

/* A copy whose operands may be edited, with room for a bias. */
static layer editable(builder *b, const layer *l) {
  layer copy = *l;
  copy.inputs = REGION_NEW(b->scratch, ulna_id, (size_t)l->input_count + 3);
  copy.outputs = region_copy(b->scratch, l->outputs, (size_t)l->output_count * sizeof(ulna_id));
  if (!copy.inputs || !copy.outputs) {
    emit_fail(&b->e, out_of_memory());
    return *l; /* the caller may edit it, since the network will be dropped */
  }
  for (int i = 0; i < l->input_count; i++) copy.inputs[i] = l->inputs[i];
  return copy;
}

static void emit_layer(builder *b, const layer *l) {
  emit_many(&b->e, l->kind, &l->params, l->inputs, l->input_count, l->outputs, l->output_count);
}

static void emit_on_integers(builder *b, const layer *l) {
  layer copy = editable(b, l);
  for (int i = 0; i < l->output_count; i++) {
    ulna_id id = l->outputs[i];
    bool follows = keeps_encoding(l) && l->kind != LAYER_CONCAT;
    copy.outputs[i] = follows ? emit_like(&b->e, integers_of(b, l->inputs[0]))
                              : encoded(b, b->forms[id].encoding, NULL);
  }
  for (int i = 0; i < data_operands(l); i++) {
    copy.inputs[i] = integers_of(b, l->inputs[i]);
    if (l->kind == LAYER_CONCAT)
      copy.inputs[i] = emit_convert(&b->e, copy.inputs[i], copy.outputs[0]);
  }
  if (l->kind == LAYER_PAD && operand(l, 2) != ULNA_NONE)
    copy.inputs[2] = emit_convert(&b->e, l->inputs[2], copy.outputs[0]);
  emit_layer(b, &copy);
  for (int i = 0; !b->e.status && i < l->output_count; i++)
    set_native(b, l->outputs[i], copy.outputs[i]);
}

/* The clamp of a tensor whose channels have gains has a bound for each. */
static void emit_float_product(builder *b, layer *copy) {
  ulna_id output = copy->outputs[0];
  const tensor_study *s = study(b, output);
  output_range *range = range_in(copy->kind, &copy->params);
  if (!s->gains || range->max == INFINITY) {
    emit_layer(b, copy);
    return;
  }
  void *data;
  ulna_id bounds = emit_constant(
      &b->e, &(tensor){.type = ULNA_FLOAT32, .shape = {1, {(int64_t)s->channel_count}}}, &data);
  for (size_t i = 0; data && i < s->channel_count; i++)
    ((float *)data)[i] = range->max * s->gains[i];
  range->max = INFINITY;
  emit_binary(&b->e, BINARY_MINIMUM,
              emit(&b->e, copy->kind, &copy->params, copy->inputs, copy->input_count,
                   emit_typed(&b->e, ULNA_FLOAT32)),
              bounds, output);
}

/* Emits the bias: as int32 in the units of the sum if the input is quantised, and else as
 * floats. */
static ulna_id emit_biases(builder *b, const candidate *c, ulna_id input) {
  tensor x = emitted(&b->e, input),
         biases = {.type = ULNA_FLOAT32, .shape = {1, {(int64_t)c->outputs}}};
  if (!is_quantized(&x)) return emit_values(&b->e, &biases, c->biases);
  biases.type = ULNA_INT32;
  ulna_id id = emit_constant(&b->e, &biases, &biases.data);
  for (size_t i = 0; biases.data && i < c->outputs; i++)
    store_real(&biases, i, c->biases[i] / ((double)scale_of(&x, 0) * scale_of(&c->codes, i)));
  return id;
}

static void emit_blocks(builder *b, const candidate *c, const layer *l) {
  emitter *e = &b->e;
  ulna_id inputs[] = {l->inputs[!is_product(l)], emit_tensor(e, &c->codes),
                      emit_tensor(e, &c->scales), emit_tensor(e, &c->zero_points), ULNA_NONE};
  if (!is_product(l)) {
    emit(e, LAYER_BLOCK_GATHER, NULL, inputs, 4, l->outputs[0]);
    return;
  }
  output_range range = l->params.mat_mul.range;
  inputs[4] = emit_biases(b, c, inputs[0]);
  ulna_id y =
      emit(e, LAYER_BLOCK_MAT_MUL, NULL, inputs, 5, is_whole_range(range) ? l->outputs[0] : NEW);
  if (!is_whole_range(range))
    emit_unary_with(e, UNARY_CLAMP, range.min, range.max, y, l->outputs[0]);
}

static void emit_quantized_product(builder *b, const candidate *c, const layer *l) {
  layer copy = editable(b, l);
  if (b->e.status) return;
  bool is_static = takes_integers(b, l);
  if (is_static) copy.inputs[0] = integers_of(b, l->inputs[0]);
  else *rounding_in(&copy) = ROUND_INPUT_ASYMMETRIC;
  if (l->kind == LAYER_MAT_MUL) copy.params.mat_mul.transpose_b = true;
  copy.inputs[1] = emit_tensor(&b->e, &c->codes);
  copy.inputs[2] = emit_biases(b, c, copy.inputs[0]);
  copy.input_count = MAX(copy.input_count, 3);
  if (!is_static || !is_wanted(b, l)) {
    emit_float_product(b, &copy);
    return;
  }
  copy.outputs[0] = encoded(b, b->forms[l->outputs[0]].encoding, NULL);
  emit_layer(b, &copy);
  set_native(b, l->outputs[0], copy.outputs[0]);
}

static void emit_again(builder *b, const layer *l) {
  candidate *c = (candidate *)chosen(b, l);
  if (b->only && c != b->only) c = NULL;
  if (c) emit_fail(&b->e, quantize_weights(b->q, c));
  if (b->e.status) return;
  b->q->rebuilt_layers += c != NULL;
  b->e.name = l->name;
  layer copy = editable(b, l);
  if (layer_has(l, READS_SHAPE_ONLY) && b->forms[l->inputs[0]].is_native)
    copy.inputs[0] = integers_of(b, l->inputs[0]);
  if (c && c->scales.data) emit_blocks(b, c, l);
  else if (c) emit_quantized_product(b, c, l);
  else if (is_product(l)) emit_float_product(b, &copy);
  else if (runs_on_integers(b, l)) emit_on_integers(b, l);
  else emit_layer(b, &copy);
}

/* ---- Inputs and outputs as integers ---- */

static void move_notes(module *m, ulna_id from, ulna_id to) {
  const signature *s = &m->signatures.items[0];
  for (size_t i = 0; i < s->notes.count; i++)
    if (s->notes.items[i].id == from) s->notes.items[i].id = to;
}

static void take_as_integers(builder *b, ulna_id *input) {
  ulna_id id = *input;
  if (b->forms[id].encoding.scale == 0) return;
  tensor t = emitted(&b->e, id);
  *input = encoded(b, b->forms[id].encoding, t.name);
  if (b->e.status) return;
  tensor_at(b->e.net, *input)->shape = t.shape;
  set_native(b, id, *input);
  move_notes(b->e.net->module, id, *input);
}

static void give_as_integers(builder *b, ulna_id *output) {
  ulna_id id = *output;
  if (b->forms[id].encoding.scale == 0) return;
  *output = integers_of(b, id);
  if (b->e.status) return;
  tensor_at(b->e.net, *output)->name = emitted(&b->e, id).name;
  move_notes(b->e.net->module, id, *output);
}

/* ---- Networks ---- */

static ulna_status rebuild_network(builder *b) {
  network *net = b->e.net;
  bool has_integer_ports = b->q->options->integer_ports && !net->index && !b->only;
  const layer *layers = net->layers.items;
  size_t count = net->layers.count;
  if (!(b->forms = REGION_NEW(b->scratch, form, net->tensors.count))) return out_of_memory();
  for (size_t id = 0; id < net->tensors.count; id++) {
    b->forms[id].integers = ULNA_NONE;
    b->forms[id].encoding = study(b, (ulna_id)id)->encoding;
  }
  for (size_t i = 0; has_integer_ports && i < net->outputs.count; i++)
    b->forms[net->outputs.items[i]].is_wanted = true;
  for (size_t i = count; i-- > 0;) mark_wanted(b, &layers[i]);
  net->layers.items = NULL;
  net->layers.count = net->layers.capacity = 0;
  for (size_t i = 0; has_integer_ports && i < net->inputs.count; i++)
    take_as_integers(b, &net->inputs.items[i]);
  for (size_t i = 0; i < count; i++) emit_again(b, &layers[i]);
  for (size_t i = 0; has_integer_ports && i < net->outputs.count; i++)
    give_as_integers(b, &net->outputs.items[i]);
  return emit_finish(&b->e);
}

static ulna_status rebuild_module(quantizer *q, const candidate *only, bool measures, module *m,
                                  region *scratch) {
  network *first = m->networks.items[0];
  q->rebuilt_layers = 0;
  if (measures) TRY(ulna_network_set_outputs(first, q->measured.items, q->measured.count));
  for (size_t n = 0; n < m->networks.count; n++) {
    builder b = {
        .q = q, .only = only, .e = {.net = m->networks.items[n], .name = ""}, .scratch = scratch};
    TRY(rebuild_network(&b));
  }
  return module_prune(m, scratch);
}

ulna_status rebuild(quantizer *q, const candidate *only, bool measures, module **built) {
  TRY(module_clone(q->base, &q->region.allocator, q->base->runtime, built));
  region scratch = {.allocator = q->region.allocator};
  ulna_status status = rebuild_module(q, only, measures, *built, &scratch);
  region_clear(&scratch);
  return status;
}
