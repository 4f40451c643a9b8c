"""Where the package keeps the C library, its headers, and the libraries that other engines load."""

import sys
from pathlib import Path

from . import _core
from ._errors import UnsupportedError

_PACKAGE = Path(_core.__file__).parent
_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
_WITHOUT_TFLITE = "Ulna was built with ULNA_TFLITE=OFF"


def _library(name: str, why_missing: str) -> str:
    path = _PACKAGE / f"{name}{_SUFFIX}"
    if not path.exists():
        raise UnsupportedError(why_missing)
    return str(path.resolve())


def library_path() -> str:
    """The shared library, for a C program to link."""
    return str((_PACKAGE / f"libulna{_SUFFIX}").resolve())


def include_path() -> str:
    """The folder that holds ulna/ulna.h."""
    return str((_PACKAGE / "include").resolve())


def delegate_path() -> str:
    """The file to give to LiteRT's `load_delegate`."""
    return _library("libulna_delegate", _WITHOUT_TFLITE)


def provider_path() -> str:
    """The file to give to ONNX Runtime's `register_execution_provider_library`."""
    return _library(
        "libulna_onnxruntime",
        "Ulna was built without ONNX Runtime's headers; install micromamba and rebuild",
    )


def litert_library_path() -> str:
    """The library that stands in for LiteRT's libtensorflowlite_c."""
    return _library("libulna_tflite_c", _WITHOUT_TFLITE)
