/* Matches files and shapes to a model's inputs, and reads or makes up their data. */
#include "inputs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "dimensions.h"
#include "npy.h"
#include "npz.h"
#include "picture.h"
#include "picture_input.h"
#include "sound.h"
#include "stream.h"
#include "text.h"
#include "values.h"

/* ---- Matching ---- */

#define MOST_LISTED 8

static const char *list_inputs(const ulna_signature *signature) {
  const char *text = signature->input_count ? "its inputs are:" : "it has no inputs";
  for (size_t i = 0; i < signature->input_count; i++) {
    if (i == MOST_LISTED)
      return text_format("%s\n  and %zu more", text, signature->input_count - i);
    text = text_format("%s\n  %s: %s", text, port_name(&signature->inputs[i]),
                       tensor_text(&signature->inputs[i].tensor));
  }
  return text;
}

size_t find_port(const ulna_port *ports, size_t count, const char *name) {
  for (size_t i = 0; i < count; i++)
    if (!strcmp(name, port_name(&ports[i])) ||
        (ports[i].tensor.name && !strcmp(name, ports[i].tensor.name)))
      return i;
  char *end;
  size_t position = strtoul(name, &end, 10);
  return *name && !*end && position < count ? position : count;
}

static size_t find_input(const ulna_signature *signature, const char *name) {
  return find_port(signature->inputs, signature->input_count, name);
}

static ulna_status no_such_input(const ulna_signature *signature, const char *name) {
  return bad_input("the model has no input '%s'; %s", name, list_inputs(signature));
}

/* The FILE of an operand NAME=FILE. Any other is a path as it stands, as is one that exists. */
static const char *operand_path(const char *operand) {
  const char *equals = strchr(operand, '=');
  return equals && equals[1] && !file_stamp_of(operand).exists ? equals + 1 : operand;
}

const char *first_folder(const options *o) {
  for (size_t i = 1; i < o->operand_count; i++)
    if (is_folder(operand_path(o->operands[i]))) return operand_path(o->operands[i]);
  return NULL;
}

options options_for_file(options o, const char *path) {
  const char *name = path_name(path);
  o.operands = memcpy(allocate(o.operand_count, sizeof(char *)), o.operands,
                      o.operand_count * sizeof(char *));
  for (size_t i = 1; i < o.operand_count; i++)
    if (is_folder(operand_path(o.operands[i]))) o.operands[i] = within(o.operands[i], name);
  o.output_dir = within(o.output_dir, name);
  o.dump_dir = within(o.dump_dir, name);
  o.draw = within(o.draw, text_format("%s.png", name));
  return o;
}

/* Where an input comes from: a file, whose `contents` are there already if it is in a .npz. */
typedef struct source {
  const char *path;
  bytes contents;
} source;

typedef struct matching {
  const ulna_signature *signature;
  source *sources;
  const char *path; /* of the file at hand */
  const char *name; /* that its operand gives it, or NULL */
} matching;

static ulna_status take_named(const matching *m, const char *name, source from) {
  size_t index = find_input(m->signature, name);
  if (index == m->signature->input_count) return no_such_input(m->signature, name);
  if (m->sources[index].path) return bad_input("input '%s' is given twice", name);
  m->sources[index] = from;
  return NULL;
}

/* NumPy calls arrays without a name arr_0, arr_1 and so on. A lone input takes any name. */
static ulna_status take_member(void *user, npz_member member) {
  const matching *m = user;
  const char *name = m->name ? m->name : member.name;
  if (find_input(m->signature, name) == m->signature->input_count && !m->name)
    name = m->signature->input_count == 1 ? "0" : strncmp(name, "arr_", 4) != 0 ? name : name + 4;
  if (!is_npy(member.contents)) return bad_input("'%s' is not an array", member.name);
  return take_named(m, name,
                    (source){text_format("%s (%s)", m->path, member.name), member.contents});
}

