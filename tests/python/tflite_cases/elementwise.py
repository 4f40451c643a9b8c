"""Operators that work on each element alone."""

import numpy as np

from tflite_writer import constant, fed, options, result

from .draw import BYTES, INDICES, MOVED, REAL, like, maker, real, stored

FLOAT = ("float32",)
SIGNED = ("float32", "qint8", "qint16")


# The function, its types, and the least input.
FUNCTIONS = {
    "ABS": (np.abs, (*SIGNED, "int32"), -4),
    "NEG": (np.negative, (*FLOAT, *INDICES), -4),
    "SIGN": (np.sign, (*FLOAT, "float64", "int32"), -4),
    "SQUARE": (np.square, FLOAT, -4),
    "SQRT": (np.sqrt, FLOAT, 0),
    "RSQRT": (lambda x: x**-0.5, SIGNED, 0.3),
    "EXP": (np.exp, SIGNED, -4),
    "LOG": (np.log, SIGNED, 0.3),
    "SIN": (np.sin, FLOAT, -4),
    "COS": (np.cos, FLOAT, -4),
    "FLOOR": (np.floor, FLOAT, -4),
    "CEIL": (np.ceil, FLOAT, -4),
    "ROUND": (np.rint, FLOAT, -4),
    "HARD_SWISH": (lambda x: x * np.clip(x + 3, 0, 6) / 6, (*FLOAT, *BYTES), -4),
    "RELU": (lambda x: np.maximum(x, 0), REAL, -4),
    "RELU6": (lambda x: np.clip(x, 0, 6), (*FLOAT, *BYTES), -4),
    "RELU_N1_TO_1": (lambda x: np.clip(x, -1, 1), (*FLOAT, *BYTES), -4),
    "RELU_0_TO_1": (lambda x: np.clip(x, 0, 1), (*FLOAT, *BYTES), -4),
    "ELU": (lambda x: np.where(x < 0, np.expm1(x), x), ("float32", "qint8"), -4),
}


def function_case(d, function, x, y, table=None):
    """LiteRT's 16-bit kernels interpolate in coarse tables, so float64 judges those."""
    expected = [stored(function(real(x)), y)] if x.type == "int16" else None
    return d.case([x], y, table, expected=expected, steps=1)


@maker(*FUNCTIONS)
def _(d):
    function, types, low = FUNCTIONS[d.name]
    type = d.type(*types)
    return function_case(d, function, d.input(type, d.shape(), low, 7), d.result(type))


@maker("LOGISTIC", "TANH")
def _(d):
    type = d.type(*REAL)
    function, encodings = {
        "LOGISTIC": (lambda x: 1 / (1 + np.exp(-x)), [(2**-8, -128), (2**-8, 0)]),
        "TANH": (np.tanh, [(2**-7, 0), (2**-7, 128)]),
    }[d.name]
    quantization = dict(zip(REAL, [None, *encodings, (2**-15, 0)], strict=True))[type]
    x = d.input(type, d.shape())
    return function_case(d, function, x, result(x.type, quantization))


@maker("LEAKY_RELU")
def _(d):
    type, alpha = d.type(*REAL), d.pick(0.25, 0.01, 1.5)
    x, y, table = d.input(type, d.shape()), d.result(type), options("LeakyRelu", alpha=alpha)
    return function_case(d, lambda v: np.where(v < 0, v * alpha, v), x, y, table)


@maker("GELU")
def _(d):
    type, approximate = d.type(*FLOAT, *BYTES), d.flag()
    table = options("Gelu", approximate=approximate)
    return d.case([d.input(type, d.shape(1))], d.result(type), table, steps=1)


@maker("LOGICAL_NOT")
def _(d):
    return d.case([d.input("bool", d.shape())], result("bool"))


@maker("REAL", "IMAG", "COMPLEX_ABS")
def _(d):
    return d.case([d.input("complex64", d.shape())], result())


def operands(d, type, low=-4, high=4, second=None):
    """Two that broadcast, of which either may be the smaller or a constant."""
    shape = d.shape()
    shapes = [shape, d.broadcasting(shape)][:: d.pick(1, -1)]
    roles = d.pick((fed, fed), (fed, constant), (constant, fed))
    return [
        d.input(type, shapes[0], low, high, roles[0]),
        d.input(type, shapes[1], *(second or (low, high)), roles[1]),
    ]


@maker("ADD", "SUB", "MUL")
def _(d):
    type = d.type(*MOVED)
    table = options(d.name.title(), fusedActivationFunction=d.activation())
    table.potScaleInt16 = False
    return d.case(operands(d, type), d.result(type, -9, 9), table, steps=1)


