/* Fourier transforms and random numbers. */
#include "formats/tflite/node.h"

const tflite_operator tflite_signal[] = {
    {0},
};
