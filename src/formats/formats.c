/* Tells a model's format from its content, and says what a file that is no model is. */
#include "formats/formats.h"

#include <string.h>

#define PYTORCH "export the model with torch.onnx.export"
#define KERAS "convert it with tf.lite.TFLiteConverter, or with model.export(path, format=\"onnx\")"
#define NO_GRAPH "which holds weights but no graph; export the model to ONNX"
#define UNPACK "; unpack it first"
#define PICTURE "a picture, not a model"
#define WEB_PAGE "a web page, not a model; download the raw file instead of the page that shows it"
#define LEFT_OUT(option)                                                                           \
  "the library was built with " option "=OFF; a full build's `ulna compile` converts it"

#define BYTES(literal) literal, sizeof(literal) - 1

/* The first row that matches speaks. */
static const struct known_file {
  size_t offset;
  const char *magic;
  size_t size;
  const char *marker; /* must also stand near the start, unless NULL */
  const char *what;
} known_files[] = {
    {0, BYTES("version https://git-lfs"), NULL,
     "a Git LFS pointer, not the model itself; fetch the model with `git lfs pull`"},
    {0, BYTES("PK\3\4"), ".pkl", "a PyTorch checkpoint; " PYTORCH},
    {0, BYTES("PK\3\4"), "/data/", "a PyTorch archive; " PYTORCH},
    {0, BYTES("PK\3\4"), "keras_version", "a Keras model; " KERAS},
    {0, BYTES("PK\3\4"), "metadata.json", "a Keras model; " KERAS},
    {0, BYTES("PK\3\4"), ".npy", "a NumPy archive, not a model"},
    {0, BYTES("PK\3\4"), NULL, "a zip archive" UNPACK},
    {2, BYTES("PK\3\4"), NULL, "a MediaPipe task bundle that is cut off or has no .tflite file"},
    {0, BYTES("\x80\2"), NULL, "a pickle, such as a PyTorch checkpoint; " PYTORCH},
    {0, BYTES("\x80\4\x95"), NULL, "a pickle, such as a PyTorch checkpoint; " PYTORCH},
    {0, BYTES("\x80\5\x95"), NULL, "a pickle, such as a PyTorch checkpoint; " PYTORCH},
    {4, BYTES("\0\0\0\0{"), NULL, "a safetensors file, " NO_GRAPH},
    {0, BYTES("GGUF"), NULL, "a GGUF file, " NO_GRAPH},
    {0, BYTES("\x89HDF\r\n"), NULL, "an HDF5 file, such as a Keras .h5 model; " KERAS},
    {4, BYTES("ORTM"), NULL, "in ONNX Runtime's own format; use the .onnx file that it came from"},
    {4, BYTES("ET12"), NULL, "an ExecuTorch program; " PYTORCH},
    {0, BYTES("\x08\1\x12"), "serve",
     "a TensorFlow SavedModel; convert it with tf.lite.TFLiteConverter"},
    {0, BYTES("\x93NUMPY"), NULL, "a NumPy array, not a model"},
    {0, BYTES("\x89PNG"), NULL, PICTURE},
    {0, BYTES("\xff\xd8\xff"), NULL, PICTURE},
    {0, BYTES("GIF8"), NULL, PICTURE},
    {8, BYTES("WEBPVP8"), NULL, PICTURE},
    {0, BYTES("\x1f\x8b"), NULL, "compressed with gzip" UNPACK},
    {0, BYTES("\xfd\x37zXZ"), NULL, "compressed with xz" UNPACK},
    {0, BYTES("\x28\xb5\x2f\xfd"), NULL, "compressed with zstd" UNPACK},
    {0, BYTES("BZh"), NULL, "compressed with bzip2" UNPACK},
    {257, BYTES("ustar"), NULL, "a tar archive" UNPACK},
    {0, BYTES("<?xml"), "<net ", "an OpenVINO model; use the file that it was converted from"},
    {0, BYTES(""), "<!DOCTYPE html", WEB_PAGE},
    {0, BYTES(""), "<!doctype html", WEB_PAGE},
    {0, BYTES("<html"), NULL, WEB_PAGE},
    {0, BYTES("{"), "\"", "JSON text, not a model"},
};

static const char *identify(const uint8_t *bytes, size_t size) {
  enum { NEAR_START = 256 };
  for (const struct known_file *k = known_files; k < known_files + COUNT_OF(known_files); k++)
    if (size >= k->offset + k->size && memcmp(bytes + k->offset, k->magic, k->size) == 0 &&
        (!k->marker || find_bytes(bytes, MIN(size, NEAR_START), k->marker, strlen(k->marker))))
      return k->what;
  return NULL;
}

static ulna_status read_by_content(const model_source *source, module *m) {
  REQUIRE(source->size, "the file is empty");
#if ULNA_READS_TFLITE
  if (tflite_recognizes(source->bytes, source->size)) return tflite_read(source, m);
  if (bundle_recognizes(source->bytes, source->size)) return bundle_read(source, m);
#else
  size_t start = MIN(source->size, 8);
  if (find_bytes(source->bytes, start, "TFL3", 4) ||
      (find_bytes(source->bytes, start, "PK\3\4", 4) &&
       find_bytes(source->bytes, source->size, ".tflite", 7)))
    return unsupported("this is a TFLite model, but " LEFT_OUT("ULNA_TFLITE"));
#endif
  /* ONNX has no magic number, so whatever has one goes first. */
  const char *what = identify(source->bytes, source->size);
  REQUIRE(!what, "this is %s", what);
#if ULNA_READS_ONNX
  if (onnx_recognizes(source->bytes, source->size)) return onnx_read(source, m);
  return bad_model("this is neither a TFLite nor an ONNX model");
#else
  (void)m;
  return unsupported("this may be an ONNX model, but " LEFT_OUT("ULNA_ONNX"));
#endif
}

ulna_status format_read(const model_source *source, module *m) {
  if (saved_recognizes(source->bytes, source->size)) return saved_read(source, m);
  TRY(read_by_content(source, m));
  return format_note_scaling(m);
}

ulna_status format_check_bools(const tensor *constant) {
  const uint8_t *bytes = constant->data;
  size_t count = constant->type == ULNA_BOOL ? ulna_tensor_count(constant) : 0;
  for (size_t i = 0; i < count; i++)
    REQUIRE(bytes[i] <= 1, "it holds %d, which is not a bool", bytes[i]);
  return NULL;
}