@maker("DIV")
def _(d):
    """LiteRT's quantised kernel is wrong for some numerators next to zero."""
    type, activation = d.type("float32", "int32", *BYTES), d.activation()
    (a, b), y = operands(d, type, -20, 20, (1, 5)), d.result(type, -20, 20)
    limits = [(-np.inf, np.inf), (0, np.inf), (-1, 1), (0, 6)][activation]
    expected = [stored(np.clip(real(a) / real(b), *limits), y)] if y.quantization else None
    table = options("Div", fusedActivationFunction=activation)
    return d.case([a, b], y, table, expected=expected, steps=1)


@maker("FLOOR_DIV", "FLOOR_MOD")
def _(d):
    type = d.type("float32", "int32", "int16", "int8")
    return d.case(operands(d, type, -50, 50, d.pick((1, 7), (-7, -1))), result(type))


@maker("MINIMUM", "MAXIMUM")
def _(d):
    """LiteRT compares the stored integers, which is wrong where the scales differ."""
    type = d.type(*MOVED)
    (a, b), y = operands(d, type), d.result(type)
    if not d.flag():  # as converters write them
        b, y = d.input_like(a, b.shape), result(a.type, a.quantization)
    expected = [stored(getattr(np, d.name.lower())(real(a), real(b)), y)]
    return d.case([a, b], y, expected=expected if y.quantization else None, steps=1)


@maker("POW")
def _(d):
    type = d.type("float32", "int32")
    return d.case(operands(d, type, 0.1, 4), result(type))


@maker("SQUARED_DIFFERENCE")
def _(d):
    type = d.type("float32", "qint8", "int32")
    return d.case(operands(d, type), d.result(type, 0, 64), steps=1)


@maker("PRELU")
def _(d):
    type, shape = d.type(*FLOAT, *BYTES), d.picture()
    slopes = d.input(type, d.pick([1, 1, shape[-1]], shape[1:], [1]), -1, 1, constant)
    return d.case([d.input(type, shape), slopes], d.result(type), steps=1)


@maker("ATAN2")
def _(d):
    type, shape = d.type("float32", "float64"), d.shape()
    return d.case([d.input(type, shape), d.input(type, shape)], result(type))


@maker("LOGICAL_AND", "LOGICAL_OR")
def _(d):
    return d.case(operands(d, "bool"), result("bool"))


@maker("BITWISE_XOR", "RIGHT_SHIFT")
def _(d):
    type = d.type("int32", "uint32", "int16", "uint16", "int8", "uint8")
    return d.case(operands(d, type, -100, 100, (0, 7)), result(type))


@maker("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def _(d):
    a, b = operands(d, d.type(*FLOAT, *BYTES, *INDICES), -2, 2)
    b.quantization = a.quantization
    return d.case([a, b], result("bool"))


@maker("ADD_N")
def _(d):
    type, shape = d.type("float32", "int32"), d.shape(1)
    return d.case([d.input(type, shape) for _ in range(d.pick(3, 2, 5))], result(type))


@maker("SELECT", "SELECT_V2")
def _(d):
    shape = d.shape(1)
    a = d.input(d.type(*MOVED), shape)
    if d.name == "SELECT":
        condition, other = d.pick(shape, shape[:1], []), shape
    else:
        condition, other = d.broadcasting(shape), d.broadcasting(shape)
    return d.case([d.input("bool", condition), a, d.input_like(a, other)], like(a, shape))


@maker("BUCKETIZE")
def _(d):
    x = d.input(d.type("float32", "float64", *INDICES), d.shape(1))
    boundaries = sorted(d.array("int32", d.pick(4, 1, 9)) / d.pick(1, 2))
    return d.case([x], result("int32"), options("Bucketize", boundaries=boundaries))


@maker("QUANTIZE")
def _(d):
    source = d.type(*REAL)
    targets = ("qint8", "qint16") if source == "qint16" else BYTES
    target = d.pick(*REAL[1:] if source == "float32" else targets)
    return d.case([d.input(source, d.shape())], d.result(target), steps=1)


@maker("DEQUANTIZE")
def _(d):
    x = d.input(d.type(*REAL[1:], "float16"), d.shape(1))
    if x.type == "int8" and d.flag():
        axis = d.int(0, len(x.shape) - 1)
        x.quantization = d.array("float32", x.shape[axis], 0.01, 1), 0, axis
    return d.case([x], result())


@maker("CAST")
def _(d):
    types = ("int32", "float32", "int64", "int16", "uint8", "int8", "uint32", "bool", "float16")
    source = d.type("float32", *types, "float64")
    return d.case([d.input(source, d.shape(), 0, 100)], result(d.pick(*types, "complex64")))


@maker("FAKE_QUANT")
def _(d):
    table = options("FakeQuant", min=d.pick(-3, -0.3, 0), max=d.pick(3, 1.1), numBits=d.pick(8, 4))
    return d.case([d.input("float32", d.shape(1))], result(), table)
