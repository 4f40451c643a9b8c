"""Movement layers against NumPy, on both backends."""

import numpy as np
import pytest

import ulna
from moving import TYPES, any_bits, any_shape, check, ints, refuses
from support import evaluate, random_array, run_on_both, scaled


@pytest.mark.parametrize("dtype", TYPES)
def test_fill(rng, dtype):
    for rank in range(9):
        shape, value = any_shape(rng, rank), any_bits(rng, (), dtype)
        sizes = ints(shape).astype(rng.choice(["int32", "int64"]))
        check("Fill", [sizes, value], np.broadcast_to(value, shape), rng)


@pytest.mark.parametrize("dtype", TYPES)
def test_reverse(rng, dtype):
    for rank in range(9):
        x = any_bits(rng, any_shape(rng, rank), dtype)
        axes = [a - rank * rng.integers(2) for a in rng.permutation(rank)[: rng.integers(rank + 1)]]
        check("Reverse", [x, ints(axes)], np.flip(x, tuple(axes)), rng)


@pytest.mark.parametrize("dtype", TYPES)
def test_broadcast_to(rng, dtype):
    for rank in range(9):
        shape = any_shape(rng, rank)
        x = any_bits(rng, [rng.choice([1, n]) for n in shape[rng.integers(rank + 1) :]], dtype)
        check("BroadcastTo", [x, ints(shape)], np.broadcast_to(x, shape), rng)
        other = [rng.choice([1, n]) for n in shape]
        both = np.broadcast_shapes(x.shape, other)
        check("BroadcastTo", [x, ints(other)], np.broadcast_to(x, both), rng, mutual=True)


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "edge", "wrap"])
def test_pad(rng, mode):
    for case in range(scaled(72)):
        rank = 1 + case % 8
        x = any_bits(rng, any_shape(rng, rank, mode != "constant"), TYPES[case % len(TYPES)])
        amounts = rng.integers(0, 14 if rank < 3 else 3, (rank, 2)) * (rng.random((rank, 1)) < 0.6)
        crops = np.array([[rng.integers((n + 1) // 2 or 1) for _ in range(2)] for n in x.shape])
        crops *= amounts == 0
        kept = x[tuple(slice(a, n - b) for n, (a, b) in zip(x.shape, crops, strict=True))]
        value = random_array(rng, (), x.dtype) if mode == "constant" and case % 2 else None
        extra = {} if value is None else {"constant_values": value}
        expected = np.pad(kept, amounts, mode, **extra)
        check("Pad", [x, amounts - crops, value], expected, rng, mode=mode)


def test_pad_fills_with_the_zero_point():
    padded = evaluate(lambda net, x: net.pad(x, [[1, 2]]), (np.int8([5]), (0.5, -3)))
    assert padded.tolist() == [-3, 5, -3, -3]


def test_pad_may_crop_past_the_data():
    assert evaluate(lambda net, x: net.pad(x, [[-3, 3]]), np.int8([1, 2])).tolist() == [0, 0]
    assert evaluate(lambda net, x: net.pad(x, [[3, -3]]), np.int8([1, 2])).tolist() == [0, 0]


def test_views(rng):
    for _ in range(scaled(20)):
        x = any_bits(rng, any_shape(rng, rng.integers(1, 7), 1))
        axis = rng.integers(-x.ndim, x.ndim)
        check("Reshape", [x, ints([0, -1])], x.reshape(len(x), -1), rng, copy_zeros=True)
        check("Flatten", [x], x.reshape(int(np.prod(x.shape[:axis])), -1), rng, axis=axis)
        check("Squeeze", [x], x.squeeze(), rng)
        check("Unsqueeze", [x, ints([axis])], np.expand_dims(x, axis), rng)
        check("Squeeze", [np.expand_dims(x, axis), ints([axis])], x, rng)
        check("Shape", [x], ints(x.shape), rng)
        if x.itemsize > 1:
            parts = x[..., None].view("uint8")
            check("Bitcast", [x], parts, rng, dtype="uint8")
            check("Bitcast", [parts], x, rng, dtype=x.dtype)


def test_transpose_tile_and_dilate(rng):
    for _ in range(scaled(40)):
        x = any_bits(rng, any_shape(rng))
        order, counts = rng.permutation(x.ndim), rng.integers(1, 3, x.ndim)
        check("Transpose", [x, order], x.transpose(order), rng)
        check("Transpose", [x], x.T, rng)
        check("Tile", [x, counts], np.tile(x, counts), rng)
        spread = np.zeros(np.maximum((ints(x.shape) - 1) * counts + 1, 0), x.dtype)
        spread[tuple(slice(None, None, n) for n in counts)] = x
        check("Dilate", [x, counts], spread, rng)


def test_slice(rng):
    bounds = [*range(-8, 9), 2**63 - 1, -(2**63)]
    for _ in range(scaled(150)):
        x = any_bits(rng, any_shape(rng, rng.integers(1, 4)))
        axes = rng.permutation(x.ndim)[: rng.integers(x.ndim + 1)]
        starts, ends = rng.choice(bounds, (2, len(axes)))
        steps = rng.choice([1, 1, -1, 2, -3, 2**63 - 1, -(2**63)], len(axes))
        key = [slice(None)] * x.ndim
        for axis, *arguments in zip(axes, starts, ends, steps, strict=True):
            key[axis] = slice(*map(int, arguments))
        check("Slice", [x, starts, ends, axes, steps], x[tuple(key)], rng)
    x = any_bits(rng, (4, 5))
    check("Slice", [x, ints([1, 2]), ints([2, -1])], x[1:3, 2:], rng, sizes=True)


def test_concat_and_split(rng):
    for _ in range(scaled(30)):
        x = any_bits(rng, any_shape(rng, rng.integers(1, 6)))
        axis = rng.integers(-x.ndim, x.ndim)
        parts = np.split(x, np.sort(rng.integers(x.shape[axis] + 1, size=2)), axis)
        sizes = ints([parts[0].shape[axis], -1, parts[2].shape[axis]])
        check("Concat", parts, x, rng, axis=axis)
        check("Split", [x, sizes], parts, rng, axis=axis, outputs=3)
        halves = np.array_split(x, 2, axis)
        check("Split", [x], halves, rng, axis=axis, outputs=2)
        if cells := [np.asarray(cell) for cell in np.moveaxis(x, axis, 0)]:
            check("Concat", cells, x, rng, axis=axis, stack=True)
            check("Split", [x], cells, rng, axis=axis, unstack=True, outputs=len(cells))


def test_depth_and_channel_orders(rng):
    for block in (1, 2, 3):
        x = any_bits(rng, (2, 2 * block, 3 * block, 6))
        for major, order in ((False, (0, 1, 3, 2, 4, 5)), (True, (0, 1, 3, 5, 2, 4))):
            deep = x.reshape(2, 2, block, 3, block, 6).transpose(order).reshape(2, 2, 3, -1)
            check("SpaceToDepth", [x], deep, rng, block=block, channel_major=major)
            check("DepthToSpace", [deep], x, rng, block=block, channel_major=major)
        mixed = x.reshape(2, block, 2, -1).swapaxes(1, 2).reshape(x.shape)
        check("ChannelShuffle", [x], mixed, rng, groups=block, axis=1)


def test_space_to_batch_and_back(rng):
    for _ in range(scaled(40)):
        x = any_bits(rng, any_shape(rng, rng.integers(2, 6), 1))
        block = rng.integers(1, 4, rng.integers(1, x.ndim))
        amounts = rng.integers(0, 5, (len(block), 2))
        amounts[:, 1] += -(amounts.sum(1) + x.shape[1 : len(block) + 1]) % block
        padded = np.pad(x, [(0, 0), *amounts] + [(0, 0)] * (x.ndim - 1 - len(block)))
        grids = np.concatenate(
            [padded[:, *map(slice, at, [None] * len(at), block)] for at in np.ndindex(*block)]
        )
        check("SpaceToBatch", [x, block, amounts], grids, rng)
        check("BatchToSpace", [grids, block, amounts], x, rng)


MOVES_WITH_SCALES = {
    "transpose": (lambda net, w: net.transpose(w, [2, 0, 1]), lambda w: w.transpose(2, 0, 1)),
    "unsqueeze": (lambda net, w: net.unsqueeze(w, [1]), lambda w: w[:, None]),
    "flatten": (lambda net, w: net.flatten(w, axis=2), lambda w: w.reshape(12, 5)),
    "slice": (lambda net, w: net.slice(w, [1, 2], [3, 4]), lambda w: w[1:, 2:]),
    "reverse": (lambda net, w: net.reverse(w, [0, 2]), lambda w: w[::-1, :, ::-1]),
    "split": (lambda net, w: net.split(w, axis=1, outputs=2)[1], lambda w: w[:, 2:]),
    "concat": (lambda net, w: net.concat([w, w], axis=1), lambda w: np.hstack([w, w])),
    "stack": (lambda net, w: net.concat([w, w], stack=True), lambda w: np.stack([w, w])),
    "gather": (lambda net, w: net.gather(w, [2, -3]), lambda w: w[[2, -3]]),
    "pick": (lambda net, w: net.gather(w, np.array(1)), lambda w: w[1]),
}


@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize(("axis", "block"), [(0, 0), (1, 0), (2, 0), (1, 2)])
@pytest.mark.parametrize("name", MOVES_WITH_SCALES)
def test_scales_follow_their_elements(rng, name, axis, block, dtype):
    stored = random_array(rng, (3, 4, 5), "int8", (-8, 7))
    grid = (3, 2, 5) if block else [n if i == axis else 1 for i, n in enumerate(stored.shape)]
    scales, zeros = random_array(rng, grid, bounds=(1, 2)), rng.integers(-3, 3, grid)
    real = (stored - zeros.repeat(block or 1, axis)) * scales.repeat(block or 1, axis)
    net = ulna.Network()
    weights = net.constant(stored, dtype, (scales.ravel(), zeros.ravel(), axis, block))
    define, expect = MOVES_WITH_SCALES[name]
    net.outputs = [net.convert(define(net, weights))]
    np.testing.assert_array_equal(run_on_both(net)[0], expect(real).astype("float32"))


def test_scales_that_cannot_follow_are_refused():
    net = ulna.Network()
    weights = net.constant(np.zeros((4, 4), "int8"), quantization=([1, 2, 3, 4], 0, 0))
    blocks = net.constant(np.zeros((1, 4), "int8"), quantization=([1, 2], 0, 1, 2))
    for define in (
        lambda: net.reshape(weights, [2, 8]),
        lambda: net.gather(weights, net.input((2,), "int32")),
        lambda: net.slice(blocks, [0, 1], [1, 4]),
        lambda: net.tile(weights, [2, 2]),
    ):
        with pytest.raises(ulna.UnsupportedError, match="scales"):
            define()


def test_open_dimensions_leave_the_rest_known():
    net = ulna.Network()
    x, sizes = net.input((None, 4, 6)), net.input((3,), "int64")
    assert net.reshape(x, [0, 2, -1], copy_zeros=True).shape == (None, 2, 12)
    assert net.reshape(x, sizes).shape == (None, None, None)
    assert net.slice(x, net.input((1,), "int64"), [3], [1]).shape == (None, None, 6)
    assert net.concat([x, net.input((5, 1, None))], axis=1).shape == (5, 5, 6)
    assert net.reverse(x, sizes).shape == x.shape


def test_an_empty_batch_keeps_the_rest_of_a_reshape(backends):
    net = ulna.Network()
    flat = net.reshape(net.input((None, 4, 6)), [0, -1], copy_zeros=True)
    net.outputs = [flat, net.mat_mul(flat, np.ones((24, 5), "float32"))]
    results = net.build(backends=backends).run(np.zeros((0, 4, 6), "float32"))
    assert [each.shape for each in results] == [(0, 24), (0, 5)]


def test_bad_arguments_are_named():
    refuses("axis 1 is given twice", lambda net, x: net.reverse(x, [1, -1]))
    refuses("axis 2 is outside rank 2", lambda net, x: net.reverse(x, [2]))
    refuses("does not broadcast", lambda net, x: net.broadcast_to(x, [1, 3]))
    refuses("does not broadcast", lambda net, x: net.broadcast_to(x, [3]))
    refuses("negative", lambda net, x: net.fill([2, -1], 1.0))
    refuses("one element", lambda net, x: net.fill([2], x))
    refuses("limit", lambda net, x: net.fill([2**40, 2**40], 1.0))
    refuses("too large", lambda net, x: net.tile(x, [2**62, 1]))
    refuses("cannot become", lambda net, x: net.reshape(x, [4, -1]))
    refuses("crops more", lambda net, x: net.pad(x, [[-2, -1], [0, 0]]))
    refuses("no cells to repeat", lambda net, x: net.pad(x, [[1, 1]], mode="reflect"), (0,))
    refuses("step", lambda net, x: net.slice(x, [0], [1], [0], [0]))
    refuses("do not fit", lambda net, x: net.slice(x, [1], [2], sizes=True))
    refuses("add up to 4", lambda net, x: net.split(x, [2, 2], axis=1))
    refuses("cannot be joined", lambda net, x: net.concat([x, net.transpose(x)]))
