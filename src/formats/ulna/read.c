/* Reading the descriptions in a .ulna file, through the same checks as any other network. */
#include <inttypes.h>
#include <string.h>

#include "formats/formats.h"
#include "formats/ulna/codes.h"
#include "formats/ulna/saved.h"
#include "graph/params.h"

#define LATER_RELEASE "the file may need a later release of Ulna"

enum { WORD = 4, SMALLEST_RECORD = 5 * WORD /* of a tensor, layer or network */ };

typedef enum network_state { UNREAD, UNUSED, USED } network_state;

typedef struct reader {
  container *file;
  const uint8_t *next; /* aligned to a word */
  size_t left;
  bool is_malformed; /* after which every field reads as 0 */
  bool is_precompiled;
  module *module;
  bool *holds_bools; /* for each block, once it is known to */
  network_state *states;
  bool *is_made; /* for each tensor of the network being read */
  id_list operands;
} reader;

/* ---- Fields ---- */

static void give_up(reader *r) {
  r->is_malformed = true;
  r->left = 0;
}

static ulna_status check_form(const reader *r) {
  return r->is_malformed ? bad_model("the file's description of its network is malformed") : NULL;
}

/* NULL if there are not that many left. */
static const void *take_words(reader *r, size_t count) {
  if (count > r->left / WORD) {
    give_up(r);
    return NULL;
  }
  r->left -= count * WORD;
  r->next += count * WORD;
  return r->next - count * WORD;
}

static void take_into(reader *r, void *to, size_t size) {
  const void *words = take_words(r, size / WORD);
  if (words) memcpy(to, words, size);
}

static uint32_t take_word(reader *r) {
  uint32_t word = 0;
  take_into(r, &word, sizeof word);
  return word;
}

static uint32_t take_at_most(reader *r, size_t most) {
  uint32_t word = take_word(r);
  if (word <= most) return word;
  give_up(r);
  return 0;
}

/* The length of a list whose items take at least `size` bytes each. */
static size_t take_count(reader *r, size_t size) { return take_at_most(r, r->left / size); }

static text take_text(reader *r) {
  size_t size = take_word(r);
  const char *bytes = take_words(r, size / WORD + 1);
  if (bytes && !bytes[size]) return (text){bytes, size};
  give_up(r);
  return (text){""};
}

static ulna_status keep_text(reader *r, const char **kept) {
  text t = take_text(r);
  *kept = region_text(&r->module->region, t.bytes, t.size);
  return *kept ? NULL : out_of_memory();
}

static ulna_shape take_shape(reader *r) {
  ulna_shape shape = {(int32_t)take_word(r)};
  if (shape.rank > 0 && shape.rank <= ULNA_MAX_RANK)
    take_into(r, shape.dims, (size_t)shape.rank * sizeof *shape.dims);
  return shape;
}

/* ---- Tensors ---- */

static void take_quantization(reader *r, ulna_quantization *q) {
  if (!(q->count = take_word(r))) return;
  q->axis = (int32_t)take_word(r);
  q->block = (int32_t)take_word(r);
  q->scales = take_words(r, q->count);
  if (take_at_most(r, 1)) q->zero_points = take_words(r, q->count);
}

static ulna_status find_data(reader *r, size_t place, tensor *t) {
  REQUIRE(shape_is_known(&t->shape), "it has data, but the open shape %s",
          shape_text(&t->shape).text);
  size_t size = ulna_tensor_size(t);
  if (place == PACKED_DATA) {
    REQUIRE(r->is_precompiled && t->type != ULNA_BOOL && size <= r->file->file.size - SLACK,
            "its data is missing");
    t->data = (void *)r->file->file.bytes;
    return NULL;
  }
  file_block *block;
  TRY(container_find(r->file, place, &block));
  REQUIRE(block->size == size, "it needs %zu bytes of data, and has %zu", size, block->size);
  TRY(container_check(r->file, block));
  t->data = (void *)block->bytes;
  if (t->type != ULNA_BOOL || r->holds_bools[place]) return NULL;
  r->holds_bools[place] = true;
  return format_check_bools(t);
}

