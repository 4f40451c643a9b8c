"""Reductions, normalisations, pooling and resizing."""

import numpy as np

from tflite_writer import BUILTIN, options, result

from .draw import BYTES, INDICES, MOVED, REAL, like, maker, real, stored


def reduce_case(d, x, y, function=None):
    axes = [d.axis(len(x.shape)) for _ in range(d.pick(1, 2, 3))]
    keep = d.flag()
    expected = None
    if function and x.quantization:
        distinct = tuple({axis % len(x.shape) for axis in axes})
        expected = [stored(function(real(x), distinct, keepdims=keep), y)]
    table = options("Reducer", keepDims=keep)
    return d.case([x, d.argument(axes)], y, table, expected=expected, steps=1, tolerance=1e-4)


@maker("SUM", "MEAN")
def _(d):
    type = d.type(*MOVED)
    return reduce_case(d, d.input(type, d.shape(1), -2, 4), d.result(type, -8, 8))


@maker("REDUCE_PROD")
def _(d):
    """LiteRT rounds a quantised product after every factor."""
    type = d.type("float32", "qint8", "qint16", *INDICES)
    return reduce_case(d, d.input(type, d.shape(1), 0.9, 1.1), d.result(type), np.prod)


@maker("REDUCE_MIN", "REDUCE_MAX")
def _(d):
    x = d.input(d.type(*MOVED), d.shape(1))
    return reduce_case(d, x, like(x))


@maker("REDUCE_ALL", "REDUCE_ANY")
def _(d):
    return reduce_case(d, d.input("bool", d.shape(1)), result("bool"))


@maker("ARG_MAX", "ARG_MIN")
def _(d):
    x, type = d.input(d.type("float32", *BYTES, "int32", "bool"), d.shape(1)), d.pick(*INDICES)
    table = options(d.name.title().replace("_", ""), outputType={"int32": 2, "int64": 4}[type])
    axis = d.axis(len(x.shape))
    return d.case([x, d.argument(d.pick(axis, [axis]), *INDICES)], result(type), table)


@maker("CUMSUM")
def _(d):
    x = d.input(d.type("float32", *INDICES), d.shape(1))
    table = options("Cumsum", exclusive=d.flag(), reverse=d.flag())
    return d.case([x, d.argument(d.axis(len(x.shape)))], like(x), table)


@maker("SOFTMAX")
def _(d):
    """LiteRT's 16-bit kernel interpolates in coarse tables."""
    type, beta = d.type(*REAL), d.pick(1, 0.5, 2)
    x = d.input(type, d.shape(1))
    encodings = {"qint8": (2**-8, -128), "quint8": (2**-8, 0), "qint16": (2**-15, 0)}
    y, powers = result(x.type, encodings.get(type)), np.exp(real(x) * beta)
    expected = [stored(powers / powers.sum(-1, keepdims=True), y)] if type == "qint16" else None
    return d.case([x], y, options("Softmax", beta=beta), expected=expected, steps=1)


@maker("LOG_SOFTMAX")
def _(d):
    type = d.type("float32", *BYTES)
    x = d.input(type, d.shape(1))
    y = result(x.type, {"qint8": (1 / 16, 127), "quint8": (1 / 16, 255)}.get(type))
    return d.case([x], y, steps=1, tolerance=1e-4)


@maker("L2_NORMALIZATION")
def _(d):
    type = d.type("float32", *BYTES)
    x = d.input(type, d.shape(1))
    y = result(x.type, {"qint8": (2**-7, 0), "quint8": (2**-7, 128)}.get(type))
    return d.case([x], y, options("L2Norm"), steps=1)


@maker("LOCAL_RESPONSE_NORMALIZATION")
def _(d):
    """LiteRT's reference kernel leaves out the window's last channel."""
    table = options(
        "LocalResponseNormalization",
        radius=d.pick(2, 0, 20),
        bias=d.pick(1, 2),
        alpha=d.pick(1e-2, 1),
        beta=d.pick(0.75, 0.5, 1),
    )
    return d.case([d.input("float32", d.picture())], result(), table, kernels=BUILTIN)


@maker("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def _(d):
    x = d.input("float32" if d.name == "L2_POOL_2D" else d.type(*REAL), d.picture(least=3))
    table = options(
        "Pool2D",
        padding=d.pick(0, 1),
        strideW=d.pick(2, 1, 3),
        strideH=d.pick(2, 1, 3),
        filterWidth=d.pick(3, 2, 1),
        filterHeight=d.pick(3, 2, 1),
        fusedActivationFunction=d.activation(),
    )
    return d.case([x], like(x), table, steps=1)


def interpolate(values, axis, size, corners, centers):
    length = values.shape[axis]
    step = (length - 1) / (size - 1) if corners and size > 1 else length / size
    positions = (np.arange(size) + centers / 2) * step - centers / 2
    return np.apply_along_axis(lambda row: np.interp(positions, range(length), row), axis, values)


@maker("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _(d):
    """LiteRT's signed bilinear kernels keep only ten bits of each position."""
    x = d.input(d.type(*REAL), d.picture())
    size = [d.pick(2 * length, d.int(1, 20)) for length in x.shape[1:3]]
    grid = d.pick((False, True), (False, False), (True, False))
    table = options(d.name.title().replace("_", ""), alignCorners=grid[0], halfPixelCenters=grid[1])
    expected = None
    if d.name == "RESIZE_BILINEAR" and x.type in ("int8", "int16"):
        rows = interpolate(real(x), 1, size[0], *grid)
        expected = [stored(interpolate(rows, 2, size[1], *grid), x)]
    steps = int(d.name == "RESIZE_BILINEAR")
    return d.case([x, d.argument(size)], like(x), table, expected=expected, steps=steps)
