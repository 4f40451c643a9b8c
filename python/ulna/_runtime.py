"""What models share: threads, backends, the log and custom operators."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _core
from ._errors import ArgumentError
from ._tensors import Shape, Spec, Value

if TYPE_CHECKING:
    from ._core import RawTensor

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)


class Call(NamedTuple):
    """What an operator is asked about. An input that the layer leaves out is None."""

    inputs: list[Any]
    outputs: list[Spec]
    options: bytes


@dataclass(frozen=True)
class Operator:
    """Runs the Custom layers, and a file's unknown operators, of one name.

    Each function takes a Call and returns a list with an item for each output: `run` its values,
    `shapes` its shape, and `types` its type if the layer declares none. The last two default to the
    first input's. While a model is built, dimensions and data may be None.
    """

    run: Callable[[Call], Sequence[ArrayLike]]
    shapes: Callable[[Call], Sequence[Shape | None]] | None = None
    types: Callable[[Call], Sequence[DTypeLike]] | None = None

    def _types(self, *raw: Any) -> list[RawTensor]:
        call = _call(*raw)
        types = self.types(call) if self.types else [None] * len(call.outputs)
        return [Spec(each)._raw() for each in _one_each(call, "types", types)]

    def _shapes(self, *raw: Any) -> list[RawTensor]:
        call = _call(*raw)
        shapes = self.shapes(call) if self.shapes else [call.inputs[0].shape] * len(call.outputs)
        return [Spec(None, each)._raw() for each in _one_each(call, "shapes", shapes)]

    def _run(self, *raw: Any) -> list[RawTensor]:
        call = _call(*raw)
        return list(map(_checked, call.outputs, _one_each(call, "run", self.run(call))))


def _call(inputs: list[RawTensor | None], outputs: list[RawTensor], options: bytes) -> Call:
    return Call([raw and Value(raw) for raw in inputs], list(map(Value, outputs)), options)


def _one_each(call: Call, function: str, answers: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(answers, list | tuple) or len(answers) != len(call.outputs):
        raise ArgumentError(f"'{function}' must return a list of {len(call.outputs)}")
    return answers


def _checked(output: Spec, values: ArrayLike) -> RawTensor:
    array = np.asarray(values)
    kinds = array.dtype.kind + output.dtype.kind
    if array.shape != output.shape or (kinds[0] in "fc" and kinds[1] in "biu"):
        raise ArgumentError(
            f"'run' gave {array.dtype} {array.shape} for an output of {output.type} {output.shape}"
        )
    return output._raw_with(array)


class RuntimeOptions(TypedDict, total=False):
    """The arguments of Runtime."""

    threads: int | None
    backend_path: str | os.PathLike[str] | None
    plugins: Sequence[str | os.PathLike[str]] | None
    backend_settings: Mapping[str, object] | None
    operators: Mapping[str, Operator] | None


class Runtime:
    """A thread pool, backends and custom operators, for any number of models to share.

    `threads` defaults to the cores that the process may use. `backend_path` is a folder of plug-in
    backends, `plugins` are files of others, and `backend_settings` is as in {"GpuAcc.device": 1}.
    The library's messages go to the logger "ulna".
    """

    def __init__(
        self,
        threads: int | None = None,
        *,
        backend_path: str | os.PathLike[str] | None = None,
        plugins: Sequence[str | os.PathLike[str]] | None = None,
        backend_settings: Mapping[str, object] | None = None,
        operators: Mapping[str, Operator] | None = None,
    ) -> None:
        settings, operators = dict(backend_settings or {}), dict(operators or {})
        backend_path = None if backend_path is None else os.path.abspath(backend_path)
        files = [os.path.abspath(plugin) for plugin in plugins or ()]
        self._options = RuntimeOptions(
            threads=threads,
            backend_path=backend_path,
            plugins=files,
            backend_settings=settings,
            operators=operators,  # which the library borrows
        )
        path = None if backend_path is None else os.fsencode(backend_path)
        lines = [f"{key}={int(v) if isinstance(v, bool) else v}" for key, v in settings.items()]
        self._handle = _core.runtime_create(threads or 0, _log, path, lines)
        for file in files:
            _core.runtime_load_backend(self._handle, os.fsencode(file))
        for name, operator in operators.items():
            if not isinstance(operator, Operator):
                raise ArgumentError(f"operator {name!r} must be a ulna.Operator")
            _core.runtime_add_operator(self._handle, name, operator)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Runtime, **self._options), ()

    @property
    def threads(self) -> int:
        """How many threads a run may use."""
        return _core.runtime_threads(self._handle)

    @property
    def backends(self) -> dict[str, str]:
        """The name and description of each backend that can run here. It starts their drivers."""
        return dict(_core.runtime_backends(self._handle))


def _log(level: int, message: str) -> None:
    logging.getLogger("ulna").log(_LEVELS[level], "%s", message)


def backends(**options: Unpack[RuntimeOptions]) -> dict[str, str]:
    """The name and description of each backend that a Runtime with these options has."""
    return Runtime(**(RuntimeOptions(threads=1) | options)).backends
