/* Running a context on NumPy arrays, which are bound in place.
 *
 * A correct call with arrays that are ready to bind is handled here alone. Any other goes through
 * the subclass's `_arrange`, which converts values and words the errors. */
#include "context.h"

/* One run. */
typedef struct call {
  size_t index;
  PyObject *ports;            /* the signature's entry in the context's, which the call holds */
  PyObject *dtypes, *indices; /* its parts */
  size_t output_count;
  Py_buffer *views; /* of the inputs */
  size_t view_count;
  /* NULL, or a tuple that has for each output the caller's array, None, or False to skip it. */
  PyObject *targets;
  const char *stop;
  PyObject *arranged; /* to remember as bound, or NULL */
} call;

static ulna_status without_gil(ulna_status (*function)(ulna_context *), const context *self) {
  ulna_status status;
  WITHOUT_GIL(status = function(self->context));
  return status;
}

/* ---- Inputs ---- */

static void release_inputs(call *c) {
  while (c->view_count) PyBuffer_Release(&c->views[--c->view_count]);
  PyMem_Free(c->views);
  c->views = NULL;
  Py_CLEAR(c->ports);
  Py_CLEAR(c->targets);
}

/* The library's index of an input or, counting on from the inputs, of an output. */
static size_t port_index(const call *c, size_t position) {
  return PyLong_AsSize_t(PyTuple_GetItem(c->indices, (Py_ssize_t)position));
}

static bool is_aligned(const Py_buffer *view) {
  return !((uintptr_t)view->buf & (uintptr_t)(view->itemsize - 1));
}

/* False, perhaps with no exception, unless every array can be bound as it is. */
static bool view_inputs(const context *self, call *c, size_t index, PyObject *arrays) {
  c->index = index;
  Py_ssize_t count;
  c->ports = Py_XNewRef(PyTuple_GetItem(self->ports, (Py_ssize_t)index));
  if (!c->ports || !PyArg_ParseTuple(c->ports, "nOO", &count, &c->dtypes, &c->indices) ||
      PyTuple_Size(arrays) != count)
    return false;
  c->output_count = (size_t)(PyTuple_Size(c->dtypes) - count);
  c->views = PyMem_Malloc((size_t)count * sizeof *c->views);
  if (!c->views) {
    PyErr_NoMemory();
    return false;
  }
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject *array = PyTuple_GetItem(arrays, i);
    Py_buffer *view = &c->views[i];
    if (!has_dtype(array, PyTuple_GetItem(c->dtypes, i)) ||
        PyObject_GetBuffer(array, view, PyBUF_ND))
      return false;
    c->view_count++;
    if (view->ndim > ULNA_MAX_RANK || !is_aligned(view)) return false;
  }
  return true;
}

/* The values of a dict as a tuple in input order; NULL unless it names each input once. Its
 * `options` entries that are no inputs are passed over. */
static PyObject *order_by_name(PyObject *by_name, PyObject *positions, Py_ssize_t options) {
  Py_ssize_t count = PyDict_Size(by_name) - options, cursor = 0;
  PyObject *arrays = PyTuple_New(count), *name, *array;
  while (arrays && PyDict_Next(by_name, &cursor, &name, &array)) {
    PyObject *found = PyUnicode_CheckExact(name) ? PyDict_GetItem(positions, name) : NULL;
    if (!found && options-- > 0) continue;
    Py_ssize_t position = found ? PyLong_AsSsize_t(found) : count;
    if (position >= count || PyTuple_GetItem(arrays, position) ||
        PyTuple_SetItem(arrays, position, Py_NewRef(array)))
      Py_CLEAR(arrays);
  }
  return arrays;
}

/* The same for the caller's own dict, which other threads may hold too. */
static PyObject *order_shared_dict(PyObject *by_name, PyObject *positions) {
  PyObject *arrays;
  IN_CRITICAL_SECTION(by_name, arrays = order_by_name(by_name, positions, 0));
  return arrays;
}

