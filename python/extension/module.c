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

static int fill_module(PyObject *module) {
  if (PyModule_AddFunctions(module, model_functions) ||
      PyModule_AddFunctions(module, network_functions) ||
      PyModule_AddFunctions(module, runtime_functions) ||
      PyModule_AddFunctions(module, array_functions) ||
      PyModule_AddFunctions(module, buffer_functions) ||
      PyModule_AddFunctions(module, frame_functions) ||
      PyModule_AddFunctions(module, quantize_functions) ||
      PyModule_AddFunctions(module, table_functions) ||
      PyModule_AddStringConstant(module, "VERSION", ulna_version()))
    return -1;
  if (!watch_for_forks() || !find_numpy()) return -1;
  PyObject *context = PyType_FromSpec(&context_spec);
  int result = PyModule_AddObjectRef(module, "Context", context);
  Py_XDECREF(context);
  return result;
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
  static PyModuleDef_Slot slots[] = {{Py_mod_exec, fill_module}, {0}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ulna._core", .m_slots = slots};
  return PyModuleDef_Init(&definition);
}
