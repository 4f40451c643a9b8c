"""Operators that move elements, or that make and read shapes."""

import numpy as np

from tflite_writer import constant, fed, options, result

from .draw import BYTES, INDICES, MOVED, REAL, like, maker


def moved(d, least_rank=0, most_rank=4):
    return d.input(d.type(*MOVED), d.shape(least_rank, most_rank))


@maker("RESHAPE")
def _(d):
    x = moved(d, 1)
    shape = [*d.rng.permutation(x.shape).tolist(), 1]
    if d.flag():
        shape[d.axis(len(shape))] = -1
    y = d.pick(like(x), d.result("q" + x.type) if x.quantization else like(x))
    if d.flag():
        return d.case([x], y, options("Reshape", newShape=shape))
    return d.case([x, d.argument(shape)], y)


@maker("SQUEEZE")
def _(d):
    x = d.input(d.type(*MOVED), [1, *d.shape(), 1])
    return d.case([x], like(x), options("Squeeze", squeezeDims=d.pick([0], [-1, 0], [])))


@maker("EXPAND_DIMS")
def _(d):
    x = moved(d)
    return d.case([x, d.argument(d.axis(len(x.shape) + 1), *INDICES)], like(x))


@maker("BITCAST")
def _(d):
    source, target, last = d.pick(
        ("float32", "int32", []), ("uint32", "uint8", []), ("int16", "int64", [4])
    )
    return d.case([d.input(source, [*d.shape(), *last], 0, 1000)], result(target))


@maker("TRANSPOSE")
def _(d):
    x = moved(d, 1, 6)
    order = np.roll(range(len(x.shape)), 1)
    return d.case([x, d.argument(d.pick(order, d.rng.permutation(order)))], like(x))


@maker("TILE")
def _(d):
    x = d.input(d.type("float32", *BYTES, *INDICES, "bool"), d.shape(1))
    repeats = [d.pick(1, 2, 3) for _ in x.shape[1:]] + [d.pick(2, 1)]
    return d.case([x, d.argument(repeats, *INDICES)], like(x))


@maker("BROADCAST_TO")
def _(d):
    shape = d.shape(1, 6)
    x = d.input(d.type(*MOVED, "bool"), d.pick(shape[-1:], d.broadcasting(shape)))
    return d.case([x, d.argument(shape, *INDICES)], like(x))


@maker("REVERSE_V2")
def _(d):
    """LiteRT takes only axes that are next to each other."""
    x = moved(d, 1)
    rank = len(x.shape)
    axes = d.pick([rank - 1], d.rng.permutation(rank)[: d.int(0, rank)].tolist())
    expected = [np.flip(x.array, axes)] if len(axes) != 1 else None
    return d.case([x, d.argument(axes)], like(x), expected=expected)


@maker("CONCATENATION")
def _(d):
    type, shape = d.type(*MOVED, "bool"), d.shape(1)
    axis, parts = d.axis(len(shape)), [d.input(type, shape)]
    for _ in range(d.pick(1, 0, 3)):
        shape[axis] = d.pick(shape[axis], 1, 3)
        parts.append(d.input(type, shape) if type == "quint8" else d.input_like(parts[0], shape))
    table = options("Concatenation", axis=axis)
    return d.case(parts, like(parts[0]), table, steps=int(type == "quint8"))


@maker("PACK")
def _(d):
    x, count = moved(d), d.pick(2, 1, 4)
    parts = [x, *(d.input_like(x, x.shape) for _ in range(count - 1))]
    table = options("Pack", valuesCount=count, axis=d.pick(0, d.axis(len(x.shape) + 1)))
    return d.case(parts, like(x), table)


@maker("UNPACK")
def _(d):
    shape, count = d.shape(0, 3), d.pick(3, 1, 5)
    axis = d.pick(0, d.axis(len(shape) + 1))
    shape.insert(axis % (len(shape) + 1), count)
    x = d.input(d.type(*REAL, "int32", "bool"), shape)
    return d.case([x], [like(x) for _ in range(count)], options("Unpack", num=count, axis=axis))


@maker("SPLIT")
def _(d):
    shape, count = d.shape(1), d.pick(2, 1, 3)
    axis = d.axis(len(shape))
    shape[axis] *= count
    x = d.input(d.type(*REAL, "int32"), shape)
    return d.case([axis, x], [like(x) for _ in range(count)], options("Split", numSplits=count))


