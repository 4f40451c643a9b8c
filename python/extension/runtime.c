/* Runtimes, and the callbacks by which the library reaches Python. A runtime's handle is a capsule
 * that owns it. The callables are borrowed: the package keeps them, where the collector sees them.
 */
#include "extension.h"

#include "ulna/backend.h"

static const char capsule_name[] = "ulna.runtime";

/* ---- Callbacks ---- */

static void log_message(void *callable, ulna_log_level level, const char *message) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *result = PyObject_CallFunction(callable, "iN", (int)level, text_to_python(message));
  if (!result) PyErr_WriteUnraisable(callable);
  Py_XDECREF(result);
  PyGILState_Release(gil);
}

ulna_status observe_layer(void *callable, const ulna_observation *seen) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *result = PyObject_CallFunction(callable, "NsznN", text_to_python(seen->layer),
                                           seen->layer_type, seen->backend, seen->output_index,
                                           tensor_to_python(seen->output, true));
  Py_XDECREF(result);
  ulna_status status = result ? NULL : status_of_exception();
  PyGILState_Release(gil);
  return status;
}

static PyObject *tensors_to_python(const ulna_tensor *const *tensors, size_t count, bool data) {
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list && i < count; i++)
    list_take(&list, tensors[i] ? tensor_to_python(tensors[i], data) : Py_NewRef(Py_None));
  return list;
}

typedef void output_setter(ulna_tensor *output, const ulna_tensor *answer);

static void set_type(ulna_tensor *output, const ulna_tensor *answer) {
  if (output->type == ULNA_TYPE_UNSET) output->type = answer->type;
}

static void set_shape(ulna_tensor *output, const ulna_tensor *answer) {
  output->shape = answer->shape;
}

/* The package has checked the answer's type and shape. */
static void set_data(ulna_tensor *output, const ulna_tensor *answer) {
  if (ulna_tensor_size(output)) memcpy(output->data, answer->data, ulna_tensor_size(output));
}

/* Calls a method of the package's Operator, which answers with a tensor for each output. */
static ulna_status ask(const ulna_operator_call *call, const char *method, output_setter *set) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *answers = PyObject_CallMethod(
      call->user, method, "NNN", tensors_to_python(call->inputs, call->input_count, true),
      tensors_to_python((const ulna_tensor *const *)call->outputs, call->output_count, false),
      bytes_to_python(call->options_size ? call->options : "", call->options_size));
  for (size_t i = 0; answers && i < call->output_count; i++) {
    PyObject *item = PyList_GetItem(answers, (Py_ssize_t)i);
    ulna_tensor answer = {0};
    if (item && tensor_from_python(item, &answer)) set(call->outputs[i], &answer);
    else Py_CLEAR(answers);
  }
  Py_XDECREF(answers);
  ulna_status status = answers ? NULL : status_of_exception();
  PyGILState_Release(gil);
  return status;
}

static ulna_status ask_types(const ulna_operator_call *c) { return ask(c, "_types", set_type); }
static ulna_status ask_shapes(const ulna_operator_call *c) { return ask(c, "_shapes", set_shape); }
static ulna_status ask_data(const ulna_operator_call *c) { return ask(c, "_run", set_data); }

/* ---- Runtimes ---- */

static void destroy(PyObject *capsule) {
  ulna_runtime *runtime = PyCapsule_GetPointer(capsule, capsule_name);
  WITHOUT_GIL(ulna_runtime_destroy(runtime));
}

int runtime_from_python(PyObject *object, void *runtime) {
  *(ulna_runtime **)runtime = object == Py_None ? NULL : PyCapsule_GetPointer(object, capsule_name);
  return !PyErr_Occurred();
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_runtime_options options = {.log = log_message};
  PyObject *settings;
  if (!PyArg_ParseTuple(args, "iOO&O!", &options.threads, &options.log_user, path_from_python,
                        &options.backend_path, &PyList_Type, &settings))
    return NULL;
  options.backend_settings = texts_from_python(settings);
  ulna_runtime *runtime = NULL;
  bool made = !PyErr_Occurred() && succeeded(ulna_runtime_create(&options, &runtime));
  PyMem_Free((void *)options.backend_settings);
  PyObject *capsule = made ? PyCapsule_New(runtime, capsule_name, destroy) : NULL;
  if (!capsule) ulna_runtime_destroy(runtime);
  return capsule;
}

static PyObject *add_operator(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_runtime *runtime;
  ulna_operator custom = {.check = ask_types, .shape = ask_shapes, .run = ask_data};
  if (!PyArg_ParseTuple(args, "O&sO", runtime_from_python, &runtime, &custom.name, &custom.user))
    return NULL;
  return none_or_raise(ulna_runtime_add_operator(runtime, &custom));
}

static PyObject *load_backend(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_runtime *runtime;
  const char *path;
  if (!PyArg_ParseTuple(args, "O&y", runtime_from_python, &runtime, &path)) return NULL;
  ulna_status status;
  WITHOUT_GIL(status = ulna_runtime_load_backend(runtime, path));
  return none_or_raise(status);
}

static PyObject *threads(PyObject *Py_UNUSED(module), PyObject *handle) {
  ulna_runtime *runtime;
  if (!runtime_from_python(handle, (void *)&runtime)) return NULL;
  return PyLong_FromLong(ulna_runtime_threads(runtime));
}

static PyObject *backends(PyObject *Py_UNUSED(module), PyObject *handle) {
  ulna_runtime *runtime;
  if (!runtime_from_python(handle, (void *)&runtime)) return NULL;
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list; i++) {
    ulna_backend_info info;
    bool exists;
    WITHOUT_GIL(exists = ulna_runtime_backend(runtime, i, &info));
    if (!exists) break;
    if (info.available)
      list_take(&list,
                Py_BuildValue("NN", text_to_python(info.name), text_to_python(info.description)));
  }
  return list;
}

PyMethodDef runtime_functions[] = {{"runtime_create", create, METH_VARARGS},
                                   {"runtime_add_operator", add_operator, METH_VARARGS},
                                   {"runtime_load_backend", load_backend, METH_VARARGS},
                                   {"runtime_threads", threads, METH_O},
                                   {"runtime_backends", backends, METH_O},
                                   {0}};
