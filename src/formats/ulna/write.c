/* Describing modules in a .ulna file; read.c is its mirror. */
#include <string.h>

#include "base/checksum.h"
#include "formats/ulna/codes.h"
#include "formats/ulna/saved.h"
#include "graph/params.h"

/* Data that has a block. Each stands in the table twice: under its address, and under its sum. */
typedef struct stored_data {
  uint64_t key;
  const void *bytes;
  size_t size, block;
} stored_data;

/* What a network does with a tensor. */
typedef struct tensor_role {
  bool is_used, is_made;
  ulna_id id; /* in the file, which leaves out those that are not used */
} tensor_role;

typedef struct writer {
  container *file;
  stored_data *stored; /* a hash table, at most half full */
  size_t stored_capacity;
  LIST(uint32_t) words;
  bool failed;         /* for lack of memory */
  tensor_role **roles; /* for each network, once it has been reached */
} writer;

/* ---- Fields ---- */

/* Pads to whole words with zeros. */
static void put_bytes(writer *w, const void *bytes, size_t size) {
  for (size_t at = 0; at < size && !w->failed; at += sizeof(uint32_t)) {
    uint32_t *word = LIST_PUSH(w->file->scratch, &w->words);
    if (word) memcpy(word, (const char *)bytes + at, MIN(size - at, sizeof *word));
    else w->failed = true;
  }
}

static void put_word(writer *w, size_t word) {
  put_bytes(w, &(uint32_t){(uint32_t)word}, sizeof(uint32_t));
}

/* A NUL follows the bytes. */
static void put_text(writer *w, const char *bytes, size_t size) {
  put_word(w, size);
  put_bytes(w, bytes, size + 1);
}

static void put_name(writer *w, const char *name) { put_text(w, name, strlen(name)); }

static void put_shape(writer *w, const ulna_shape *shape) {
  put_word(w, (size_t)shape->rank);
  put_bytes(w, shape->dims, (size_t)MAX(shape->rank, 0) * sizeof *shape->dims);
}

/* ---- Tensors ---- */

/* The entry with this key and these bytes, or the empty one where it belongs. */
static stored_data *find_stored(const writer *w, uint64_t key, const void *bytes, size_t size) {
  for (size_t at = (size_t)key;; at++) {
    stored_data *s = &w->stored[at % w->stored_capacity];
    if (!s->bytes ||
        (s->key == key && s->size == size && (s->bytes == bytes || !memcmp(s->bytes, bytes, size))))
      return s;
  }
}

/* The block with these bytes, which is new unless some tensor of either part had them too. */
static size_t store(writer *w, const void *bytes, size_t size) {
  uint64_t address = checksum((const void *)&bytes, sizeof bytes, size);
  const stored_data *known = find_stored(w, address, bytes, size);
  if (known->bytes) return known->block;
  uint64_t sum = checksum(bytes, size, 0);
  stored_data *equal = find_stored(w, sum, bytes, size);
  if (!equal->bytes) {
    *equal =
        (stored_data){.key = sum, .bytes = bytes, .size = size, .block = w->file->blocks.count};
    w->failed |= !container_add(w->file, bytes, size, sum);
  }
  *find_stored(w, address, bytes, size) =
      (stored_data){.key = address, .bytes = bytes, .size = size, .block = equal->block};
  return equal->block;
}

static void put_tensor(writer *w, const tensor *t, bool is_packed) {
  size_t code = 0;
  while (saved_types[code] != t->type) code++;
  put_name(w, t->name);
  put_word(w, code);
  put_shape(w, &t->shape);
  const ulna_quantization *q = &t->quantization;
  put_word(w, q->count);
  if (q->count) {
    put_word(w, (size_t)q->axis);
    put_word(w, (size_t)q->block);
    put_bytes(w, q->scales, q->count * sizeof *q->scales);
    put_word(w, q->zero_points != NULL);
    if (q->zero_points) put_bytes(w, q->zero_points, q->count * sizeof *q->zero_points);
  }
  put_word(w, t->data ? store(w, t->data, ulna_tensor_size(t)) : is_packed ? PACKED_DATA : NO_DATA);
}

