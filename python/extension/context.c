/* The Context type: its life, its lock, and how its runs are interrupted. */
#include "context.h"

#include "base/os/clock.h"
#include "base/os/program.h"

/* ---- Interruptions ---- */

/* Handling signals takes the GIL, which another thread may keep for 5 ms. */
enum { SIGNAL_MILLISECONDS = 100 };

/* Runs between steps. A signal ends the run only if its handler raises. */
static ulna_status poll_run(void *user) {
  context *self = user;
  if (self->stop)
    return *self->stop ? ulna_status_create(ULNA_ERROR_CANCELLED, "the job was cancelled") : NULL;
  if (clock_coarse_milliseconds() < self->signals_due) return NULL;
  ulna_status status = NULL;
  if (program_may_be_on_main_thread()) { /* only the main thread runs handlers */
    PyGILState_STATE gil = PyGILState_Ensure();
    if (PyErr_CheckSignals()) status = status_of_exception();
    PyGILState_Release(gil);
  }
  self->signals_due = clock_coarse_milliseconds() + SIGNAL_MILLISECONDS;
  return status;
}

/* ---- Kept state ---- */

/* Takes the names of the outputs and inputs, the capacity, `float16`, and a first shape or None. */
static bool apply_keep(const context *self, ulna_context *c, PyObject *args) {
  const char *outputs, *inputs;
  Py_ssize_t capacity;
  int halves;
  PyObject *first;
  ulna_shape shape;
  if (!PyArg_ParseTuple(args, "ssnpO", &outputs, &inputs, &capacity, &halves, &first) ||
      (first != Py_None && (shape.rank = ints_from_python(first, shape.dims)) < 0))
    return false;
  ulna_status status = NULL;
  const ulna_signature *s;
  /* The shape is for the input with just this name, and comes first since it may be refused. */
  for (size_t n = 0; first != Py_None && (s = ulna_model_signature(self->model, n)); n++) {
    for (size_t i = 0; !status && i < s->input_count; i++) {
      const ulna_port *port = &s->inputs[i];
      if (strcmp(inputs, port->tensor.name) != 0 &&
          (!port->alias || strcmp(inputs, port->alias) != 0))
        continue;
      if (!(status = ulna_context_select(c, n))) status = ulna_context_resize_input(c, i, &shape);
    }
  }
  ulna_type stored = halves ? ULNA_FLOAT16 : ULNA_TYPE_UNSET;
  if (!status)
    WITHOUT_GIL(status = ulna_context_keep(c, outputs, inputs, (size_t)capacity, stored));
  return succeeded(status);
}

/* ---- Forks ---- */

static unsigned forks;         /* that led to this process */
static unsigned long survivor; /* the one thread that came through the last */

static void count_fork(void) {
  forks++;
  survivor = PyThread_get_thread_ident();
}

bool watch_for_forks(void) { return program_on_fork(count_fork) || PyErr_NoMemory(); }

/* Any earlier one is left as it is, since it may be halfway through a run. */
static bool start_afresh(context *self) {
  ulna_context *fresh;
  if (!succeeded(ulna_context_create(self->model, &fresh))) return false;
  for (Py_ssize_t i = 0; i < PyList_Size(self->keeps); i++) {
    if (apply_keep(self, fresh, PyList_GetItem(self->keeps, i))) continue;
    ulna_context_destroy(fresh);
    return false;
  }
  ulna_context_set_poll(fresh, poll_run, self);
  self->context = fresh;
  self->prepared = SIZE_MAX;
  self->holder = 0;
  self->stop = NULL;
  Py_CLEAR(self->bound);
  return true;
}

static bool renew_lock(context *self) {
  PyThread_type_lock lock = PyThread_allocate_lock();
  if (!lock) return PyErr_NoMemory();
  if (self->lock) PyThread_free_lock(self->lock);
  self->lock = lock;
  self->forks = forks;
  return true;
}

/* A thread that held the lock, or was about to, does not exist in a child. */
static bool recover_from_fork(context *self) {
  if (self->holder == survivor) self->forks = forks; /* it forked in a callback, and goes on */
  if (self->forks == forks) return true;
  self->lost_state |= self->holder != 0;
  return (!self->holder || start_afresh(self)) && renew_lock(self);
}

static bool check_state(context *self) {
  if (!self->lost_state) return true;
  PyObject *none = PyObject_CallMethod((PyObject *)self, "_refuse_lost_state", NULL);
  self->lost_state = !none;
  Py_XDECREF(none);
  return !self->lost_state;
}

/* ---- Taking turns ---- */

