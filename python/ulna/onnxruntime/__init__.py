"""ONNX Runtime's Python interface, on Ulna. docs/from-onnxruntime.md lists what differs.

import ulna.onnxruntime as ort

session = ort.InferenceSession("model.onnx")
"""

import importlib.util
import sys

from ._errors import (
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoModel,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
)
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ._session import PROVIDER, InferenceSession, ModelMetadata, NodeArg
from ._values import IOBinding, OrtValue

__all__ = [
    "EPFail",
    "EngineError",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoModel",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
]

__version__ = "1.32.0"  # of the interface that this follows, since libraries check it

# Programs import the same classes from these too.
_INNER_MODULES = "_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection"


def install() -> None:
    """Makes `import onnxruntime` give this module, in this process. Call it before that import.

    If ONNX Runtime is installed, tools such as `onnxruntime.quantization` still come from it.
    """
    module = sys.modules[__name__]
    if "onnxruntime" not in sys.modules and (real := importlib.util.find_spec("onnxruntime")):
        __path__.extend(real.submodule_search_locations or ())
    if sys.modules.setdefault("onnxruntime", module) is not module:
        raise ImportError("onnxruntime has been imported already; call install() before that")
    vars(module).update(dict.fromkeys(["capi", *_INNER_MODULES], module))
    sys.modules["onnxruntime.capi"] = module
    sys.modules.update({f"onnxruntime.capi.{name}": module for name in _INNER_MODULES})


def get_available_providers() -> list[str]:
    return [PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect. Ulna's messages go to the logger "ulna"."""


def disable_telemetry_events() -> None:
    """Ulna sends none."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """Ulna needs none of CUDA's libraries."""
