/* The file's operator codes, and the one message for all that cannot be run. */
#include <stdio.h>

#include "formats/tflite/reader.h"

enum { CODE_OLD_BUILTIN, CODE_CUSTOM_NAME, CODE_BUILTIN = 3 };
enum { MAX_LISTED = 200, MAX_NAME = 80 };

/* Custom operators that show what became of the model, by how their names start. */
static const struct {
  const char *prefix, *advice;
} explanations[] = {
    {"edgetpu-custom-op",
     "This model was compiled for the Edge TPU, and runs only on that chip. Use the .tflite file "
     "that was given to edgetpu_compiler, whose name lacks '_edgetpu'"},
    {"ethos-u", "This model was compiled by Vela for an Ethos-U NPU, and runs only there. Use the "
                ".tflite file that was given to Vela, whose name lacks '_vela'"},
    {"DISPATCH_OP",
     "This model was compiled ahead of time for an NPU, and runs only there. Use the "
     ".tflite file that was given to the compiler"},
    {"Flex", "These Flex operators need the whole of TensorFlow. Convert the model again without "
             "SELECT_TF_OPS, and do the work of those operators outside it"},
    {"", "A custom operator runs once it is registered with the runtime"},
};

static ulna_status read_code(tflite_reader *r, flat_table table, operator_code *c) {
  /* Codes above 127 need the newer field, and old converters wrote only the older. */
  c->code = MAX(flat_int8(table, CODE_OLD_BUILTIN), flat_int32(table, CODE_BUILTIN));
  if (!(c->custom_name = flat_text(&r->scratch, flat_items(table, CODE_CUSTOM_NAME, 1))))
    return out_of_memory();
  const model_source *source = r->source;
  bool is_users = c->code == TFLITE_CUSTOM && source->has_custom_operator &&
                  source->has_custom_operator(r->module->runtime, c->custom_name);
  c->def = is_users ? &tflite_user_operator : tflite_find_operator(c->code, c->custom_name);
  return NULL;
}

static ulna_status mark_used(tflite_reader *r, flat_table subgraph) {
  /* These test an accelerator against the CPU, and are no part of the model. */
  if (flat_starts_with(flat_items(subgraph, SUBGRAPH_NAME, 1), "VALIDATION:")) return NULL;
  flat_vector operators = flat_items(subgraph, SUBGRAPH_OPERATORS, 4);
  for (size_t i = 0; i < operators.count; i++) {
    uint32_t index = (uint32_t)flat_int32(flat_table_at(operators, i), OPERATOR_CODE);
    REQUIRE(index < r->code_count, "operator %zu has code %" PRIu32 ", but the file lists %zu", i,
            index, r->code_count);
    r->codes[index].used = true;
  }
  return NULL;
}

static size_t explanation_of(const operator_code *c) {
  if (c->code != TFLITE_CUSTOM) return COUNT_OF(explanations);
  size_t i = 0;
  while (strncmp(c->custom_name, explanations[i].prefix, strlen(explanations[i].prefix)) != 0) i++;
  return i;
}

/* Appends ", NAME" unless the list has it. The list has room for MAX_LISTED names. */
static bool list_once(char *list, const operator_code *c) {
  char entry[MAX_NAME + 4];
  const char *name = c->def ? c->def->name : c->custom_name;
  if (c->def || c->code == TFLITE_CUSTOM) snprintf(entry, sizeof entry, " %.*s,", MAX_NAME, name);
  else snprintf(entry, sizeof entry, " builtin %d,", c->code);
  if (strstr(list, entry)) return false;
  memcpy(list + strlen(list), entry, strlen(entry) + 1);
  return true;
}

static ulna_status refuse_unsupported(tflite_reader *r) {
  char *list = NULL;
  size_t listed = 0, explanation = COUNT_OF(explanations);
  for (size_t i = 0; i < r->code_count && listed < MAX_LISTED; i++) {
    const operator_code *c = &r->codes[i];
    if (!c->used || (c->def && c->def->lower)) continue;
    if (!list && !(list = region_array(&r->scratch, MAX_LISTED, MAX_NAME + 4)))
      return out_of_memory();
    listed += list_once(list, c);
    explanation = MIN(explanation, explanation_of(c));
  }
  if (!list) return NULL;
  bool explains = explanation < COUNT_OF(explanations);
  return unsupported("unsupported operator%s:%.*s%s%s", listed > 1 ? "s" : "",
                     (int)strlen(list) - 1, list, explains ? ". " : "",
                     explains ? explanations[explanation].advice : "");
}

ulna_status tflite_read_codes(tflite_reader *r) {
  flat_vector tables = flat_items(r->model, MODEL_CODES, 4);
  r->code_count = tables.count;
  if (!(r->codes = REGION_NEW(&r->scratch, operator_code, tables.count))) return out_of_memory();
  for (size_t i = 0; i < tables.count; i++)
    TRY(read_code(r, flat_table_at(tables, i), &r->codes[i]));
  for (size_t i = 0; i < r->subgraphs.count; i++) TRY(mark_used(r, flat_table_at(r->subgraphs, i)));
  return refuse_unsupported(r);
}
