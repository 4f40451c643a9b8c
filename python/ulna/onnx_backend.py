"""Ulna behind the `onnx.backend` interface. This module needs the onnx package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._errors import UnsupportedError
from ._model import Model, load
from ._ports import Port
from ._tensors import Array, pack_int4, unpack_int4

_FOUR_BIT = {"int4": onnx.TensorProto.INT4, "uint4": onnx.TensorProto.UINT4}


def _packed(array: Any) -> Any:
    """The onnx package gives a 4-bit element a byte, and Ulna packs two into one."""
    is_four_bit = isinstance(array, np.ndarray) and array.dtype.name in _FOUR_BIT
    return pack_int4(array.astype(np.int8)) if is_four_bit else array


def _unpacked(port: Port, array: Array) -> Array:
    if port.type not in _FOUR_BIT:
        return array
    shape = [size for size in port.shape or () if size is not None]
    if port.shape is None or len(shape) != len(port.shape):
        raise UnsupportedError(f"the 4-bit output '{port.name}' needs a fixed shape")
    values = unpack_int4(array, shape, port.type == "int4")
    return values.astype(onnx.helper.tensor_dtype_to_np_dtype(_FOUR_BIT[port.type]))


class Prepared(base.BackendRep):
    """A loaded model."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list of arrays, a mapping from names to arrays, or one array."""
        if isinstance(inputs, Mapping):
            inputs = [inputs[port.name] for port in self.model.inputs]
        elif not isinstance(inputs, list | tuple):
            inputs = [inputs]
        outputs = self.model.run(*map(_packed, inputs))
        return tuple(map(_unpacked, self.model.outputs, outputs))


class Backend(base.Backend):
    """Keyword arguments go to `ulna.load`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        if not cls.supports_device(device):
            raise ValueError(f"the device must be 'CPU', not {device!r}")
        return Prepared(load(model.SerializeToString(), **kwargs))