@maker("SPLIT_V")
def _(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    sizes = [shape[axis], *(d.int(1, 4) for _ in range(d.pick(1, 0, 3)))]
    shape[axis] = sum(sizes)
    sizes[0] = d.pick(sizes[0], -1)
    x, table = d.input(d.type(*MOVED), shape), options("SplitV", numSplits=len(sizes))
    return d.case([x, d.argument(sizes), axis], [like(x) for _ in sizes], table)


@maker("PAD", "PADV2")
def _(d):
    x = moved(d, 1)
    amounts = d.argument([[d.pick(1, 0, 3), d.pick(0, 1, 2)] for _ in x.shape], *INDICES)
    value = [d.input_like(x, d.pick([], [1]), role=d.role())] if d.name == "PADV2" else []
    return d.case([x, amounts, *value], like(x))


@maker("MIRROR_PAD")
def _(d):
    x, symmetric = moved(d, 1), d.flag()
    limits = [min(size - 1 + symmetric, 3) for size in x.shape]
    amounts = d.argument([[d.int(0, most), d.int(0, most)] for most in limits], *INDICES)
    return d.case([x, amounts], like(x), options("MirrorPad", mode=int(symmetric)))


@maker("DILATE")
def _(d):
    x = d.input(d.type("float32", "int8", *INDICES), d.shape(1))
    dilations = [d.pick(1, 2, 3) for _ in x.shape[1:]] + [d.pick(2, 1)]
    return d.case([x, d.argument(dilations), d.input_like(x, [], role=constant)], like(x))


@maker("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _(d):
    block = d.pick(2, 1, 3)
    factors = [1, block, block, 1] if d.name == "SPACE_TO_DEPTH" else [1, 1, 1, block**2]
    x = d.input(d.type("float32", *BYTES, *INDICES), np.multiply(d.picture(), factors))
    return d.case([x], like(x), options(d.name.title().replace("_", ""), blockSize=block))


@maker("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _(d):
    rank = d.pick(2, 1)
    shape, block = np.array(d.picture(rank, least=5)), [d.pick(2, 1, 3) for _ in range(rank)]
    amounts = np.array([[d.int(0, 2), d.int(0, 2)] for _ in block])
    if d.name == "SPACE_TO_BATCH_ND":
        shape[1:-1] = shape[1:-1] * block - amounts.sum(1)
    else:
        shape[0] *= np.prod(block)
    x = d.input(d.type(*MOVED), shape)
    return d.case([x, d.argument(block), d.argument(amounts)], like(x))


@maker("FILL")
def _(d):
    value = d.input(d.type("float32", "qint8", "qint16", *INDICES, "bool"), [])
    return d.case([d.argument(d.shape(1), *INDICES), value], like(value))


@maker("ZEROS_LIKE")
def _(d):
    x = d.input(d.type("float32", *INDICES), d.shape())
    return d.case([x], like(x))


@maker("SHAPE")
def _(d):
    type, code = d.pick(("int32", 2), ("int64", 4))
    return d.case([moved(d, 1)], result(type), options("Shape", outType=code))


@maker("RANK")
def _(d):
    return d.case([moved(d)], result("int32"))


@maker("BROADCAST_ARGS")
def _(d):
    shape, type = d.shape(1), d.pick(*INDICES)
    shapes = [fed(np.array([1, *d.broadcasting(shape)], type)) for _ in range(2)]
    return d.case(shapes, result(type))


@maker("SLICE")
def _(d):
    x, type = moved(d, 1, 5), d.pick(*INDICES)
    begin = [d.pick(size // 4, 0, size - 1) for size in x.shape]
    sizes = [d.pick(-1, d.int(1, size - at)) for size, at in zip(x.shape, begin, strict=True)]
    return d.case([x, d.argument(begin, type), d.argument(sizes, type)], like(x))


def random_index(d, shape):
    """What may stand in NumPy's brackets."""

    def bound(size):
        return d.pick(None, d.int(-size - 1, size + 1))

    def entry(size):
        cut = slice(bound(size), bound(size), d.pick(2, 1, 1, -1, -2))
        return d.pick(cut, cut, d.int(-size, size - 1))

    index = [entry(size) for size in shape]
    if d.flag():
        first = d.int(0, len(index))
        index[first : d.int(first, len(index))] = [...]
    elif d.flag():
        del index[d.int(1, len(index)) :]
    if d.flag():
        index.insert(d.int(0, len(index)), None)
    return index


@maker("STRIDED_SLICE")
def _(d):
    """LiteRT is wrong where an ellipsis covers nothing or meets a new axis, so NumPy judges."""
    x = moved(d, 1)
    index = random_index(d, x.shape)

    def mask(test):
        return sum(1 << i for i, entry in enumerate(index) if test(entry))

    table = options(
        "StridedSlice",
        beginMask=mask(lambda entry: isinstance(entry, slice) and entry.start is None),
        endMask=mask(lambda entry: isinstance(entry, slice) and entry.stop is None),
        ellipsisMask=mask(lambda entry: entry is ...),
        newAxisMask=mask(lambda entry: entry is None),
        shrinkAxisMask=mask(lambda entry: isinstance(entry, int)),
    )
    cuts = [slice(e, e + 1) if isinstance(e, int) else e for e in index]
    cuts = [cut if isinstance(cut, slice) else slice(None) for cut in cuts]
    columns = zip(*((c.start or 0, c.stop or 0, c.step or 1) for c in cuts), strict=True)
    expected = [np.asarray(x.array[tuple(index)])] if ... in index else None
    return d.case([x, *map(d.argument, columns)], like(x), table, expected=expected)
