"""A TFLite file's own description of its tensors, which is what LiteRT's Interpreter reports.

The library has checked the file. Its networks cannot answer instead: they renumber subgraphs, open
every shape, expand sparse tensors and drop scales that mean nothing.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from ._source import Kept
from ._tensors import Array, storage_dtype

# By the schema's numbers. LiteRT gives integers of under 8 bits a byte each.
_TYPES = (
    *("float32", "float16", "int32", "uint8", "int64", "bytes", "bool", "int16", "complex64"),
    *("int8", "float64", "complex128", "uint64", "object", "object", "uint32", "uint16", "int8"),
    *("bfloat16", "int8", "uint8"),
)
_PACKED_BITS = {17: 4, 19: 2, 20: 4}
_BLOCKWISE = 2

_FIELDS = {
    "Model": "version codes subgraphs description buffers _ metadata signatures",
    "Subgraph": "tensors inputs outputs",
    "Tensor": "shape type buffer name quantization is_variable sparsity shape_signature",
    "Buffer": "data offset size",
    "Quantization": "min max scales zero_points details_tag details axis",
    "Blocks": "scales zero_points size",
    "Sparsity": "traversal_order block_map levels",
    "Level": "format dense_size segments_tag segments indices_tag indices",
    "List": "values",
    "Signature": "inputs outputs key _ subgraph",
    "Alias": "name tensor",
}
_SLOTS = {kind: {name: i for i, name in enumerate(f.split())} for kind, f in _FIELDS.items()}


class _Table(NamedTuple):
    """A FlatBuffers table. At position 0 it is one that the file leaves out, with no fields."""

    content: Any
    kind: str
    position: int

    def _read(self, format: str, position: int) -> int:
        value: int = struct.unpack_from(format, self.content, position)[0]
        return value

    def _field(self, name: str) -> int:
        if not self.position:
            return 0
        vtable = self.position - self._read("<i", self.position)
        entry = 4 + 2 * _SLOTS[self.kind][name]
        offset = self._read("<H", vtable + entry) if entry < self._read("<H", vtable) else 0
        return offset and self.position + offset

    def _follow(self, position: int) -> int:
        return position and position + self._read("<I", position)

    def _vector(self, name: str) -> tuple[int, int]:
        start = self._follow(self._field(name))
        return (start + 4, self._read("<I", start)) if start else (0, 0)

    def number(self, name: str, format: str = "<i") -> int:
        position = self._field(name)
        return position and self._read(format, position)

    def array(self, name: str, dtype: str = "<i4") -> Array:
        start, count = self._vector(name)
        return np.frombuffer(self.content, dtype, count, start).copy()

    def text(self, name: str) -> str:
        return self.array(name, "u1").tobytes().decode(errors="replace")

    def child(self, name: str, kind: str) -> _Table:
        return _Table(self.content, kind, self._follow(self._field(name)))

    def length(self, name: str) -> int:
        return self._vector(name)[1]

    def item(self, name: str, kind: str, index: int) -> _Table:
        start, count = self._vector(name)
        return _Table(self.content, kind, self._follow(start + 4 * index) if index < count else 0)

    def items(self, name: str, kind: str) -> list[_Table]:
        start, count = self._vector(name)
        return [_Table(self.content, kind, self._follow(start + 4 * i)) for i in range(count)]


class SignatureDef(NamedTuple):
    """The tensor index for each name, in the names' order."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class Subgraph:
    """What running a subgraph needs is read at once, and the rest when it is asked for."""

    def __init__(self, kept: Kept, index: int) -> None:
        self._kept, self._index = kept, index
        model, table = self._open()
        self.tensor_count = table.length("tensors")
        self.inputs: list[int] = table.array("inputs").tolist()
        self.outputs: list[int] = table.array("outputs").tolist()
        self.variables = {
            i
            for i, t in enumerate(table.items("tensors", "Tensor"))
            if t.number("is_variable", "B")
        }
        self.ports = {i: _details(model, table, i) for i in self.inputs + self.outputs}

    def _open(self) -> tuple[_Table, _Table]:
        model = _root(self._kept)
        return model, model.item("subgraphs", "Subgraph", self._index)

    def details(self) -> list[dict[str, Any]]:
        model, table = self._open()
        return [_details(model, table, i) for i in range(self.tensor_count)]

    def constant(self, index: int) -> Array | None:
        model, table = self._open()
        return _constant(model, table.item("tensors", "Tensor", index))


