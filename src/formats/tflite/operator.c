/* Filling in an operator's options from a file. */
#include "formats/tflite/reader.h"

static void read_field(flat_table table, int slot, const option_field *field, void *member) {
  size_t size = type_size(field->stored);
  switch (field->form) {
  case OPTION_BOOL: *(bool *)member = flat_int(table, slot, size, field->initial) != 0; break;
  case OPTION_INT: {
    int64_t value = flat_int(table, slot, size, field->initial);
    *(int32_t *)member = (int32_t)CLAMP(value, INT32_MIN, INT32_MAX);
    break;
  }
  case OPTION_INT64: *(int64_t *)member = flat_int(table, slot, size, field->initial); break;
  case OPTION_FLOAT: *(float *)member = flat_float(table, slot); break;
  case OPTION_LIST: *(option_list *)member = file_list(table, slot, field->stored); break;
  default: break;
  }
}

/* As in LiteRT, options of another kind than the operator's count as none. */
static flat_table options_table(flat_table op, options_kind kind) {
  bool is_second = kind > SECOND_UNION;
  int tag = (uint8_t)flat_int8(op, is_second ? OPERATOR_SECOND_OPTIONS_TAG : OPERATOR_OPTIONS_TAG);
  if (kind == NO_OPTIONS || tag != (int)kind % SECOND_UNION) return (flat_table){op.buffer};
  return flat_child(op, is_second ? OPERATOR_SECOND_OPTIONS : OPERATOR_OPTIONS);
}

static option_list custom_options(flat_table op) {
  option_list bytes = file_list(op, OPERATOR_CUSTOM_OPTIONS, ULNA_UINT8);
  uint64_t offset = (uint64_t)flat_int(op, OPERATOR_LARGE_OPTIONS_OFFSET, 8, 0);
  uint64_t size = (uint64_t)flat_int(op, OPERATOR_LARGE_OPTIONS_SIZE, 8, 0);
  const uint8_t *large = offset > 1 ? flat_range(op.buffer, offset, size) : NULL;
  if (large && flat_charge(op.buffer, (size_t)size))
    return (option_list){large, (size_t)size, ULNA_UINT8};
  return bytes;
}

ulna_status tflite_read_options(flat_table op, tflite_node *n) {
  flat_table table = options_table(op, n->def->options);
  const option_field *fields = tflite_option_fields(n->def->options);
  int slot = 0;
  for (; fields[slot].form != OPTION_END; slot++)
    read_field(table, slot, &fields[slot], (char *)&n->options + fields[slot].member);
  for (; slot < table.slots; slot++)
    if (flat_has(table, slot))
      return unsupported("it sets option %d, which this version of Ulna does not know", slot);
  n->custom_options = custom_options(op);
  return flat_check(op.buffer);
}
