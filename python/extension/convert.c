/* Statuses, tensors and parameters, to and from the plain tuples that Python uses. */
#include "extension.h"

static const char raised_key[] = "ulna.raised", raised_message[] = "raised during a call into Ulna";

PyObject *text_to_python(const char *text) {
  return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace")
              : Py_NewRef(Py_None);
}

PyObject *bytes_to_python(const void *bytes, size_t size) {
  return bytes ? PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size) : Py_NewRef(Py_None);
}

/* The package passes only bytes, mappings and arrays, whose memory stays put while they are held.
 */
int bytes_from_python(PyObject *object, void *span) {
  Py_buffer view = {0};
  if (object != Py_None && PyObject_GetBuffer(object, &view, PyBUF_SIMPLE)) return 0;
  *(byte_span *)span = (byte_span){view.buf, (size_t)view.len};
  PyBuffer_Release(&view);
  return 1;
}

int path_from_python(PyObject *object, void *path) {
  *(const char **)path = NULL;
  return object == Py_None || PyArg_Parse(object, "y", path);
}

/* The exception that a callback raised, if that is what this message tells of. */
static PyObject *take_raised(const char *message) {
  PyObject *state = PyThreadState_GetDict();
  PyObject *error =
      strstr(message, raised_message) ? PyDict_GetItemString(state, raised_key) : NULL;
  if (!error) return Py_NewRef(Py_None);
  Py_INCREF(error);
  PyDict_DelItemString(state, raised_key);
  return error;
}

PyObject *raise_status(ulna_status status) {
  const char *message = ulna_status_message(status);
  PyObject *errors = PyImport_ImportModule("ulna._errors");
  PyObject *error =
      errors ? PyObject_CallMethod(errors, "from_status", "iNN", (int)ulna_status_code(status),
                                   text_to_python(message), take_raised(message))
             : NULL;
  if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  Py_XDECREF(errors);
  ulna_status_free(status);
  return NULL;
}

bool succeeded(ulna_status status) {
  if (status) raise_status(status);
  return !status;
}

PyObject *none_or_raise(ulna_status status) {
  return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

ulna_status status_of_exception(void) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback) PyException_SetTraceback(error, traceback);
  /* No Python code runs here, which a second Ctrl-C could interrupt. */
  if (PyDict_SetItemString(PyThreadState_GetDict(), raised_key, error)) PyErr_Clear();
  Py_XDECREF(type);
  Py_XDECREF(error);
  Py_XDECREF(traceback);
  return ulna_status_create(ULNA_ERROR_ARGUMENT, raised_message);
}

void release_owner(PyObject *capsule) { Py_XDECREF(PyCapsule_GetContext(capsule)); }

void list_take(PyObject **list, PyObject *item) {
  if (*list && (!item || PyList_Append(*list, item))) Py_CLEAR(*list);
  Py_XDECREF(item);
}

PyObject *ints_to_python(const int64_t *values, size_t count) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; tuple && i < count; i++) {
    PyObject *value = PyLong_FromLongLong(values[i]);
    if (!value || PyTuple_SetItem(tuple, (Py_ssize_t)i, value)) Py_CLEAR(tuple);
  }
  return tuple;
}

int ints_from_python(PyObject *tuple, int64_t values[ULNA_MAX_RANK]) {
  Py_ssize_t count = PyTuple_Size(tuple);
  if (count > ULNA_MAX_RANK) {
    raise_status(ulna_status_create(
        ULNA_ERROR_LIMIT, "%zd dimensions are more than the limit of %d", count, ULNA_MAX_RANK));
    return -1;
  }
  for (Py_ssize_t i = 0; i < count; i++) {
    values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    if (PyErr_Occurred()) return -1;
  }
  return (int)count;
}

PyObject *tensor_to_python(const ulna_tensor *tensor, bool with_data) {
  const ulna_quantization *q = &tensor->quantization;
  PyObject *shape = tensor->shape.rank == ULNA_OPEN
                        ? Py_NewRef(Py_None)
                        : ints_to_python(tensor->shape.dims, (size_t)tensor->shape.rank);
  size_t table_size = q->count * sizeof(float);
  return Py_BuildValue(
      "NiNNNiiN", text_to_python(tensor->name ? tensor->name : ""), (int)tensor->type, shape,
      bytes_to_python(q->count ? q->scales : NULL, table_size),
      bytes_to_python(q->count ? q->zero_points : NULL, table_size), q->axis, q->block,
      bytes_to_python(with_data ? tensor->data : NULL, ulna_tensor_size(tensor)));
}

