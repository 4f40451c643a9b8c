/* Building and inspecting networks. A network's handle is a capsule, whose context is the object
 * that the network depends on. */
#include "extension.h"

static const char capsule_name[] = "ulna.network";

static void destroy(PyObject *capsule) {
  ulna_network_destroy(PyCapsule_GetPointer(capsule, capsule_name));
  release_owner(capsule);
}

PyObject *network_borrow(const ulna_network *network, PyObject *owner) {
  PyObject *capsule = PyCapsule_New((void *)network, capsule_name, release_owner);
  if (capsule) PyCapsule_SetContext(capsule, Py_XNewRef(owner));
  return capsule;
}

PyObject *network_adopt(ulna_network *network, PyObject *owner) {
  PyObject *capsule = network_borrow(network, owner);
  if (capsule) PyCapsule_SetDestructor(capsule, destroy);
  else ulna_network_destroy(network);
  return capsule;
}

int network_from_python(PyObject *object, void *network) {
  return (*(ulna_network **)network = PyCapsule_GetPointer(object, capsule_name)) != NULL;
}

/* From a path, from bytes, or else empty. */
static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_runtime *runtime;
  const char *path;
  byte_span bytes;
  if (!PyArg_ParseTuple(args, "O&O&O&", runtime_from_python, &runtime, path_from_python, &path,
                        bytes_from_python, &bytes))
    return NULL;
  ulna_network *network;
  if (!succeeded(path         ? ulna_network_load(runtime, path, &network)
                 : bytes.data ? ulna_network_load_memory(runtime, bytes.data, bytes.size, &network)
                              : ulna_network_create(runtime, &network)))
    return NULL;
  return network_adopt(network, args);
}

static PyObject *add_body(PyObject *Py_UNUSED(module), PyObject *handle) {
  ulna_network *network, *body;
  if (!network_from_python(handle, (void *)&network)) return NULL;
  ulna_status status = ulna_network_add_body(network, &body);
  return status ? raise_status(status) : network_borrow(body, handle);
}

static PyObject *add_tensor(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_network *network;
  const char *role;
  ulna_tensor tensor = {0};
  if (!PyArg_ParseTuple(args, "O&sO&", network_from_python, &network, &role, tensor_from_python,
                        &tensor))
    return NULL;
  ulna_id id;
  ulna_status status = !strcmp(role, "input") ? ulna_network_add_input(network, &tensor, &id)
                       : !strcmp(role, "constant")
                           ? ulna_network_add_constant(network, &tensor, &id)
                           : ulna_network_add_variable(network, &tensor, &id);
  return status ? raise_status(status) : PyLong_FromLong(id);
}

static int id_from_python(PyObject *object, void *id) { return PyArg_Parse(object, "i", id); }

static PyObject *ids_to_python(const ulna_id *ids, size_t count) {
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list && i < count; i++) list_take(&list, PyLong_FromLong(ids[i]));
  return list;
}

static PyObject *add_spec(ulna_network *network, const ulna_layer_spec *spec) {
  ulna_id *ids = PyMem_Calloc(spec->output_count, sizeof *ids);
  if (!ids) return PyErr_NoMemory();
  ulna_status status = ulna_network_add_layer(network, spec, ids);
  PyObject *result = status ? raise_status(status) : ids_to_python(ids, spec->output_count);
  PyMem_Free(ids);
  return result;
}

static PyObject *add_layer(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_network *network;
  ulna_layer_spec spec = {0};
  PyObject *inputs, *params, *outputs;
  if (!PyArg_ParseTuple(args, "O&szO!O!O!", network_from_python, &network, &spec.type, &spec.name,
                        &PyList_Type, &inputs, &PyList_Type, &params, &PyList_Type, &outputs))
    return NULL;
  spec.inputs = array_from_python(inputs, sizeof(ulna_id), id_from_python, &spec.input_count);
  spec.params = array_from_python(params, sizeof(ulna_param), param_from_python, &spec.param_count);
  spec.outputs =
      array_from_python(outputs, sizeof(ulna_tensor), tensor_from_python, &spec.output_count);
  PyObject *result = PyErr_Occurred() ? NULL : add_spec(network, &spec);
  PyMem_Free((void *)spec.inputs);
  PyMem_Free((void *)spec.params);
  PyMem_Free((void *)spec.outputs);
  return result;
}