/* False unless each of `out` is None, False or an array that can be bound as it is. */
static bool take_targets(call *c, PyObject *out) {
  if (!PyList_CheckExact(out) && !PyTuple_CheckExact(out)) return false;
  if (!(c->targets = PySequence_Tuple(out)) || (size_t)PyTuple_Size(c->targets) != c->output_count)
    return false;
  for (size_t i = 0; i < c->output_count; i++) {
    PyObject *array = PyTuple_GetItem(c->targets, (Py_ssize_t)i);
    Py_buffer view;
    if (array == Py_None || array == Py_False) continue;
    if (!has_dtype(array, PyTuple_GetItem(c->dtypes, (Py_ssize_t)(c->view_count + i))) ||
        PyObject_GetBuffer(array, &view, PyBUF_WRITABLE | PyBUF_ND))
      return false;
    bool usable = is_aligned(&view);
    PyBuffer_Release(&view);
    if (!usable) return false;
  }
  return true;
}

/* For inputs that are all positional, all keywords, or all in one dict. */
static bool view_given_inputs(const context *self, call *c, PyObject *args, PyObject *kwargs) {
  Py_ssize_t given = PyTuple_Size(args), index;
  bool in_dict = given == 1 && PyDict_CheckExact(PyTuple_GetItem(args, 0));
  if (!kwargs && !in_dict) return view_inputs(self, c, 0, args);
  PyObject *key = kwargs ? PyDict_GetItemString(kwargs, "signature") : NULL, *positions;
  PyObject *entry = PyDict_GetItem(self->names, key ? key : Py_False /* equal to 0 */);
  if (!entry || !PyArg_ParseTuple(entry, "nO!", &index, &PyDict_Type, &positions)) return false;
  PyObject *out = kwargs ? PyDict_GetItemString(kwargs, "out") : NULL;
  if (out && PyDict_GetItemString(positions, "out")) out = NULL;
  Py_ssize_t options = (key != NULL) + (out != NULL);
  bool by_keyword = kwargs && PyDict_Size(kwargs) > options;
  if (given && by_keyword) return false;
  PyObject *arrays = by_keyword ? order_by_name(kwargs, positions, options)
                     : in_dict  ? order_shared_dict(PyTuple_GetItem(args, 0), positions)
                                : Py_NewRef(args);
  bool viewed = arrays && view_inputs(self, c, (size_t)index, arrays);
  Py_XDECREF(arrays);
  return viewed && (!out || take_targets(c, out));
}

static bool view_arranged_inputs(const context *self, call *c, PyObject *index, PyObject *arrays) {
  if (view_inputs(self, c, PyLong_AsSize_t(index), arrays)) return true;
  if (!PyErr_Occurred()) PyErr_SetString(PyExc_SystemError, "the arrays cannot be bound");
  return false;
}

static bool is_packed(const ulna_tensor *tensor) { return ulna_type_bits(tensor->type) < 8; }

static ulna_status bind_input(context *self, size_t index, const Py_buffer *view) {
  const ulna_tensor *tensor = ulna_context_input(self->context, index);
  ulna_shape shape = {view->ndim};
  bool same = shape.rank == tensor->shape.rank;
  for (int i = 0; i < shape.rank; i++) {
    shape.dims[i] = view->shape[i];
    same = same && shape.dims[i] == tensor->shape.dims[i];
  }
  if (!same && !is_packed(tensor)) {
    self->prepared = SIZE_MAX;
    ulna_status status = ulna_context_resize_input(self->context, index, &shape);
    if (status) return status;
  }
  return ulna_context_bind_input(self->context, index, view->buf, (size_t)view->len);
}

static bool prepare(context *self, const call *c) {
  Py_CLEAR(self->bound);
  ulna_status status = ulna_context_select(self->context, c->index);
  for (size_t i = 0; !status && i < c->view_count; i++)
    status = bind_input(self, port_index(c, i), &c->views[i]);
  if (status) return succeeded(status);
  status = self->prepared == c->index ? ulna_context_prepare(self->context)
                                      : without_gil(ulna_context_prepare, self);
  self->prepared = status ? SIZE_MAX : c->index;
  return succeeded(status);
}

/* ---- Outputs ---- */

