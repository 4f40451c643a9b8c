"""The Flex operators. LiteRT's Python package has none, so NumPy judges."""

import math

import numpy as np
from flatbuffers import flexbuffers

from tflite_writer import fed, result

from .draw import maker

# With the range of the input.
UNARY = {
    **{name: (getattr(np, name.lower()), -4, 4) for name in ["Abs", "Ceil", "Cos", "Cosh", "Exp"]},
    **{name: (getattr(np, name.lower()), -4, 4) for name in ["Floor", "Round", "Rint", "Sign"]},
    **{name: (getattr(np, name.lower()), -4, 4) for name in ["Sin", "Sinh", "Square", "Tanh"]},
    **{name: (getattr(np, name.lower()), -4, 4) for name in ["IsInf", "IsNan"]},
    **{
        name: (getattr(np, name.lower()), 0.1, 1.4) for name in ["Log", "Reciprocal", "Sqrt", "Tan"]
    },
    **{f"A{name}": (getattr(np, f"arc{name}"), -0.9, 0.9) for name in ["cos", "sin", "sinh"]},
    **{f"A{name}": (getattr(np, f"arc{name}"), -0.9, 0.9) for name in ["tan", "tanh"]},
    "Acosh": (np.arccosh, 1.1, 9),
    "Erf": (np.vectorize(math.erf, "f"), -4, 4),
    "Invert": (np.invert, -99, 99),
    "Neg": (np.negative, -4, 4),
    "Rsqrt": (lambda x: 1 / np.sqrt(x), 0.1, 9),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), -4, 4),
    "Softplus": (lambda x: np.log1p(np.exp(x)), -4, 4),
    "Softsign": (lambda x: x / (1 + np.abs(x)), -4, 4),
}
# With the type of the inputs.
BINARY = {
    "AddV2": (np.add, "float64"),
    "Sub": (np.subtract, "int16"),
    "Mul": (np.multiply, "float32"),
    "RealDiv": (np.divide, "float64"),
    "FloorDiv": (np.floor_divide, "int64"),
    "FloorMod": (np.mod, "int64"),
    "TruncateMod": (np.fmod, "int32"),
    "Minimum": (np.minimum, "float64"),
    "Maximum": (np.maximum, "float64"),
    "Pow": (np.power, "int32"),
    "SquaredDifference": (lambda a, b: np.square(a - b), "float64"),
    "Atan2": (np.arctan2, "float32"),
    "BitwiseAnd": (np.bitwise_and, "int32"),
    "BitwiseOr": (np.bitwise_or, "int32"),
    "Less": (np.less, "float64"),
    "LessEqual": (np.less_equal, "int16"),
    "Greater": (np.greater, "int16"),
    "GreaterEqual": (np.greater_equal, "int16"),
}
SCATTERS = {"Update": lambda _, new: new, "Add": np.add, "Min": np.minimum, "Max": np.maximum}


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def case(d, inputs, expected, **attributes):
    """The options are the name and a NodeDef, whose attributes here are integers below 128."""
    entries = (field(1, k.encode()) + field(2, bytes([24, v])) for k, v in attributes.items())
    node = field(2, d.name[4:].encode()) + b"".join(field(5, entry) for entry in entries)
    options = flexbuffers.Dumps([d.name[4:], node.decode()])
    expected = np.asarray(expected)
    inputs = [x if hasattr(x, "role") else d.argument(x) for x in inputs]
    return d.case(inputs, result(expected.dtype.name), options, expected=[expected])


@maker(*(f"Flex{name}" for name in UNARY))
def _(d):
    function, low, high = UNARY[d.name[4:]]
    x = d.input("int32" if function is np.invert else "float32", d.shape(1), low, high)
    return case(d, [x], function(x.array))


@maker(*(f"Flex{name}" for name in BINARY))
def _(d):
    function, type = BINARY[d.name[4:]]
    a = d.input(type, d.shape(1, 7))
    b = d.input(type, d.broadcasting(a.shape), 1, 4)
    return case(d, [a, b], function(a.array, b.array))


@maker(*(f"FlexTensorScatter{name}" for name in SCATTERS))
def _(d):
    x = d.input("float32", [5, *d.shape()])
    rows, updates = d.rng.permutation(5)[:3], d.input("float32", [3, *x.shape[1:]])
    expected = x.array.copy()
    expected[rows] = SCATTERS[d.name.removeprefix("FlexTensorScatter")](
        x.array[rows], updates.array
    )
    return case(d, [x, rows[:, None], updates], expected)


MOVES = {
    "Transpose": lambda x: ([[5, 0, 3, 1, 4, 2]], x.transpose(5, 0, 3, 1, 4, 2)),
    "Tile": lambda x: ([[1, 2, 1, 1, 3, 1]], np.tile(x, [1, 2, 1, 1, 3, 1])),
    "BroadcastTo": lambda x: ([[2, *x.shape]], np.stack([x, x])),
    "ReverseV2": lambda x: ([[1, -1]], np.flip(x, (1, -1))),
    "GatherNd": lambda x: ([[[0, 0]]], x[:1, 0]),
    "Pad": lambda x: ([[[0, 1]] * 6], np.pad(x, [[0, 1]] * 6)),
    "Slice": lambda x: ([[0] * 6, [1, -1, 1, -1, -1, 1]], x[:1, :, :1, ..., :1]),
}


@maker(*(f"Flex{name}" for name in MOVES))
def _(d):
    x = d.input("float32", d.shape(6, 6))
    arguments, expected = MOVES[d.name[4:]](x.array)
    return case(d, [x, *arguments], expected)


@maker("FlexRange")
def _(d):
    bounds = np.float64([d.int(-3, 3), d.int(4, 9), 0.5])
    return case(d, list(map(fed, bounds)), np.arange(*bounds))


@maker("FlexSelectV2")
def _(d):
    shape = d.shape(6, 6)
    inputs = [d.input(type, shape) for type in ("bool", "float64", "float64")]
    return case(d, inputs, np.where(*(x.array for x in inputs)))


@maker("FlexStridedSlice")
def _(d):
    x = d.input("float32", d.shape(6, 6))
    bounds = [0, 0, 0, 0, 1], [1, 0, 0, 0, 0], [1, 1, 1, -1, 1]
    masks = {"shrink_axis": 1, "new_axis": 2, "ellipsis": 4, "begin": 8, "end": 24}
    attributes = {f"{name}_mask": mask for name, mask in masks.items()}
    return case(d, [x, *bounds], x.array[0, None, ..., ::-1, 1:], **attributes)
