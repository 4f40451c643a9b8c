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
from ._model import Context, Model, Port, Signature, Step, load
from ._network import Layer, Network, Support, Tensor
from ._options import Observation, Options
from ._runtime import Call, Operator, Runtime, backends
from ._table import LayerType, Operand, Parameter, layer_types
from ._tensors import Quantization, Spec, Value, pack_int4, unpack_int4

__all__ = [
    "ArgumentError",
    "Call",
    "CancelledError",
    "Context",
    "Error",
    "Layer",
    "LayerType",
    "LimitError",
    "Model",
    "ModelError",
    "Network",
    "Observation",
    "Operand",
    "Operator",
    "Options",
    "OutOfMemoryError",
    "Parameter",
    "PlatformError",
    "Port",
    "Quantization",
    "Runtime",
    "Signature",
    "Spec",
    "Step",
    "Support",
    "Tensor",
    "UnsupportedError",
    "Value",
    "__version__",
    "backends",
    "layer_types",
    "load",
    "pack_int4",
    "unpack_int4",
]
