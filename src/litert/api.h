/* The calls of LiteRT's C API that this library has, with Ulna's own names for their types.
 * Programs use LiteRT's c_api.h and c_api_experimental.h, which describe them. */
#pragma once

#include <stdarg.h>

#include "delegate/litert.h"
#include "ulna/ulna.h"

typedef struct model_file model_file;
typedef struct interpreter_options interpreter_options;
typedef struct interpreter interpreter;
typedef struct signature_runner signature_runner;
typedef void report_function(void *user, const char *format, va_list arguments);

typedef struct scale_and_zero {
  float scale;
  int32_t zero_point;
} scale_and_zero;

/* The leading fields. It has been returned through memory, as this is, since LiteRT 2.14. */
typedef struct xnnpack_options {
  int32_t threads;
  uint32_t flags;
  void *weights_cache;
  bool handles_variables;
} xnnpack_options;

ULNA_EXPORT const char *TfLiteVersion(void);
ULNA_EXPORT int TfLiteSchemaVersion(void);

ULNA_EXPORT model_file *TfLiteModelCreate(const void *bytes, size_t size);
ULNA_EXPORT model_file *TfLiteModelCreateWithErrorReporter(const void *bytes, size_t size,
                                                           report_function *report, void *user);
ULNA_EXPORT model_file *TfLiteModelCreateFromFile(const char *path);
ULNA_EXPORT model_file *
TfLiteModelCreateFromFileWithErrorReporter(const char *path, report_function *report, void *user);
ULNA_EXPORT void TfLiteModelDelete(model_file *model);

ULNA_EXPORT interpreter_options *TfLiteInterpreterOptionsCreate(void);
ULNA_EXPORT interpreter_options *TfLiteInterpreterOptionsCopy(const interpreter_options *options);
ULNA_EXPORT void TfLiteInterpreterOptionsDelete(interpreter_options *options);
ULNA_EXPORT void TfLiteInterpreterOptionsSetNumThreads(interpreter_options *options,
                                                       int32_t threads);
ULNA_EXPORT void TfLiteInterpreterOptionsSetErrorReporter(interpreter_options *options,
                                                          report_function *report, void *user);
ULNA_EXPORT litert_status TfLiteInterpreterOptionsEnableCancellation(interpreter_options *options,
                                                                     bool enable);
ULNA_EXPORT void TfLiteInterpreterOptionsAddDelegate(interpreter_options *options,
                                                     litert_delegate *delegate);
ULNA_EXPORT void TfLiteInterpreterOptionsSetUseNNAPI(interpreter_options *options, bool enable);
ULNA_EXPORT void TfLiteInterpreterOptionsSetEnableDelegateFallback(interpreter_options *options,
                                                                   bool enable);
ULNA_EXPORT void TfLiteInterpreterOptionsAddBuiltinOp(interpreter_options *options, int code,
                                                      const void *kernel, int32_t oldest,
                                                      int32_t newest);
ULNA_EXPORT void TfLiteInterpreterOptionsAddCustomOp(interpreter_options *options, const char *name,
                                                     const void *kernel, int32_t oldest,
                                                     int32_t newest);
ULNA_EXPORT xnnpack_options TfLiteXNNPackDelegateOptionsDefault(void);
ULNA_EXPORT litert_delegate *TfLiteXNNPackDelegateCreate(const xnnpack_options *options);
ULNA_EXPORT void TfLiteXNNPackDelegateDelete(litert_delegate *delegate);

ULNA_EXPORT interpreter *TfLiteInterpreterCreate(const model_file *model,
                                                 const interpreter_options *options);
