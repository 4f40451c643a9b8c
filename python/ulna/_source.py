"""What a model was made from, kept for pickling and for the Interpreter's details."""

from __future__ import annotations

import mmap
import os
import sys
import weakref
from typing import TYPE_CHECKING, TypeAlias

from . import _core
from ._errors import Error, PlatformError

if TYPE_CHECKING:
    from ._core import ModelHandle
    from ._network import Network

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

# A file up to this size is copied, so that many small models do not use up the descriptors.
_SMALL = 1 << 20
# Windows cannot remove or replace a file that is open, so there a large one is opened on demand.
_HOLDS_FILES_OPEN = sys.platform != "win32"
# O_NONBLOCK keeps a pipe from blocking, and O_BINARY keeps Windows from changing line ends.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class Kept:
    """The bytes of a source. They outlast a file's removal or replacement. A large file is not
    copied, so it is lost if it is overwritten in place, and on Windows if it is changed at all."""

    def __init__(self, source: Source) -> None:
        self.path, self._copy = "", None
        self._descriptor: int | None = None
        self._is_lost = False
        if not isinstance(source, str | os.PathLike):
            self._copy = source if isinstance(source, bytes) else bytes(memoryview(source))
            return
        self.path = os.path.abspath(source)
        descriptor = os.open(source, _READ_FLAGS)
        close = weakref.finalize(self, os.close, descriptor)
        self._status = status = os.fstat(descriptor)
        if status.st_size <= _SMALL:
            self._copy = os.read(descriptor, status.st_size)
        if self._copy is None and _HOLDS_FILES_OPEN:
            self._descriptor = descriptor
        else:
            close()

    def confirm(self, model: ModelHandle) -> None:
        """Checks that the file did not change between the library's opening it and this one."""
        self._is_lost = not has_its_files(model)

    def content(self) -> bytes | mmap.mmap:
        self.check()
        if self._copy is not None:
            return self._copy
        if self._descriptor is not None:
            return mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        with open(self.path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def check(self) -> None:
        if self._is_lost or (self._copy is None and self._was_written()):
            raise PlatformError(f"{self.path} was overwritten after it was loaded; load it again")

    def _was_written(self) -> bool:
        """A writer can set the mtime back, but not the ctime. The ctime also moves when the file is
        renamed or removed, so it counts only while the file has its path."""
        then = self._status
        is_in_place = os.path.exists(self.path) and os.path.samestat(then, os.stat(self.path))
        if self._descriptor is None:  # on Windows, whose ctime is the time of creation
            return not is_in_place or _stamp(then) != _stamp(os.stat(self.path))
        now = os.fstat(self._descriptor)
        return _stamp(then) != _stamp(now) or (is_in_place and then.st_ctime_ns != now.st_ctime_ns)


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def has_its_files(model: ModelHandle) -> bool:
    try:
        _core.model_check_files(model)
    except PlatformError:
        return False
    return True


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
