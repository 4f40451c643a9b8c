/* Deciding who computes each layer, and in which phase.
 *
 * Every layer goes to the earliest level that its inputs allow. So independent cuts fall together,
 * and all the reads of variables come before one segment and all the writes after it. */
#include "graph/prune.h"
#include "layers/cached_attention.h"
#include "runtime/compile/routine.h"

/* Arithmetic on shapes with results this small is not worth a step, even if no shape needs it. */
enum { TINY = 2 * ULNA_MAX_RANK };
/* Copying fewer bytes costs less than a cut. */
enum { WORTH_UPDATING_IN_PLACE = 4 << 10 };

typedef struct tensor_facts {
  bool is_input;
  bool from_shapes; /* its values depend on shapes and constants alone */
  bool planned;     /* and they are computed while planning */
  bool is_data;     /* it reaches something besides the lengths and masks of CachedAttention */
  int32_t level;
} tensor_facts;

/* The latest levels at which something was written, and at which it was used in any way. */
typedef struct access_levels {
  const network *net; /* that the levels are in */
  int32_t written, used;
} access_levels;

typedef struct orderer {
  const network *net;
  const tensor *hints;
  tensor_facts *tensors;
  access_levels *variables;
  access_levels any; /* of all variables */
  int32_t barrier;   /* the level of the latest body that may use any of them */
  bool has_caches;   /* some layer is a CachedAttention */
} orderer;

static bool is_sizing(const layer *l, int index) {
  return l->inputs[index] != ULNA_NONE && (layer_input_flags(l, index) & ULNA_OPERAND_SIZING);
}

static bool is_sized_by_data(const orderer *o, const layer *l, int index) {
  return is_sizing(l, index) && !o->tensors[l->inputs[index]].from_shapes;
}

/* A loop that fills in a list would take quadratic time if each pass copied it. */
static bool may_update_in_place(const orderer *o, const layer *l) {
  ulna_id list = l->inputs[0];
  if (!o->net->facts.repeats || !o->tensors[list].is_input) return false;
  if (list == l->inputs[1] || list == l->inputs[2]) return false;
  const tensor *hint = &o->hints[list];
  return !shape_is_known(&hint->shape) || ulna_tensor_size(hint) >= WORTH_UPDATING_IN_PLACE;
}

/* True for a layer that would need a new plan in most runs, though its shapes may well recur: one
 * whose very data is SIZING, such as NonZero, or a slice that moves along its input. */
static bool is_direct(const orderer *o, const layer *l) {
  if (l->kind == LAYER_SLICE) return is_sized_by_data(o, l, 1);
  if (l->kind == LAYER_FILL || !l->input_count || !is_sizing(l, 0)) return false;
  for (int i = 0; i < l->input_count; i++)
    if (is_sized_by_data(o, l, i)) return true;
  return false;
}

static bool follows_from_shapes(const orderer *o, const layer *l) {
  if (layer_has(l, BY_RUNTIME | READS_SHAPE_ONLY)) return layer_has(l, READS_SHAPE_ONLY);
  for (int i = 0; i < l->input_count; i++)
    if (l->inputs[i] != ULNA_NONE && !o->tensors[l->inputs[i]].from_shapes) return false;
  return true;
}

/* True if the tensor has at most TINY elements. One with a single open dimension, such as a list of
 * positions, is judged by its hinted shape, since resizing makes it grow only linearly. */
static bool is_tiny(const orderer *o, ulna_id id) {
  const ulna_shape *shape = &tensor_at(o->net, id)->shape;
  int open = 0;
  for (int i = 0; i < shape->rank; i++) open += shape->dims[i] == ULNA_OPEN;
  const tensor *t = open == 1 ? &o->hints[id] : tensor_at(o->net, id);
  return shape_is_known(&t->shape) && ulna_tensor_count(t) <= TINY;
}

static bool is_tiny_arithmetic(const orderer *o, const layer *l) {
  if (layer_has(l, READS_SHAPE_ONLY)) return true;
  bool reads_planned = false;
  for (int i = 0; i < l->input_count; i++) {
    if (l->inputs[i] == ULNA_NONE || tensor_at(o->net, l->inputs[i])->data) continue;
    if (!o->tensors[l->inputs[i]].planned) return false;
    reads_planned = true;
  }
  for (int i = 0; i < l->output_count; i++)
    if (l->outputs[i] != ULNA_NONE && !is_tiny(o, l->outputs[i])) return false;
  return reads_planned;
}

