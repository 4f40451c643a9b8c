/* Drafting recipes of map kernels, and linking them. */
#include <string.h>

#include "backends/cpu_acc/elementwise/byte_forms.h"
#include "backends/cpu_acc/elementwise/recipe.h"

/* Lane operations for one byte of an element, to go through a kernel and to come from memory. */
#define KERNEL_OPS 1.15F
#define MEMORY_OPS 1.4F
/* For so many elements, a short table repays the search for it within a few dozen runs. */
#define FEWEST_SHORTENED 2048

/* ---- Drafting ---- */

void draft_start(draft *d, const cpu_info *cpu) {
  d->floats = map_real_kernels_for(cpu);
  d->halves = NULL;
  d->unary = map_unary_kernels_for(cpu);
  d->binary = map_binary_kernels_for(cpu);
  d->bytes = map_byte_kernels_for(cpu);
  d->convert = map_convert_kernels_for(cpu);
  d->look_up = look_up_kernel(cpu);
  d->elements = 0;
  d->count = 0;
}

static value_id add_value(draft *d, size_t size, ulna_id id, uint64_t bits) {
  d->values[d->count] = (draft_value){
      .size = size, .tensor = id, .bits = bits, .origin = size == 1 ? d->count : NO_VALUE};
  return d->count++;
}

static bool is_constant(const draft_value *v) {
  return !v->instruction.kernel && v->tensor == ULNA_NONE;
}

value_id draft_constant(draft *d, uint64_t bits, size_t size) {
  return add_value(d, size, ULNA_NONE, bits);
}

value_id draft_read(draft *d, const tensor *tensors, ulna_id id) {
  const tensor *t = &tensors[id];
  uint64_t bits = 0;
  if (!t->data || ulna_tensor_count(t) != 1) return add_value(d, type_size(t->type), id, 0);
  memcpy(&bits, t->data, type_size(t->type));
  return draft_constant(d, bits, type_size(t->type));
}

/* An input that a kernel lacks repeats its first, so that walks need no count. */
static value_id add_computed(draft *d, map_kernel *kernel, size_t size, value_id first) {
  value_id id = add_value(d, size, ULNA_NONE, 0);
  d->values[id].instruction.kernel = kernel;
  d->values[id].lane_ops = KERNEL_OPS * (float)MAX(size, 4);
  memset(d->values[id].instruction.in, first, MAP_INPUTS);
  return id;
}

static void fold(draft *d, draft_value *v) {
  map_place places[1 + MAP_INPUTS] = {{(char *)&v->bits}};
  for (int i = 0; i < MAP_INPUTS; i++) {
    places[1 + i].data = (char *)&d->values[v->instruction.in[i]].bits;
    v->instruction.in[i] = (uint8_t)(1 + i);
  }
  v->instruction.kernel(&v->instruction, places, 1, 1);
  v->instruction.kernel = NULL;
}

value_id draft_apply(draft *d, map_kernel *kernel, const map_constants *k, size_t size,
                     const value_id *inputs, int input_count) {
  value_id id = add_computed(d, kernel, size, inputs[0]), origin = NO_VALUE;
  draft_value *v = &d->values[id];
  if (k) v->instruction.constants = *k;
  int varying = 0;
  for (int i = 0; i < input_count; i++) {
    const draft_value *input = &d->values[inputs[i]];
    v->instruction.in[i] = (uint8_t)inputs[i];
    if (!is_constant(input))
      origin = !varying++ || input->origin == origin ? input->origin : NO_VALUE;
  }
  if (origin != NO_VALUE) v->origin = origin;
  if (!varying) fold(d, v);
  return id;
}

void draft_store(draft *d, value_id value, ulna_id id) {
  const draft_value *v = &d->values[value];
  const map_convert_kernels *c = d->convert;
  map_kernel *const copies[] = {[1] = c->copy8, [2] = c->copy16, [4] = c->copy32, [8] = c->copy64};
  if (!v->instruction.kernel || v->tensor != ULNA_NONE)
    value = add_computed(d, copies[v->size], v->size, value);
  d->values[value].tensor = id;
}

/* ---- Linking ---- */

/* Room for a recipe while it is made. */
typedef struct linker {
  recipe recipe;
  map_instruction instructions[MOST_VALUES];
  recipe_operand operands[MOST_VALUES];
  uint8_t places[MOST_VALUES]; /* of the values */
} linker;

/* What a recipe does with each value. */
typedef struct value_role {
  bool needed, given, stored;
  value_id last_reader;
} value_role;

static void need_inputs(const draft *d, value_id id, value_role *roles) {
  for (int i = 0; i < MAP_INPUTS; i++) {
    value_role *role = &roles[d->values[id].instruction.in[i]];
    role->needed = true;
    role->last_reader = MAX(role->last_reader, id);
  }
}

static void link_operands(const draft *d, const value_role *roles, linker *l) {
  recipe *p = &l->recipe;
  size_t constants = 0;
  for (value_id id = 0; id < d->count; id++) {
    const draft_value *v = &d->values[id];
    if (!roles[id].needed) continue;
    if (!is_constant(v)) p->narrowest = MIN(p->narrowest, v->size);
    p->widest = MAX(p->widest, v->size);
    if (!roles[id].given && !roles[id].stored) continue;
    l->places[id] = (uint8_t)p->operand_count;
    p->operands[p->operand_count++] =
        (recipe_operand){v->tensor, (uint8_t)v->size, roles[id].stored, v->bits};
    constants += is_constant(v);
  }
  p->lane_ops = MEMORY_OPS * (double)((p->operand_count - constants) * p->widest);
}

