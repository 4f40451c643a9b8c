/* The Context type, whose `run` binds NumPy arrays in place.
 *
 * A correct call with arrays that are ready to bind is handled here alone. Any other goes through
 * the subclass's `_arrange`, which converts values and words the errors. */
#include "extension.h"

typedef struct context {
  PyObject ob_base;
  ulna_context *context;
  const ulna_model *model;
  PyThread_type_lock lock; /* held while `context` is in use */
  PyObject *handle;        /* keeps the model alive */
  PyObject *dtypes;        /* for each signature, a tuple for its inputs and then its outputs */
  PyObject *names; /* from a signature's name or index, to (index, its inputs' positions by name) */
  PyObject *ndarray, *empty, *dtype_name;
  size_t prepared; /* the signature whose plan is ready, or SIZE_MAX */
} context;

/* One call of `run`. */
typedef struct call {
  size_t index;
  const ulna_signature *signature;
  PyObject *dtypes;
  Py_buffer *views; /* of the inputs */
  size_t view_count;
} call;

static void destroy(PyObject *object) {
  context *self = (context *)object;
  ulna_context_destroy(self->context);
  if (self->lock) PyThread_free_lock(self->lock);
  Py_XDECREF(self->handle);
  Py_XDECREF(self->dtypes);
  Py_XDECREF(self->names);
  Py_XDECREF(self->ndarray);
  Py_XDECREF(self->empty);
  Py_XDECREF(self->dtype_name);
  PyTypeObject *type = Py_TYPE(object);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
  Py_DECREF(type);
}

static bool find_numpy(context *self) {
  PyObject *numpy = PyImport_ImportModule("numpy");
  if (numpy) self->ndarray = PyObject_GetAttrString(numpy, "ndarray");
  if (self->ndarray) self->empty = PyObject_GetAttrString(numpy, "empty");
  if (self->empty) self->dtype_name = PyUnicode_InternFromString("dtype");
  Py_XDECREF(numpy);
  return self->dtype_name != NULL;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
  PyObject *handle, *dtypes, *names;
  ulna_model *model;
  if (!PyArg_ParseTuple(args, "OO!O!", &handle, &PyTuple_Type, &dtypes, &PyDict_Type, &names) ||
      !model_from_python(handle, (void *)&model))
    return NULL;
  PyObject *object = PyType_GenericAlloc(type, 0);
  if (!object) return NULL;
  context *self = (context *)object;
  self->model = model;
  self->handle = Py_NewRef(handle);
  self->dtypes = Py_NewRef(dtypes);
  self->names = Py_NewRef(names);
  self->prepared = SIZE_MAX;
  self->lock = PyThread_allocate_lock();
  ulna_status status = ulna_context_create(model, &self->context);
  if (status) raise_status(status);
  else if (!self->lock) PyErr_NoMemory();
  else if (find_numpy(self)) return object;
  Py_DECREF(object);
  return NULL;
}

/* Waits without the GIL, which the lock's holder needs to finish. */
static void lock(context *self) {
  if (PyThread_acquire_lock(self->lock, NOWAIT_LOCK)) return;
  PyThreadState *thread = PyEval_SaveThread();
  PyThread_acquire_lock(self->lock, WAIT_LOCK);
  PyEval_RestoreThread(thread);
}

static ulna_status without_gil(ulna_status (*function)(ulna_context *), const context *self) {
  PyThreadState *thread = PyEval_SaveThread();
  ulna_status status = function(self->context);
  PyEval_RestoreThread(thread);
  return status;
}

/* ---- Inputs ---- */

static void release_inputs(call *c) {
  while (c->view_count) PyBuffer_Release(&c->views[--c->view_count]);
  PyMem_Free(c->views);
  c->views = NULL;
}

static bool has_dtype(const context *self, PyObject *array, PyObject *wanted) {
  if (!PyObject_TypeCheck(array, (PyTypeObject *)self->ndarray)) return false;
  PyObject *dtype = PyObject_GetAttr(array, self->dtype_name);
  /* An array that was unpickled, as from another process, has a dtype object of its own. */
  bool equal = dtype && wanted && PyObject_RichCompareBool(dtype, wanted, Py_EQ) == 1;
  Py_XDECREF(dtype);
  return equal;
}

