/* A program for LiteRT's C API, which knows nothing of Ulna: program MODEL VALUES
 *
 * It prints all that the API tells about a model, and writes its outputs to the file VALUES. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/lite/c/c_api.h"
#include "tensorflow/lite/c/c_api_experimental.h"
#include "tensorflow/lite/c/common.h"

#define SHOW(call) printf("%s = %d\n", #call, (int)(call))

static FILE *values;

static void count_error(void *count, const char *format, va_list arguments) {
  (void)vfprintf(stderr, format, arguments);
  ++*(int *)count;
}

static void describe(const TfLiteTensor *t) {
  TfLiteQuantizationParams q = TfLiteTensorQuantizationParams(t);
  printf("'%s' type %d, %zu bytes, scale %g, zero %d, shape", TfLiteTensorName(t),
         TfLiteTensorType(t), TfLiteTensorByteSize(t), q.scale, q.zero_point);
  for (int i = 0; i < TfLiteTensorNumDims(t); i++) printf(" %d", TfLiteTensorDim(t, i));
  printf(", by its fields %d %d %zu\n", t->type, t->dims->size, t->bytes);
}

static void fill(TfLiteTensor *t) {
  size_t size = TfLiteTensorByteSize(t);
  void *data = calloc(size + 1, 1);
  for (size_t i = 0; i < size; i++) {
    if (t->type == kTfLiteInt8 || t->type == kTfLiteUInt8) ((uint8_t *)data)[i] = (uint8_t)(i * 7);
    if (t->type == kTfLiteFloat32 && i < size / 4) ((float *)data)[i] = (float)(i % 23) / 23;
    if (t->type == kTfLiteInt32 && i < size / 4) ((int32_t *)data)[i] = 1;
  }
  describe(t);
  SHOW(TfLiteTensorCopyFromBuffer(t, data, size + 1));
  SHOW(TfLiteTensorCopyFromBuffer(t, data, size));
  SHOW(memcmp(TfLiteTensorData(t), data, size));
  free(data);
}

static void save(const TfLiteTensor *t) {
  size_t size = TfLiteTensorByteSize(t);
  void *data = malloc(size + 1);
  describe(t);
  SHOW(TfLiteTensorCopyToBuffer(t, data, size));
  printf("saved %d %zu\n", t->type, fwrite(data, 1, size, values));
  free(data);
}

static void run(TfLiteInterpreter *it) {
  SHOW(TfLiteInterpreterAllocateTensors(it));
  for (int i = 0; i < TfLiteInterpreterGetInputTensorCount(it); i++) {
    int index = TfLiteInterpreterInputTensorIndices(it)[i];
    SHOW(index);
    SHOW(TfLiteInterpreterGetTensor(it, index) == TfLiteInterpreterGetInputTensor(it, i));
    fill(TfLiteInterpreterGetInputTensor(it, i));
  }
  SHOW(TfLiteInterpreterInvoke(it));
  for (int i = 0; i < TfLiteInterpreterGetOutputTensorCount(it); i++) {
    SHOW(TfLiteInterpreterGetOutputTensorIndex(it, i));
    save(TfLiteInterpreterGetOutputTensor(it, i));
  }
}

static void run_signature(TfLiteInterpreter *it, const char *key) {
  TfLiteSignatureRunner *runner = TfLiteInterpreterGetSignatureRunner(it, key);
  puts(key);
  SHOW(TfLiteSignatureRunnerGetInputTensor(runner, "absent") == NULL);
  SHOW(TfLiteSignatureRunnerResizeInputTensor(runner, TfLiteSignatureRunnerGetInputName(runner, 0),
                                              (int[]){9, 9, 9, 9, 9}, 5));
  SHOW(TfLiteSignatureRunnerAllocateTensors(runner));
  for (int i = 0; i < (int)TfLiteSignatureRunnerGetInputCount(runner); i++) {
    puts(TfLiteSignatureRunnerGetInputName(runner, i));
    fill(TfLiteSignatureRunnerGetInputTensor(runner, TfLiteSignatureRunnerGetInputName(runner, i)));
  }
  SHOW(TfLiteSignatureRunnerInvoke(runner));
  for (int i = 0; i < (int)TfLiteSignatureRunnerGetOutputCount(runner); i++) {
    puts(TfLiteSignatureRunnerGetOutputName(runner, i));
    save(TfLiteSignatureRunnerGetOutputTensor(runner,
                                              TfLiteSignatureRunnerGetOutputName(runner, i)));
  }
  TfLiteSignatureRunnerDelete(runner);
}

/* Where the first input's batch is open. */
static void run_two_at_once(TfLiteInterpreter *it) {
  const TfLiteTensor *input = TfLiteInterpreterGetInputTensor(it, 0);
  const TfLiteIntArray *open = input->dims_signature;
  if (!open || !open->size || open->data[0] != -1 || TfLiteInterpreterGetInputTensorCount(it) > 1)
    return;
  int dims[8] = {2};
  for (int i = 1; i < open->size; i++) dims[i] = TfLiteTensorDim(input, i);
  SHOW(TfLiteInterpreterResizeInputTensor(it, 0, dims, open->size));
  SHOW(TfLiteInterpreterInvoke(it));
  run(it);
}

int main(int count, char **arguments) {
  if (count != 3 || !(values = fopen(arguments[2], "wb"))) return 2;
  int errors = 0;
  SHOW(TfLiteModelCreateFromFile("absent.tflite") == NULL);
  SHOW(TfLiteModelCreate("not a model, but long enough", 28) == NULL);
  TfLiteModel *model = TfLiteModelCreateFromFile(arguments[1]);
  TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
  TfLiteInterpreterOptionsSetNumThreads(options, 2);
  TfLiteInterpreterOptionsSetErrorReporter(options, count_error, &errors);
  TfLiteInterpreter *it = model ? TfLiteInterpreterCreate(model, options) : NULL;
  TfLiteInterpreterOptionsDelete(options);
  if (it) {
    SHOW(TfLiteInterpreterInvoke(it));
    SHOW(errors);
    SHOW(TfLiteInterpreterCancel(it));
    run(it);
    run(it);
    SHOW(TfLiteInterpreterResetVariableTensors(it));
    run(it);
    for (int i = 0; i < TfLiteInterpreterGetSignatureCount(it); i++)
      run_signature(it, TfLiteInterpreterGetSignatureKey(it, i));
    SHOW(TfLiteInterpreterGetSignatureRunner(it, "absent") == NULL);
    run_two_at_once(it);
  }
  int status = fclose(values) || !it;
  TfLiteInterpreterDelete(it);
  TfLiteModelDelete(model);
  return status;
}