bool context_lock(context *self) {
  if (!recover_from_fork(self) || !check_state(self)) return false;
  unsigned long me = PyThread_get_thread_ident();
  if (self->holder == me)
    return succeeded(
        ulna_status_create(ULNA_ERROR_ARGUMENT,
                           "a callback or signal handler cannot use the context that is running"));
  bool locked = PyThread_acquire_lock(self->lock, NOWAIT_LOCK);
  while (!locked) {
    if (PyErr_CheckSignals()) return false;
    PyThreadState *thread = PyEval_SaveThread(); /* the holder needs the GIL to finish */
    locked = PyThread_acquire_lock_timed(self->lock, SIGNAL_MILLISECONDS * 1000LL, true) ==
             PY_LOCK_ACQUIRED;
    PyEval_RestoreThread(thread);
  }
  self->holder = me;
  self->signals_due = clock_coarse_milliseconds() + SIGNAL_MILLISECONDS;
  return true;
}

void context_unlock(context *self) {
  self->holder = 0;
  self->stop = NULL;
  PyThread_release_lock(self->lock);
}

/* ---- Life ---- */

static void destroy(PyObject *object) {
  context *self = (context *)object;
  WITHOUT_GIL(ulna_context_destroy(self->context));
  if (self->lock) PyThread_free_lock(self->lock);
  Py_XDECREF(self->handle);
  Py_XDECREF(self->bound);
  Py_XDECREF(self->ports);
  Py_XDECREF(self->keeps);
  Py_XDECREF(self->names);
  PyTypeObject *type = Py_TYPE(object);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
  Py_DECREF(type);
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
  PyObject *handle;
  ulna_model *model;
  if (!PyArg_ParseTuple(args, "O", &handle) || !model_from_python(handle, (void *)&model))
    return NULL;
  PyObject *object = PyType_GenericAlloc(type, 0);
  if (!object) return NULL;
  context *self = (context *)object;
  self->model = model;
  self->handle = Py_NewRef(handle);
  if ((self->ports = PyTuple_New(0)) && (self->names = PyDict_New()) &&
      (self->keeps = PyList_New(0)) && start_afresh(self) && renew_lock(self))
    return object;
  Py_DECREF(object);
  return NULL;
}

/* ---- Methods ---- */

static PyObject *call_locked(PyObject *object, void (*function)(ulna_context *)) {
  context *self = (context *)object;
  if (!context_lock(self)) return NULL;
  WITHOUT_GIL(function(self->context));
  self->prepared = SIZE_MAX;
  context_unlock(self);
  return Py_NewRef(Py_None);
}

static PyObject *reset(PyObject *object, PyObject *Py_UNUSED(args)) {
  if (!recover_from_fork((context *)object)) return NULL;
  ((context *)object)->lost_state = false;
  return call_locked(object, ulna_context_reset);
}

static PyObject *set_ports(PyObject *object, PyObject *args) {
  context *self = (context *)object;
  PyObject *ports, *names, *old[] = {self->ports, self->names};
  if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &ports, &PyDict_Type, &names)) return NULL;
  self->ports = Py_NewRef(ports);
  self->names = Py_NewRef(names);
  Py_DECREF(old[0]);
  Py_DECREF(old[1]);
  return Py_NewRef(Py_None);
}

/* Gives a flag for each input and then each output of each signature: whether it is kept. */
static PyObject *keep(PyObject *object, PyObject *args) {
  context *self = (context *)object;
  if (!context_lock(self)) return NULL;
  Py_CLEAR(self->bound);
  self->prepared = SIZE_MAX;
  PyObject *flags = apply_keep(self, self->context, args) && !PyList_Append(self->keeps, args)
                        ? PyList_New(0)
                        : NULL;
  const ulna_signature *s;
  for (size_t n = 0; flags && (s = ulna_model_signature(self->model, n)); n++) {
    for (size_t i = 0; flags && i < s->input_count + s->output_count; i++) {
      const ulna_port *port = i < s->input_count ? &s->inputs[i] : &s->outputs[i - s->input_count];
      list_take(&flags, PyBool_FromLong(ulna_context_keeps(self->context, port)));
    }
  }
  context_unlock(self);
  return flags;
}

static PyObject *rewind_to(PyObject *object, PyObject *to) {
  context *self = (context *)object;
  Py_ssize_t positions = PyNumber_AsSsize_t(to, NULL);
  if (PyErr_Occurred()) return NULL;
  if (positions < 0)
    return none_or_raise(
        ulna_status_create(ULNA_ERROR_ARGUMENT, "cannot rewind to %zd positions", positions));
  if (!context_lock(self)) return NULL;
  ulna_status status;
  WITHOUT_GIL(status = ulna_context_rewind(self->context, (size_t)positions));
  context_unlock(self);
  return none_or_raise(status);
}