/* Files without a name go, in order, to the inputs that are left. */
static ulna_status match_files(const options *o, const ulna_signature *signature, source *sources) {
  bool *is_taken = allocate(o->operand_count, sizeof *is_taken);
  for (size_t i = 1; i < o->operand_count; i++) {
    const char *operand = o->operands[i];
    matching m = {signature, sources, operand_path(operand)};
    if (m.path != operand) m.name = text_format("%.*s", (int)strcspn(operand, "="), operand);
    bool is_archive = is_npz(m.path);
    is_taken[i] = is_archive || m.name;
    if (is_archive) TRY(blame(npz_read(m.path, take_member, &m), m.path));
    else if (m.name) TRY(take_named(&m, m.name, (source){m.path}));
  }
  for (size_t i = 1, next = 0; i < o->operand_count; i++) {
    if (is_taken[i]) continue;
    while (next < signature->input_count && sources[next].path) next++;
    if (next == signature->input_count)
      return bad_input("the model has no input left for %s; %s", o->operands[i],
                       list_inputs(signature));
    sources[next].path = o->operands[i];
  }
  return NULL;
}

static ulna_status match_shapes(const options *o, const session *s, ulna_tensor *tensors) {
  const ulna_signature *signature = s->signature;
  for (size_t i = 0, next = 0; i < o->shape_count; i++) {
    const char *name = o->shapes[i].input;
    size_t index = name ? find_input(signature, name) : next++;
    if (name && index == signature->input_count && is_dimension(s, name)) {
      if (o->shapes[i].shape.rank == 1) continue;
      return bad_usage("'%s' is a dimension, and takes one size", name);
    }
    if (index >= signature->input_count)
      return no_such_input(signature, name ? name : text_format("%zu", index));
    tensors[index].shape = o->shapes[i].shape;
  }
  return NULL;
}

/* ---- Reading ---- */

#define KNOWN_FILES                                                                                \
  "a .npy or .npz, a picture (" PICTURE_FORMATS ") or a recording (" SOUND_FORMATS ")"

/* An array that lacks leading dimensions of 1, such as the batch, gains them. */
static ulna_shape with_batch(const ulna_shape *given, const ulna_shape *declared) {
  int missing = declared->rank - given->rank;
  if (missing <= 0) return *given;
  ulna_shape shape = {.rank = declared->rank};
  for (int i = 0; i < missing; i++)
    if (declared->dims[i] != ULNA_OPEN && declared->dims[i] != 1) return *given;
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = i < missing ? 1 : given->dims[i - missing];
  return shape;
}

static ulna_status input_from_npy(const options *o, const ulna_port *port, bytes file,
                                  ulna_tensor *tensor) {
  ulna_tensor array;
  TRY(npy_parse(file, &array));
  tensor->shape = with_batch(&array.shape, &tensor->shape);
  TRY(tensor_allocate(tensor));
  if (array.type == ULNA_UINT8 && !type_is_whole(tensor->type))
    note(o, "%s: uint8 array to %s, not scaled as a picture would be", port_name(port),
         ulna_type_name(tensor->type));
  return tensor_convert(&array, tensor);
}

static ulna_status input_from_raw(const options *o, const ulna_port *port, bytes file,
                                  ulna_tensor *tensor) {
  const char *lead = file.size ? "it is not " KNOWN_FILES : "it is empty";
  if (shape_is_open(&tensor->shape))
    return bad_input("%s, and raw bytes need --shape since input '%s' is %s", lead, port_name(port),
                     tensor_text(tensor));
  TRY(tensor_allocate(tensor));
  if (file.size != ulna_tensor_size(tensor))
    return bad_input("%s, and has %zu bytes where input '%s', %s %s, takes %zu", lead, file.size,
                     port_name(port), ulna_type_name(tensor->type), shape_text(&tensor->shape),
                     ulna_tensor_size(tensor));
  note(o, "%s: the file is not " KNOWN_FILES ", and is taken as the raw bytes of %s",
       port_name(port), tensor_text(tensor));
  tensor->data = file.data;
  if (tensor->type == ULNA_BOOL)
    for (size_t i = 0; i < file.size; i++) file.data[i] = file.data[i] != 0;
  return NULL;
}

static ulna_status input_from_file(const options *o, session *s, size_t input, source from,
                                   ulna_tensor *tensor) {
  const ulna_port *port = &s->signature->inputs[input];
  const char *path = from.path;
  bytes file = from.contents;
  if (!file.data) TRY(read_file(path, &file));
  if (is_picture(file)) return blame(input_from_picture(o, s, input, path, file, tensor), path);
  if (GIVEN(o, MEAN) || GIVEN(o, STD))
    note(o, "%s: --mean and --std do not apply, since the file is not a picture", port_name(port));
  return blame((is_npy(file) ? input_from_npy : input_from_raw)(o, port, file, tensor), path);
}

/* ---- Making up ---- */

