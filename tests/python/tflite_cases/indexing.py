"""Operators that pick or place elements by index."""

import numpy as np

from tflite_writer import constant, fed, options, result

from .draw import BYTES, INDICES, MOVED, REAL, like, maker


def indices(d, shape, limit, *types):
    return fed(d.array(d.pick(*types or INDICES), shape, 0, limit - 1))


def coordinates(d, count, limits, type="int32"):
    return fed(np.stack([d.array(type, count, 0, limit - 1) for limit in limits], -1))


@maker("GATHER")
def _(d):
    x = d.input(d.type(*MOVED, "bool"), d.shape(1))
    rank = len(x.shape)
    axis = d.pick(*range(rank), *range(-rank, 0))
    shared = d.pick(*range(axis % rank + 1))
    shape = [*x.shape[:shared], *d.pick([x.shape[axis]], [], [2, 3])]
    batch_dims = shared - len(shape) if shared < len(shape) and d.flag() else shared
    table = options("Gather", axis=axis, batchDims=batch_dims)
    return d.case([x, indices(d, shape, x.shape[axis])], like(x), table)


@maker("GATHER_ND")
def _(d):
    x = d.input(d.type(*MOVED, "bool"), d.shape(1))
    limits = x.shape[: d.pick(min(2, len(x.shape)), 1, len(x.shape))]
    return d.case([x, coordinates(d, d.pick([50], [], [2, 3]), limits, d.pick(*INDICES))], like(x))


@maker("SCATTER_ND")
def _(d):
    shape = d.shape(1)
    depth, count = d.pick(min(2, len(shape)), 1, len(shape)), d.pick([50], [2, 3])
    updates = d.input(d.type("float32", *INDICES, "uint8", "bool"), [*count, *shape[depth:]])
    return d.case([coordinates(d, count, shape[:depth]), updates, d.argument(shape)], like(updates))


@maker("SPARSE_TO_DENSE")
def _(d):
    shape, type = d.shape(1), d.pick(*INDICES)
    cells = np.argwhere(np.arange(np.prod(shape)).reshape(shape) % d.pick(7, 3) == 0).astype(type)
    cells = cells.ravel() if len(shape) == 1 and d.flag() else cells
    values = d.input(d.type("float32", *INDICES, "int8"), d.pick([len(cells)], []))
    inputs = [fed(cells), d.argument(shape, type), values, d.input_like(values, [])]
    return d.case(inputs, like(values), options("SparseToDense", validateIndices=d.flag()))


@maker("SEGMENT_SUM")
def _(d):
    x = d.input(d.type("float32", "int32"), d.shape(1))
    ids = np.cumsum([0, *d.array("int32", x.shape[0] - 1, 0, 1)], dtype="int32")
    return d.case([x, d.argument(ids)], like(x))


@maker(*(f"UNSORTED_SEGMENT_{op}" for op in ("SUM", "PROD", "MIN", "MAX")))
def _(d):
    x, count = d.input(d.type("float32", "int32"), d.shape(1), -1, 1), d.pick(4, 1, 9)
    ids = fed(d.array("int32", x.shape[: d.pick(1, len(x.shape))], -1, count - 1))
    return d.case([x, ids, d.argument(count)], like(x))


@maker("DYNAMIC_UPDATE_SLICE")
def _(d):
    x = d.input(d.type("float32", "qint8", *INDICES, "bool"), d.shape(1))
    update = d.input_like(x, [d.pick((size + 1) // 2, size, 1) for size in x.shape])
    return d.case([x, update, fed(d.array(d.pick(*INDICES), len(x.shape), -1, 5))], like(x))


@maker("REVERSE_SEQUENCE")
def _(d):
    x = d.input(d.type("float32", "quint8", "qint16", *INDICES), d.shape(2))
    batch, time = d.pick((0, 1), d.rng.permutation(len(x.shape))[:2].tolist())
    lengths = indices(d, x.shape[batch], x.shape[time] + 1)
    return d.case([x, lengths], like(x), options("ReverseSequence", seqDim=time, batchDim=batch))


@maker("ONE_HOT")
def _(d):
    depth, shape = d.pick(10, 1, 4), d.shape(0, 3)
    on = d.input(d.type("float32", *INDICES, "int8", "bool"), [], role=constant)
    inputs = [fed(d.array(d.pick(*INDICES), shape, -1, depth)), d.argument(depth)]
    table = options("OneHot", axis=d.pick(-1, *range(len(shape) + 1)))
    return d.case([*inputs, on, d.input_like(on, [], role=d.role())], like(on), table)


@maker("RANGE")
def _(d):
    type, start, step = d.type("float32", *INDICES), d.int(-5, 5), d.pick(1, 3, -2)
    limit = start + np.sign(step) * np.prod(d.shape(1))
    return d.case([fed(np.array(value, type)) for value in (start, limit, step)], result(type))


@maker("WHERE")
def _(d):
    x = d.input(d.type("bool", "float32", *INDICES, "int8"), d.shape(1), -1, 1)
    return d.case([x], result("int64"))


@maker("UNIQUE")
def _(d):
    x = d.input(d.type(*MOVED), [np.prod(d.shape(1))])
    type, code = d.pick(("int32", 2), ("int64", 4))
    return d.case([x], [like(x), result(type)], options("Unique", idxOutType=code))


@maker("TOPK_V2")
def _(d):
    x = d.input(d.type(*MOVED), d.shape(1))
    k = d.argument(d.pick(min(5, x.shape[-1]), 1, x.shape[-1]))
    return d.case([x, k], [like(x), result(d.pick("int32", "int16"))])


@maker("MATRIX_DIAG")
def _(d):
    x = d.input(d.type("float32", *INDICES, "int8"), d.shape(1, 2))
    return d.case([x], like(x))


@maker("MATRIX_SET_DIAG")
def _(d):
    x = d.input(d.type("float32", *BYTES, *INDICES), d.shape(2))
    return d.case([x, d.input_like(x, [*x.shape[:-2], min(x.shape[-2:])])], like(x))


@maker("EMBEDDING_LOOKUP")
def _(d):
    shape, form = d.shape(2, 3), d.type(*REAL[:2], "int8", "int4")
    table, y = d.input(form.replace("4", "8"), shape, -7, 7, constant), result()
    if form in REAL:
        y = like(table)
    else:
        scales = d.array("float32", d.pick(shape[0], 1), 0.1, 1)
        table = constant(np.repeat(table.array, 2, -1), (scales, 0, 0), form)
    return d.case([indices(d, [d.pick(50, 1, 3)], shape[0], "int32"), table], y)


@maker("EMBEDDING_LOOKUP_SPARSE")
def _(d):
    table, grid = d.input("float32", d.shape(2, 3), role=constant), d.pick([8, 5], [2, 3, 2])
    cells = np.argwhere(d.array("bool", grid) | (np.arange(np.prod(grid)) == 0).reshape(grid))
    inputs = [
        indices(d, len(cells), table.shape[0], "int32"),
        fed(cells.astype("int32")),
        d.argument(grid),
        d.input("float32", len(cells), 0.5, 2),
        table,
    ]
    return d.case(inputs, result(), options("EmbeddingLookupSparse", combiner=d.pick(0, 1, 2)))
