/* Detection operators. */
#include "formats/tflite/node.h"

const tflite_operator tflite_vision[] = {
    {0},
};
