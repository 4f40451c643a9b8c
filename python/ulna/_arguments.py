"""What callers give the network builder, in the forms that the extension takes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._errors import ArgumentError
from ._table import LayerType, Operand, Parameter
from ._tensors import QuantizationLike, Spec

if TYPE_CHECKING:
    from ._core import RawTensor

# Operands that hold positions or truth values, whatever type the layer computes in.
_SELECTORS = frozenset({"indices", "ids", "lengths", "starts", "positions", "condition"})


def holds_data(operand: Operand) -> bool:
    return not (operand.sizing or operand.repeated or operand.name in _SELECTORS)


def raw_constant(
    values: ArrayLike,
    dtype: DTypeLike | None,
    quantization: QuantizationLike,
    name: str,
    shape: Sequence[int] | None,
) -> RawTensor:
    if isinstance(values, bytes):
        return Spec(dtype or "uint8", shape, quantization, name)._raw(values)
    array = np.asarray(values)
    if dtype is None:
        dtype = array.dtype
        if not isinstance(values, np.ndarray | np.generic):
            usual = {"f": "float32", "c": "complex64"}.get(array.dtype.kind, dtype)
            dtype = usual if array.size else "int64"
    spec = Spec(dtype, array.shape if shape is None else shape, quantization, name)
    return spec._raw_with(array)


def order_operands(row: LayerType, operands: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    """Takes the named operands out of `keywords`, and spreads a list for a repeated operand."""
    values = list(operands)
    for position, operand in enumerate(row.inputs):
        if operand.name in keywords:
            if position < len(operands):
                raise ArgumentError(f"{row.name} was given {operand.name!r} twice")
            values += [None] * (position - len(values)) + [keywords.pop(operand.name)]
    if len(values) > len(row.inputs) and not (row.inputs and row.inputs[-1].repeated):
        raise ArgumentError(f"{row.name} takes at most {len(row.inputs)} operands")
    if values and len(values) == len(row.inputs) and row.inputs[-1].repeated:
        last = values.pop()
        values += last if isinstance(last, list | tuple) else [last]
    return values


def usual_output_count(row: LayerType, operands: list[Any], keywords: dict[str, Any]) -> int:
    body: Any = keywords.get("then_body", keywords.get("body"))
    if hasattr(body, "outputs") and row.outputs:
        return len(body.outputs)
    if (
        row.name == "Split"
        and len(operands) == 2
        and isinstance(operands[1], Sequence | np.ndarray)
    ):
        return len(operands[1])
    return sum(not operand.optional for operand in row.outputs)


def raw_parameter(row: LayerType, key: str, value: Any) -> Any:
    """The value in the type of the parameter's default, from which the extension tells its kind."""
    default = row.parameters.get(key, Parameter(False, ())).default
    try:
        match default:
            case bool():
                return bool(value)
            case int():
                return operator.index(value)
            case float():
                return float(value)
            case tuple():
                each = value if np.ndim(value) else [value] * len(default)
                return tuple(map(operator.index, each))
            case bytes():
                return value.encode() if isinstance(value, str) else bytes(memoryview(value))
            case str():
                return str(value)
            case _:
                return value._handle
    except (TypeError, ValueError, AttributeError) as error:
        raise ArgumentError(f"{row.name} parameter {key!r} cannot be {value!r}") from error