static layer_role first_role(orderer *o, const layer *l) {
  if (layer_has(l, BY_RUNTIME)) return l->kind == LAYER_CUSTOM ? ROLE_DIRECT : ROLE_CONTROL;
  if (layer_has(l, UNPLANNED)) return ROLE_DIRECT;
  if (l->kind == LAYER_UPDATE_SLICE && may_update_in_place(o, l)) return ROLE_DIRECT;
  if (!follows_from_shapes(o, l)) return is_direct(o, l) ? ROLE_DIRECT : ROLE_BACKEND;
  bool planned = is_tiny_arithmetic(o, l);
  for (int i = 0; i < l->output_count; i++)
    if (l->outputs[i] != ULNA_NONE)
      o->tensors[l->outputs[i]] = (tensor_facts){.from_shapes = true, .planned = planned};
  return planned ? ROLE_PLANNED : ROLE_BACKEND;
}

/* Marks a layer as computed while planning if some shape needs its values, however many they are.
 * Layers are visited from last to first. */
static void plan_what_sizes(orderer *o, const layer *l, layer_place *place) {
  for (int i = 0; i < l->output_count; i++)
    if (l->outputs[i] != ULNA_NONE && o->tensors[l->outputs[i]].planned) place->role = ROLE_PLANNED;
  if (layer_has(l, READS_SHAPE_ONLY)) return;
  for (int i = 0; i < l->input_count; i++) {
    if (l->inputs[i] == ULNA_NONE) continue;
    tensor_facts *input = &o->tensors[l->inputs[i]];
    if (place->role == ROLE_PLANNED || is_sizing(l, i)) input->planned = input->from_shapes;
  }
}

static bool makes_data(const orderer *o, const layer *l) {
  for (int i = 0; i < l->output_count; i++)
    if (l->outputs[i] != ULNA_NONE && o->tensors[l->outputs[i]].is_data) return true;
  return layer_has(l, BY_RUNTIME | UNPLANNED);
}

/* Sets `is_data` for the inputs of a layer. Layers are visited from last to first. */
static void mark_data(orderer *o, const layer *l) {
  o->has_caches |= l->kind == LAYER_CACHED_ATTENTION;
  if (!makes_data(o, l)) return;
  int count =
      l->kind == LAYER_CACHED_ATTENTION ? MIN(l->input_count, CACHED_LENGTHS) : l->input_count;
  for (int i = 0; i < count; i++)
    if (l->inputs[i] != ULNA_NONE) o->tensors[l->inputs[i]].is_data = true;
}

/* In a decoder, masks and positions change shape with each token, while the products between two
 * attention layers do not. So the two kinds get separate segments, and only the small ones are
 * planned anew. Masks and positions take levels 1, 5, 9 and so on, and products take 3, 7, 11 and
 * so on. Level 1 also has whatever comes before the first product. */
static int32_t apart_from_lengths(const orderer *o, const layer *l, int32_t level) {
  bool multiplies = l->kind == LAYER_MAT_MUL || l->kind == LAYER_BLOCK_MAT_MUL;
  bool is_steady = makes_data(o, l) && (level > 1 || multiplies);
  return level % 4 == (is_steady ? 3 : 1) ? level : level + 2;
}

/* The earliest level from `level` on that keeps the order in which variables are used. */
static int32_t after_accesses(orderer *o, const layer *l, int32_t level) {
  network_facts facts = layer_facts(o->net, l);
  if (!facts.reads && !facts.writes) return level;
  access_levels *target = &o->any;
  if (l->kind == LAYER_READ_VARIABLE) target = &o->variables[l->params.read_variable.variable];
  if (l->kind == LAYER_WRITE_VARIABLE) target = &o->variables[l->params.write_variable.variable];
  if (target != &o->any && target->net != o->net) *target = (access_levels){o->net};
  level = MAX(MAX(level, o->barrier), facts.writes ? target->used : target->written);
  if (target == &o->any) o->barrier = level;
  access_levels *updated[] = {target, &o->any};
  for (size_t i = 0; i < COUNT_OF(updated); i++) {
    updated[i]->used = MAX(updated[i]->used, level);
    if (facts.writes) updated[i]->written = MAX(updated[i]->written, level);
  }
  return level;
}

