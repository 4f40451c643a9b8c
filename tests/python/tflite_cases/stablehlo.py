"""StableHLO operators. LiteRT has kernels for few of them, so NumPy judges the rest."""

import numpy as np

from tflite_writer import Graph, constant, fed, one_operator, options, result

from .draw import like, maker

FUNCTIONS = {
    "ABS": np.abs,
    "NEGATE": np.negative,
    "RSQRT": lambda x: x**-0.5,
    "CBRT": np.cbrt,
    "EXPONENTIAL": np.exp,
    "LOG": np.log,
    "COSINE": np.cos,
    "TANH": np.tanh,
    "FLOOR": np.floor,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
}
PAIRS = {"SUBTRACT": np.subtract, "DIVIDE": np.divide, "REMAINDER": np.fmod, "POWER": np.power}


def hlo(*names):
    return maker(*(f"STABLEHLO_{name}" for name in names))


def judged(d, inputs, expected, table=None, called=()):
    expected = np.asarray(expected)
    y = result(expected.dtype.name, shape=expected.shape)
    return d.case(inputs, y, table, called, expected=[expected])


def plain(d, least_rank=1, most_rank=4):
    return d.input(d.type("float32", "int32"), d.shape(least_rank, most_rank))


def body(name, x):
    """Applies an operator to two scalars, or with no name keeps the second."""
    a, b = (fed(np.zeros((), x.type)) for _ in range(2))
    return one_operator(f"STABLEHLO_{name}", [a, b], like(x)) if name else Graph([], [a, b], [b])


@hlo(*FUNCTIONS)
def _(d):
    x = d.input("float32", d.shape(), 0.1, 4)
    return judged(d, [x], FUNCTIONS[d.name.removeprefix("STABLEHLO_")](x.array))


@hlo(*PAIRS)
def _(d):
    shape = d.shape()
    a, b = d.input("float32", shape, 0.1, 4), d.input("float32", shape, 0.1, 4)
    return judged(d, [a, b], PAIRS[d.name.removeprefix("STABLEHLO_")](a.array, b.array))


@hlo("ADD", "MULTIPLY", "MINIMUM", "MAXIMUM")
def _(d):
    x = plain(d)
    return d.case([x, d.input_like(x, x.shape)], like(x))


@hlo("AND", "SHIFT_LEFT")
def _(d):
    x = d.input(d.type("int32", "int16", "int8"), d.shape(1), 0, 7)
    return d.case([x, d.input_like(x, x.shape, 0, 4)], like(x))


@hlo("OR")
def _(d):
    a = d.input(d.type("int32", "bool"), d.shape())
    b = d.input_like(a, a.shape)
    return judged(d, [a, b], a.array | b.array)


@hlo("SELECT")
def _(d):
    a = plain(d)
    inputs = [d.input("bool", d.pick(a.shape, [])), a, d.input_like(a, a.shape)]
    return judged(d, inputs, np.where(*(t.array for t in inputs)))


@hlo("CONVERT")
def _(d):
    x = plain(d)
    return judged(d, [x], x.array.astype(d.pick("int16", "float32", "bool")))


@hlo("CLAMP")
def _(d):
    x = plain(d)
    low, high = d.input_like(x, d.pick([], x.shape), -3, 0), d.input_like(x, [], 0, 3)
    return judged(d, [low, x, high], np.clip(x.array, low.array, high.array))


@hlo("COMPARE")
def _(d):
    a, direction = plain(d), d.int(0, 5)
    b, name = d.input_like(a, a.shape), ("eq", "ne", "ge", "gt", "le", "lt")[direction]
    table = options("StablehloCompare", comparisonDirection=direction)
    return judged(d, [a, b], getattr(a.array, f"__{name}__")(b.array), table)


@hlo("RESHAPE")
def _(d):
    x = plain(d)
    return judged(d, [x], x.array.reshape(d.rng.permutation(x.shape)))


@hlo("TRANSPOSE")
def _(d):
    x = plain(d)
    order = d.rng.permutation(len(x.shape))
    return judged(
        d, [x], x.array.transpose(order), options("StablehloTranspose", permutation=order)
    )