static PyObject *length(PyObject *object, PyObject *Py_UNUSED(args)) {
  context *self = (context *)object;
  if (!context_lock(self)) return NULL;
  size_t positions = ulna_context_length(self->context);
  context_unlock(self);
  return PyLong_FromSize_t(positions);
}

static PyObject *trim(PyObject *object, PyObject *Py_UNUSED(args)) {
  return call_locked(object, ulna_context_trim);
}

static PyObject *arena_size(PyObject *object, PyObject *Py_UNUSED(args)) {
  context *self = (context *)object;
  if (!context_lock(self)) return NULL;
  size_t size = ulna_context_arena_size(self->context);
  context_unlock(self);
  return PyLong_FromSize_t(size);
}

static PyObject *cancel(PyObject *object, PyObject *Py_UNUSED(args)) {
  ulna_context_cancel(((context *)object)->context);
  return Py_NewRef(Py_None);
}

static PyObject *set_profiling(PyObject *object, PyObject *enabled) {
  context *self = (context *)object;
  if (!context_lock(self)) return NULL;
  ulna_context_set_profiling(self->context, enabled == Py_True);
  context_unlock(self);
  return Py_NewRef(Py_None);
}

static PyObject *steps(PyObject *object, PyObject *Py_UNUSED(args)) {
  context *self = (context *)object;
  if (!context_lock(self)) return NULL;
  PyObject *list = PyList_New(0);
  ulna_step_profile step;
  for (size_t i = 0; list && ulna_context_profile(self->context, i, &step); i++)
    list_take(&list, Py_BuildValue("NzzzKdKK", text_to_python(step.layer), step.layer_type,
                                   step.backend, step.kernel, (unsigned long long)step.runs,
                                   step.seconds, (unsigned long long)step.multiply_adds,
                                   (unsigned long long)step.bytes));
  context_unlock(self);
  return list;
}

/* ---- The type ---- */

/* Each method's critical section guards the context's fields as the GIL does where there is one. */
#define GUARD(method)                                                                              \
  static PyObject *guarded_##method(PyObject *object, PyObject *args) {                            \
    PyObject *result;                                                                              \
    IN_CRITICAL_SECTION(object, result = method(object, args));                                    \
    return result;                                                                                 \
  }
GUARD(reset)
GUARD(rewind_to)
GUARD(cancel)
GUARD(trim)
GUARD(arena_size)
GUARD(context_run_arranged)
GUARD(keep)
GUARD(set_ports)
GUARD(context_repeat)
GUARD(context_output_shapes)
GUARD(set_profiling)
GUARD(steps)
GUARD(length)

static PyObject *guarded_run(PyObject *object, PyObject *args, PyObject *kwargs) {
  PyObject *result;
  IN_CRITICAL_SECTION(object, result = context_run(object, args, kwargs));
  return result;
}

static PyObject *get_length(PyObject *object, void *Py_UNUSED(closure)) {
  return guarded_length(object, NULL);
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))guarded_run, METH_VARARGS | METH_KEYWORDS,
     "run($self, /, *inputs, signature=0, out=None, outputs=None, **by_name)\n--\n\n"
     "Runs the model and returns its outputs in order, as new arrays or in those of `out`.\n\n"
     "Inputs go by position, by name, or in one dict. Their shapes resize the model. "
     "If `outputs` names some outputs, the others are not computed, and are None."},
    {"reset", guarded_reset, METH_NOARGS,
     "Returns variables and all other state to their first values."},
    {"rewind", guarded_rewind_to, METH_O,
     "rewind($self, length, /)\n--\n\nForgets the kept positions from `length` on."},
    {"cancel", guarded_cancel, METH_NOARGS, "Makes the run in progress raise CancelledError."},
    {"trim", guarded_trim, METH_NOARGS, "Frees the plans and working memory. State stays."},
    {"arena_size", guarded_arena_size, METH_NOARGS,
     "The bytes of working memory that the runs since the last trim needed."},
    {"_run", guarded_context_run_arranged, METH_VARARGS},
    {"_keep", guarded_keep, METH_VARARGS},
    {"_set_ports", guarded_set_ports, METH_VARARGS},
    {"_repeat", guarded_context_repeat, METH_O},
    {"_output_shapes", guarded_context_output_shapes, METH_VARARGS},
    {"_set_profiling", guarded_set_profiling, METH_O},
    {"_steps", guarded_steps, METH_NOARGS},
    {0}};

static PyGetSetDef properties[] = {
    {"length", get_length, NULL, "How many positions the kept state has grown to."}, {0}};

static PyType_Slot slots[] = {{Py_tp_getset, properties},
                              {Py_tp_new, create},
                              {Py_tp_dealloc, destroy},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec context_spec = {.name = "ulna._core.Context",
                            .basicsize = sizeof(context),
                            .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                            .slots = slots};
