/* Quantising a network. */
#include "extension.h"

static ulna_status report_progress(void *callable, const char *stage, size_t done, size_t total) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *result =
      PyErr_CheckSignals()
          ? NULL
          : PyObject_CallFunction(callable, "snn", stage, (Py_ssize_t)done, (Py_ssize_t)total);
  Py_XDECREF(result);
  ulna_status status = result ? NULL : status_of_exception();
  PyGILState_Release(gil);
  return status;
}

static PyObject *quantize(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_network *network, *quantized = NULL;
  ulna_quantize_options options = {.progress = report_progress};
  PyObject *tensors, *owner;
  Py_ssize_t sample_count;
  int integer_ports;
  if (!PyArg_ParseTuple(args, "O&OO!nO&idpO", network_from_python, &network, &owner, &PyList_Type,
                        &tensors, &sample_count, runtime_from_python, &options.runtime,
                        &options.mode, &options.max_error, &integer_ports, &options.progress_user))
    return NULL;
  options.integer_ports = integer_ports;
  ulna_tensor *samples =
      array_from_python(tensors, sizeof *samples, tensor_from_python, &(size_t){0});
  ulna_quantize_report r = {0};
  ulna_status status = NULL;
  if (!PyErr_Occurred())
    WITHOUT_GIL(status = ulna_network_quantize(network, samples, (size_t)sample_count, &options,
                                               &quantized, &r));
  PyMem_Free(samples);
  if (PyErr_Occurred() || !succeeded(status)) return NULL;
  return Py_BuildValue("N(ddnnnddnn)", network_adopt(quantized, owner), r.error, r.first_error,
                       r.held_aside, r.quantized_layers, r.float_layers, r.float_ms, r.quantized_ms,
                       r.float_bytes, r.quantized_bytes);
}

PyMethodDef quantize_functions[] = {{"network_quantize", quantize, METH_VARARGS}, {0}};
