"""Where the package keeps the C library, its headers and the LiteRT delegate."""

from pathlib import Path

from . import _core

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
