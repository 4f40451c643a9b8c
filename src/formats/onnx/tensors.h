/* Element types, and the tensors that a file stores. */
#pragma once

#include "formats/formats.h"
#include "formats/onnx/messages.h"

/* Refuses, by name, a TensorProto.DataType that Ulna lacks. */
ULNA_MUST_CHECK ulna_status onnx_element_type(int64_t code, ulna_type *type);

typedef struct tensor_reader {
  const model_source *source;
  module *module;
  region *scratch;
  name_table files; /* the external files mapped so far, by resolved path */
  size_t external_bytes, charged_bytes;
} tensor_reader;

/* Counts bytes that reading visits or makes. Sparse tensors, and functions that are called often,
 * let a small file stand for any number, so it fails once they are out of all proportion. */
ULNA_MUST_CHECK ulna_status onnx_charge(tensor_reader *reader, size_t bytes);

/* Read a TensorProto and a SparseTensorProto. The data stays in its file where it can, and else
 * belongs to the module. The name is in the scratch region. */
ULNA_MUST_CHECK ulna_status onnx_read_tensor(tensor_reader *reader, proto_span bytes, tensor *t);
ULNA_MUST_CHECK ulna_status onnx_read_sparse_tensor(tensor_reader *reader, proto_span bytes,
                                                    tensor *t);
