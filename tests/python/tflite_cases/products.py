"""Convolutions and matrix products, in float, integer and hybrid forms."""

import numpy as np

from tflite_writer import constant, options, result

from .draw import REAL, maker

# A hybrid layer's input may round the other way at a tie.
HYBRID_TOLERANCE = 2e-3


def weights_and_bias(d, x, shape, axis, form, per_channel):
    """`form` is a type, or "hybrid" for int8 weights with a float input."""
    channels, terms = shape[axis], np.prod(shape) / shape[axis]
    if form == "float32":
        weights = d.role()(d.array("float32", shape, -1, 1) / np.float32(terms**0.5))
    elif form == "quint8":
        weights = d.input(form, shape, -(terms**-0.5), terms**-0.5, constant)
    else:
        scales = d.array("float32", channels if per_channel else 1, 0.5, 1) / 127 / terms**0.5
        weights = constant(d.array("int8", shape, -127, 127), (scales, 0, axis))
    if not x.quantization:
        return weights, constant(d.array("float32", channels))
    scales = np.float32(x.quantization[0]) * np.float32(weights.quantization[0])
    values = (d.array("float32", channels, -1, 1) / scales).astype(
        "int64" if form == "qint16" else "int32"
    )
    return weights, constant(values, (scales, 0, 0))


def product_case(d, form, inputs, table):
    """LiteRT's 16x8 kernels keep only 16 bits of the multiplier."""
    y = result() if form == "hybrid" else d.result(form)
    tolerance = HYBRID_TOLERANCE if form == "hybrid" else 1e-5
    return d.case(inputs, y, table, steps=1 + (form == "qint16"), tolerance=tolerance)


def input_for(d, form, shape):
    return d.input("float32" if form == "hybrid" else form, shape)


def window(d, table, axes="HW", dilates=True):
    fields = {f"stride{axis}": d.pick(1, 2, 3) for axis in axes}
    if dilates:
        fields |= {f"dilation{axis}Factor": d.pick(1, 1, 2) for axis in axes}
    return options(table, padding=d.pick(0, 1), fusedActivationFunction=d.activation(), **fields)


def filter_size(d, rank=2):
    return [d.pick(3, 1, 2) for _ in range(rank)]


@maker("CONV_2D")
def _(d):
    form, shape = d.type(*REAL, "hybrid"), d.picture(least=5)
    groups = 1 if form in ("hybrid", "quint8") else d.pick(1, 1, 2)
    x = input_for(d, form, [*shape[:3], shape[3] * groups])
    filters = [groups * d.pick(32, 2, 5), *filter_size(d), shape[3]]
    operands = weights_and_bias(d, x, filters, 0, form, not d.flag())
    return product_case(d, form, [x, *operands], window(d, "Conv2D"))


@maker("DEPTHWISE_CONV_2D")
def _(d):
    form, table = d.type(*REAL, "hybrid"), window(d, "DepthwiseConv2D")
    x, table.depthMultiplier = input_for(d, form, d.picture(least=5)), d.pick(1, 1, 2, 3)
    filters = [1, *filter_size(d), x.shape[3] * table.depthMultiplier]
    operands = weights_and_bias(d, x, filters, 3, form, form == "hybrid" or not d.flag())
    return product_case(d, form, [x, *operands], table)


@maker("CONV_3D")
def _(d):
    x = d.input("float32", d.picture(3, least=5))
    filters = [*filter_size(d, 3), x.shape[4], d.pick(16, 1, 5)]
    weights, bias = weights_and_bias(d, x, filters, 4, "float32", False)
    return d.case([x, weights, d.pick(bias, None)], result(), window(d, "Conv3D", "DHW"))


def transposed_size(d, x, filters, channels, table, axes):
    """An output shape that the window maps to the input's."""
    sizes = []
    for size, taps, axis in zip(x.shape[1:-1], filters, axes, strict=True):
        stride = getattr(table, f"stride{axis}")
        span = (taps - 1) * getattr(table, f"dilation{axis}Factor", 1) + 1
        spare = d.pick(*reversed(range(stride)))
        sizes.append((size - 1) * stride + (span if table.padding else 1) + spare)
    return d.argument([x.shape[0], *sizes, channels])


@maker("TRANSPOSE_CONV")
def _(d):
    form, table = d.type(*REAL), window(d, "TransposeConv", dilates=False)
    x, taps, channels = input_for(d, form, d.picture()), filter_size(d), d.pick(16, 1, 5)
    weights, bias = weights_and_bias(d, x, [channels, *taps, x.shape[3]], 0, form, not d.flag())
    size = transposed_size(d, x, taps, channels, table, "HW")
    return product_case(d, form, [size, weights, x, *d.pick([bias], [])], table)


@maker("CONV_3D_TRANSPOSE")
def _(d):
    x, table = d.input("float32", d.picture(3)), window(d, "Conv3D", "DHW")
    taps, channels = filter_size(d, 3), d.pick(16, 1, 5)
    weights, bias = weights_and_bias(d, x, [*taps, channels, x.shape[4]], 3, "float32", False)
    size = transposed_size(d, x, taps, channels, table, "DHW")
    return d.case([size, weights, x, *d.pick([bias], [])], result(), table)


@maker("FULLY_CONNECTED")
def _(d):
    form, keep = d.type(*REAL, "hybrid"), d.flag()
    x = input_for(d, form, d.shape(1))
    depth = x.shape[-1] if keep else int(np.prod(x.shape[-d.pick(1, 2) :]))
    weights, bias = weights_and_bias(d, x, [d.pick(64, 1, 7), depth], 0, form, d.flag())
    table = options(
        "FullyConnected",
        fusedActivationFunction=d.activation(),
        keepNumDims=keep,
        asymmetricQuantizeInputs=d.flag(),
    )
    return product_case(d, form, [x, weights, d.pick(bias, None)], table)


@maker("BATCH_MATMUL")
def _(d):
    """LiteRT's hybrid kernel is wrong where weights are shared along two batch axes."""
    form = d.type("float32", "qint8", "qint16", "hybrid")
    *batch, rows, depth = d.shape(2, 3 if form == "hybrid" else 5)
    table = options("BatchMatMul", adjX=d.flag(), adjY=d.flag(), asymmetricQuantizeInputs=d.flag())
    a = input_for(d, form, [*batch, *[rows, depth][:: -1 if table.adjX else 1]])
    shape = [*d.broadcasting(batch), *[depth, d.pick(64, 1, 7)][:: -1 if table.adjY else 1]]
    if form == "hybrid":
        b = constant(d.array("int8", shape, -127, 127), (0.01, 0))
    else:
        b = d.input(form, shape, -(depth**-0.5), depth**-0.5)
    return product_case(d, form, [a, b], table)
