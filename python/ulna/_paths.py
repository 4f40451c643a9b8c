"""Where the package keeps the C library, its headers, and the libraries that other engines load."""

from pathlib import Path

from . import _core
from ._errors import UnsupportedError

_PACKAGE = Path(_core.__file__).parent


def library_path() -> str:
    """The shared library, for a C program to link."""
    return str((_PACKAGE / "libulna.so").resolve())


def include_path() -> str:
    """The folder that holds ulna/ulna.h."""
    return str((_PACKAGE / "include").resolve())


def delegate_path() -> str:
    """The file to give to LiteRT's `load_delegate`."""
    return str((_PACKAGE / "libulna_delegate.so").resolve())


def provider_path() -> str:
    """The file to give to ONNX Runtime's `register_execution_provider_library`."""
    path = _PACKAGE / "libulna_onnxruntime.so"
    if not path.exists():
        raise UnsupportedError(
            "Ulna was built without ONNX Runtime's headers; install micromamba and rebuild"
        )
    return str(path.resolve())


def litert_library_path() -> str:
    """The library that stands in for LiteRT's libtensorflowlite_c.so."""
    return str((_PACKAGE / "libulna_tflite_c.so").resolve())