static PyObject *set_edges(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_network *network;
  int are_outputs;
  PyObject *list;
  if (!PyArg_ParseTuple(args, "O&pO!", network_from_python, &network, &are_outputs, &PyList_Type,
                        &list))
    return NULL;
  size_t count = 0;
  ulna_id *ids = array_from_python(list, sizeof *ids, id_from_python, &count);
  PyObject *result =
      PyErr_Occurred()
          ? NULL
          : none_or_raise((are_outputs ? ulna_network_set_outputs
                                       : ulna_network_set_inputs)(network, ids, count));
  PyMem_Free(ids);
  return result;
}

static PyObject *edges(PyObject *Py_UNUSED(module), PyObject *handle) {
  ulna_network *network;
  if (!network_from_python(handle, (void *)&network)) return NULL;
  size_t input_count, output_count;
  const ulna_id *inputs = ulna_network_inputs(network, &input_count);
  const ulna_id *outputs = ulna_network_outputs(network, &output_count);
  return Py_BuildValue("NN", ids_to_python(inputs, input_count),
                       ids_to_python(outputs, output_count));
}

static PyObject *describe_tensor(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_network *network;
  int id, with_data;
  if (!PyArg_ParseTuple(args, "O&ip", network_from_python, &network, &id, &with_data)) return NULL;
  const ulna_tensor *tensor = ulna_network_tensor(network, id);
  return tensor ? tensor_to_python(tensor, with_data) : Py_NewRef(Py_None);
}

static PyObject *find(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_network *network;
  const char *name;
  if (!PyArg_ParseTuple(args, "O&s", network_from_python, &network, &name)) return NULL;
  return PyLong_FromLong(ulna_network_find(network, name));
}

static PyObject *layers(PyObject *Py_UNUSED(module), PyObject *handle) {
  ulna_network *network;
  if (!network_from_python(handle, (void *)&network)) return NULL;
  PyObject *list = PyList_New(0);
  ulna_layer_info info;
  for (size_t i = 0; list && ulna_network_layer(network, i, &info); i++) {
    PyObject *params = PyList_New(0);
    ulna_param param;
    for (size_t p = 0; params && ulna_network_layer_param(network, i, p, &param); p++)
      list_take(&params, Py_BuildValue("sN", param.name, param_to_python(&param, handle)));
    list_take(&list, Py_BuildValue("sNNNNzN", info.type, text_to_python(info.name),
                                   ids_to_python(info.inputs, info.input_count),
                                   ids_to_python(info.outputs, info.output_count), params,
                                   info.backend, text_to_python(info.fallback)));
  }
  return list;
}

static PyObject *check_support(PyObject *Py_UNUSED(module), PyObject *args) {
  ulna_network *network;
  ulna_runtime *runtime;
  const char *backend;
  Py_ssize_t layer;
  if (!PyArg_ParseTuple(args, "O&O&sn", network_from_python, &network, runtime_from_python,
                        &runtime, &backend, &layer))
    return NULL;
  ulna_status status;
  WITHOUT_GIL(status = ulna_backend_supports(runtime, backend, network, (size_t)layer));
  return none_or_raise(status);
}

static ulna_status append_bytes(void *array, const void *bytes, size_t size) {
  Py_ssize_t used = PyByteArray_Size(array);
  if (PyByteArray_Resize(array, used + (Py_ssize_t)size)) return status_of_exception();
  memcpy(PyByteArray_AsString(array) + used, bytes, size);
  return NULL;
}

static PyObject *draw(PyObject *Py_UNUSED(module), PyObject *handle) {
  ulna_network *network;
  if (!network_from_python(handle, (void *)&network)) return NULL;
  PyObject *array = PyByteArray_FromStringAndSize("", 0);
  PyObject *text = array && succeeded(ulna_network_write_drawing(network, append_bytes, array))
                       ? text_to_python(PyByteArray_AsString(array))
                       : NULL;
  Py_XDECREF(array);
  return text;
}

PyMethodDef network_functions[] = {{"network_draw", draw, METH_O},
                                   {"network_create", create, METH_VARARGS},
                                   {"network_add_body", add_body, METH_O},
                                   {"network_add_tensor", add_tensor, METH_VARARGS},
                                   {"network_add_layer", add_layer, METH_VARARGS},
                                   {"network_set_edges", set_edges, METH_VARARGS},
                                   {"network_edges", edges, METH_O},
                                   {"network_tensor", describe_tensor, METH_VARARGS},
                                   {"network_find", find, METH_VARARGS},
                                   {"network_layers", layers, METH_O},
                                   {"network_check_support", check_support, METH_VARARGS},
                                   {0}};
