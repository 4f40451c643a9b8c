"""Runs TFLite and ONNX models on NumPy arrays.

model = ulna.load("model.tflite")
[scores] = model.run(image)
"""

from ._core import VERSION as __version__
from ._errors import (
    ArgumentError,
    CancelledError,
    Error,
    LimitError,
    ModelError,
    OutOfMemoryError,
    PlatformError,
    UnsupportedError,
)
from ._model import Context, Model, Port, Signature, Step, backends, load
from ._network import Layer, Network, Support, Tensor
from ._table import LayerType, Operand, Parameter, layer_types
from ._tensors import Quantization, Spec, pack_int4, unpack_int4

__all__ = [
    "ArgumentError",
    "CancelledError",
    "Context",
    "Error",
    "Layer",
    "LayerType",
    "LimitError",
    "Model",
    "ModelError",
    "Network",
    "Operand",
    "OutOfMemoryError",
    "Parameter",
    "PlatformError",
    "Port",
    "Quantization",
    "Signature",
    "Spec",
    "Step",
    "Support",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "backends",
    "layer_types",
    "load",
    "pack_int4",
    "unpack_int4",
]