/* The tensor borrows from the file, and is not checked yet. */
static ulna_status read_tensor(reader *r, tensor *t) {
  *t = (tensor){take_text(r).bytes};
  uint32_t code = take_word(r);
  t->shape = take_shape(r);
  take_quantization(r, &t->quantization);
  size_t place = take_word(r);
  TRY(shape_check(&t->shape));
  TRY(check_form(r));
  if (!code || code >= COUNT_OF(saved_types))
    return unsupported("tensor '%s' has the unknown type %" PRIu32 "; " LATER_RELEASE, t->name,
                       code);
  t->type = saved_types[code];
  return place == NO_DATA ? NULL : status_prefix(find_data(r, place, t), "tensor '%s'", t->name);
}

static ulna_status read_tensors(reader *r, network *net) {
  size_t count = take_count(r, SMALLEST_RECORD);
  r->is_made = REGION_NEW(r->file->scratch, bool, count);
  net->tensors.items = region_data(&r->module->region, size_multiply(count, sizeof(tensor)));
  if (!r->is_made || !net->tensors.items) return out_of_memory();
  net->tensors.capacity = count;
  for (size_t i = 0; i < count; i++) {
    tensor t;
    ulna_id id;
    TRY(read_tensor(r, &t));
    TRY(network_add_tensor(net, &t, &id));
    r->is_made[id] = t.data;
  }
  return NULL;
}

/* Appends a list of tensors to `ids`. Each is made once, here if `makes`, and before it is used. */
static ulna_status read_ids(reader *r, const network *net, bool makes, bool optional, region *in,
                            id_list *ids) {
  for (size_t count = take_count(r, WORD); count--;) {
    ulna_id id = (ulna_id)take_word(r);
    TRY(LIST_APPEND(in, ids, id));
    if (optional && id == ULNA_NONE) continue;
    REQUIRE((size_t)id < net->tensors.count, "tensor %" PRId32 " does not exist", id);
    REQUIRE(r->is_made[id] != makes, "tensor '%s' is %s", tensor_at(net, id)->name,
            makes ? "made twice" : "used before it is made");
    r->is_made[id] = true;
  }
  return check_form(r);
}

/* ---- Layers ---- */

static ulna_status read_param(reader *r, ulna_param *p) {
  *p = (ulna_param){take_text(r).bytes};
  p->kind = saved_param_kinds[take_at_most(r, COUNT_OF(saved_param_kinds) - 1)];
  switch (p->kind) {
  case ULNA_PARAM_INT:
  case ULNA_PARAM_BOOL:
  case ULNA_PARAM_INTS:
    p->count = p->kind == ULNA_PARAM_INTS ? take_at_most(r, ULNA_MAX_RANK) : 1;
    for (size_t i = 0; i < p->count; i++) p->ints[i] = (int32_t)take_word(r);
    break;
  case ULNA_PARAM_FLOAT: take_into(r, &p->real, sizeof p->real); break;
  case ULNA_PARAM_CHOICE:
  case ULNA_PARAM_TEXT: {
    text t = take_text(r);
    p->text = t.bytes;
    p->count = t.size;
    break;
  }
  case ULNA_PARAM_BODY: {
    size_t index = take_at_most(r, r->module->networks.count - 1);
    REQUIRE(r->states[index] != UNREAD, "graph %zu is a body before it is described", index);
    r->states[index] = USED;
    p->body = r->module->networks.items[index];
    break;
  }
  }
  return check_form(r);
}