/* False, perhaps with no exception, unless every array can be bound as it is. */
static bool view_inputs(const context *self, call *c, size_t index, PyObject *arrays) {
  c->index = index;
  c->signature = ulna_model_signature(self->model, index);
  c->dtypes = PyTuple_GetItem(self->dtypes, (Py_ssize_t)index);
  if (!c->signature || !c->dtypes || (size_t)PyTuple_Size(arrays) != c->signature->input_count)
    return false;
  c->views = PyMem_Malloc(c->signature->input_count * sizeof *c->views);
  if (!c->views) {
    PyErr_NoMemory();
    return false;
  }
  for (Py_ssize_t i = 0; (size_t)i < c->signature->input_count; i++) {
    PyObject *array = PyTuple_GetItem(arrays, i);
    Py_buffer *view = &c->views[i];
    if (!has_dtype(self, array, PyTuple_GetItem(c->dtypes, i)) ||
        PyObject_GetBuffer(array, view, PyBUF_ND))
      return false;
    c->view_count++;
    if (view->ndim > ULNA_MAX_RANK || (uintptr_t)view->buf & (uintptr_t)(view->itemsize - 1))
      return false;
  }
  return true;
}

/* The values of a dict as a tuple in input order; NULL unless it names each input once. */
static PyObject *order_by_name(PyObject *by_name, PyObject *positions, bool skip_signature) {
  Py_ssize_t count = PyDict_Size(by_name) - skip_signature, cursor = 0;
  PyObject *arrays = PyTuple_New(count), *name, *array;
  while (arrays && PyDict_Next(by_name, &cursor, &name, &array)) {
    if (skip_signature && PyUnicode_CompareWithASCIIString(name, "signature") == 0) continue;
    PyObject *found = PyUnicode_CheckExact(name) ? PyDict_GetItem(positions, name) : NULL;
    Py_ssize_t position = found ? PyLong_AsSsize_t(found) : count;
    if (position >= count || PyTuple_GetItem(arrays, position) ||
        PyTuple_SetItem(arrays, position, Py_NewRef(array)))
      Py_CLEAR(arrays);
  }
  return arrays;
}

/* For inputs that are all positional, all keywords, or all in one dict. */
static bool view_given_inputs(const context *self, call *c, PyObject *args, PyObject *kwargs) {
  Py_ssize_t given = PyTuple_Size(args), index;
  bool in_dict = given == 1 && PyDict_CheckExact(PyTuple_GetItem(args, 0));
  if (!kwargs && !in_dict) return view_inputs(self, c, 0, args);
  PyObject *key = kwargs ? PyDict_GetItemString(kwargs, "signature") : NULL, *positions;
  PyObject *entry = PyDict_GetItem(self->names, key ? key : Py_False /* equal to 0 */);
  bool by_keyword = kwargs && PyDict_Size(kwargs) > (key != NULL);
  if (!entry || (given && by_keyword) ||
      !PyArg_ParseTuple(entry, "nO!", &index, &PyDict_Type, &positions))
    return false;
  PyObject *arrays = by_keyword ? order_by_name(kwargs, positions, key != NULL)
                     : in_dict  ? order_by_name(PyTuple_GetItem(args, 0), positions, false)
                                : Py_NewRef(args);
  bool viewed = arrays && view_inputs(self, c, (size_t)index, arrays);
  Py_XDECREF(arrays);
  return viewed;
}

static bool view_arranged_inputs(context *self, call *c, PyObject *args, PyObject *kwargs) {
  release_inputs(c);
  PyErr_Clear();
  PyObject *arranged =
      PyObject_CallMethod((PyObject *)self, "_arrange", "OO", args, kwargs ? kwargs : Py_None);
  Py_ssize_t index;
  PyObject *arrays;
  bool viewed = arranged && PyArg_ParseTuple(arranged, "nO!", &index, &PyTuple_Type, &arrays) &&
                view_inputs(self, c, (size_t)index, arrays);
  Py_XDECREF(arranged);
  if (!viewed && !PyErr_Occurred())
    PyErr_SetString(PyExc_SystemError, "_arrange gave arrays that cannot be bound");
  return viewed;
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
  ulna_status status = ulna_context_select(self->context, c->index);
  for (size_t i = 0; !status && i < c->view_count; i++) status = bind_input(self, i, &c->views[i]);
  if (status) return succeeded(status);
  status = self->prepared == c->index ? ulna_context_prepare(self->context)
                                      : without_gil(ulna_context_prepare, self);
  self->prepared = status ? SIZE_MAX : c->index;
  return succeeded(status);
}

/* ---- Outputs ---- */

static bool is_known(const ulna_shape *shape) {
  for (int i = 0; i < shape->rank; i++)
    if (shape->dims[i] == ULNA_OPEN) return false;
  return shape->rank != ULNA_OPEN;
}

