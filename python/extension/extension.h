/* What the parts of the `ulna._core` extension share. Its functions are typed in _core.pyi. */
#pragma once

#include <Python.h>

#include <string.h>

#include "ulna/network.h"

/* One build serves every Python from 3.11, whichever's headers it was made with. So it avoids what
 * those headers define differently: from 3.12 the Py_RETURN macros take no reference, and from 3.13
 * a "#" in a format reaches functions that earlier versions make refuse it. A test looks for both.
 */

/* A free-threaded Python has no GIL. A critical section stands in for it, one object at a time: it
 * too is let go by PyEval_SaveThread, so runs overlap. */
#ifdef Py_GIL_DISABLED
#define IN_CRITICAL_SECTION(object, statement)                                                     \
  do {                                                                                             \
    Py_BEGIN_CRITICAL_SECTION(object);                                                             \
    statement;                                                                                     \
    Py_END_CRITICAL_SECTION();                                                                     \
  } while (0)
#else
#define IN_CRITICAL_SECTION(object, statement) statement
#endif

/* Every call that may reach a backend lets go of the GIL. Another thread may hold that backend's
 * lock while it waits for the GIL in order to log. */
#define WITHOUT_GIL(statement)                                                                     \
  do {                                                                                             \
    PyThreadState *detached = PyEval_SaveThread();                                                 \
    statement;                                                                                     \
    PyEval_RestoreThread(detached);                                                                \
  } while (0)

/* Raises the error's exception, frees the status and returns NULL. */
PyObject *raise_status(ulna_status status);
/* True for no error. Otherwise it raises. */
bool succeeded(ulna_status status);
PyObject *none_or_raise(ulna_status status);
/* Sets a callback's exception aside, for raise_status to raise again when it meets the result. */
ulna_status status_of_exception(void);
/* Text that may come from a model file, where it need not be UTF-8. NULL gives None. */
PyObject *text_to_python(const char *text);
/* A copy. NULL gives None. */
PyObject *bytes_to_python(const void *bytes, size_t size);
/* Appends `item` and takes its reference. On failure, which NULL passes on, `*list` is cleared. */
void list_take(PyObject **list, PyObject *item);

PyObject *ints_to_python(const int64_t *values, size_t count);
/* Returns the length of the tuple, or -1. */
int ints_from_python(PyObject *tuple, int64_t values[ULNA_MAX_RANK]);
PyObject *tensor_to_python(const ulna_tensor *tensor, bool with_data);
PyObject *param_to_python(const ulna_param *param, PyObject *network);

typedef struct byte_span {
  void *data; /* NULL for None */
  size_t size;
} byte_span;

/* Converters for the "O&" format. Their results borrow from the object. */
int bytes_from_python(PyObject *object, void *span);
int path_from_python(PyObject *object, void *path); /* NULL for None */
int tensor_from_python(PyObject *object, void *tensor);
int param_from_python(PyObject *object, void *param);
int runtime_from_python(PyObject *object, void *runtime);
int network_from_python(PyObject *object, void *network);
int model_from_python(PyObject *object, void *model);
/* Converts each item of a list, and adds one of zeros. It fails if it leaves an exception set, and
 * either way the caller frees the result with PyMem_Free. */
void *array_from_python(PyObject *list, size_t item_size, int (*convert)(PyObject *, void *),
                        size_t *count);
/* The same for a list of strings, whose texts it borrows. */
const char **texts_from_python(PyObject *list);

/* For `ulna_options.observe`. */
ulna_status observe_layer(void *callable, const ulna_observation *seen);

/* A capsule's destructor that lets go of its context: the object that it depends on. */
void release_owner(PyObject *capsule);
/* A handle on a network that belongs to `owner`, which it keeps alive. */
PyObject *network_borrow(const ulna_network *network, PyObject *owner);
/* The same for a network that the handle is to destroy. */
PyObject *network_adopt(ulna_network *network, PyObject *owner);

extern PyMethodDef array_functions[], buffer_functions[], frame_functions[], model_functions[],
    network_functions[], quantize_functions[], runtime_functions[], table_functions[];
/* NumPy's `ndarray` and `empty`, and the string "dtype". */
extern PyObject *numpy_array, *numpy_empty, *dtype_name;
bool has_dtype(PyObject *array, PyObject *wanted);
extern PyType_Spec context_spec;
/* Has contexts notice that they are in a forked child. False on failure. */
bool watch_for_forks(void);