static void mark_roles(tensor_role *roles, const ulna_id *ids, size_t count, bool made) {
  for (size_t i = 0; i < count; i++) {
    if (ids[i] == ULNA_NONE) continue;
    roles[ids[i]].is_used = true;
    roles[ids[i]].is_made |= made;
  }
}

static void put_tensors(writer *w, const network *net, tensor_role *roles) {
  mark_roles(roles, net->outputs.items, net->outputs.count, false);
  for (size_t at = 0; at < net->layers.count; at++) {
    const layer *l = &net->layers.items[at];
    mark_roles(roles, l->inputs, (size_t)l->input_count, false);
    mark_roles(roles, l->outputs, (size_t)l->output_count, true);
  }
  mark_roles(roles, net->inputs.items, net->inputs.count, true);
  ulna_id count = 0;
  for (size_t i = 0; i < net->tensors.count; i++) roles[i].id = roles[i].is_used ? count++ : 0;
  put_word(w, (size_t)count);
  for (size_t i = 0; i < net->tensors.count; i++)
    if (roles[i].is_used) put_tensor(w, &net->tensors.items[i], !roles[i].is_made);
}

static void put_ids(writer *w, const network *net, const ulna_id *ids, size_t count) {
  put_word(w, count);
  for (size_t i = 0; i < count; i++)
    put_word(w, (size_t)(ids[i] == ULNA_NONE ? ULNA_NONE : w->roles[net->index][ids[i]].id));
}

/* ---- Layers ---- */

static void put_param(writer *w, const ulna_param *p) {
  size_t code = 0;
  while (saved_param_kinds[code] != p->kind) code++;
  put_name(w, p->name);
  put_word(w, code);
  switch (p->kind) {
  case ULNA_PARAM_INT:
  case ULNA_PARAM_BOOL: put_word(w, (size_t)p->ints[0]); break;
  case ULNA_PARAM_INTS:
    put_word(w, p->count);
    for (size_t i = 0; i < p->count; i++) put_word(w, (size_t)p->ints[i]);
    break;
  case ULNA_PARAM_FLOAT: put_bytes(w, &p->real, sizeof p->real); break;
  case ULNA_PARAM_CHOICE: put_name(w, p->text); break;
  case ULNA_PARAM_TEXT: put_text(w, p->text, p->count); break;
  case ULNA_PARAM_BODY: put_word(w, (size_t)p->body->index); break;
  }
}

static void put_layer(writer *w, const network *net, const layer *l) {
  const layer_def *def = layer_def_of(l->kind);
  put_name(w, def->type.name);
  put_name(w, l->name);
  put_word(w, def->param_count);
  for (size_t i = 0; i < def->param_count; i++) {
    ulna_param p = params_get(net, &def->params[i], &l->params);
    put_param(w, &p);
  }
  put_ids(w, net, l->inputs, (size_t)l->input_count);
  put_ids(w, net, l->outputs, (size_t)l->output_count);
}

/* ---- Modules ---- */

/* A layer is checked against its bodies, so they come first. */
static void put_network(writer *w, const network *net) {
  if (w->failed || w->roles[net->index]) return;
  w->roles[net->index] = REGION_NEW(w->file->scratch, tensor_role, net->tensors.count);
  w->failed = !w->roles[net->index];
  int32_t bodies[MAX_BODIES];
  for (size_t at = 0; at < net->layers.count; at++)
    for (int i = layer_bodies(&net->layers.items[at], bodies); i-- > 0;)
      put_network(w, network_body(net, bodies[i]));
  if (w->failed) return;
  put_word(w, (size_t)net->index);
  put_tensors(w, net, w->roles[net->index]);
  put_ids(w, net, net->inputs.items, net->inputs.count);
  put_word(w, net->layers.count);
  for (size_t at = 0; at < net->layers.count; at++) put_layer(w, net, &net->layers.items[at]);
  put_ids(w, net, net->outputs.items, net->outputs.count);
}

