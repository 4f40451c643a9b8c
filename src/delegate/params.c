/* Filling in an operator's options from the C struct that LiteRT parsed them into.
 *
 * The structs, in LiteRT's builtin_op_data.h, have the fields of the schema's tables in the same
 * order, so the mapping's one table describes them too. The three that do not are declared here. */
#include "delegate/excerpt.h"

enum { LIST_ROOM = 8 }; /* a list lies in its struct, before its count */

/* Steps past a field, and gives where it starts. */
static const void *take(const char **next, size_t item_size, size_t count) {
  const char *start = *next + (-(uintptr_t)*next & (item_size - 1));
  *next = start + item_size * count;
  return start;
}

static int take_int(const char **next) { return *(const int *)take(next, sizeof(int), 1); }

static void take_field(const char **next, const option_field *field, void *member) {
  size_t size = type_size(field->stored);
  switch (field->form) {
  case OPTION_BOOL: *(bool *)member = *(const bool *)take(next, sizeof(bool), 1); break;
  case OPTION_FLOAT: *(float *)member = *(const float *)take(next, sizeof(float), 1); break;
  case OPTION_INT64: *(int64_t *)member = take_int(next); break;
  case OPTION_INT: {
    int64_t value = size == sizeof value ? *(const int64_t *)take(next, size, 1) : take_int(next);
    *(int32_t *)member = (int32_t)CLAMP(value, INT32_MIN + 1, INT32_MAX) - field->counts_from_one;
    break;
  }
  case OPTION_LIST: {
    const void *items = take(next, size, LIST_ROOM);
    int count = take_int(next);
    *(option_list *)member =
        (option_list){items, (size_t)CLAMP(count, 0, LIST_ROOM), field->stored};
    break;
  }
  default:
    if (size) take(next, field->stored == ULNA_BOOL ? sizeof(bool) : sizeof(int), 1);
  }
}

static void read_conv_3d(const void *params, tflite_options *o) {
  const struct {
    int padding, strides[3], dilations[3], activation; /* width, height, depth */
  } *c = params;
  o->padding = c->padding - 1;
  o->activation = c->activation;
  for (int i = 0; i < 3; i++) {
    o->strides[2 - i] = c->strides[i];
    o->dilations[2 - i] = c->dilations[i];
  }
}

static void read_boundaries(const void *params, tflite_options *o) {
  const struct {
    int count;
    const float *items;
  } *c = params;
  o->boundaries = (option_list){c->items, (size_t)c->count, ULNA_FLOAT32};
}

static void read_padding(const void *params, int rank, tflite_options *o) {
  const int64_t(*lists)[LIST_ROOM] = params;
  o->pad_low = (option_list){lists[0], (size_t)rank, ULNA_INT64};
  o->pad_high = (option_list){lists[1], (size_t)rank, ULNA_INT64};
  o->pad_interior = (option_list){lists[2], (size_t)rank, ULNA_INT64};
}

/* LiteRT runs few of StableHLO's operators, and has no structs for the rest. */
static bool has_struct(options_kind kind) {
  return kind < SECOND_UNION || kind == HLO_GATHER_OPTIONS || kind == HLO_SCATTER_OPTIONS ||
         kind == HLO_PAD_OPTIONS || kind == HLO_RNG_OPTIONS || kind == REDUCE_WINDOW_OPTIONS;
}

ulna_status params_read(const excerpt_operator *op, int rank, tflite_options *options) {
  enum { FIRST_WITH_QUANTIZATION_SPEC = 15 };
  options_kind kind = op->def->options;
  if (kind == NO_OPTIONS) return NULL;
  if (!op->params || !has_struct(kind)) return unsupported("its options cannot be read");
  if (op->code == LITERT_FULLY_CONNECTED && op->version >= FIRST_WITH_QUANTIZATION_SPEC)
    return unsupported("version %d has options that Ulna does not know", op->version);
  const char *next = op->params;
  switch (kind) {
  case CONV_3D_OPTIONS: read_conv_3d(op->params, options); break;
  case BUCKETIZE_OPTIONS: read_boundaries(op->params, options); break;
  case HLO_PAD_OPTIONS: read_padding(op->params, rank, options); break;
  default:
    for (const option_field *f = tflite_option_fields(kind); f->form != OPTION_END; f++)
      take_field(&next, f, (char *)options + f->member);
  }
  return NULL;
}
