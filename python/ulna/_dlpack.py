"""Other libraries' tensors as arrays, and back, with no copy.

NumPy speaks DLPack for every type but bfloat16, which therefore passes through it as uint16.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _core
from ._tensors import Array, storage_dtype

_UINT, _BFLOAT = 1, 4  # DLPack's type codes


class _Retyped:
    """Offers a tensor over DLPack, with another code for its 16-bit elements."""

    def __init__(self, tensor: Any, old: int, new: int) -> None:
        self._tensor, self._codes, self.changed = tensor, (old, new), False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        self.changed = _core.dlpack_retype(capsule, *self._codes)
        return capsule

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()


def view_of(value: Any, expected: str | None) -> Array:
    """The memory of anything that has `__dlpack__`, `__array__` or a buffer."""
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        if expected == "bfloat16":
            source = _Retyped(value, _BFLOAT, _UINT)
            array = np.from_dlpack(source)
            return array.view(storage_dtype("bfloat16")) if source.changed else array
        # Where there are both, `__array__` is quicker, and may fetch from another device.
        if not hasattr(value, "__array__"):
            return np.from_dlpack(value)
    return np.asarray(value)


def as_dlpack(array: Array) -> Any:
    """An array in a form that any `from_dlpack` takes. Only one of bfloat16 needs this."""
    if array.dtype.name != "bfloat16":
        return array
    return _Retyped(array.view(np.uint16), _UINT, _BFLOAT)
