/* The extension's entry point. */
#include "extension.h"

PyObject *numpy_array, *numpy_empty, *dtype_name;

static bool find_numpy(void) {
  PyObject *numpy = PyImport_ImportModule("numpy");
  bool found = numpy && (numpy_array = PyObject_GetAttrString(numpy, "ndarray")) &&
               (numpy_empty = PyObject_GetAttrString(numpy, "empty"));
  Py_XDECREF(numpy);
  return found && (dtype_name = PyUnicode_InternFromString("dtype"));
}

#ifdef Py_GIL_DISABLED
/* The functions edit networks and runtimes, which have no locks, so they take turns. */
static PyObject *call_in_turn(PyObject *function, PyObject *args) {
  PyObject *result;
  IN_CRITICAL_SECTION(PyCFunction_GetSelf(function), result = PyObject_Call(function, args, NULL));
  return result;
}
#endif

static bool add_functions(PyObject *module, PyMethodDef *functions) {
  if (PyModule_AddFunctions(module, functions)) return false;
#ifdef Py_GIL_DISABLED
  static PyMethodDef in_turn = {"in_turn", call_in_turn, METH_VARARGS};
  for (; functions->ml_name; functions++) {
    PyObject *plain = PyObject_GetAttrString(module, functions->ml_name);
    int failed =
        PyModule_Add(module, functions->ml_name, plain ? PyCFunction_New(&in_turn, plain) : NULL);
    Py_XDECREF(plain);
    if (failed) return false;
  }
#endif
  return true;
}

static int fill_module(PyObject *module) {
  PyMethodDef *groups[] = {model_functions,    network_functions, runtime_functions,
                           array_functions,    buffer_functions,  frame_functions,
                           quantize_functions, table_functions};
  for (size_t i = 0; i < sizeof groups / sizeof(PyMethodDef *); i++)
    if (!add_functions(module, groups[i])) return -1;
  if (PyModule_AddStringConstant(module, "VERSION", ulna_version())) return -1;
  if (!watch_for_forks() || !find_numpy()) return -1;
  PyObject *context = PyType_FromSpec(&context_spec);
  int result = PyModule_AddObjectRef(module, "Context", context);
  Py_XDECREF(context);
  return result;
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
  static PyModuleDef_Slot slots[] = {{Py_mod_exec, fill_module},
#ifdef Py_GIL_DISABLED
                                     {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
                                     {0}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ulna._core", .m_slots = slots};
  return PyModuleDef_Init(&definition);
}
