"""The library's layer table, which drives the network builder."""

from __future__ import annotations

import functools
import keyword
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from . import _core


class Operand(NamedTuple):
    """An input or output of a layer type. The values of a `sizing` one decide an output's shape."""

    name: str
    optional: bool
    repeated: bool
    sizing: bool


class Parameter(NamedTuple):
    """A parameter has its default's type. That is None for a body, and bytes for text."""

    default: Any
    choices: tuple[str, ...]


class LayerType(NamedTuple):
    """A row of the layer table. A `spatial` layer also takes `channels_first=True`."""

    name: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    parameters: Mapping[str, Parameter]
    spatial: bool

    @property
    def method(self) -> str:
        """The name of the `Network` method that adds one."""
        return _identifier(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.name).lower())


def _identifier(name: str) -> str:
    return name + "_" if keyword.iskeyword(name) else name


@functools.cache
def layer_types() -> Mapping[str, LayerType]:
    """Every layer type, by name."""
    return MappingProxyType(
        {
            name: LayerType(
                name,
                tuple(Operand(*operand) for operand in inputs),
                tuple(Operand(*operand) for operand in outputs),
                {key: Parameter(default, tuple(choices)) for key, default, choices in parameters},
                spatial,
            )
            for name, inputs, outputs, parameters, spatial in _core.layer_types()
        }
    )


@functools.cache
def builder_methods() -> Mapping[str, tuple[str, dict[str, Any]]]:
    """For each method of the builder, the layer type that it adds and the parameters it sets."""
    types = layer_types()
    operations = {
        _identifier(op): (name, {"op": op})
        for name in ("Unary", "Binary")
        for op in types[name].parameters["op"].choices
    }
    return operations | {row.method: (name, {}) for name, row in types.items()}