ULNA_EXPORT void TfLiteInterpreterDelete(interpreter *it);
ULNA_EXPORT int32_t TfLiteInterpreterGetInputTensorCount(const interpreter *it);
ULNA_EXPORT int32_t TfLiteInterpreterGetOutputTensorCount(const interpreter *it);
ULNA_EXPORT const int *TfLiteInterpreterInputTensorIndices(const interpreter *it);
ULNA_EXPORT const int *TfLiteInterpreterOutputTensorIndices(const interpreter *it);
ULNA_EXPORT int32_t TfLiteInterpreterGetInputTensorIndex(const interpreter *it, int32_t position);
ULNA_EXPORT int32_t TfLiteInterpreterGetOutputTensorIndex(const interpreter *it, int32_t position);
ULNA_EXPORT litert_tensor *TfLiteInterpreterGetInputTensor(const interpreter *it, int32_t position);
ULNA_EXPORT litert_tensor *TfLiteInterpreterGetOutputTensor(const interpreter *it,
                                                            int32_t position);
ULNA_EXPORT litert_tensor *TfLiteInterpreterGetTensor(const interpreter *it, int index);
ULNA_EXPORT litert_status TfLiteInterpreterResizeInputTensor(interpreter *it, int32_t position,
                                                             const int *dims, int32_t rank);
ULNA_EXPORT litert_status TfLiteInterpreterAllocateTensors(interpreter *it);
ULNA_EXPORT litert_status TfLiteInterpreterInvoke(interpreter *it);
ULNA_EXPORT litert_status TfLiteInterpreterCancel(const interpreter *it);
ULNA_EXPORT litert_status TfLiteInterpreterResetVariableTensors(interpreter *it);

ULNA_EXPORT int32_t TfLiteInterpreterGetSignatureCount(const interpreter *it);
ULNA_EXPORT const char *TfLiteInterpreterGetSignatureKey(const interpreter *it, int32_t position);
ULNA_EXPORT signature_runner *TfLiteInterpreterGetSignatureRunner(const interpreter *it,
                                                                  const char *key);
ULNA_EXPORT void TfLiteSignatureRunnerDelete(signature_runner *runner);
ULNA_EXPORT size_t TfLiteSignatureRunnerGetInputCount(const signature_runner *runner);
ULNA_EXPORT size_t TfLiteSignatureRunnerGetOutputCount(const signature_runner *runner);
ULNA_EXPORT const char *TfLiteSignatureRunnerGetInputName(const signature_runner *runner,
                                                          int32_t position);
ULNA_EXPORT const char *TfLiteSignatureRunnerGetOutputName(const signature_runner *runner,
                                                           int32_t position);
ULNA_EXPORT litert_tensor *TfLiteSignatureRunnerGetInputTensor(const signature_runner *runner,
                                                               const char *name);
ULNA_EXPORT litert_tensor *TfLiteSignatureRunnerGetOutputTensor(const signature_runner *runner,
                                                                const char *name);
ULNA_EXPORT litert_status TfLiteSignatureRunnerResizeInputTensor(signature_runner *runner,
                                                                 const char *name, const int *dims,
                                                                 int32_t rank);
ULNA_EXPORT litert_status TfLiteSignatureRunnerAllocateTensors(signature_runner *runner);
ULNA_EXPORT litert_status TfLiteSignatureRunnerInvoke(signature_runner *runner);
ULNA_EXPORT litert_status TfLiteSignatureRunnerCancel(signature_runner *runner);

ULNA_EXPORT int TfLiteTensorType(const litert_tensor *t);
ULNA_EXPORT const char *TfLiteTensorName(const litert_tensor *t);
ULNA_EXPORT int32_t TfLiteTensorNumDims(const litert_tensor *t);
ULNA_EXPORT int32_t TfLiteTensorDim(const litert_tensor *t, int32_t axis);
ULNA_EXPORT size_t TfLiteTensorByteSize(const litert_tensor *t);
ULNA_EXPORT void *TfLiteTensorData(const litert_tensor *t);
ULNA_EXPORT scale_and_zero TfLiteTensorQuantizationParams(const litert_tensor *t);
ULNA_EXPORT litert_status TfLiteTensorCopyFromBuffer(litert_tensor *t, const void *bytes,
                                                     size_t size);
ULNA_EXPORT litert_status TfLiteTensorCopyToBuffer(const litert_tensor *t, void *bytes,
                                                   size_t size);