/* A buffer is free again once its value has been read for the last time. */
static void link_instructions(const draft *d, const value_role *roles, linker *l) {
  recipe *p = &l->recipe;
  value_id busy_until[MOST_VALUES] = {0};
  for (value_id id = 0; id < d->count; id++) {
    if (!roles[id].needed || roles[id].given) continue;
    if (!roles[id].stored) {
      size_t chosen = 0;
      while (chosen < p->buffer_count && busy_until[chosen] >= id) chosen++;
      p->buffer_count = MAX(p->buffer_count, chosen + 1);
      busy_until[chosen] = roles[id].last_reader;
      l->places[id] = (uint8_t)(p->operand_count + chosen);
    }
    map_instruction *instruction = &p->instructions[p->instruction_count++];
    *instruction = d->values[id].instruction;
    instruction->out = l->places[id];
    for (int i = 0; i < MAP_INPUTS; i++) instruction->in[i] = l->places[instruction->in[i]];
    p->lane_ops += d->values[id].lane_ops;
  }
}

static void link_roles(const draft *d, const value_role *roles, linker *l) {
  recipe *p = &l->recipe;
  *p = (recipe){l->instructions, l->operands, .narrowest = sizeof(uint64_t), .widest = 1,
                .convert = d->convert};
  link_operands(d, roles, l);
  link_instructions(d, roles, l);
  /* Any operand may need a buffer too, to be spread in. */
  size_t lines = RECIPE_STACK / CACHE_LINE / MAX(p->buffer_count + p->operand_count, 1) - 1;
  p->block = MIN(lines * CACHE_LINE, LARGEST_BUFFER) / p->widest;
}

/* ---- Tables ---- */

/* Runs the part of the draft from `origin` to `target`, in place, on `count` values of the first.
 */
static void evaluate(const draft *d, value_id origin, value_id target, linker *l, void *values,
                     size_t count) {
  value_role roles[MOST_VALUES];
  memset(roles, 0, (size_t)d->count * sizeof *roles);
  roles[target].needed = roles[target].stored = true;
  for (value_id id = target; id >= 0; id--) {
    roles[id].given = id == origin || !d->values[id].instruction.kernel;
    if (roles[id].needed && !roles[id].given) need_inputs(d, id, roles);
  }
  link_roles(d, roles, l);
  map_place places[MOST_VALUES];
  for (size_t i = 0; i < l->recipe.operand_count; i++)
    places[i] = (map_place){(char *)&l->operands[i].bits, 0, true};
  places[l->places[origin]] = places[l->places[target]] = (map_place){values};
  recipe_run(&l->recipe, places, 1, count);
}

static bool tabulate(draft *d, value_id id, schedule *s, linker *l) {
  draft_value *v = &d->values[id];
  uint8_t results[256];
  for (int i = 0; i < 256; i++) results[i] = (uint8_t)i;
  evaluate(d, v->origin, id, l, results, sizeof results);
  memset(v->instruction.in, v->origin, MAP_INPUTS);
  v->lane_ops = KERNEL_OPS;
  v->instruction.kernel = d->bytes->clamp;
  if (find_clamp(results, &v->instruction.constants)) return true;
  short_table form;
  size_t blocks = d->bytes->look_up_short[0] && d->elements >= FEWEST_SHORTENED
                      ? find_short_table(results, &form)
                      : 0;
  if (blocks) {
    short_table *kept = SCHEDULE_NEW(s, short_table, 1);
    if (kept) *kept = form;
    v->instruction.kernel = d->bytes->look_up_short[blocks - 1];
    v->instruction.constants.short_table = kept;
    return kept;
  }
  char *memory = SCHEDULE_NEW(s, char, sizeof(byte_table) + CACHE_LINE);
  if (!memory) return false;
  /* Kernels load the table for each vector, and no load should cross a cache line. */
  byte_table *table = (byte_table *)(memory + -(uintptr_t)memory % CACHE_LINE);
  byte_table_fill(table, results);
  v->instruction.kernel = d->look_up;
  v->instruction.constants.table = table;
  return true;
}

void draft_evaluate(const draft *d, value_id origin, value_id target, void *values, size_t count) {
  linker l;
  evaluate(d, origin, target, &l, values, count);
}

bool recipe_link(draft *d, schedule *s, recipe *linked) {
  linker l;
  value_role roles[MOST_VALUES];
  memset(roles, 0, (size_t)d->count * sizeof *roles);
  for (value_id id = d->count - 1; id >= 0; id--) {
    const draft_value *v = &d->values[id];
    value_role *role = &roles[id];
    role->given = !v->instruction.kernel;
    role->stored = !role->given && v->tensor != ULNA_NONE;
    role->needed |= role->stored;
    if (!role->needed || role->given) continue;
    if (v->size == 1 && v->origin != id && !tabulate(d, id, s, &l)) return false;
    need_inputs(d, id, roles);
  }
  link_roles(d, roles, &l);
  *linked = l.recipe;
  linked->instructions = SCHEDULE_NEW(s, map_instruction, linked->instruction_count);
  linked->operands = SCHEDULE_NEW(s, recipe_operand, linked->operand_count);
  if (!linked->instructions || !linked->operands) return false;
  memcpy(linked->instructions, l.instructions, linked->instruction_count * sizeof *l.instructions);
  memcpy(linked->operands, l.operands, linked->operand_count * sizeof *l.operands);
  return true;
}

void recipe_use(const recipe *p, size_t operand, schedule *s, map_place *place) {
  recipe_operand *o = &p->operands[operand];
  if (o->tensor == ULNA_NONE) *place = (map_place){(char *)&o->bits, 0, true};
  else schedule_use(s, &place->data, o->tensor);
}
