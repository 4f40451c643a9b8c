/* LSTM, GRU and RNN. */
#include "formats/onnx/node.h"

const onnx_operator onnx_recurrent_operators[] = {
    {0},
};
