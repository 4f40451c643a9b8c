/* Matches files and shapes to a model's inputs, and reads or makes up their data. */
#include "inputs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dimensions.h"
#include "npy.h"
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

/* By the signature's name, the tensor's name or the position. Gives the input count if none. */
static size_t find_input(const ulna_signature *signature, const char *name) {
  for (size_t i = 0; i < signature->input_count; i++) {
    const ulna_port *port = &signature->inputs[i];
    if (!strcmp(name, port_name(port)) || (port->tensor.name && !strcmp(name, port->tensor.name)))
      return i;
  }
  char *end;
  size_t position = strtoul(name, &end, 10);
  return *name && !*end && position < signature->input_count ? position : signature->input_count;
}

static ulna_status no_such_input(const ulna_signature *signature, const char *name) {
  return bad_input("the model has no input '%s'; %s", name, list_inputs(signature));
}

const char *operand_path(const char *operand) {
  const char *equals = strchr(operand, '=');
  return equals && equals[1] && access(operand, F_OK) != 0 ? equals + 1 : operand;
}

/* Takes an operand that is NAME=FILE. */
static ulna_status take_named(const ulna_signature *signature, const char *operand,
                              const char **paths) {
  const char *name = text_format("%.*s", (int)strcspn(operand, "="), operand);
  size_t index = find_input(signature, name);
  if (index == signature->input_count) return no_such_input(signature, name);
  if (paths[index]) return bad_input("input '%s' is given twice", name);
  paths[index] = operand_path(operand);
  return NULL;
}

/* Files without a name go, in order, to the inputs that are left. */
static ulna_status match_files(const options *o, const ulna_signature *signature,
                               const char **paths) {
  for (size_t i = 1; i < o->operand_count; i++)
    if (operand_path(o->operands[i]) != o->operands[i])
      TRY(take_named(signature, o->operands[i], paths));
  for (size_t i = 1, next = 0; i < o->operand_count; i++) {
    if (operand_path(o->operands[i]) != o->operands[i]) continue;
    while (next < signature->input_count && paths[next]) next++;
    if (next == signature->input_count)
      return bad_input("the model has no input left for %s; %s", o->operands[i],
                       list_inputs(signature));
    paths[next] = o->operands[i];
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
  const char *lead = file.size ? "it is not a .npy, PNG or JPEG" : "it is empty";
  if (shape_is_open(&tensor->shape))
    return bad_input("%s, and raw bytes need --shape since input '%s' is %s", lead, port_name(port),
                     tensor_text(tensor));
  TRY(tensor_allocate(tensor));
  if (file.size != ulna_tensor_size(tensor))
    return bad_input("%s, and has %zu bytes where input '%s', %s %s, takes %zu", lead, file.size,
                     port_name(port), ulna_type_name(tensor->type), shape_text(&tensor->shape),
                     ulna_tensor_size(tensor));
  note(o, "%s: the file is not a .npy, PNG or JPEG, and is taken as the raw bytes of %s",
       port_name(port), tensor_text(tensor));
  tensor->data = file.data;
  if (tensor->type == ULNA_BOOL)
    for (size_t i = 0; i < file.size; i++) file.data[i] = file.data[i] != 0;
  return NULL;
}

static ulna_status input_from_file(const options *o, const ulna_port *port, const char *path,
                                   ulna_tensor *tensor) {
  bytes file;
  TRY(read_file(path, &file));
  if (is_picture(file)) return blame(input_from_picture(o, port, file, tensor), path);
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
static ulna_status input_at_random(const ulna_port *port, unsigned short seed[3],
                                   ulna_tensor *tensor) {
  TRY(tensor_allocate(tensor));
  size_t count = ulna_tensor_count(tensor);
  if (type_is_whole(tensor->type)) {
    bool samples = ulna_type_bits(tensor->type) <= (tensor->quantization.count ? 16 : 8);
    value_range range = type_range(samples ? tensor->type : ULNA_BOOL);
    if (!samples && strstr(port_name(port), "attention_mask")) range.min = range.max;
    for (size_t i = 0; i < count; i++)
      store_whole(tensor, i, range.min + floorl(erand48(seed) * (range.max - range.min + 1)));
    return NULL;
  }
  bool in_place = tensor->type == ULNA_FLOAT32 || tensor->type == ULNA_COMPLEX64;
  if (in_place) count = ulna_tensor_size(tensor) / sizeof(float);
  float *values = in_place ? tensor->data : allocate(count, sizeof(float));
  for (size_t i = 0; i < count; i++) values[i] = (float)(2 * erand48(seed) - 1);
  return in_place ? NULL : ulna_tensor_quantize(tensor, values, count);
}

ulna_status inputs_read(const options *o, const session *s, missing_inputs missing,
                        ulna_tensor **tensors) {
  const ulna_port *ports = s->signature->inputs;
  size_t count = s->signature->input_count;
  const char **paths = allocate(count, sizeof *paths);
  ulna_tensor *inputs = *tensors = allocate(count, sizeof *inputs);
  for (size_t i = 0; i < count; i++) inputs[i] = ports[i].tensor;
  TRY(match_files(o, s->signature, paths));
  TRY(match_shapes(o, s, inputs));
  for (size_t i = 0; i < count; i++) {
    if (!paths[i] && missing == MISSING_REFUSED)
      return bad_input("the model needs a file for input '%s'; %s", port_name(&ports[i]),
                       list_inputs(s->signature));
    for (int axis = 0; axis < inputs[i].shape.rank; axis++) {
      const char *name = ulna_model_dimension_name(s->model, &ports[i], axis);
      if (name && inputs[i].shape.dims[axis] == ULNA_OPEN)
        inputs[i].shape.dims[axis] = dimension_option(o, name);
    }
    if (paths[i]) TRY(input_from_file(o, &ports[i], paths[i], &inputs[i]));
  }
  dimensions sizes = {.options = o, .session = s, .inputs = inputs};
  for (size_t i = 0; i < count; i++)
    if (shape_is_open(&inputs[i].shape)) close_shape(&sizes, &ports[i], &inputs[i].shape);
  if (sizes.assumed) note(o, "using %s; --shape NAME=SIZE chooses others", sizes.assumed);
  unsigned short seed[3] = {1, 2, 3};
  for (size_t i = 0; i < count; i++)
    if (!paths[i]) TRY(input_at_random(&ports[i], seed, &inputs[i]));
  return NULL;
}
