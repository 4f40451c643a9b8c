/* Memory that a model's backend allocates. */
#include "extension.h"

#include "ulna/buffer.h"

static const char capsule_name[] = "ulna.buffer";

static void destroy(PyObject *capsule) {
  ulna_buffer *buffer = PyCapsule_GetPointer(capsule, capsule_name);
  WITHOUT_GIL(ulna_buffer_destroy(buffer));
  release_owner(capsule);
}

/* Gives a capsule, which owns the buffer and keeps the model alive, and the memory's address. */
static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *handle;
  ulna_model *model;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(args, "On", &handle, &size) || !model_from_python(handle, (void *)&model))
    return NULL;
  ulna_buffer *buffer;
  ulna_status status;
  WITHOUT_GIL(status = ulna_buffer_create(model, (size_t)size, &buffer));
  if (!succeeded(status)) return NULL;
  PyObject *capsule = PyCapsule_New(buffer, capsule_name, destroy);
  if (!capsule) {
    WITHOUT_GIL(ulna_buffer_destroy(buffer));
    return NULL;
  }
  PyCapsule_SetContext(capsule, Py_NewRef(handle));
  return Py_BuildValue("NN", capsule, PyLong_FromVoidPtr(ulna_buffer_data(buffer)));
}

PyMethodDef buffer_functions[] = {{"buffer_create", create, METH_VARARGS}, {0}};