static int32_t choose_level(orderer *o, const layer *l, layer_role role) {
  int32_t level = 0;
  for (int i = 0; i < l->input_count; i++)
    if (l->inputs[i] != ULNA_NONE)
      level = MAX(level, o->tensors[l->inputs[i]].level +
                             (role == ROLE_BACKEND && is_sized_by_data(o, l, i)));
  if (role == ROLE_BACKEND || role == ROLE_PLANNED) level |= 1;
  else level += level & 1;
  if (o->has_caches && level & 1) level = apart_from_lengths(o, l, level);
  if (role == ROLE_CONTROL) level = after_accesses(o, l, level);
  for (int i = 0; i < l->output_count; i++)
    if (l->outputs[i] != ULNA_NONE) o->tensors[l->outputs[i]].level = level;
  return level;
}

/* A counting sort. */
ulna_status network_sort(network *net, layer_place *places, const int32_t *keys, region *scratch) {
  size_t count = net->layers.count;
  int32_t top = 0;
  bool sorted = true;
  for (size_t i = 0; i < count; i++) {
    sorted &= keys[i] >= top;
    top = MAX(top, keys[i]);
  }
  if (sorted) return NULL;
  size_t *starts = REGION_NEW(scratch, size_t, (size_t)top + 2);
  layer *layers = region_copy(scratch, net->layers.items, count * sizeof *layers);
  layer_place *unsorted = region_copy(scratch, places, count * sizeof *places);
  if (!starts || !layers || !unsorted) return out_of_memory();
  for (size_t i = 0; i < count; i++) starts[keys[i] + 1]++;
  for (int32_t key = 0; key < top; key++) starts[key + 1] += starts[key];
  for (size_t i = 0; i < count; i++) {
    size_t at = starts[keys[i]]++;
    net->layers.items[at] = layers[i];
    places[at] = unsorted[i];
  }
  return NULL;
}

static ulna_status order_network(orderer o, network *net, region *scratch, layer_place **result) {
  const layer *layers = net->layers.items;
  size_t count = net->layers.count;
  o.net = net;
  o.tensors = REGION_NEW(scratch, tensor_facts, net->tensors.count);
  layer_place *places = *result = REGION_NEW(scratch, layer_place, count);
  int32_t *levels = REGION_NEW(scratch, int32_t, count);
  if (!o.tensors || !places || !levels) return out_of_memory();
  for (size_t i = 0; i < net->tensors.count; i++)
    o.tensors[i].from_shapes = net->tensors.items[i].data != NULL;
  for (size_t i = 0; i < net->inputs.count; i++) o.tensors[net->inputs.items[i]].is_input = true;
  for (size_t i = 0; i < count; i++) places[i].role = first_role(&o, &layers[i]);
  for (size_t i = count; i-- > 0;) plan_what_sizes(&o, &layers[i], &places[i]);
  for (size_t i = 0; i < net->outputs.count; i++) o.tensors[net->outputs.items[i]].is_data = true;
  for (size_t i = count; i-- > 0;) mark_data(&o, &layers[i]);
  for (size_t i = 0; i < count; i++)
    levels[i] = places[i].level = choose_level(&o, &layers[i], places[i].role);
  return network_sort(net, places, levels, scratch);
}

ulna_status module_order(module *m, tensor *const *hints, region *scratch, layer_place ***places) {
  orderer o = {.variables = REGION_NEW(scratch, access_levels, m->variables.count)};
  *places = REGION_NEW(scratch, layer_place *, m->networks.count);
  if (!o.variables || !*places) return out_of_memory();
  for (size_t i = 0; i < m->networks.count; i++) {
    o.hints = hints[i];
    TRY(order_network(o, m->networks.items[i], scratch, &(*places)[i]));
  }
  return NULL;
}
