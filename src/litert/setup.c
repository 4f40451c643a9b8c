/* Models, options and the reporting of errors. */
#include "litert/setup.h"

#include <stdio.h>
#include <stdlib.h>

#include "formats/formats.h"

/* That of the interface which this follows, since bindings check it. */
const char *TfLiteVersion(void) { return "2.19.0"; }
int TfLiteSchemaVersion(void) { return 3; }

/* ---- Errors ---- */

ULNA_PRINTF(2, 3) static void report(const reporter *to, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  to->function(to->user, format, arguments);
  va_end(arguments);
}

litert_status report_status(const reporter *to, ulna_status status) {
  if (!status) return LITERT_OK;
  if (to->function) report(to, "%s", ulna_status_message(status));
  else (void)fprintf(stderr, "ERROR: %s\n", ulna_status_message(status));
  bool was_cancelled = ulna_status_code(status) == ULNA_ERROR_CANCELLED;
  ulna_status_free(status);
  return was_cancelled ? LITERT_CANCELLED : LITERT_ERROR;
}

/* ---- Models ---- */

/* The operators are judged later, with the interpreter's reporter. */
static ulna_status check_file(const file_view *file) {
  ulna_network *net = NULL;
  ulna_status status = ulna_network_load_memory(NULL, file->bytes, file->size, &net);
  ulna_network_destroy(net);
  if (!tflite_recognizes(file->bytes, file->size))
    return status ? status : bad_model("this is not a TFLite model");
  return ulna_status_code(status) == ULNA_ERROR_UNSUPPORTED ? only_memory_errors(status) : status;
}

static model_file *create_model(const char *path, file_view file, reporter to) {
  model_file *model = malloc(sizeof *model);
  if (model) *model = (model_file){.file = file, .is_mapped = path};
  ulna_status status = !model ? out_of_memory() : path ? file_map(path, &model->file) : NULL;
  if (!status) status = check_file(&model->file);
  if (!report_status(&to, path ? status_prefix(status, "%s", path) : status)) return model;
  TfLiteModelDelete(model);
  return NULL;
}

model_file *TfLiteModelCreateWithErrorReporter(const void *bytes, size_t size,
                                               report_function *function, void *user) {
  return create_model(NULL, (file_view){bytes, bytes ? size : 0}, (reporter){function, user});
}

model_file *TfLiteModelCreateFromFileWithErrorReporter(const char *path, report_function *function,
                                                       void *user) {
  return create_model(path, (file_view){0}, (reporter){function, user});
}

model_file *TfLiteModelCreate(const void *bytes, size_t size) {
  return TfLiteModelCreateWithErrorReporter(bytes, size, NULL, NULL);
}

model_file *TfLiteModelCreateFromFile(const char *path) {
  return create_model(path, (file_view){0}, (reporter){0});
}

void TfLiteModelDelete(model_file *model) {
  if (model && model->is_mapped) file_unmap(&model->file);
  free(model);
}

/* ---- Options ---- */

interpreter_options *TfLiteInterpreterOptionsCreate(void) {
  return calloc(1, sizeof(interpreter_options));
}

interpreter_options *TfLiteInterpreterOptionsCopy(const interpreter_options *options) {
  interpreter_options *copy = TfLiteInterpreterOptionsCreate();
  if (copy) *copy = *options;
  return copy;
}

void TfLiteInterpreterOptionsDelete(interpreter_options *options) { free(options); }

void TfLiteInterpreterOptionsSetNumThreads(interpreter_options *options, int32_t threads) {
  options->threads = threads;
}

void TfLiteInterpreterOptionsSetErrorReporter(interpreter_options *options,
                                              report_function *function, void *user) {
  options->reporter = (reporter){function, user};
}

litert_status TfLiteInterpreterOptionsEnableCancellation(interpreter_options *options,
                                                         bool enable) {
  options->can_cancel = enable;
  return LITERT_OK;
}

void TfLiteInterpreterOptionsAddBuiltinOp(interpreter_options *options, int code,
                                          const void *kernel, int32_t oldest, int32_t newest) {
  (void)code, (void)kernel, (void)oldest, (void)newest;
  options->replaces_builtin = true;
}

/* Ulna has its own kernels for the common custom operators, and a model with another is refused. */
void TfLiteInterpreterOptionsAddCustomOp(interpreter_options *options, const char *name,
                                         const void *kernel, int32_t oldest, int32_t newest) {
  (void)options, (void)name, (void)kernel, (void)oldest, (void)newest;
}

/* ---- Delegates. Ulna runs the whole model, so they give at most a number of threads. ---- */

typedef struct xnnpack_delegate {
  litert_delegate base;
  int threads;
} xnnpack_delegate;

static const char made_here; /* by its address */

xnnpack_options TfLiteXNNPackDelegateOptionsDefault(void) { return (xnnpack_options){0}; }

litert_delegate *TfLiteXNNPackDelegateCreate(const xnnpack_options *options) {
  xnnpack_delegate *delegate = malloc(sizeof *delegate);
  if (delegate)
    *delegate = (xnnpack_delegate){{.user = (void *)&made_here}, options ? options->threads : 0};
  return (litert_delegate *)delegate;
}

void TfLiteXNNPackDelegateDelete(litert_delegate *delegate) { free(delegate); }

void TfLiteInterpreterOptionsAddDelegate(interpreter_options *options, litert_delegate *delegate) {
  if (delegate && delegate->user == &made_here)
    options->xnnpack_threads = ((xnnpack_delegate *)delegate)->threads;
}

void TfLiteInterpreterOptionsSetUseNNAPI(interpreter_options *options, bool enable) {
  (void)options, (void)enable;
}
void TfLiteInterpreterOptionsSetEnableDelegateFallback(interpreter_options *options, bool enable) {
  (void)options, (void)enable;
}
