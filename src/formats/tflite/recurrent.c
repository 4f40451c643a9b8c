/* Recurrent cells. */
#include "formats/tflite/node.h"

const tflite_operator tflite_recurrent[] = {
    {0},
};
