"""One-node ONNX models for operators.py, in the forms that exporters write."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .inputs import random_array

# Batch, channels, height and width.
SHAPES = {"small": (2, 8, 4, 4), "large": (2, 48, 40, 56)}

UNARY = """Abs Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
HardSwish Hardmax Identity IsInf IsNaN LeakyRelu Log LogSoftmax LpNormalization Mish Neg NonZero
Reciprocal Relu Round Selu Shape Shrink Sigmoid Sign Sin Sinh Size Softmax Softplus Softsign Sqrt
Tan Tanh ThresholdedRelu Transpose Trilu Flatten ArgMax ArgMin GlobalAveragePool GlobalMaxPool
GlobalLpPool MeanVarianceNormalization RandomNormalLike RandomUniformLike Bernoulli Dropout"""
BINARY = "Add Sub Mul Div Pow Max Min Mean Sum Equal Less LessOrEqual Greater GreaterOrEqual"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


class Node(NamedTuple):
    """The first `variable` inputs are fed, and the others are constants."""

    name: str
    inputs: list[Any]
    variable: int
    attributes: dict[str, Any]
    outputs: int


def node(name: str, *inputs: Any, fed: int = 1, outputs: int = 1, **attributes: Any) -> Node:
    arrays = [None if each is None else np.asarray(each) for each in inputs]
    return Node(name, arrays, fed, attributes, outputs)


def reals(*shape: int) -> NDArray[Any]:
    return random_array(np.random.default_rng(sum(shape)), shape, bounds=(0.05, 0.95))


def indices(limit: int, *shape: int, dtype: str = "int64") -> NDArray[Any]:
    return random_array(np.random.default_rng(limit), shape, dtype, (0, limit - 1))


def elementwise(n: int, c: int, h: int, w: int) -> Iterator[Node]:
    x, words = reals(n, c, h, w), indices(1000, n, c, h, w, dtype="int32")
    y, byte = x[::-1].copy(), indices(256, n, c, h, w, dtype="uint8")
    encoding = np.float32(0.01), np.uint8(120)
    yield from (node(name, x) for name in UNARY.split())
    yield from (node(name, x, y, fed=2) for name in BINARY.split())
    yield from (node(name, x < y, x < 0.5, fed=2) for name in ("And", "Or", "Xor"))
    yield from (node(f"Bitwise{name}", words, words + 1, fed=2) for name in ("And", "Or", "Xor"))
    yield node("BitShift", byte, byte % 8, fed=2, direction="LEFT")
    yield node("BitwiseNot", words)
    yield node("Mod", words, words % 7 + 1, fed=2)
    yield node("Not", x < y)
    yield node("Acosh", x + 1)
    yield node("Where", x < y, x, y, fed=3)
    yield node("PRelu", x - 0.5, reals(c, 1, 1))
    yield node("Clip", x, np.float32(0.2), np.float32(0.7))
    yield node("Cast", words, to=1)
    yield node("QuantizeLinear", x, *encoding)
    yield node("DequantizeLinear", byte, *encoding)
    yield node("DynamicQuantizeLinear", x, outputs=3)


def reducing(n: int, c: int, h: int, w: int) -> Iterator[Node]:
    x, channels = reals(n, c, h, w), reals(c)
    window: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    yield from (node(f"Reduce{name}", x, [-1]) for name in REDUCTIONS.split())
    yield from (node(name, x, **window) for name in ("MaxPool", "AveragePool", "LpPool"))
    yield node("CumSum", x, 3)
    yield node("TopK", x, [3], outputs=2)
    yield node("Unique", indices(50, c * h * w))
    yield node("LRN", x, size=5)
    yield node("BatchNormalization", x, *[channels] * 4)
    yield node("InstanceNormalization", x, channels, channels)
    yield node("GroupNormalization", x, channels, channels, num_groups=4)
    yield node("LayerNormalization", x, reals(w), reals(w))
    yield node("RMSNormalization", x, reals(w))
    yield node("Resize", x, None, np.array([1, 1, 2, 2], "f"), mode="linear")
    yield node("GridSample", x, reals(n, h, w, 2) * 2 - 1, fed=2)
    regions = np.sort(reals(c, 2, 2) * h, 1).reshape(c, 4)
    yield node("RoiAlign", x, regions, indices(n, c), fed=3, output_height=3, output_width=3)
    boxes, limits = reals(1, h * w, 4), ([c], np.array([0.5], "f"), np.array([0.6], "f"))
    yield node("NonMaxSuppression", boxes, reals(1, n, h * w), *limits, fed=2)
    yield node("DFT", reals(n * c, 8 * w, 1), onesided=1)
    yield node("STFT", reals(n, c * h * w, 1), 2 * w, reals(8 * w))
    yield node("Det", reals(c, h // 4 + 2, h // 4 + 2))


def moving(n: int, c: int, h: int, w: int) -> Iterator[Node]:
    x, places = reals(n, c, h, w), indices(w, n, c, h, w)
    yield node("Reshape", x, [0, -1])
    yield node("Unsqueeze", x, [1])
    yield node("Squeeze", x[:1], [0])
    yield node("Concat", x, x, fed=2, axis=1)
    yield node("Split", x, outputs=2, axis=1, num_outputs=2)
    yield node("Slice", x, [1, 1], [-1, -1], [2, 3])
    yield node("Pad", x, [0, 0, 1, 1] * 2)
    yield node("Tile", x, [1, 1, 2, 2])
    yield node("Expand", x[:, :1].copy(), [n, c, h, w])
    yield node("DepthToSpace", x, blocksize=2)
    yield node("SpaceToDepth", x, blocksize=2)
    yield node("ReverseSequence", x, indices(c, n) + 1, fed=2, batch_axis=0, time_axis=1)
    yield node("Gather", x.reshape(-1, w), indices(c * h, c * h), fed=2)
    yield node("GatherElements", x, places, fed=2, axis=3)
    yield node("GatherND", x, indices(n, c, 2), fed=2)
    yield node("ScatterElements", x, places, x, fed=3, axis=3, reduction="add")
    yield node("ScatterND", x[0], np.arange(0, c, 2)[:, None], x[1, ::2].copy(), fed=3)
    yield node("OneHot", indices(w, c, h), w, np.array([0, 1], "f"))
    yield node("Compress", x, reals(c) < 0.5, fed=2, axis=1)
    yield node("Range", 0, c * h * w, 1, fed=3)
    yield node("Col2Im", reals(n, 4 * c, (h - 1) * (w - 1)), [h, w], [2, 2])


def multiplying(n: int, c: int, h: int, w: int) -> Iterator[Node]:
    x, sequence = reals(n, c, h, w), reals(h, n, w)
    byte, kernel = indices(256, n, c, h, w, dtype="uint8"), indices(99, c, c, 3, 3, dtype="int8")
    matrix, scale, middle = indices(99, w, c, dtype="int8"), np.float32(0.01), np.uint8(120)
    yield node("Conv", x, reals(c, c, 3, 3), pads=[1] * 4)
    yield node("ConvTranspose", x, reals(c, c, 2, 2), strides=[2, 2])
    yield node("ConvInteger", byte, kernel, middle)
    yield node("MatMulInteger", byte, matrix, middle)
    for name, weights in ("QLinearConv", kernel), ("QLinearMatMul", matrix):
        yield node(name, byte, scale, middle, weights, scale, np.int8(0), scale * 99, middle)
    yield node("MatMul", x, reals(w, c))
    yield node("Gemm", x.reshape(-1, w), reals(c, w), reals(c), transB=1)
    yield node("Einsum", x, x, fed=2, equation="bhqd,bhkd->bhqk")
    yield node("Attention", x, x, x, fed=3, is_causal=1)
    yield node("RotaryEmbedding", x, reals(n, h, w // 2), reals(n, h, w // 2))
    for name, gates in ("LSTM", 4), ("GRU", 3), ("RNN", 1):
        matrices = (reals(1, gates * c, depth) - 0.5 for depth in (w, c))
        yield node(name, sequence, *matrices, hidden_size=c)


@functools.cache
def nodes(size: str) -> dict[str, Node]:
    families = elementwise, reducing, moving, multiplying
    return {each.name: each for family in families for each in family(*SHAPES[size])}