static const ulna_tensor *output_at(const context *self, const call *c, size_t position) {
  return ulna_context_output(self->context, port_index(c, c->view_count + position));
}

static bool is_known(const ulna_shape *shape) {
  for (int i = 0; i < shape->rank; i++)
    if (shape->dims[i] == ULNA_OPEN) return false;
  return shape->rank != ULNA_OPEN;
}

static PyObject *array_shape(const ulna_tensor *tensor) {
  int64_t size = (int64_t)ulna_tensor_size(tensor);
  return is_packed(tensor) ? ints_to_python(&size, 1)
                           : ints_to_python(tensor->shape.dims, (size_t)tensor->shape.rank);
}

static bool fits(const Py_buffer *view, const ulna_tensor *tensor) {
  bool same = is_packed(tensor) || view->ndim == tensor->shape.rank;
  for (int i = 0; same && !is_packed(tensor) && i < view->ndim; i++)
    same = view->shape[i] == tensor->shape.dims[i];
  return same && (size_t)view->len == ulna_tensor_size(tensor);
}

static PyObject *target_of(const call *c, size_t index) {
  return c->targets ? PyTuple_GetItem(c->targets, (Py_ssize_t)index) : Py_None;
}

static PyObject *array_for_output(const context *self, const call *c, size_t index) {
  PyObject *target = target_of(c, index);
  if (target != Py_None) return Py_XNewRef(target);
  PyObject *shape = array_shape(output_at(self, c, index));
  PyObject *dtype = PyTuple_GetItem(c->dtypes, (Py_ssize_t)(c->view_count + index));
  PyObject *array =
      shape && dtype ? PyObject_CallFunctionObjArgs(numpy_empty, shape, dtype, NULL) : NULL;
  Py_XDECREF(shape);
  return array;
}

/* Puts the array for output `index` in the list, and gives its memory or NULL. */
static void *place_output(const context *self, const call *c, size_t index, PyObject *outputs) {
  const ulna_tensor *tensor = output_at(self, c, index);
  PyObject *array = array_for_output(self, c, index);
  Py_buffer view;
  if (!array || PyList_SetItem(outputs, (Py_ssize_t)index, array) ||
      PyObject_GetBuffer(array, &view, PyBUF_WRITABLE | PyBUF_ND))
    return NULL;
  /* It stays put, since NumPy does not resize an array that the list refers to. */
  void *data = fits(&view, tensor) ? view.buf : NULL;
  PyBuffer_Release(&view);
  if (!data)
    Py_XDECREF(PyObject_CallMethod((PyObject *)self, "_refuse_target", "nON", index, array,
                                   array_shape(tensor)));
  return data;
}

/* The input whose array is also this output's target, or NULL. */
static const Py_buffer *updated_input(const call *c, size_t index) {
  PyObject *target = target_of(c, index);
  for (size_t i = 0; i < c->view_count; i++)
    if (c->views[i].obj == target) return &c->views[i];
  return NULL;
}

/* The run writes straight into the arrays whose shapes are known beforehand, and into caches that
 * it is to update. */
static bool bind_outputs(const context *self, const call *c, PyObject *outputs) {
  for (size_t i = 0; i < c->output_count; i++) {
    const ulna_tensor *tensor = output_at(self, c, i);
    size_t index = port_index(c, c->view_count + i);
    bool skips = target_of(c, i) == Py_False, has_shape = is_known(&tensor->shape);
    const Py_buffer *cache = has_shape ? NULL : updated_input(c, i);
    void *data = cache ? cache->buf : NULL;
    if (skips) PyList_SetItem(outputs, (Py_ssize_t)i, Py_NewRef(Py_None));
    else if (has_shape && !(data = place_output(self, c, i, outputs))) return false;
    if (!succeeded(ulna_context_skip_output(self->context, index, skips)) ||
        !succeeded(ulna_context_bind_output(self->context, index, data,
                                            cache ? (size_t)cache->len : ulna_tensor_size(tensor))))
      return false;
  }
  return true;
}

