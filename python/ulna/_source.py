"""What a model was made from, kept for pickling and for the Interpreter's details."""

from __future__ import annotations

import mmap
import os
import weakref
from typing import TYPE_CHECKING, TypeAlias

from ._errors import Error, PlatformError

if TYPE_CHECKING:
    from ._network import Network

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

# A file up to this size is copied, so that many small models do not use up the descriptors.
_SMALL = 1 << 20


class Kept:
    """The bytes of a source. They outlast a file's removal or replacement. A large file costs no
    memory, and so is lost if it is overwritten in place."""

    def __init__(self, source: Source) -> None:
        self._path, self._copy = "", None
        if not isinstance(source, str | os.PathLike):
            self._copy = source if isinstance(source, bytes) else bytes(memoryview(source))
            return
        self._path = os.path.abspath(source)
        self._descriptor = os.open(source, os.O_RDONLY | os.O_NONBLOCK)
        close = weakref.finalize(self, os.close, self._descriptor)
        status = os.fstat(self._descriptor)
        self._stamp = _stamp(status)
        if status.st_size <= _SMALL:
            self._copy = os.read(self._descriptor, status.st_size)
            close()

    def content(self) -> bytes | mmap.mmap:
        if self._copy is not None:
            return self._copy
        if _stamp(os.fstat(self._descriptor)) != self._stamp:
            raise self._overwritten()
        return mmap.mmap(self._descriptor, 0, prot=mmap.PROT_READ)

    def source(self) -> str | bytes:
        """The path while it names the same file, since an ONNX model may have others beside it."""
        found = self._path and os.path.exists(self._path)
        same = found and _stamp(os.stat(self._path)) == self._stamp
        return self._path if same else bytes(self.content())

    def check_mapping(self) -> None:
        """Raises if a mapping of the file no longer shows what it did."""
        self.content()
        if self._path and os.path.exists(self._path):
            stamp = _stamp(os.stat(self._path))
            if stamp[0] == self._stamp[0] and stamp != self._stamp:
                raise self._overwritten()

    def _overwritten(self) -> PlatformError:
        return PlatformError(f"{self._path} was overwritten after it was loaded; load it again")


def _stamp(status: os.stat_result) -> tuple[object, ...]:
    return (status.st_dev, status.st_ino), status.st_size, status.st_mtime_ns


class Snapshot:
    """A network as it was when a model was built. It is copied only before it is next edited."""

    def __init__(self, network: Network) -> None:
        self._held: Network | bytes | Error = network

    def freeze(self) -> None:
        try:
            self._held = self.content()
        except Error as error:  # which must stop the pickling, and not the edit
            self._held = error

    def content(self) -> bytes:
        if isinstance(self._held, Error):
            raise self._held
        return self._held if isinstance(self._held, bytes) else self._held.to_bytes()
