"""ONNX Runtime's exceptions, and which of Ulna's each stands for."""

from .. import _errors as own


class Fail(Exception):
    """A run or a load failed."""


class InvalidArgument(Exception):
    """An input or a name does not fit the model."""


class NoSuchFile(Exception):
    """The model's file does not exist."""


class InvalidProtobuf(Exception):
    """The bytes are not a model."""


class InvalidGraph(Exception):
    """The model is malformed, or has an operator that is not known."""


class NotImplemented(Exception):
    """Ulna cannot run the model."""


# Programs catch these, but Ulna has no failure that they describe.
class RuntimeException(Exception): ...


class NoModel(Exception): ...


class EngineError(Exception): ...


class EPFail(Exception): ...


def of_loading(error: own.Error) -> Exception:
    kinds = {own.ModelError: InvalidProtobuf, own.UnsupportedError: NotImplemented}
    return kinds.get(type(error), Fail)(str(error))


def of_running(error: own.Error) -> Exception:
    return (InvalidArgument if isinstance(error, own.ArgumentError) else Fail)(str(error))