static bool copy_other_outputs(const context *self, const call *c, PyObject *outputs) {
  for (size_t i = 0; i < c->output_count; i++) {
    if (PyList_GetItem(outputs, (Py_ssize_t)i)) continue;
    const ulna_tensor *tensor = output_at(self, c, i);
    void *data = place_output(self, c, i, outputs);
    if (!data) return false;
    if (ulna_tensor_size(tensor) && data != tensor->data)
      memcpy(data, tensor->data, ulna_tensor_size(tensor));
  }
  return true;
}

/* ---- Methods ---- */

static PyObject *run_viewed(context *self, const call *c) {
  PyObject *outputs = PyList_New((Py_ssize_t)c->output_count);
  bool done = outputs && context_lock(self);
  if (done) {
    self->stop = c->stop;
    done = prepare(self, c) && bind_outputs(self, c, outputs) &&
           succeeded(without_gil(ulna_context_run, self)) && copy_other_outputs(self, c, outputs);
    if (done) self->bound = Py_XNewRef(c->arranged);
    else self->prepared = SIZE_MAX;
    context_unlock(self);
  }
  if (!done) Py_CLEAR(outputs);
  return outputs;
}

/* Takes what `_arrange` gives. */
static PyObject *run_arranged(context *self, PyObject *arranged, call c) {
  PyObject *index, *inputs, *targets;
  if (!PyArg_ParseTuple(arranged, "OO!O!", &index, &PyTuple_Type, &inputs, &PyTuple_Type, &targets))
    return NULL;
  if (PyTuple_Size(targets)) c.targets = Py_NewRef(targets);
  PyObject *outputs = view_arranged_inputs(self, &c, index, inputs) ? run_viewed(self, &c) : NULL;
  release_inputs(&c);
  return outputs;
}

PyObject *context_run(PyObject *object, PyObject *args, PyObject *kwargs) {
  context *self = (context *)object;
  call c = {0};
  bool viewed = view_given_inputs(self, &c, args, kwargs);
  PyObject *outputs = viewed ? run_viewed(self, &c) : NULL;
  release_inputs(&c);
  if (viewed) return outputs;
  PyErr_Clear();
  PyObject *arranged =
      PyObject_CallMethod(object, "_arrange", "OO", args, kwargs ? kwargs : Py_None);
  if (arranged) outputs = run_arranged(self, arranged, (call){0});
  Py_XDECREF(arranged);
  return outputs;
}

/* Also takes a bytearray, if another thread may stop the run by setting its first byte. */
PyObject *context_run_arranged(PyObject *object, PyObject *args) {
  PyObject *arranged, *stop = NULL;
  if (!PyArg_ParseTuple(args, "O!|Y", &PyTuple_Type, &arranged, &stop)) return NULL;
  return run_arranged((context *)object, arranged,
                      (call){.stop = stop ? PyByteArray_AsString(stop) : NULL});
}

/* Runs a call that has an array for every output. A second time in a row, it binds nothing. */
PyObject *context_repeat(PyObject *object, PyObject *arranged) {
  context *self = (context *)object;
  if (!context_lock(self)) return NULL;
  bool is_bound = self->bound == arranged;
  ulna_status status = is_bound ? without_gil(ulna_context_run, self) : NULL;
  context_unlock(self);
  return is_bound ? none_or_raise(status)
                  : run_arranged(self, arranged, (call){.arranged = arranged});
}

/* Plans for these inputs. An output whose shape depends on data has None. */
PyObject *context_output_shapes(PyObject *object, PyObject *args) {
  context *self = (context *)object;
  PyObject *index, *arrays, *shapes = NULL;
  if (!PyArg_ParseTuple(args, "OO!", &index, &PyTuple_Type, &arrays)) return NULL;
  call c = {0};
  if (view_arranged_inputs(self, &c, index, arrays) && context_lock(self)) {
    if (prepare(self, &c)) shapes = PyList_New(0);
    for (size_t i = 0; shapes && i < c.output_count; i++) {
      const ulna_shape *shape = &output_at(self, &c, i)->shape;
      list_take(&shapes, is_known(shape) ? ints_to_python(shape->dims, (size_t)shape->rank)
                                         : Py_NewRef(Py_None));
    }
    context_unlock(self);
  }
  release_inputs(&c);
  return shapes;
}
