"""Element types, quantisation and descriptions of tensors."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _core
from ._errors import ArgumentError

if TYPE_CHECKING:
    from ._core import RawTensor

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = Sequence[int | None]

_TYPE_NAMES = _core.type_names()
PACKED_RANGES = {"int4": (-8, 7), "uint4": (0, 15)}


def type_name(dtype: DTypeLike) -> str:
    """Ulna's name for a NumPy type or for anything that names one."""
    name = dtype if isinstance(dtype, str) and dtype in _TYPE_NAMES else np.dtype(dtype).name
    if name not in _TYPE_NAMES:
        raise ArgumentError(f"the type {name} is not one of {', '.join(_TYPE_NAMES[1:])}")
    return name


@functools.cache
def storage_dtype(name: str) -> np.dtype[Any]:
    """The type of arrays that hold such elements: packed bytes for 4-bit integers, and for bfloat16
    the bits if ml_dtypes is not installed."""
    if name in PACKED_RANGES:
        return np.dtype(np.uint8)
    if name != "bfloat16":
        return np.dtype(name)
    try:
        bfloat16: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        return np.dtype(np.uint16)
    return bfloat16


def pack_int4(values: ArrayLike) -> NDArray[np.uint8]:
    """Packs 4-bit integers two to a byte, the first in the low bits."""
    nibbles = np.asarray(values).astype(np.int8).view(np.uint8).ravel() & np.uint8(15)
    packed: NDArray[np.uint8] = nibbles[0::2].copy()
    packed[: nibbles.size // 2] |= nibbles[1::2] << 4
    return packed


def unpack_int4(packed: ArrayLike, shape: Sequence[int], signed: bool = True) -> Array:
    """The inverse of `pack_int4`, as int8 or uint8."""
    pairs = np.asarray(packed, np.uint8).ravel()
    high_bits = np.stack([pairs << 4, pairs], axis=1).view(np.int8 if signed else np.uint8)
    return (high_bits >> 4).ravel()[: math.prod(shape)].reshape(shape)


@dataclass(frozen=True, init=False, eq=False)
class Quantization:
    """An integer q stands for (q - zero_point) * scale.

    There is one scale for the tensor, one for each index along `axis`, or one for each `block`
    neighbours along `axis`. Wherever one is taken, a tuple of these arguments will do.
    """

    scales: NDArray[np.float32]
    zero_points: NDArray[np.int32]
    axis: int
    block: int

    def __init__(
        self, scales: ArrayLike, zero_points: ArrayLike = 0, axis: int = 0, block: int = 0
    ) -> None:
        flat = np.array(scales, np.float32).ravel()
        zeros = np.array(zero_points, np.int32).ravel()
        if zeros.size not in (1, flat.size):
            raise ArgumentError(f"there are {flat.size} scales and {zeros.size} zero points")
        vars(self).update(
            scales=flat, zero_points=np.resize(zeros, flat.size), axis=axis, block=block
        )

    @property
    def scale(self) -> float:
        """The only scale."""
        return self.scales.item()

    @property
    def zero_point(self) -> int:
        """The only zero point."""
        return self.zero_points.item()

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Quantization)
            and np.array_equal(self.scales, other.scales)
            and np.array_equal(self.zero_points, other.zero_points)
            and (self.scales.size == 1 or (self.axis, self.block) == (other.axis, other.block))
        )

    def quantize(self, values: ArrayLike, dtype: DTypeLike) -> Array:
        """Real values as integers, rounded and clamped as Ulna does. 4-bit ones are not packed."""
        real, name = np.asarray(values, np.float32), type_name(dtype)
        low, high = PACKED_RANGES.get(name) or (np.iinfo(name).min, np.iinfo(name).max)
        steps = np.nan_to_num(np.rint(real / self._spread(self.scales, real.shape)))
        stored = steps.astype(np.float64) + self._spread(self.zero_points, real.shape)
        return np.asarray(np.clip(stored, low, high), np.int8 if name in PACKED_RANGES else name)

    def dequantize(self, values: ArrayLike) -> NDArray[np.float32]:
        """The real values that these integers stand for."""
        stored = np.asarray(values, np.int64)
        steps = np.asarray(stored - self._spread(self.zero_points, stored.shape), np.float32)
        return np.asarray(steps * self._spread(self.scales, stored.shape), np.float32)

    def _spread(self, table: Array, shape: tuple[int, ...]) -> Array:
        """Scales or zero points in a form that broadcasts to `shape`."""
        if table.size == 1:
            return table.reshape(())
        dims = list(shape) if self.block else [1] * len(shape)
        dims[self.axis] = -1
        blocks = np.arange(shape[self.axis]) // (self.block or 1)
        return table.reshape(dims).take(blocks, self.axis)


