"""Runs TFLite and ONNX models on NumPy arrays.

model = ulna.load("model.tflite")
[scores] = model.run(image)
"""

from ._core import VERSION as __version__
from ._dlpack import as_dlpack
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
from ._frames import Converter, Frame, FrameMapping
from ._jobs import Job, Queue
from ._model import Context, Model, Step, load
from ._network import Layer, Network, Support, Tensor
from ._options import Observation, Options
from ._paths import delegate_path, include_path, library_path, litert_library_path, provider_path
from ._ports import Port, Signature
from ._quantize import QuantizationReport, quantize
from ._runtime import Call, Operator, Runtime, backends
from ._table import LayerType, Operand, Parameter, layer_types
from ._tensors import Quantization, Spec, Value, pack_int4, unpack_int4
from .compiled_model import CompiledModel
from .interpreter import Interpreter

__all__ = [
    "ArgumentError",
    "Call",
    "CancelledError",
    "CompiledModel",
    "Context",
    "Converter",
    "Error",
    "Frame",
    "FrameMapping",
    "Interpreter",
    "Job",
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
    "QuantizationReport",
    "Queue",
    "Runtime",
    "Signature",
    "Spec",
    "Step",
    "Support",
    "Tensor",
    "UnsupportedError",
    "Value",
    "__version__",
    "as_dlpack",
    "backends",
    "delegate_path",
    "include_path",
    "layer_types",
    "library_path",
    "litert_library_path",
    "load",
    "pack_int4",
    "provider_path",
    "quantize",
    "unpack_int4",
]
