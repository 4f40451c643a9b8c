"""A TFLite file's own description of its tensors, which is what LiteRT's Interpreter reports.

The library reads the fields. Its networks cannot answer instead: they renumber subgraphs, open
every shape, expand sparse tensors and drop scales that mean nothing.
"""

from __future__ import annotations

import collections
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._source import Kept
from ._tensors import Array, storage_dtype

# By the schema's numbers. LiteRT gives integers of under 8 bits a byte each.
_TYPES = (
    *("float32", "float16", "int32", "uint8", "int64", "bytes", "bool", "int16", "complex64"),
    *("int8", "float64", "complex128", "uint64", "object", "object", "uint32", "uint16", "int8"),
    *("bfloat16", "int8", "uint8"),
)
_NAMES = _core.type_names()
_PACKED_BITS = {17: 4, 19: 2, 20: 4}


class _Fields(collections.defaultdict[str, list[Array]]):
    """Each field's values, for every table that has it."""

    def __init__(
        self, content: Any, subgraph: int = -1, tensor: int = -1, data: bool = False
    ) -> None:
        super().__init__(list)
        for raw in _core.tflite_fields(content, subgraph, tensor, data):
            if raw[-1] is not None:
                self[raw[0]].append(np.frombuffer(raw[-1], _NAMES[raw[1]]).copy())

    def take(self, name: str) -> Array:
        return self[name].pop(0)

    def number(self, name: str) -> int:
        return int(self.take(name)[0])

    def text(self, name: str) -> str:
        return self.take(name).tobytes().decode(errors="replace")


class SignatureDef(NamedTuple):
    """The tensor index for each name, in the names' order."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


def describe_model(kept: Kept) -> tuple[int, dict[str, SignatureDef]]:
    """The number of subgraphs, and the signatures."""
    f, signatures = _Fields(kept.content()), {}

    def indices(side: str) -> dict[str, int]:
        return dict(
            sorted((f.text("name"), f.number("tensor_index")) for _ in range(f.number(side)))
        )

    while f["signature_key"]:
        key, subgraph = f.text("signature_key"), f.number("subgraph_index")
        signatures[key] = SignatureDef(subgraph, indices("inputs"), indices("outputs"))
    return f.number("subgraphs"), signatures


class Subgraph:
    """What running a subgraph needs is read at once, and the rest when it is asked for."""

    def __init__(self, kept: Kept, index: int) -> None:
        self._kept, self._index = kept, index
        f = _Fields(content := kept.content(), index)
        self.tensor_count = f.number("tensors")
        self.inputs: list[int] = f.take("inputs").tolist()
        self.outputs: list[int] = f.take("outputs").tolist()
        self.variables = {int(i) for [i] in f["variable"]}
        self.ports = {i: self._details(content, i) for i in self.inputs + self.outputs}

    def details(self) -> list[dict[str, Any]]:
        content = self._kept.content()
        return [self._details(content, i) for i in range(self.tensor_count)]

    def constant(self, index: int) -> Array | None:
        """A sparse tensor gives the values that it stores, as a list."""
        f = _Fields(self._kept.content(), self._index, index, data=True)
        stored, code, shape = f.take("data"), f.number("type"), f.take("shape")
        if not stored.size:
            return None
        dtype = storage_dtype(_TYPES[code])
        if bits := _PACKED_BITS.get(code):
            shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            stored = (stored[:, None] << shifts).view(dtype).ravel() >> (8 - bits)
        values: Array = np.frombuffer(stored, dtype, stored.size // dtype.itemsize)
        return values if f["traversal_order"] else values[: shape.prod()].reshape(shape)

    def _flat_constant(self, index: int) -> Array:
        values = self.constant(index) if index >= 0 else None
        return np.empty(0, np.int32) if values is None else values.ravel()

    def _details(self, content: Any, index: int) -> dict[str, Any]:
        """`shape_signature` is empty where the file has none."""
        f = _Fields(content, self._index, index)
        scales, block = f.take("scale"), 0
        zero_points = np.resize(f.take("zero_point").astype(np.int32), scales.size)
        legacy = (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0)
        if f["block_size"]:
            block = f.number("block_size")
            scales, zero_points = (
                self._flat_constant(f.number(n)) for n in ("scales", "zero_points")
            )
        return {
            "name": f.text("name"),
            "index": index,
            "shape": f.take("shape"),
            "shape_signature": f.take("shape_signature"),
            "dtype": storage_dtype(_TYPES[f.number("type")]).type,
            "quantization": legacy,
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zero_points,
                "quantized_dimension": f.number("quantized_dimension") if scales.size else 0,
                "block_size": block,
            },
            "sparsity_parameters": _sparsity(f) if f["traversal_order"] else {},
        }


def check_strict_resize(name: str, allowed: list[int], shape: tuple[int, ...]) -> None:
    same_rank = len(allowed) == len(shape)
    if not same_rank or any(a not in (-1, d) for a, d in zip(allowed, shape, strict=True)):
        raise RuntimeError(
            f"input '{name}' has the shape signature {allowed}, and a strict resize changes"
            f" only dimensions of -1, so {list(shape)} is refused"
        )


def _sparsity(f: _Fields) -> dict[str, Any]:
    levels = []
    while f["format"]:
        listed = {
            name: f.take(name).astype(np.int32) for name in ("array_segments", "array_indices")
        }
        dense = {"format": 0, "dense_size": f.number("dense_size")}
        levels.append({"format": 1, **listed} if f.number("format") else dense)
    return {name: f.take(name) for name in ("traversal_order", "block_map")} | {
        "dim_metadata": levels
    }
