"""The custom operators that Ulna knows. LiteRT's Python package has few, so NumPy judges."""

import struct

import numpy as np
from flatbuffers import flexbuffers
from numpy.lib.stride_tricks import sliding_window_view

from tflite_writer import XNNPACK, constant, fed, result

from .draw import like, maker


def windows(array, sizes, strides, same):
    """[batch, space..., channels, cells], with NaN for padding."""
    amounts = [(0, 0)] * array.ndim
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True), 1):
        total = max(size - 1 - (array.shape[axis] - 1) % stride, 0) * same
        amounts[axis] = total // 2, total - total // 2
    padded = np.pad(array, amounts, constant_values=np.nan)
    views = sliding_window_view(padded, sizes, range(1, array.ndim - 1))
    views = views[(slice(None), *(slice(None, None, stride) for stride in strides))]
    return views.reshape(*views.shape[: array.ndim], -1)


@maker("MaxPool3D", "AveragePool3D")
def _(d):
    x, same = d.input("float32", d.picture(3, least=3)), d.flag()
    sizes, strides = ([d.pick(2, 1, 3) for _ in range(3)] for _ in range(2))
    table = {
        "data_format": "NDHWC",
        "padding": "SAME" if same else "VALID",
        "ksize": [1, *sizes, 1],
        "strides": [1, *strides, 1],
    }
    function = np.nanmax if d.name == "MaxPool3D" else np.nanmean
    expected = [function(windows(x.array, sizes, strides, same), -1)]
    return d.case([x], like(x), flexbuffers.Dumps(table), expected=expected)


def pool_struct(height, width, same=True):
    return struct.pack("10i", 1 if same else 2, width, height, width, height, 0, 0, 0, 0, 0)


@maker("MaxPoolingWithArgmax2D")
def _(d):
    x, sizes, same = d.input("float32", d.picture(least=4)), [d.int(1, 4), d.int(1, 4)], d.flag()
    cells = windows(x.array, sizes, sizes, same)
    expected = [np.nanmax(cells, -1), (np.nanargmax(cells, -1) + 0.1).astype("float32")]
    return d.case([x], [result(), result()], pool_struct(*sizes, same), expected=expected)


@maker("MaxUnpooling2D")
def _(d):
    x, height, width = d.input("float32", d.picture()), d.int(1, 3), d.int(1, 3)
    positions = d.array("int32", x.shape, 0, height * width - 1)
    expected = np.zeros(np.multiply(x.shape, [1, height, width, 1]), "float32")
    n, row, column, c = np.indices(x.shape)
    expected[n, row * height + positions // width, column * width + positions % width, c] = x.array
    inputs = [x, fed((positions + 0.1).astype("float32"))]
    return d.case(inputs, result(), pool_struct(height, width), expected=[expected])


@maker("Convolution2DTransposeBias")
def _(d):
    x, channels = d.input("float32", d.picture(least=2)), d.pick(16, 1, 3)
    size = [d.pick(2, 3), d.pick(2, 3)]
    weights = d.input("float32", [channels, *size, x.shape[3]], role=constant)
    y = result(shape=[*np.multiply(x.shape[:3], [1, *size]), channels])
    inputs = [x, weights, d.input("float32", [channels], role=constant)]
    return d.case(inputs, y, struct.pack("3i", 1, *size[::-1]), kernels=XNNPACK)