static ulna_status read_params(reader *r, const network *net, layer *l) {
  l->params = layer_defaults(l->kind);
  for (size_t count = take_count(r, WORD); count--;) {
    ulna_param p;
    TRY(read_param(r, &p));
    ulna_status refusal = params_set(net, l->kind, &l->params, &p);
    if (!refusal) continue;
    ulna_status status = unsupported("%s; " LATER_RELEASE, ulna_status_message(refusal));
    ulna_status_free(refusal);
    return status;
  }
  return NULL;
}

static ulna_status read_operands(reader *r, const network *net, layer *l) {
  id_list *ids = &r->operands;
  ids->count = 0;
  TRY(read_ids(r, net, false, true, r->file->scratch, ids));
  size_t inputs = ids->count;
  TRY(read_ids(r, net, true, true, r->file->scratch, ids));
  if (ids->count > MAX_LAYERS) return over_limit("%zu operands are too many", ids->count);
  if (!ids->count) return NULL;
  l->inputs = ids->items;
  l->outputs = ids->items + inputs;
  l->input_count = (int)inputs;
  l->output_count = (int)(ids->count - inputs);
  for (int i = 0; i < l->output_count; i++)
    if (l->outputs[i] != ULNA_NONE) tensor_at(net, l->outputs[i])->shape.rank = ULNA_OPEN;
  return NULL;
}

static ulna_status read_layer(reader *r, network *net) {
  const char *type = take_text(r).bytes;
  layer l = {.name = take_text(r).bytes};
  TRY(check_form(r));
  if (!layer_kind_find(type, &l.kind))
    return unsupported("there is no layer type '%s'; " LATER_RELEASE, type);
  TRY(layer_blame(&l, read_params(r, net, &l)));
  TRY(layer_blame(&l, read_operands(r, net, &l)));
  return network_add_layer(net, &l);
}

/* ---- Modules ---- */

static ulna_status read_network(reader *r) {
  module *m = r->module;
  size_t index = take_at_most(r, m->networks.count - 1);
  REQUIRE(r->states[index] == UNREAD, "graph %zu is described twice", index);
  network *net = m->networks.items[index];
  TRY(read_tensors(r, net));
  TRY(read_ids(r, net, true, false, &m->region, &net->inputs));
  size_t count = net->layers.capacity = take_count(r, SMALLEST_RECORD);
  if (!(net->layers.items = region_data(&m->region, size_multiply(count, sizeof(layer)))))
    return out_of_memory();
  while (count--) TRY(read_layer(r, net));
  TRY(read_ids(r, net, false, false, &m->region, &net->outputs));
  for (size_t i = 0; i < net->tensors.count; i++)
    REQUIRE(r->is_made[i], "nothing makes tensor '%s'", net->tensors.items[i].name);
  r->states[index] = UNUSED;
  return NULL;
}

static ulna_status read_note(reader *r, const network *net, port_note *note) {
  note->id = (ulna_id)take_word(r);
  uint32_t fields = take_at_most(r, NOTE_ALL);
  REQUIRE((size_t)note->id < net->tensors.count, "tensor %" PRId32 " does not exist", note->id);
  note->has_shape = fields & NOTE_SHAPE;
  note->has_scaling = fields & NOTE_SCALING;
  if (fields & NOTE_ALIAS) TRY(keep_text(r, &note->alias));
  if (fields & NOTE_LABELS) TRY(keep_text(r, &note->labels));
  if (note->has_shape) note->shape = take_shape(r);
  TRY(shape_check(&note->shape));
  if (note->has_scaling) take_into(r, &note->scaling, sizeof note->scaling);
  size_t named = fields & NOTE_DIMENSIONS ? take_at_most(r, ULNA_MAX_RANK) : 0;
  for (const char **name = note->dimensions.axes; named--; name++) {
    TRY(keep_text(r, name));
    if (!**name) *name = NULL;
  }
  return check_form(r);
}

