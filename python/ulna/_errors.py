"""One exception for each of the library's error codes."""


class Error(Exception):
    """The base of Ulna's exceptions. The message is the library's own."""


class ArgumentError(Error, ValueError):
    """A call was given something that it cannot use."""


class ModelError(Error, ValueError):
    """The file or network is malformed."""


class UnsupportedError(Error):
    """The model is well formed, but Ulna or the chosen backends cannot run it."""


class LimitError(Error):
    """The model is past a limit of size or nesting."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


class PlatformError(Error, OSError):
    """The operating system or a driver refused, as for a missing file."""


class CancelledError(Error):
    """The run was cancelled."""


_BY_CODE = (
    Error,
    ArgumentError,
    ModelError,
    UnsupportedError,
    LimitError,
    OutOfMemoryError,
    PlatformError,
    CancelledError,
)


def from_status(code: int, message: str, raised: BaseException | None) -> BaseException:
    """What a callback `raised` goes on as it is, and the message then says where that was."""
    if raised is None:
        return _BY_CODE[code if 0 <= code < len(_BY_CODE) else 0](message)
    raised.add_note(message)
    return raised