static void close_shape(dimensions *d, const ulna_port *port, ulna_shape *shape) {
  const char *declared = shape_text(shape);
  bool guesses = shape->rank == ULNA_OPEN;
  if (guesses) shape->rank = 0;
  for (int i = 0; i < shape->rank; i++) {
    if (shape->dims[i] != ULNA_OPEN) continue;
    const char *name = ulna_model_dimension_name(d->session->model, port, i);
    shape->dims[i] = name ? dimension_size(d, name) : 1;
    guesses |= !name;
  }
  if (guesses)
    note(d->options, "%s: using %s for %s; --shape chooses another", port_name(port),
         shape_text(shape), declared);
}

/* Wide plain integers are tokens or indices, for which 0 and 1 are always valid. A mask hides
 * nothing, since it decides how much work there is. */
static ulna_status input_at_random(const ulna_port *port, uint64_t *seed, ulna_tensor *tensor) {
  TRY(tensor_allocate(tensor));
  size_t count = ulna_tensor_count(tensor);
  if (type_is_whole(tensor->type)) {
    bool samples = ulna_type_bits(tensor->type) <= (tensor->quantization.count ? 16 : 8);
    value_range range = type_range(samples ? tensor->type : ULNA_BOOL);
    if (!samples && strstr(port_name(port), "attention_mask")) range.min = range.max;
    for (size_t i = 0; i < count; i++)
      store_whole(tensor, i,
                  whole_of(range.min + floor(random_fraction(seed) * (range.max - range.min + 1))));
    return NULL;
  }
  bool in_place = tensor->type == ULNA_FLOAT32 || tensor->type == ULNA_COMPLEX64;
  if (in_place) count = ulna_tensor_size(tensor) / sizeof(float);
  float *values = in_place ? tensor->data : allocate(count, sizeof(float));
  for (size_t i = 0; i < count; i++) values[i] = (float)(2 * random_fraction(seed) - 1);
  return in_place ? NULL : ulna_tensor_quantize(tensor, values, count);
}

static bool is_recording(source from) {
  return from.path && !from.contents.data && is_sound(from.path);
}

static ulna_status read_files(const options *o, session *s, const source *sources,
                              ulna_tensor *inputs) {
  for (size_t i = 0; i < s->signature->input_count; i++) {
    for (int axis = 0; axis < inputs[i].shape.rank; axis++) {
      const char *name = ulna_model_dimension_name(s->model, &s->signature->inputs[i], axis);
      if (name && inputs[i].shape.dims[axis] == ULNA_OPEN)
        inputs[i].shape.dims[axis] = dimension_option(o, name);
    }
    if (sources[i].path && !is_recording(sources[i]))
      TRY(input_from_file(o, s, i, sources[i], &inputs[i]));
  }
  for (size_t i = 0; i < s->signature->input_count; i++)
    if (!inputs[i].data && sources[i].path)
      TRY(blame(stream_open(o, s, i, sources[i].path, inputs), sources[i].path));
  return NULL;
}

ulna_status inputs_read(const options *o, session *s, missing_inputs missing,
                        ulna_tensor **tensors) {
  const ulna_port *ports = s->signature->inputs;
  size_t count = s->signature->input_count;
  source *sources = allocate(count, sizeof *sources);
  ulna_tensor *inputs = *tensors = allocate(count, sizeof *inputs);
  for (size_t i = 0; i < count; i++) inputs[i] = ports[i].tensor;
  s->picture = NULL;
  TRY(match_files(o, s->signature, sources));
  TRY(match_shapes(o, s, inputs));
  TRY(read_files(o, s, sources, inputs));
  for (size_t i = 0; i < count; i++)
    if (!sources[i].path && missing == MISSING_REFUSED && !s->stream)
      return bad_input("the model needs a file for input '%s'; %s", port_name(&ports[i]),
                       list_inputs(s->signature));
  dimensions sizes = {.options = o, .session = s, .inputs = inputs};
  for (size_t i = 0; i < count; i++)
    if (shape_is_open(&inputs[i].shape)) close_shape(&sizes, &ports[i], &inputs[i].shape);
  if (sizes.assumed) note(o, "using %s; --shape NAME=SIZE chooses others", sizes.assumed);
  if (s->stream) return stream_start_state(o, s);
  uint64_t seed = 0x300020001;
  for (size_t i = 0; i < count; i++)
    if (!sources[i].path) TRY(input_at_random(&ports[i], &seed, &inputs[i]));
  return NULL;
}
