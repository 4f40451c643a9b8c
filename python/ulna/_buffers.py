"""The Interpreter's tensors for one subgraph: their shapes, and the arrays that runs use."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _core
from ._dlpack import view_of
from ._errors import Error
from ._model import Arranged, Model
from ._ports import Port
from ._tensors import PACKED_RANGES, Array, pack_int4, unpack_int4
from ._tflite import Subgraph, check_strict_resize

_ALIGNMENT = 64


class Buffers:
    """`signature` is the model's that runs the subgraph, or None if only operators call it.
    `inner` are the tensors that the model gives after the subgraph's own outputs."""

    def __init__(
        self, file: Subgraph, model: Model, signature: int | None, inner: Sequence[int] = ()
    ) -> None:
        self.file, self._model, self._signature = file, model, signature or 0
        self._outputs = [*file.outputs, *inner]
        self._ports: dict[int, Port] = {}
        if signature is not None:
            declared = model.signatures[signature]
            indices, ports = file.inputs + self._outputs, declared.inputs + declared.outputs
            self._ports = dict(zip(indices, ports, strict=True))
        self._shapes = {i: tuple(file.ports[i]["shape"].tolist()) for i in file.inputs}
        # Each array has a base of its own, which holds its memory. Those of 4-bit types are apart.
        self.arrays: dict[int, Array] = {}
        self._packed: dict[int, Array] = {}
        self.copiers: dict[int, Callable[[], Any]] = {}  # for each of `arrays`
        self._call: Arranged | None = None
        self._open: list[int] = []  # positions of the outputs whose shapes depend on data

    def describe(self, details: dict[str, Any]) -> dict[str, Any]:
        """The file's details of a tensor, with the shape that it has now."""
        details = copy.deepcopy(details)
        details["shape"] = np.array(self._shapes.get(details["index"], details["shape"]), np.int32)
        if not details["shape_signature"].size:
            details["shape_signature"] = details["shape"].copy()
        return details

    # ---- Shapes ----

    def resize(self, index: int, shape: tuple[int, ...], strict: bool = False) -> None:
        if index not in self.file.inputs:
            raise RuntimeError(f"tensor {index} is not an input; the inputs are {self.file.inputs}")
        if strict:
            allowed = self.describe(self.file.ports[index])["shape_signature"].tolist()
            check_strict_resize(self.file.ports[index]["name"], allowed, shape)
        if shape != self._shapes[index]:
            if min(shape, default=0) < 0:
                raise RuntimeError(f"input {index} cannot have the shape {list(shape)}")
            self._shapes[index], self._call = shape, None
            self._hold(index, None)

    def allocate(self) -> None:
        """As in LiteRT, only the first call and those after a resize do anything."""
        if self._call:
            return
        for index in self.file.inputs:
            if index not in self._store(index):
                self._hold(index, self._zeros(index, self._shapes[index]))
        inputs = tuple(self._store(index)[index] for index in self.file.inputs)
        self.reset()
        try:
            shapes = self._model._output_shapes(self._signature, inputs)
        except Error as error:
            raise RuntimeError(str(error)) from error
        targets: list[Array | None] = []
        for index, shape in zip(self._outputs, shapes, strict=True):
            targets.append(None if shape is None else self._zeros(index, shape))
            self._show_output(index, targets[-1], shape)
        self._open = [position for position, shape in enumerate(shapes) if shape is None]
        self._call = self._signature, inputs, tuple(targets)

    def _store(self, index: int) -> dict[int, Array]:
        return self._packed if self._ports[index].type in PACKED_RANGES else self.arrays

    def _zeros(self, index: int, shape: tuple[int, ...]) -> Array:
        if self._store(index) is self._packed:
            shape = ((math.prod(shape) + 1) // 2,)
        dtype = self._ports[index].dtype
        memory = np.zeros(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)

    def _hold(self, index: int, array: Array | None) -> None:
        self._store(index).pop(index, None)
        self.copiers.pop(index, None)
        if array is not None:
            self._store(index)[index] = array
        if array is not None and index in self.arrays:
            self.copiers[index] = array.copy if array.ndim else lambda: array[()]

    def _show_output(self, index: int, array: Array | None, shape: tuple[int, ...] | None) -> None:
        if index not in self.file.inputs:
            self._hold(index, array)
            if shape is not None:
                self._shapes[index] = shape

    # ---- Running ----

    def invoke(self) -> None:
        if not self._call:
            raise RuntimeError("the model is not ready to invoke; call allocate_tensors() first")
        try:
            if self._open:
                self._show_open_outputs(self._model._run(self._call))
            else:
                self._model._repeat(self._call)
        except Error as error:
            raise RuntimeError(str(error)) from error

    def _show_open_outputs(self, outputs: list[Array]) -> None:
        for position in self._open:
            array = outputs[position]
            self._show_output(self._outputs[position], array.view(), array.shape)

    def reset(self) -> None:
        """LiteRT resets variable tensors, and leaves the variables that operators name."""
        if self.file.variables:
            self._model.reset()

    # ---- Values ----

    def get(self, index: int) -> Array:
        """The tensor's own array if it has one, or else a copy of its values."""
        index = self._checked(index)
        if index in self.arrays:
            return self.arrays[index]
        if index in self._packed:
            signed = self._ports[index].type == "int4"
            return unpack_int4(self._packed[index], self._shapes[index], signed)
        constant = None if index in self._ports else self.file.constant(index)
        if constant is None or index in self.file.variables:
            raise self._unavailable(index)
        return constant

    def set(self, index: int, value: Any) -> None:
        if _core.copy_into(self.arrays, index, value):
            return
        index = self._checked(index)
        if index not in self.arrays and index not in self._packed:
            raise self._unavailable(index)
        held, port = self.get(index), self._ports[index]
        array = view_of(value, port.type)
        if held.dtype not in (array.dtype, array.dtype.newbyteorder()) or array.shape != held.shape:
            raise ValueError(
                f"tensor {index} ('{port.name}') is {held.dtype} {list(held.shape)},"
                f" and was given {array.dtype} {list(array.shape)}"
            )
        self._store(index)[index][...] = pack_int4(array) if index in self._packed else array

    def _checked(self, index: int) -> int:
        index = operator.index(index)
        if not 0 <= index < self.file.tensor_count:
            raise ValueError(f"there is no tensor {index}; there are {self.file.tensor_count}")
        return index

    def _unavailable(self, index: int) -> ValueError:
        if index in self._ports:
            why = (
                f"has no memory yet; call {'invoke' if self._call else 'allocate_tensors'}() first"
            )
        elif index in self.file.variables:
            why = "is a variable, which can only be reset"
        elif self.file.constant(index) is not None:
            why = "is a constant, which cannot be set"
        else:
            why = "is not kept; experimental_preserve_all_tensors keeps those of subgraph 0"
        return ValueError(f"tensor {index} {why}")
