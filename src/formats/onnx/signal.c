/* Fourier transforms, windows and random numbers. */
#include "formats/onnx/node.h"

const onnx_operator onnx_signal_operators[] = {
    {0},
};