@hlo("CONCATENATE")
def _(d):
    x = plain(d)
    y, axis = d.input_like(x, x.shape), d.int(0, len(x.shape) - 1)
    table = options("StablehloConcatenate", dimension=axis)
    return judged(d, [x, y], np.concatenate([x.array, y.array], axis), table)


@hlo("BROADCAST_IN_DIM")
def _(d):
    shape = d.shape(1)
    axes = d.rng.permutation(len(shape))[: d.int(0, len(shape))]
    x = d.input("float32", [d.pick(shape[axis], 1) for axis in axes])
    cells = np.indices(shape)
    index = tuple(cells[axis] % size for axis, size in zip(axes, x.shape, strict=True))
    table = options("StablehloBroadcastInDim", broadcastDimensions=axes)
    return judged(d, [x], np.broadcast_to(x.array[index], shape), table)


@hlo("IOTA")
def _(d):
    shape = d.shape(1)
    axis = d.int(0, len(shape) - 1)
    expected = np.indices(shape, d.type("float32", "int32"))[axis]
    return judged(d, [], expected, options("StablehloIota", iotaDimension=axis))


@hlo("SLICE")
def _(d):
    x = plain(d)
    starts, steps = [d.int(0, size // 2) for size in x.shape], [d.pick(1, 2) for _ in x.shape]
    table = options("StablehloSlice", startIndices=starts, limitIndices=x.shape, strides=steps)
    return judged(d, [x], x.array[tuple(map(slice, starts, x.shape, steps))], table)


@hlo("DYNAMIC_SLICE", "DYNAMIC_UPDATE_SLICE")
def _(d):
    x = plain(d)
    sizes, starts = [d.int(1, size) for size in x.shape], d.array("int32", len(x.shape), -1, 4)
    first = np.clip(starts, 0, np.subtract(x.shape, sizes))
    block = tuple(map(slice, first, first + sizes))
    if d.name == "STABLEHLO_DYNAMIC_SLICE":
        table = options("StablehloDynamicSlice", sliceSizes=sizes)
        return judged(d, [x, *map(fed, starts)], x.array[block], table)
    update, expected = d.input_like(x, sizes), x.array.copy()
    expected[block] = update.array
    return judged(d, [x, update, *map(fed, starts)], expected)


@hlo("PAD")
def _(d):
    x = plain(d)
    table = options(
        "StablehloPad",
        edgePaddingLow=[d.pick(1, 0, -(size > 1)) for size in x.shape],
        edgePaddingHigh=[d.pick(0, 2) for _ in x.shape],
        interiorPadding=[d.pick(0, 0, 1) for _ in x.shape],
    )
    return d.case([x, d.input_like(x, [], role=constant)], like(x), table)


@hlo("DOT_GENERAL")
def _(d):
    sizes = {letter: d.int(1, 5) for letter in "abijkmn"}
    batch, summed, left_free = "ab"[: d.int(0, 2)], "ij"[: d.int(1, 2)], "km"[: d.int(0, 2)]
    left, right = (
        "".join(d.rng.permutation([*batch, *summed, *free])) for free in (left_free, "n")
    )
    a, b = (d.input("float32", [sizes[letter] for letter in side], -1, 1) for side in (left, right))
    kept = batch + "".join(letter for letter in left if letter in left_free) + "n"
    table = options(
        "StablehloDotGeneral",
        lhsBatchingDimensions=[*map(left.index, batch)],
        rhsBatchingDimensions=[*map(right.index, batch)],
        lhsContractingDimensions=[*map(left.index, summed)],
        rhsContractingDimensions=[*map(right.index, summed)],
    )
    return judged(d, [a, b], np.einsum(f"{left},{right}->{kept}", a.array, b.array), table)


@hlo("REDUCE")
def _(d):
    x, (name, function) = plain(d), d.pick(("ADD", np.add), ("MAXIMUM", np.maximum))
    axes = sorted(d.rng.permutation(len(x.shape))[: d.int(1, len(x.shape))].tolist())
    first = d.input_like(x, [], role=constant)
    expected = function.reduce(x.array, tuple(axes), x.type, initial=first.array)
    table = options("StablehloReduce", dimensions=axes, bodySubgraphIndex=1)
    return judged(d, [x, first], expected, table, [body(name, x)])


def windows(d, x):
    """Sizes, strides and dilations that fit."""
    sizes = [d.pick(min(2, size), 1, (size + 1) // 2) for size in x.shape]
    dilations = [d.pick(1, 2) if 2 * s <= n else 1 for s, n in zip(sizes, x.shape, strict=True)]
    return sizes, [d.pick(2, 1, 3) for _ in sizes], dilations


@hlo("REDUCE_WINDOW")
def _(d):
    x = plain(d)
    sizes, strides, dilations = windows(d, x)
    table = options(
        "StablehloReduceWindow",
        windowDimensions=sizes,
        windowStrides=strides,
        baseDilations=[d.pick(1, 1, 2) for _ in sizes],
        windowDilations=dilations,
        padding=[d.pick(0, 1) for _ in 2 * sizes],
        bodySubgraphIndex=1,
    )
    called = [body(d.pick("MAXIMUM", "ADD", "MINIMUM"), x)]
    return d.case([x, d.input_like(x, [], role=constant)], like(x), table, called)


@maker("REDUCE_WINDOW")
def _(d):
    function = d.pick(4, 1, 3, 5, 6)
    x = plain(d) if function < 5 else d.input("bool", d.shape(1))
    lists = [np.array(values, "int64") for values in windows(d, x)]
    table = options("ReduceWindow", reduceFunction=function)
    return d.case([x, d.input_like(x, [], role=constant), *lists], like(x), table)


def window_layout(d, x, reach):
    """Random windows of `x`: the starts, their sizes, the shape of the packed windows, and the
    index map, collapsed axes, packed axes and index axis."""
    rank = len(x.shape)
    mapped = d.pick([0], d.rng.permutation(rank)[: d.int(1, rank)].tolist())
    sizes = [d.pick(1 if axis in mapped else n, d.int(1, n)) for axis, n in enumerate(x.shape)]
    collapsed = [axis for axis in range(rank) if sizes[axis] == 1 and not d.flag()]
    kept = [size for axis, size in enumerate(sizes) if axis not in collapsed]
    batch = d.pick([7], [2, 3])
    packed_rank = len(batch) + len(kept)
    places = d.pick(np.arange(packed_rank), d.rng.permutation(packed_rank))
    batch_axes, packed_axes = sorted(places[: len(batch)]), sorted(places[len(batch) :])
    packed = np.zeros(packed_rank, int)
    packed[batch_axes + packed_axes] = batch + kept
    last = [x.shape[axis] - sizes[axis] + reach for axis in mapped]
    starts = np.stack([d.array("int32", batch, 0, limit) for limit in last], -1)
    vector_axis = d.pick(len(batch), 0)
    starts = np.moveaxis(starts, -1, vector_axis)
    return fed(starts), sizes, packed, (mapped, collapsed, packed_axes, vector_axis)


@hlo("GATHER")
def _(d):
    x = plain(d, 1, 3)
    starts, sizes, packed, (mapped, collapsed, packed_axes, vector_axis) = window_layout(d, x, 2)
    table = options(
        "StablehloGather",
        offsetDims=packed_axes,
        collapsedSliceDims=collapsed,
        startIndexMap=mapped,
        indexVectorDim=vector_axis,
        sliceSizes=sizes,
    )
    return d.case([x, starts], like(x, packed), table)


@hlo("SCATTER")
def _(d):
    x = plain(d, 1, 3)
    starts, _, packed, (mapped, collapsed, packed_axes, vector_axis) = window_layout(d, x, 1)
    table = options(
        "StablehloScatter",
        updateWindowDims=packed_axes,
        insertedWindowDims=collapsed,
        scatterDimsToOperandDims=mapped,
        indexVectorDim=vector_axis,
        updateComputationSubgraphIndex=1,
    )
    called = [body(d.pick("ADD", "MAXIMUM", "MINIMUM", "MULTIPLY"), x)]
    return d.case([x, starts, d.input_like(x, packed)], like(x, x.shape), table, called)
