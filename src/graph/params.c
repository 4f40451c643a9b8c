/* Parameters by name, and the public view of the layer table. */
#include "graph/params.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool layer_kind_find(const char *name, layer_kind *kind) {
  for (*kind = 0; *kind < LAYER_KIND_COUNT; (*kind)++)
    if (strcmp(layer_def_of(*kind)->type.name, name) == 0) return true;
  return false;
}

layer_params layer_defaults(layer_kind kind) {
  layer_params params;
  memset(&params, 0, sizeof params);
  const layer_def *def = layer_def_of(kind);
  for (const param_def *p = def->params; p < def->params + def->param_count; p++) {
    void *field = param_field(p, &params);
    if (p->kind == ULNA_PARAM_FLOAT) *(float *)field = (float)p->initial;
    else if (p->initial != 0)
      for (int i = 0; i < p->length; i++) ((int32_t *)field)[i] = (int32_t)p->initial;
  }
  return params;
}

int layer_bodies(const layer *l, int32_t bodies[MAX_BODIES]) {
  if (!layer_has(l, BY_RUNTIME)) return 0;
  const layer_def *def = layer_def_of(l->kind);
  int count = 0;
  for (const param_def *p = def->params; p < def->params + def->param_count; p++)
    if (p->kind == ULNA_PARAM_BODY) bodies[count++] = *(const int32_t *)param_field(p, &l->params);
  return count;
}

static ulna_status set_ints(const param_def *def, int32_t *field, const int64_t *values,
                            size_t count) {
  if (count > (size_t)def->length) return bad_argument("it takes at most %d values", def->length);
  for (size_t i = 0; i < count; i++) {
    if (values[i] != (int32_t)values[i]) return bad_argument("%" PRId64 " is too large", values[i]);
    field[i] = (int32_t)values[i];
  }
  return NULL;
}

static ulna_status set_choice(const param_def *def, int32_t *field, const char *name) {
  char names[1024] = "";
  for (int32_t i = 0; def->choices[i]; i++) {
    if (name && strcmp(def->choices[i], name) == 0) {
      *field = i;
      return NULL;
    }
    size_t length = strlen(names);
    (void)snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "", def->choices[i]);
  }
  return bad_argument("'%s' is not one of %s", name ? name : "", names);
}

static ulna_status set_field(const network *net, const param_def *def, void *field,
                             const ulna_param *value) {
  static const char *const kinds[] = {
      "an integer", "a flag", "a list of integers", "a float", "a choice", "text", "a body"};
  if (value->kind != def->kind) return bad_argument("it must be %s", kinds[def->kind]);
  switch (def->kind) {
  case ULNA_PARAM_INT: return set_ints(def, field, value->ints, 1);
  case ULNA_PARAM_INTS: return set_ints(def, field, value->ints, value->count);
  case ULNA_PARAM_CHOICE: return set_choice(def, field, value->text);
  case ULNA_PARAM_BOOL: *(bool *)field = value->ints[0] != 0; break;
  case ULNA_PARAM_FLOAT: *(float *)field = value->real; break;
  case ULNA_PARAM_TEXT: *(text *)field = (text){value->text, value->text ? value->count : 0}; break;
  case ULNA_PARAM_BODY:
    if (!value->body || value->body->module != net->module)
      return bad_argument("it must be a body of this network");
    *(int32_t *)field = value->body->index;
    break;
  }
  return NULL;
}

ulna_status params_set(const network *net, layer_kind kind, layer_params *params,
                       const ulna_param *value) {
  const layer_def *def = layer_def_of(kind);
  for (const param_def *p = def->params; value->name && p < def->params + def->param_count; p++)
    if (strcmp(p->name, value->name) == 0)
      return status_prefix(set_field(net, p, param_field(p, params), value), "%s parameter '%s'",
                           def->type.name, p->name);
  return bad_argument("%s has no parameter '%s'", def->type.name, value->name ? value->name : "");
}

ulna_param params_get(const network *net, const param_def *def, const layer_params *params) {
  ulna_param value = {.name = def->name, .kind = def->kind};
  const void *field = param_field(def, params);
  const int32_t *ints = field;
  switch (def->kind) {
  case ULNA_PARAM_INT:
  case ULNA_PARAM_INTS:
    value.count = (size_t)def->length;
    for (int i = 0; i < def->length; i++) value.ints[i] = ints[i];
    break;
  case ULNA_PARAM_CHOICE: value.text = def->choices[*ints]; break;
  case ULNA_PARAM_BOOL: value.ints[0] = *(const bool *)field; break;
  case ULNA_PARAM_FLOAT: value.real = *(const float *)field; break;
  case ULNA_PARAM_TEXT:
    value.text = ((const text *)field)->bytes;
    value.count = ((const text *)field)->size;
    break;
  case ULNA_PARAM_BODY: value.body = net ? network_body(net, *ints) : NULL; break;
  }
  return value;
}

const ulna_layer_type *ulna_layer_type_get(size_t index) {
  return index < LAYER_KIND_COUNT ? &layer_def_of((layer_kind)index)->type : NULL;
}

bool ulna_layer_type_param(size_t type, size_t index, ulna_param *param,
                           const char *const **choices) {
  if (type >= LAYER_KIND_COUNT || index >= layer_def_of((layer_kind)type)->param_count)
    return false;
  const param_def *def = &layer_def_of((layer_kind)type)->params[index];
  layer_params defaults = layer_defaults((layer_kind)type);
  *param = params_get(NULL, def, &defaults);
  if (choices) *choices = def->choices;
  return true;
}
