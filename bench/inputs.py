"""Seeded inputs for real models."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .engines import Job, OnnxRuntime


class Port(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: Sequence[int | None]


def random_array(
    rng: np.random.Generator,
    shape: Sequence[int],
    dtype: DTypeLike = "float32",
    bounds: Sequence[Any] | None = None,
) -> NDArray[Any]:
    """Uniform values within `bounds`: by default [-1, 1], an 8- or 16-bit type's whole range, and
    0 to 9 for wider integers."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        info = np.iinfo(dtype.name)
        low, high = bounds or ((info.min, info.max) if dtype.itemsize <= 2 else (0, 9))
        return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
    low, high = bounds or (-1, 1)
    values: Any = rng.uniform(low, high, shape)
    if dtype.kind == "c":
        values = values + 1j * rng.uniform(low, high, shape)
    return np.asarray(values).astype(dtype)


def model_inputs(path: Path, ports: Sequence[Any], seed: int = 0) -> list[NDArray[Any]]:
    """Seeded arrays for ports with a name, dtype and shape.

    An inputs.json beside the model may give, by file name and then by an input's name or position,
    its "shape", a "range" or a "value". Other open sizes are 1.
    """
    listing = Path(path).with_name("inputs.json")
    notes = json.loads(listing.read_text()).get(Path(path).name, {}) if listing.exists() else {}
    rng = np.random.default_rng(seed)
    arrays = []
    for position, port in enumerate(ports):
        note = notes.get(port.name) or notes.get(str(position), {})
        shape = note.get("shape", [1 if size is None else size for size in port.shape or ()])
        if "value" in note:
            value = np.array(note["value"], port.dtype)
            arrays.append(value.reshape(shape) if value.size == np.prod(shape) else value)
        else:
            arrays.append(random_array(rng, shape, port.dtype, note.get("range")))
    return arrays


def read_ports(path: Path) -> tuple[list[Port], list[str]]:
    """A model's inputs and the names of its outputs, as its oracle reads them."""
    if path.suffix == ".onnx":
        session = OnnxRuntime(Job(path)).session
        inputs = [
            Port(
                port.name,
                np.dtype(port.type.replace("float)", "float32)").removeprefix("tensor(")[:-1]),
                [size if isinstance(size, int) else None for size in port.shape],
            )
            for port in session.get_inputs()
        ]
        return inputs, [port.name for port in session.get_outputs()]

    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    inputs = [
        Port(each["name"], np.dtype(each["dtype"]), each["shape"].tolist())
        for each in interpreter.get_input_details()
    ]
    return inputs, [each["name"] for each in interpreter.get_output_details()]