static void put_note(writer *w, const port_note *note, ulna_id id) {
  put_word(w, (size_t)id);
  const char *const *names = note->dimensions.axes;
  size_t named = ULNA_MAX_RANK;
  while (named && !names[named - 1]) named--;
  put_word(w, (named ? NOTE_DIMENSIONS : 0) | (note->alias ? NOTE_ALIAS : 0) |
                  (note->labels ? NOTE_LABELS : 0) | (note->has_shape ? NOTE_SHAPE : 0) |
                  (note->has_scaling ? NOTE_SCALING : 0));
  if (note->alias) put_name(w, note->alias);
  if (note->labels) put_name(w, note->labels);
  if (note->has_shape) put_shape(w, &note->shape);
  if (note->has_scaling) put_bytes(w, &note->scaling, sizeof note->scaling);
  if (named) put_word(w, named);
  for (size_t i = 0; i < named; i++) put_name(w, names[i] ? names[i] : "");
}

static void put_signature(writer *w, const signature *s) {
  const tensor_role *roles = w->roles[s->network];
  const port_note *notes = s->notes.items;
  size_t used = 0;
  for (size_t i = 0; i < s->notes.count; i++) used += roles[notes[i].id].is_used;
  put_name(w, s->name);
  put_word(w, (size_t)s->network);
  put_word(w, used);
  for (size_t i = 0; i < s->notes.count; i++)
    if (roles[notes[i].id].is_used) put_note(w, &notes[i], roles[notes[i].id].id);
}

static void put_module(writer *w, const module *m) {
  w->roles = REGION_NEW(w->file->scratch, tensor_role *, m->networks.count);
  w->failed |= !w->roles;
  put_word(w, m->variables.count);
  for (size_t i = 0; i < m->variables.count; i++) put_tensor(w, &m->variables.items[i], false);
  put_word(w, m->networks.count);
  for (size_t i = 0; i < m->networks.count; i++) put_network(w, m->networks.items[i]);
  put_word(w, m->signatures.count);
  for (size_t i = 0; i < m->signatures.count && !w->failed; i++)
    put_signature(w, &m->signatures.items[i]);
  put_word(w, m->metadata.count);
  for (size_t i = 0; i < m->metadata.count; i++) {
    const ulna_metadata *entry = &m->metadata.items[i];
    put_name(w, entry->key);
    put_text(w, entry->value, entry->size);
    put_word(w, entry->is_standard);
  }
}

/* ---- Parts ---- */

static size_t count_tensors(const module *m) {
  size_t count = m->variables.count;
  for (size_t i = 0; i < m->networks.count; i++) count += m->networks.items[i]->tensors.count;
  return count;
}

/* Makes a block of the words so far, and starts afresh. */
static ulna_status end_part(writer *w, size_t index) {
  if (w->failed) return out_of_memory();
  size_t size = w->words.count * sizeof(uint32_t);
  if (size > INT32_MAX) return over_limit("the network's names and scales take more than 2 GiB");
  w->file->blocks.items[index] = (file_block){.bytes = (const uint8_t *)w->words.items,
                                              .size = size,
                                              .sum = checksum(w->words.items, size, 0)};
  memset(&w->words, 0, sizeof w->words);
  return NULL;
}

ulna_status saved_describe(container *c, const module *portable, const module *optimized,
                           const precompiled *part) {
  size_t capacity = 4 * (count_tensors(portable) + (optimized ? count_tensors(optimized) : 0)) + 1;
  writer w = {.file = c,
              .stored = REGION_NEW(c->scratch, stored_data, capacity),
              .stored_capacity = capacity};
  if (!w.stored) return out_of_memory();
  while (c->blocks.count < FIRST_DATA_BLOCK)
    if (!container_add(c, NULL, 0, 0)) return out_of_memory();
  put_module(&w, portable);
  TRY(end_part(&w, PORTABLE_BLOCK));
  if (optimized) {
    put_name(&w, part->target);
    put_bytes(&w, &part->layout, sizeof part->layout);
    put_word(&w, part->buffer_count);
    put_module(&w, optimized);
  }
  return end_part(&w, PRECOMPILED_BLOCK);
}
