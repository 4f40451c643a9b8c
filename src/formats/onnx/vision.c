/* Detection, and sampling at computed positions. */
#include "formats/onnx/node.h"

const onnx_operator onnx_vision_operators[] = {
    {0},
};