static ulna_status check_sizes(const ulna_tensor *t, size_t zero_points_size, size_t data_size) {
  const ulna_quantization *q = &t->quantization;
  if (q->zero_points && zero_points_size != q->count * sizeof *q->zero_points)
    return ulna_status_create(ULNA_ERROR_ARGUMENT, "each scale needs one zero point");
  if (t->data && data_size != ulna_tensor_size(t))
    return ulna_status_create(ULNA_ERROR_ARGUMENT,
                              "the data has %zu bytes, and its shape needs %zu", data_size,
                              ulna_tensor_size(t));
  return NULL;
}

int tensor_from_python(PyObject *object, void *tensor) {
  ulna_tensor *t = tensor;
  ulna_quantization *q = &t->quantization;
  int type;
  PyObject *shape;
  byte_span scales, zero_points, data;
  if (!PyArg_ParseTuple(object, "ziOO&O&iiO&", &t->name, &type, &shape, bytes_from_python, &scales,
                        bytes_from_python, &zero_points, &q->axis, &q->block, bytes_from_python,
                        &data))
    return 0;
  t->type = (ulna_type)type;
  t->data = data.data;
  q->scales = scales.data;
  q->zero_points = zero_points.data;
  q->count = scales.size / sizeof *q->scales;
  t->shape.rank = shape == Py_None ? ULNA_OPEN : ints_from_python(shape, t->shape.dims);
  if (PyErr_Occurred()) return 0;
  return succeeded(check_sizes(t, zero_points.size, data.size));
}

PyObject *param_to_python(const ulna_param *param, PyObject *network) {
  switch (param->kind) {
  case ULNA_PARAM_INT: return PyLong_FromLongLong(param->ints[0]);
  case ULNA_PARAM_BOOL: return PyBool_FromLong(param->ints[0] != 0);
  case ULNA_PARAM_INTS: return ints_to_python(param->ints, param->count);
  case ULNA_PARAM_FLOAT: return PyFloat_FromDouble(param->real);
  case ULNA_PARAM_CHOICE: return text_to_python(param->text);
  case ULNA_PARAM_TEXT: return PyBytes_FromStringAndSize(param->text, (Py_ssize_t)param->count);
  default: return param->body ? network_borrow(param->body, network) : Py_NewRef(Py_None);
  }
}

/* The value's type gives its kind, as in param_to_python. */
int param_from_python(PyObject *object, void *param) {
  ulna_param *p = param;
  PyObject *value;
  if (!PyArg_ParseTuple(object, "sO", &p->name, &value)) return 0;
  if (PyLong_Check(value)) {
    p->kind = PyBool_Check(value) ? ULNA_PARAM_BOOL : ULNA_PARAM_INT;
    p->ints[0] = PyLong_AsLongLong(value);
  } else if (PyTuple_Check(value)) {
    p->kind = ULNA_PARAM_INTS;
    p->count = (size_t)ints_from_python(value, p->ints);
  } else if (PyFloat_Check(value)) {
    p->kind = ULNA_PARAM_FLOAT;
    p->real = (float)PyFloat_AsDouble(value);
  } else if (PyUnicode_Check(value)) {
    p->kind = ULNA_PARAM_CHOICE;
    p->text = PyUnicode_AsUTF8AndSize(value, NULL);
  } else if (PyBytes_Check(value)) {
    p->kind = ULNA_PARAM_TEXT;
    p->text = PyBytes_AsString(value);
    p->count = (size_t)PyBytes_Size(value);
  } else {
    p->kind = ULNA_PARAM_BODY;
    return network_from_python(value, (void *)&p->body);
  }
  return !PyErr_Occurred();
}

void *array_from_python(PyObject *list, size_t item_size, int (*convert)(PyObject *, void *),
                        size_t *count) {
  if (PyErr_Occurred()) return NULL;
  *count = (size_t)PyList_Size(list);
  char *items = PyMem_Calloc(*count + 1, item_size);
  if (!items) return PyErr_NoMemory();
  for (size_t i = 0; i < *count; i++)
    if (!convert(PyList_GetItem(list, (Py_ssize_t)i), items + i * item_size)) break;
  return items;
}

static int text_from_python(PyObject *object, void *text) { return PyArg_Parse(object, "s", text); }

const char **texts_from_python(PyObject *list) {
  return (const char **)array_from_python(list, sizeof(const char *), text_from_python,
                                          &(size_t){0});
}