static ulna_status read_signature(reader *r, signature *s) {
  module *m = r->module;
  TRY(keep_text(r, &s->name));
  s->network = (int32_t)take_at_most(r, s == m->signatures.items ? 0 : m->networks.count - 1);
  REQUIRE(r->states[s->network] == UNUSED, "signature '%s' shares its graph", s->name);
  r->states[s->network] = USED;
  for (size_t count = take_count(r, (size_t)2 * WORD); count--;) {
    port_note *note = LIST_PUSH(&m->region, &s->notes);
    if (!note) return out_of_memory();
    TRY(status_prefix(read_note(r, m->networks.items[s->network], note), "signature '%s'",
                      s->name));
  }
  return NULL;
}

static ulna_status read_lists(reader *r) {
  module *m = r->module;
  if (!(r->holds_bools = REGION_NEW(r->file->scratch, bool, r->file->blocks.count)))
    return out_of_memory();
  for (size_t count = take_count(r, SMALLEST_RECORD); count--;) {
    tensor t;
    TRY(read_tensor(r, &t));
    TRY(module_add_variable(m, &t, &(int32_t){0}));
  }
  size_t count = take_count(r, SMALLEST_RECORD);
  REQUIRE(count, "the file has no graph");
  while (m->networks.count < count) TRY(module_add_network(m, &(network *){NULL}));
  if (!(r->states = REGION_NEW(r->file->scratch, network_state, count))) return out_of_memory();
  while (count--) TRY(read_network(r));
  count = take_count(r, WORD);
  REQUIRE(count, "the file has no signature");
  for (size_t i = 0; i < count; i++) {
    signature *s = i == 0 ? m->signatures.items : LIST_PUSH(&m->region, &m->signatures);
    if (!s) return out_of_memory();
    TRY(read_signature(r, s));
  }
  for (count = r->file->version > 1 ? take_count(r, 5 * WORD) : 0; count--;) {
    text key = take_text(r), value = take_text(r);
    TRY(module_add_metadata(m, key, value, take_at_most(r, 1)));
  }
  if (r->left) give_up(r);
  return NULL;
}

static ulna_status read_module(reader *r, module *m) {
  r->module = m;
  ulna_status status = read_lists(r);
  if (!r->is_malformed) return status;
  ulna_status_free(status); /* it follows from what could not be read */
  return check_form(r);
}

/* ---- Parts ---- */

static ulna_status open_part(container *c, size_t index, reader *r) {
  *r = (reader){c, .is_precompiled = index == PRECOMPILED_BLOCK};
  file_block *block;
  TRY(container_find(c, index, &block));
  TRY(container_check(c, block));
  r->next = block->bytes;
  if ((uintptr_t)r->next % WORD && !(r->next = region_copy(c->scratch, r->next, block->size)))
    return out_of_memory();
  r->left = block->size;
  return NULL;
}

/* Another build may lay out all but the target differently, so nothing else can be an error. */
static precompiled take_heading(reader *r) {
  precompiled part = {take_text(r).bytes};
  take_into(r, &part.layout, sizeof part.layout);
  part.buffer_count = take_word(r);
  return part;
}

ulna_status saved_read_target(container *c, precompiled *part) {
  reader r;
  TRY(open_part(c, PRECOMPILED_BLOCK, &r));
  *part = r.left ? take_heading(&r) : (precompiled){0};
  return NULL;
}

ulna_status saved_read_precompiled(container *c, module *m) {
  reader r;
  TRY(open_part(c, PRECOMPILED_BLOCK, &r));
  (void)take_heading(&r);
  return read_module(&r, m);
}

static ulna_status read_portable(const model_source *source, region *scratch, module *m) {
  container c;
  reader r;
  TRY(container_open(source->bytes, source->size, scratch, &c));
  TRY(open_part(&c, PORTABLE_BLOCK, &r));
  return read_module(&r, m);
}

ulna_status saved_read(const model_source *source, module *m) {
  m->is_from_saved = true;
  region scratch = {.allocator = m->region.allocator};
  ulna_status status = read_portable(source, &scratch, m);
  region_clear(&scratch);
  return status;
}
