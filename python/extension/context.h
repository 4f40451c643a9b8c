/* The Context type's object, which context.c makes and run.c runs. */
#pragma once

#include "extension.h"

typedef struct context {
  PyObject ob_base;
  ulna_context *context;
  const ulna_model *model;
  PyThread_type_lock lock; /* held while `context` is in use */
  unsigned long holder;    /* the thread that holds it, or 0 */
  unsigned forks;          /* how many the process had come through when the lock was made */
  bool lost_state;         /* in a fork, and the caller has not dealt with that yet */
  PyObject *handle;        /* keeps the model alive */
  /* For each signature, the ports that callers see: (the number of inputs, the dtypes of the inputs
   * and then the outputs, their indices in the library). */
  PyObject *ports;
  PyObject *keeps; /* a list of the arguments of each `_keep` */
  PyObject *names; /* from a signature's name or index, to (index, its inputs' positions by name) */
  PyObject *bound; /* the arranged call whose arrays are still bound, or NULL */
  size_t prepared; /* the signature whose plan is ready, or SIZE_MAX */
  const volatile char *stop; /* in a job's run, what another thread sets to end it; else NULL */
  uint64_t signals_due;      /* when a run next lets Python handle signals, in milliseconds */
} context;

/* False, with an exception, if the wait is interrupted or would never end. */
bool context_lock(context *self);
void context_unlock(context *self);

PyObject *context_run(PyObject *object, PyObject *args, PyObject *kwargs);
PyObject *context_run_arranged(PyObject *object, PyObject *args);
PyObject *context_repeat(PyObject *object, PyObject *arranged);
PyObject *context_output_shapes(PyObject *object, PyObject *args);