def _root(kept: Kept) -> _Table:
    content = kept.content()
    return _Table(content, "Model", int.from_bytes(content[:4], "little"))


def is_tflite(kept: Kept) -> bool:
    return kept.content()[4:8] == b"TFL3"


def subgraph_count(kept: Kept) -> int:
    return _root(kept).length("subgraphs")


def signatures(kept: Kept) -> dict[str, SignatureDef]:
    def indices(signature: _Table, side: str) -> dict[str, int]:
        aliases = signature.items(side, "Alias")
        return dict(sorted((alias.text("name"), alias.number("tensor")) for alias in aliases))

    return {
        s.text("key"): SignatureDef(
            s.number("subgraph"), indices(s, "inputs"), indices(s, "outputs")
        )
        for s in _root(kept).items("signatures", "Signature")
    }


def _constant(model: _Table, tensor: _Table) -> Array | None:
    """A sparse tensor gives the values that it stores, as a list."""
    buffer = model.item("buffers", "Buffer", tensor.number("buffer"))
    stored, offset = buffer.array("data", "u1"), buffer.number("offset", "<Q")
    if offset > 1:
        stored = np.frombuffer(model.content, "u1", buffer.number("size", "<Q"), offset).copy()
    if not stored.size:
        return None
    code, shape = tensor.number("type", "B"), tensor.array("shape")
    dtype = storage_dtype(_TYPES[code])
    if bits := _PACKED_BITS.get(code):
        shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        stored = (stored[:, None] << shifts).view(dtype).ravel() >> (8 - bits)
    values: Array = np.frombuffer(stored, dtype, stored.size // dtype.itemsize)
    is_sparse = tensor.child("sparsity", "Sparsity").position
    return values if is_sparse else values[: shape.prod()].reshape(shape)


def _details(model: _Table, subgraph: _Table, index: int) -> dict[str, Any]:
    """`shape_signature` is empty where the file has none."""
    tensor = subgraph.item("tensors", "Tensor", index)
    q = tensor.child("quantization", "Quantization")
    scales, block = q.array("scales", "<f4"), 0
    zero_points = np.resize(q.array("zero_points", "<i8").astype(np.int32), scales.size)
    legacy = (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0)
    if q.number("details_tag", "B") == _BLOCKWISE:
        blocks = q.child("details", "Blocks")
        block = blocks.number("size")
        scales = _flat_constant(model, subgraph, blocks.number("scales"))
        zero_points = _flat_constant(model, subgraph, blocks.number("zero_points"))
    return {
        "name": tensor.text("name"),
        "index": index,
        "shape": tensor.array("shape"),
        "shape_signature": tensor.array("shape_signature"),
        "dtype": storage_dtype(_TYPES[tensor.number("type", "B")]).type,
        "quantization": legacy,
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": q.number("axis") if scales.size else 0,
            "block_size": block,
        },
        "sparsity_parameters": _sparsity(tensor.child("sparsity", "Sparsity")),
    }


def _flat_constant(model: _Table, subgraph: _Table, index: int) -> Array:
    values = _constant(model, subgraph.item("tensors", "Tensor", index)) if index >= 0 else None
    return np.empty(0, np.int32) if values is None else values.ravel()


def _sparsity(table: _Table) -> dict[str, Any]:
    def numbers(level: _Table, name: str) -> Array:
        dtype = {2: "<u2", 3: "u1"}.get(level.number(f"{name}_tag", "B"), "<i4")
        return level.child(name, "List").array("values", dtype).astype(np.int32)

    def describe(level: _Table) -> dict[str, Any]:
        if not level.number("format", "B"):
            return {"format": 0, "dense_size": level.number("dense_size")}
        return {"format": 1} | {f"array_{n}": numbers(level, n) for n in ("segments", "indices")}

    if not table.position:
        return {}
    return {
        "traversal_order": table.array("traversal_order"),
        "block_map": table.array("block_map"),
        "dim_metadata": list(map(describe, table.items("levels", "Level"))),
    }
