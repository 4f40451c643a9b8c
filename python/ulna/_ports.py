"""A model's inputs, outputs and signatures, and how callers' values become their arrays."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._dlpack import view_of
from ._errors import ArgumentError, LimitError
from ._frames import Converter, Frame, Scaling
from ._tensors import Array, Spec

if TYPE_CHECKING:
    from ._core import RawPort

# Where an output goes: into the caller's array, into a new one (None), or nowhere (False).
Target: TypeAlias = Array | Literal[False] | None

_MAX_RANK = 8


@dataclass(frozen=True, init=False)
class Port(Spec):
    """An input or output of a model.

    `alias` is the name that the signature gives it. `scaling`, the (mean, std) of each RGB channel,
    and `labels` come from the model's metadata. `dimension_names` has a name or None for each axis.
    """

    alias: str | None
    scaling: tuple[tuple[float, ...], tuple[float, ...]] | None
    labels: list[str] | None = field(repr=False)
    dimension_names: tuple[str | None, ...] = field(repr=False)

    def __init__(self, raw: RawPort) -> None:
        tensor, alias, scaling, labels, names = raw
        self._load(tensor)
        vars(self).update(alias=alias, scaling=scaling, labels=labels and labels.splitlines())
        vars(self).update(dimension_names=tuple(names))

    def from_picture(
        self, pixels: ArrayLike, scaling: Scaling | None = None, bgr: bool = False
    ) -> Array:
        """An array for this input: uint8 pixels, RGB or grey, resized, scaled and quantised.

        A pixel stands for (pixel - mean) / std. `scaling` is (mean, std), for all channels or for
        each, and defaults to the port's own.
        """
        frame = Frame(pixels, "bgr" if bgr and np.ndim(pixels) == 3 else None)
        return Converter(self, scaling, antialias=True)(frame)[0]

    def _target(self, value: Any) -> Target:
        """The caller's memory for this output. A copy would not do, so it must be ready to bind."""
        if value is None or value is False:
            return value
        array = view_of(value, self.type)
        if array is not value and array.flags.owndata:
            raise ArgumentError(f"output '{self.name}' cannot go into a {type(value).__name__}")
        if array.dtype != self.dtype:
            raise ArgumentError(f"output '{self.name}' is {self.dtype}, not {array.dtype}")
        if not (array.flags.c_contiguous and array.flags.writeable and _is_aligned(array)):
            raise ArgumentError(f"output '{self.name}' needs a writable, dense, aligned array")
        return array

    def _convert(self, value: Any) -> Array:
        """An array that can be bound to this input. Only plain Python values change their type."""
        dtype = self.dtype
        if type(value) in (bool, int, float, complex, list, tuple):
            array = _adapt(np.asarray(value), dtype)
        else:
            array = view_of(value, self.type)
        if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
            hint = "; its port's quantize() converts real values" if self.quantization else ""
            raise ArgumentError(
                f"input '{self.name}' takes {dtype}, and was given {array.dtype}{hint}"
            )
        if array.ndim > _MAX_RANK:
            raise LimitError(f"input '{self.name}' has rank {array.ndim}; the limit is {_MAX_RANK}")
        if not (array.flags.c_contiguous and array.dtype.isnative and _is_aligned(array)):
            array = array.astype(dtype, order="C")
        return array


def _adapt(array: Array, dtype: np.dtype[Any]) -> Array:
    """Gives Python's numbers this type if it holds them. Floats may round, and never truncate."""
    if dtype.kind in "biu":
        fits = array.dtype.kind in "biu" and np.array_equal(array, array.astype(dtype))
    else:
        fits = np.can_cast(array.dtype, dtype, "same_kind")
    return array.astype(dtype) if fits or not array.size else array


def _is_aligned(array: Array) -> bool:
    """NumPy's own flag passes empty arrays, and complex ones that are aligned to their parts."""
    if array.size and array.dtype.kind != "c":
        return array.flags.aligned
    return array.ctypes.data % array.itemsize == 0


@dataclass(frozen=True)
class Signature:
    """One way to call a model."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        names = {port.name: i for i, port in enumerate(self.inputs)}
        return names | {port.alias: i for i, port in enumerate(self.inputs) if port.alias}

    def _skipping(self, wanted: Iterable[int | str], out: Sequence[Any] | None) -> list[Any]:
        """`out`, with False for each output that is not wanted."""
        targets: list[Any] = [False] * len(self.outputs)
        for key in [wanted] if isinstance(wanted, str) else wanted:
            found = [i for i, port in enumerate(self.outputs) if key in (i, port.name, port.alias)]
            if not found:
                names = ", ".join(repr(port.alias or port.name) for port in self.outputs)
                raise ArgumentError(f"there is no output {key!r}; the model gives {names}")
            targets[found[0]] = out[found[0]] if out else None
        return targets

    def _mismatch(self, problem: str) -> ArgumentError:
        names = ", ".join(repr(port.alias or port.name) for port in self.inputs)
        return ArgumentError(f"{problem}; the model takes {names or 'no inputs'}")

    def _order(self, by_position: Sequence[Any], by_name: Mapping[str, Any]) -> list[Any]:
        if len(by_position) > len(self.inputs):
            raise self._mismatch(f"{len(by_position)} inputs were given")
        values = [*by_position, *[None] * (len(self.inputs) - len(by_position))]
        for name, value in by_name.items():
            position = self._positions.get(name)
            if position is None:
                raise self._mismatch(f"there is no input {name!r}")
            if values[position] is not None:
                raise self._mismatch(f"input {name!r} was given twice")
            values[position] = value
        for port, value in zip(self.inputs, values, strict=True):
            if value is None:
                raise self._mismatch(f"input {port.alias or port.name!r} is missing")
        return values
