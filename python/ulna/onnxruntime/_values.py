"""Values that stay in the caller's memory, and their binding to a session's inputs and outputs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._tensors import Array

# By their numbers in ONNX's TensorProto.
_ELEMENT_TYPES = {
    **dict(enumerate(["float32", "uint8", "int8", "uint16", "int16", "int32", "int64"], 1)),
    **dict(enumerate(["bool", "float16", "float64", "uint32", "uint64", "complex64"], 9)),
}


def type_text(name: str) -> str:
    """ONNX's spelling of a tensor of this type."""
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"


def _dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    return np.dtype(_ELEMENT_TYPES[element_type] if isinstance(element_type, int) else element_type)


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise RuntimeError(f"values live in the CPU's memory, and not on {device_type!r}")


def _array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> Array:
    dtype = _dtype(element_type)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """A tensor. It shares its memory with the array that it was made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _require_cpu(device_type)
        return OrtValue(np.asarray(numpy_obj, order="C"))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy or None)

    def update_inplace(self, data: Array) -> None:
        if data.size != self._array.size or data.dtype != self._array.dtype:
            raise RuntimeError(f"the value is {self._array.dtype} {self._array.shape}")
        self._array[...] = data.reshape(self._array.shape)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_text(self._array.dtype.name)

    def element_type(self) -> int:
        return next(key for key, name in _ELEMENT_TYPES.items() if name == self._array.dtype.name)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True


class IOBinding:
    """The arrays that `run_with_iobinding` reads and writes."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Array] = {}
        self._targets: dict[str, Array | None] = {}  # None where a run makes the array
        self._results: list[Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_cpu(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise ValueError("an output in the caller's memory needs an element type and a shape")
        else:
            self._targets[name] = _array_at(buffer_ptr, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._results))

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [array.copy() for array in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """The CPU's memory needs nothing."""

    synchronize_outputs = synchronize_inputs

    def _shared_targets(self) -> dict[str, Array | None]:
        """An output over an input becomes that input's own array, to be updated in place."""
        inputs = {(x.ctypes.data, x.shape, x.dtype): x for x in self._inputs.values()}
        return {
            name: None if y is None else inputs.get((y.ctypes.data, y.shape, y.dtype), y)
            for name, y in self._targets.items()
        }