/* Puts a new array for output `index` in the list, and gives its memory or NULL. */
static void *allocate_output(const context *self, const call *c, size_t index, PyObject *outputs) {
  const ulna_tensor *tensor = ulna_context_output(self->context, index);
  PyObject *shape = is_packed(tensor)
                        ? PyLong_FromSize_t(ulna_tensor_size(tensor))
                        : ints_to_python(tensor->shape.dims, (size_t)tensor->shape.rank);
  PyObject *dtype = PyTuple_GetItem(c->dtypes, (Py_ssize_t)(c->view_count + index));
  PyObject *array =
      shape && dtype ? PyObject_CallFunctionObjArgs(self->empty, shape, dtype, NULL) : NULL;
  Py_XDECREF(shape);
  Py_buffer view;
  if (!array || PyList_SetItem(outputs, (Py_ssize_t)index, array) ||
      PyObject_GetBuffer(array, &view, PyBUF_WRITABLE))
    return NULL;
  void *data = view.buf; /* it stays put, since nothing else can reach the array yet */
  PyBuffer_Release(&view);
  return data;
}

/* The run writes straight into the arrays whose shapes are known beforehand. */
static bool bind_outputs(const context *self, const call *c, PyObject *outputs) {
  for (size_t i = 0; i < c->signature->output_count; i++) {
    const ulna_tensor *tensor = ulna_context_output(self->context, i);
    void *data = NULL;
    if (is_known(&tensor->shape) && !(data = allocate_output(self, c, i, outputs))) return false;
    if (!succeeded(ulna_context_bind_output(self->context, i, data, ulna_tensor_size(tensor))))
      return false;
  }
  return true;
}

static bool copy_other_outputs(const context *self, const call *c, PyObject *outputs) {
  for (size_t i = 0; i < c->signature->output_count; i++) {
    if (PyList_GetItem(outputs, (Py_ssize_t)i)) continue;
    const ulna_tensor *tensor = ulna_context_output(self->context, i);
    void *data = allocate_output(self, c, i, outputs);
    if (!data) return false;
    if (ulna_tensor_size(tensor)) memcpy(data, tensor->data, ulna_tensor_size(tensor));
  }
  return true;
}

/* ---- Methods ---- */

static PyObject *run(PyObject *object, PyObject *args, PyObject *kwargs) {
  context *self = (context *)object;
  call c = {0};
  PyObject *outputs = NULL;
  if (view_given_inputs(self, &c, args, kwargs) || view_arranged_inputs(self, &c, args, kwargs))
    outputs = PyList_New((Py_ssize_t)c.signature->output_count);
  if (outputs) {
    lock(self);
    bool done = prepare(self, &c) && bind_outputs(self, &c, outputs) &&
                succeeded(without_gil(ulna_context_run, self)) &&
                copy_other_outputs(self, &c, outputs);
    PyThread_release_lock(self->lock);
    if (!done) Py_CLEAR(outputs);
  }
  release_inputs(&c);
  return outputs;
}

static PyObject *reset(PyObject *object, PyObject *Py_UNUSED(args)) {
  context *self = (context *)object;
  lock(self);
  ulna_context_reset(self->context);
  PyThread_release_lock(self->lock);
  Py_RETURN_NONE;
}

static PyObject *cancel(PyObject *object, PyObject *Py_UNUSED(args)) {
  ulna_context_cancel(((context *)object)->context);
  Py_RETURN_NONE;
}

static PyObject *set_profiling(PyObject *object, PyObject *enabled) {
  context *self = (context *)object;
  lock(self);
  ulna_context_set_profiling(self->context, enabled == Py_True);
  PyThread_release_lock(self->lock);
  Py_RETURN_NONE;
}

static PyObject *steps(PyObject *object, PyObject *Py_UNUSED(args)) {
  context *self = (context *)object;
  PyObject *list = PyList_New(0);
  ulna_step_profile step;
  lock(self);
  for (size_t i = 0; list && ulna_context_profile(self->context, i, &step); i++)
    list_take(&list, Py_BuildValue("NzzzKdKK", text_to_python(step.layer), step.layer_type,
                                   step.backend, step.kernel, (unsigned long long)step.runs,
                                   step.seconds, (unsigned long long)step.multiply_adds,
                                   (unsigned long long)step.bytes));
  PyThread_release_lock(self->lock);
  return list;
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_VARARGS | METH_KEYWORDS,
     "run($self, /, *inputs, signature=0, **by_name)\n--\n\n"
     "Runs the model and returns its outputs in order, as new arrays.\n\n"
     "Inputs go by position, by name, or in one dict. Their shapes resize the model."},
    {"reset", reset, METH_NOARGS, "Returns variables and recurrent state to their first values."},
    {"cancel", cancel, METH_NOARGS, "Makes the run in progress raise CancelledError."},
    {"_set_profiling", set_profiling, METH_O},
    {"_steps", steps, METH_NOARGS},
    {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};

PyType_Spec context_spec = {"ulna._core.Context", sizeof(context),
                            .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, .slots = slots};
