/* Loading, describing and saving models. A model's handle is a capsule that owns it. */
#include "extension.h"

static const char capsule_name[] = "ulna.model";

typedef struct options {
  ulna_options library;
  PyObject *runtime; /* the handle, which the model's keeps alive */
} options;

static int options_from_python(PyObject *object, void *result) {
  options *o = result;
  *o = (options){0};
  int optimize, float16, map_file;
  PyObject *observer;
  if (!PyArg_ParseTuple(object, "OzpppnO", &o->runtime, &o->library.backends, &optimize, &float16,
                        &map_file, &o->library.memory_limit, &observer))
    return 0;
  o->library.keep_layers = !optimize;
  o->library.float16 = float16;
  o->library.map_file = map_file;
  o->library.observe = observer == Py_None ? NULL : observe_layer;
  o->library.observe_user = observer;
  return runtime_from_python(o->runtime, (void *)&o->library.runtime);
}

static void destroy(PyObject *capsule) {
  ulna_model *model = PyCapsule_GetPointer(capsule, capsule_name);
  WITHOUT_GIL(ulna_model_destroy(model));
  release_owner(capsule);
}

static PyObject *wrap(ulna_status status, ulna_model *model, const options *o) {
  if (status) return raise_status(status);
  PyObject *capsule = PyCapsule_New(model, capsule_name, destroy);
  if (capsule) PyCapsule_SetContext(capsule, Py_NewRef(o->runtime));
  else WITHOUT_GIL(ulna_model_destroy(model));
  return capsule;
}

int model_from_python(PyObject *object, void *model) {
  return (*(ulna_model **)model = PyCapsule_GetPointer(object, capsule_name)) != NULL;
}

/* From a path, or else from bytes. */
static PyObject *load(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *path;
  Py_buffer bytes;
  options o;
  PyObject *overridden;
  if (!PyArg_ParseTuple(args, "O&y*O&O!", path_from_python, &path, &bytes, options_from_python, &o,
                        &PyList_Type, &overridden))
    return NULL;
  o.library.overridden = texts_from_python(overridden);
  PyObject *handle = NULL;
  if (!PyErr_Occurred()) {
    ulna_model *model = NULL;
    ulna_status status;
    WITHOUT_GIL(
        status = path ? ulna_model_load(path, &o.library, &model)
                      : ulna_model_load_memory(bytes.buf, (size_t)bytes.len, &o.library, &model));
    handle = wrap(status, model, &o);
  }
  PyMem_Free((void *)o.library.overridden);
  PyBuffer_Release(&bytes);
  return handle;
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_network *network;
  options o;
  if (!PyArg_ParseTuple(args, "O&O&", network_from_python, &network, options_from_python, &o))
    return NULL;
  ulna_model *model = NULL;
  ulna_status status;
  WITHOUT_GIL(status = ulna_model_create(network, &o.library, &model));
  return wrap(status, model, &o);
}

static PyObject *dimensions_to_python(const ulna_model *model, const ulna_port *port) {
  PyObject *list = PyList_New(0);
  for (int axis = 0; list && axis < port->tensor.shape.rank; axis++)
    list_take(&list, text_to_python(ulna_model_dimension_name(model, port, axis)));
  return list;
}

static PyObject *ports_to_python(const ulna_model *model, const ulna_port *ports, size_t count) {
  PyObject *list = PyList_New(0);
  for (const ulna_port *port = ports; list && port < ports + count; port++) {
    const float *mean = port->scaling.mean, *std = port->scaling.std;
    PyObject *scaling = port->has_scaling ? Py_BuildValue("(fff)(fff)", mean[0], mean[1], mean[2],
                                                          std[0], std[1], std[2])
                                          : Py_NewRef(Py_None);
    list_take(&list,
              Py_BuildValue("NNNNN", tensor_to_python(&port->tensor, false),
                            text_to_python(port->alias), scaling, text_to_python(port->labels),
                            dimensions_to_python(model, port)));
  }
  return list;
}

static PyObject *signatures(PyObject *Py_UNUSED(module), PyObject *handle) {
  ulna_model *model;
  if (!model_from_python(handle, (void *)&model)) return NULL;
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list && ulna_model_signature(model, i); i++) {
    const ulna_signature *s = ulna_model_signature(model, i);
    list_take(&list, Py_BuildValue("NNN", text_to_python(s->name),
                                   ports_to_python(model, s->inputs, s->input_count),
                                   ports_to_python(model, s->outputs, s->output_count)));
  }
  return list;
}

static PyObject *metadata(PyObject *Py_UNUSED(module), PyObject *handle) {
  ulna_model *model;
  if (!model_from_python(handle, (void *)&model)) return NULL;
  PyObject *list = PyList_New(0);
  const ulna_metadata *entry;
  for (size_t i = 0; list && (entry = ulna_model_metadata(model, i)); i++)
    list_take(&list,
              Py_BuildValue("NNN", text_to_python(entry->key),
                            PyUnicode_DecodeUTF8(entry->value, (Py_ssize_t)entry->size, "replace"),
                            PyBool_FromLong(entry->is_standard)));
  return list;
}

static PyObject *optimized_network(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *handle;
  Py_ssize_t signature;
  ulna_model *model;
  if (!PyArg_ParseTuple(args, "On", &handle, &signature) ||
      !model_from_python(handle, (void *)&model))
    return NULL;
  return network_borrow(ulna_model_network(model, (size_t)signature), handle);
}

static PyObject *is_precompiled(PyObject *Py_UNUSED(module), PyObject *handle) {
  ulna_model *model;
  if (!model_from_python(handle, (void *)&model)) return NULL;
  return PyBool_FromLong(ulna_model_is_precompiled(model));
}

static PyObject *check_files(PyObject *Py_UNUSED(module), PyObject *handle) {
  ulna_model *model;
  return model_from_python(handle, (void *)&model) ? none_or_raise(ulna_model_check_files(model))
                                                   : NULL;
}

/* ---- Saving ---- */

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_network *network;
  options o;
  int portable_only;
  const char *path;
  if (!PyArg_ParseTuple(args, "O&O&py", network_from_python, &network, options_from_python, &o,
                        &portable_only, &path))
    return NULL;
  ulna_status status;
  WITHOUT_GIL(
      status = (ulna_network_save(network, &(ulna_save_options){o.library, portable_only}, path)));
  return none_or_raise(status);
}

static ulna_status write_to_file(void *file, const void *bytes, size_t size) {
  PyObject *result = PyObject_CallMethod(
      file, "write", "N", PyMemoryView_FromMemory((char *)bytes, (Py_ssize_t)size, PyBUF_READ));
  Py_XDECREF(result);
  return result ? NULL : status_of_exception();
}

static PyObject *write_portable(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_network *network;
  PyObject *file;
  if (!PyArg_ParseTuple(args, "O&O", network_from_python, &network, &file)) return NULL;
  return none_or_raise(ulna_network_write(network, &(ulna_save_options){.portable_only = true},
                                          write_to_file, file));
}

PyMethodDef model_functions[] = {{"network_save", save, METH_VARARGS},
                                 {"network_write", write_portable, METH_VARARGS},
                                 {"model_is_precompiled", is_precompiled, METH_O},
                                 {"model_check_files", check_files, METH_O},
                                 {"model_load", load, METH_VARARGS},
                                 {"model_create", create, METH_VARARGS},
                                 {"model_signatures", signatures, METH_O},
                                 {"model_metadata", metadata, METH_O},
                                 {"model_network", optimized_network, METH_VARARGS},
                                 {0}};
