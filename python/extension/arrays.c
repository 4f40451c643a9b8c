/* Work on arrays: a checked copy, and bfloat16 over DLPack. */
#include "extension.h"

bool has_dtype(PyObject *array, PyObject *wanted) {
  if (!PyObject_TypeCheck(array, (PyTypeObject *)numpy_array)) return false;
  PyObject *dtype = PyObject_GetAttr(array, dtype_name);
  /* An array that was unpickled, as from another process, has a dtype object of its own. */
  bool equal = dtype && wanted && PyObject_RichCompareBool(dtype, wanted, Py_EQ) == 1;
  Py_XDECREF(dtype);
  return equal;
}

/* copy_into(arrays, key, value) copies a dense array over arrays[key], and is true, if the two have
 * the same type and shape. It raises nothing, and leaves all other cases to its caller. */
static PyObject *copy_into(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  PyObject *array = count == 3 ? PyDict_GetItemWithError(args[0], args[1]) : NULL;
  PyObject *dtype = array ? PyObject_GetAttr(array, dtype_name) : NULL;
  Py_buffer to = {0}, from = {0};
  bool alike = dtype && Py_TYPE(array) == Py_TYPE(args[2]) && has_dtype(args[2], dtype) &&
               !PyObject_GetBuffer(array, &to, PyBUF_WRITABLE | PyBUF_ND) &&
               !PyObject_GetBuffer(args[2], &from, PyBUF_ND) && to.ndim == from.ndim;
  for (int i = 0; alike && i < to.ndim; i++) alike = to.shape[i] == from.shape[i];
  if (alike) memmove(to.buf, from.buf, (size_t)to.len);
  else PyErr_Clear();
  Py_XDECREF(dtype);
  PyBuffer_Release(&to);
  PyBuffer_Release(&from);
  return PyBool_FromLong(alike);
}

/* The start of DLPack's DLTensor, and of the DLManagedTensorVersioned that holds one. */
typedef struct dl_tensor {
  void *data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
} dl_tensor;

typedef struct dl_versioned {
  uint32_t major, minor;
  void *manager, *deleter;
  uint64_t flags;
  dl_tensor tensor;
} dl_versioned;

/* Gives 16-bit elements of one DLPack type code another, and says whether the capsule held such. */
static PyObject *retype(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *capsule;
  uint8_t from, to;
  if (!PyArg_ParseTuple(args, "Obb", &capsule, &from, &to)) return NULL;
  dl_tensor *tensor = NULL;
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    tensor = PyCapsule_GetPointer(capsule, "dltensor");
  } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (versioned->major == 1) tensor = &versioned->tensor;
  }
  if (!tensor || tensor->code != from || tensor->bits != 16) return Py_NewRef(Py_False);
  tensor->code = to;
  return Py_NewRef(Py_True);
}

PyMethodDef array_functions[] = {
    {"copy_into", (PyCFunction)(void (*)(void))copy_into, METH_FASTCALL},
    {"dlpack_retype", retype, METH_VARARGS},
    {0}};
