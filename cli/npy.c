/* Reads .npy files of versions 1 to 3, and writes version 1. */
#include "npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"
#include "values.h"

#define NPY_MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = 6, LENGTH_OFFSET = 8, HEADER_ALIGNMENT = 64 };

static const char *const type_codes[ULNA_TYPE_COUNT] = {
    [ULNA_FLOAT32] = "f4",  [ULNA_FLOAT16] = "f2", [ULNA_FLOAT64] = "f8", [ULNA_INT8] = "i1",
    [ULNA_UINT8] = "u1",    [ULNA_INT16] = "i2",   [ULNA_UINT16] = "u2",  [ULNA_INT32] = "i4",
    [ULNA_UINT32] = "u4",   [ULNA_INT64] = "i8",   [ULNA_UINT64] = "u8",  [ULNA_BOOL] = "b1",
    [ULNA_COMPLEX64] = "c8"};

/* How the elements lie in the file. */
typedef struct layout {
  size_t item_size, word_size; /* a complex item is two words */
  bool big_endian, fortran_order;
} layout;

bool is_npy(bytes file) { return has_magic(file, (magic)MAGIC(NPY_MAGIC)); }

/* The text from a key's value to the end of the header, or "". */
static const char *find_value(const char *header, const char *key) {
  const char *found = strstr(header, key);
  return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static ulna_status parse_type(const char *text, ulna_type *type, layout *items) {
  char *code = text_format("%.*s", (int)strcspn(text, "'\""), text);
  items->big_endian = *code == '>';
  code += strspn(code, "<>|=");
  const char *narrowed = strcmp(code, "c16") ? code : "c8";
  for (*type = ULNA_FLOAT32; *type < ULNA_TYPE_COUNT; ++*type) {
    if (!type_codes[*type] || strcmp(type_codes[*type], narrowed) != 0) continue;
    items->item_size = strtoul(code + 1, NULL, 10);
    items->word_size = items->item_size / (*code == 'c' ? 2 : 1);
    return NULL;
  }
  return bad_input("its type, '%.20s', is not a number or bool", printable(code));
}

static ulna_status parse_shape(const char *text, ulna_shape *shape) {
  if (*text++ != '(') return bad_input("its .npy header has no shape");
  for (text += strspn(text, " "); isdigit((unsigned char)*text); text += strspn(text, "L, ")) {
    if (shape->rank == ULNA_MAX_RANK)
      return bad_input("it has more than %d dimensions", ULNA_MAX_RANK);
    char *end;
    shape->dims[shape->rank++] = strtoll(text, &end, 10);
    text = end;
  }
  return *text == ')' ? NULL : bad_input("its .npy header has a malformed shape");
}

/* Leaves `file` at the data. */
static ulna_status take_header(bytes *file, const char **header) {
  if (file->size <= LENGTH_OFFSET) return bad_input("it is cut off in its .npy header");
  int version = file->data[MAGIC_SIZE];
  if (version < 1 || version > 3) return bad_input("it is .npy version %d, not 1 to 3", version);
  size_t start = LENGTH_OFFSET + (version == 1 ? 2 : 4), length = 0;
  if (file->size >= start) memcpy(&length, file->data + LENGTH_OFFSET, start - LENGTH_OFFSET);
  if (file->size < start || length > file->size - start)
    return bad_input("it is cut off in its .npy header");
  *header = memcpy(allocate(length + 1, 1), file->data + start, length);
  *file = (bytes){file->data + start + length, file->size - start - length};
  return NULL;
}

/* Where Fortran order keeps the element that C order keeps at `index`. */
static size_t fortran_position(const ulna_shape *shape, size_t index) {
  size_t position = 0;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    size_t dim = (size_t)shape->dims[axis];
    position = position * dim + index % dim;
    index /= dim;
  }
  return position;
}

static void copy_items(const uint8_t *from, const layout *items, const ulna_tensor *array) {
  size_t size = (size_t)ulna_type_bits(array->type) / 8;
  size_t flip = items->big_endian ? items->word_size - 1 : 0;
  for (size_t i = 0, count = ulna_tensor_count(array); i < count; i++) {
    size_t position = items->fortran_order ? fortran_position(&array->shape, i) : i;
    union {
      uint8_t raw[16];
      double doubles[2];
      float singles[2];
    } item = {0};
    for (size_t b = 0; b < items->item_size; b++)
      item.raw[b ^ flip] = from[position * items->item_size + b];
    if (size < items->item_size) { /* complex128 */
      float parts[2] = {(float)item.doubles[0], (float)item.doubles[1]};
      memcpy(item.singles, parts, sizeof parts);
    }
    if (array->type == ULNA_BOOL) item.raw[0] = item.raw[0] != 0;
    memcpy((uint8_t *)array->data + i * size, item.raw, size);
  }
}

ulna_status npy_parse(bytes file, ulna_tensor *array) {
  *array = (ulna_tensor){0};
  const char *header = "";
  TRY(take_header(&file, &header));
  layout items = {.fortran_order = *find_value(header, "fortran_order") == 'T'};
  TRY(parse_type(find_value(header, "descr"), &array->type, &items));
  TRY(parse_shape(find_value(header, "shape"), &array->shape));
  double needed = (double)items.item_size;
  for (int i = 0; i < array->shape.rank; i++) needed *= (double)array->shape.dims[i];
  if (needed > (double)file.size)
    return bad_input("it is cut off: shape %s needs %.0f bytes of data, and it has %zu",
                     shape_text(&array->shape), needed, file.size);
  TRY(tensor_allocate(array));
  copy_items(file.data, &items, array);
  return NULL;
}

static const char *header_text(const ulna_tensor *array) {
  const char *dims = "";
  for (int i = 0; i < array->shape.rank; i++)
    dims = text_format("%s%" PRId64 ", ", dims, array->shape.dims[i]);
  const char *text =
      text_format("{'descr': '%c%s', 'fortran_order': False, 'shape': (%s)}",
                  ulna_type_bits(array->type) == 8 ? '|' : '<', type_codes[array->type], dims);
  size_t used = LENGTH_OFFSET + 2 + strlen(text) + 1;
  return text_format("%s%*s\n", text, (int)(-used % HEADER_ALIGNMENT), "");
}

ulna_status npy_write(const ulna_model *model, const char *path, const ulna_tensor *tensor) {
  ulna_tensor array = *tensor;
  if (!type_codes[array.type]) {
    ulna_type wider = array.type == ULNA_INT4    ? ULNA_INT8
                      : array.type == ULNA_UINT4 ? ULNA_UINT8
                                                 : ULNA_FLOAT32;
    array = (ulna_tensor){.type = wider, .shape = array.shape};
    TRY(tensor_allocate(&array));
    TRY(tensor_convert(tensor, &array));
  }
  const char *header = header_text(&array);
  size_t length = strlen(header), start = LENGTH_OFFSET + 2 + length,
         size = ulna_tensor_size(&array);
  char *file = allocate(start + size + 1, 1);
  snprintf(file, start + 1, NPY_MAGIC "%c%c%c%c%s", 1, 0, (int)(length & 0xff), (int)(length >> 8),
           header);
  if (size) memcpy(file + start, array.data, size);
  return ulna_file_replace(model, path, file, start + size);
}