QuantizationLike: TypeAlias = Quantization | tuple[Any, ...] | None


@dataclass(frozen=True, init=False)
class Spec:
    """Describes a tensor. None stands for an open dimension or rank, or for a type that is left to
    the layer that makes it."""

    type: str | None
    shape: tuple[int | None, ...] | None
    quantization: Quantization | None
    name: str

    def __init__(
        self,
        dtype: DTypeLike | None = None,
        shape: Shape | None = None,
        quantization: QuantizationLike = None,
        name: str = "",
    ) -> None:
        if isinstance(quantization, tuple):
            quantization = Quantization(*quantization)
        vars(self).update(
            type=None if dtype is None else type_name(dtype),
            shape=None if shape is None else tuple(None if d == -1 else d for d in shape),
            quantization=quantization,
            name=name,
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of this tensor's arrays."""
        return storage_dtype(self.type or "float32")

    def quantize(self, values: ArrayLike) -> Array:
        """Real values as an array for this tensor, quantised or not."""
        if self.quantization and self.type:
            values = self.quantization.quantize(values, self.type)
        return self._store(values)

    def dequantize(self, array: ArrayLike) -> NDArray[np.float32]:
        """The real values in an array for this tensor, quantised or not."""
        if self.type in PACKED_RANGES:
            array = unpack_int4(array, [d or 0 for d in self.shape or ()], self.type == "int4")
        elif self.type == "bfloat16":
            array = (np.asarray(array).view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        if self.quantization:
            return self.quantization.dequantize(array)
        return np.asarray(array, np.float32)

    def _store(self, values: ArrayLike) -> Array:
        """Stored values in the form that the library reads."""
        if self.type in PACKED_RANGES:
            return pack_int4(values)
        if self.type == "bfloat16" and self.dtype == np.uint16:
            raise ArgumentError("converting to bfloat16 needs the ml_dtypes package")
        return np.asarray(values, self.dtype, order="C")

    def _load(self, raw: RawTensor) -> Self:
        name, code, shape, scales, zero_points, axis, block, _ = raw
        quantization = None
        if scales:
            zeros = np.frombuffer(zero_points, np.int32) if zero_points else 0
            quantization = Quantization(np.frombuffer(scales, np.float32), zeros, axis, block)
        Spec.__init__(self, _TYPE_NAMES[code] if code else None, shape, quantization, name)
        return self

    def _raw(self, data: Array | bytes | None = None) -> RawTensor:
        code = _TYPE_NAMES.index(self.type) if self.type else 0
        shape = None if self.shape is None else tuple(-1 if d is None else d for d in self.shape)
        q = self.quantization
        if q is None:
            return self.name, code, shape, None, None, 0, 0, data
        axis = q.axis + len(shape) if q.axis < 0 and shape else q.axis
        zero_points = q.zero_points if q.zero_points.any() else None
        return self.name, code, shape, q.scales, zero_points, axis, q.block, data

    def _raw_with(self, values: ArrayLike) -> RawTensor:
        return self._raw(self._store(values).reshape(-1).view(np.uint8))


@dataclass(frozen=True, init=False, eq=False)
class Value(Spec):
    """A tensor with a read-only copy of its stored values, or None where they are not known."""

    data: Array | None

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, raw: RawTensor) -> None:
        self._load(raw)
        data = None if raw[-1] is None else np.frombuffer(raw[-1], self.dtype)
        if data is not None and self.type not in PACKED_RANGES:
            data = data.reshape(raw[2] or ())
        vars(self).update(data=data)
