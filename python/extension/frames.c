/* Converting frames. A converter's handle is a capsule that owns it. */
#include "extension.h"

static const char capsule_name[] = "ulna.converter";

static void destroy(PyObject *capsule) {
  ulna_converter_destroy(PyCapsule_GetPointer(capsule, capsule_name));
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
  ulna_converter *converter;
  if (!succeeded(ulna_converter_create(NULL, &converter))) return NULL;
  PyObject *capsule = PyCapsule_New(converter, capsule_name, destroy);
  if (!capsule) ulna_converter_destroy(converter);
  return capsule;
}

static int address_from_python(PyObject *object, void *address) {
  *(void **)address = PyLong_AsVoidPtr(object);
  return !PyErr_Occurred();
}

/* The caller has checked the planes' sizes, and keeps them alive. */
static int frame_from_python(PyObject *object, void *frame) {
  ulna_frame *f = frame;
  return PyArg_ParseTuple(object, "iiii(O&O&O&)nn", &f->format, &f->colour_space, &f->width,
                          &f->height, address_from_python, &f->pixels, address_from_python,
                          &f->chroma[0], address_from_python, &f->chroma[1], &f->row_stride,
                          &f->chroma_stride);
}

static int options_from_python(PyObject *object, void *options) {
  ulna_frame_options *o = options;
  float *mean = o->scaling.mean, *std = o->scaling.std;
  int mirror = 0, antialias = 0, bgr = 0;
  int parsed = PyArg_ParseTuple(object, "(fff)(fff)i(bbb)pp(iiii)ip", &mean[0], &mean[1], &mean[2],
                                &std[0], &std[1], &std[2], &o->fit, &o->padding[0], &o->padding[1],
                                &o->padding[2], &antialias, &bgr, &o->crop.x, &o->crop.y,
                                &o->crop.width, &o->crop.height, &o->quarter_turns, &mirror);
  o->mirror = mirror;
  o->antialias = antialias;
  o->bgr = bgr;
  return parsed;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *handle;
  ulna_frame frame = {0};
  ulna_frame_options options = {0};
  ulna_tensor tensor = {0};
  if (!PyArg_ParseTuple(args, "OO&O&O&", &handle, frame_from_python, &frame, options_from_python,
                        &options, tensor_from_python, &tensor))
    return NULL;
  ulna_converter *converter = PyCapsule_GetPointer(handle, capsule_name);
  if (!converter) return NULL;
  ulna_frame_mapping mapping;
  PyThreadState *thread = PyEval_SaveThread();
  ulna_status status = ulna_converter_run(converter, &frame, &options, &tensor, &mapping);
  PyEval_RestoreThread(thread);
  if (status) return raise_status(status);
  const float *x = mapping.matrix[0], *y = mapping.matrix[1];
  const ulna_rectangle *content = &mapping.content;
  return Py_BuildValue("((fff)(fff))(iiii)", x[0], x[1], x[2], y[0], y[1], y[2], content->x,
                       content->y, content->width, content->height);
}

PyMethodDef frame_functions[] = {
    {"converter_create", create, METH_NOARGS}, {"converter_run", run, METH_VARARGS}, {0}};
