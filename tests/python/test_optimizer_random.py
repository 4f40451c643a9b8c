"""Random graphs give the same results with the optimiser on and off, on both backends."""

import numpy as np
import pytest

import ulna
from support import BACKENDS, assert_same, random_array, scaled


class Graph:
    """Grows a network at random from the layers that the passes rewrite.

    It follows each tensor's shape itself, since the network may know less of it.
    """

    def __init__(self, seed, dtype):
        self.seed, self.rng, self.dtype = seed, np.random.default_rng(seed), dtype
        self.net, self.arrays, self.values = ulna.Network(), [], []
        for _ in range(self.pick(1, 1, 2)):
            self.values.append(self.input(self.rng.integers(1, 5, self.pick(2, 3, 4, 4, 4))))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def encoding(self, dtype=None):
        if self.dtype == "float32":
            return {}
        dtype = dtype or self.pick("int8", "uint8")
        zero_point = self.pick(0, 100, 128) - 128 * (dtype == "int8")
        return {"dtype": dtype, "quantization": (self.pick(1 / 64, 0.03), zero_point)}

    def input(self, shape):
        shape, openness = tuple(map(int, shape)), self.pick(0, 0, 1, len(shape))
        declared = [None if i < openness else size for i, size in enumerate(shape)]
        self.arrays.append(random_array(self.rng, shape, self.dtype))
        return self.net.input(declared, **self.encoding(self.dtype)), shape

    def constant(self, shape):
        values = random_array(self.rng, shape, self.dtype)
        return self.net.constant(values, **self.encoding(self.dtype))

    def axis(self, shape):
        return int(self.rng.integers(-len(shape), len(shape)))

    def partner(self, shape):
        """Something that broadcasts to `shape`."""
        alike = [x for x, own in self.values if own == shape]
        smaller = [self.pick(size, size, 1) for size in shape][self.pick(0, 0, 1, -1) :]
        match self.pick("alike", "alike", "constant", "constant", "scalar", "input", "spread"):
            case "alike":
                return self.pick(*alike)
            case "constant":
                return self.constant(smaller)
            case "scalar":
                return self.constant(())
            case "input":
                return self.input(smaller)[0]
        return self.net.broadcast_to(self.constant(smaller), shape)

    # Each step returns a new tensor, and an array or shape that has its shape.

    def transpose(self, x, shape):
        order = self.rng.permutation(len(shape))
        return self.net.transpose(x, order), np.empty(shape).transpose(order)

    def reshape(self, x, shape):
        factors = [f for size in shape for f in ((2, size // 2) if size % 2 == 0 else (size,))]
        cuts = sorted(self.rng.integers(0, len(factors) + 1, self.pick(1, 2, 3, 3)))
        new = [int(part.prod()) for part in np.split(np.array(factors), cuts)]
        sizes = list(new)
        match self.pick("given", "rest", "computed"):
            case "rest":
                sizes[self.axis(new)] = -1
            case "computed" if new[0] == shape[0]:
                first = self.net.gather(self.net.shape(x), [0])
                sizes = self.net.concat(first, np.array(new[1:]))
        return self.net.reshape(x, sizes), new

    def unsqueeze(self, x, shape):
        axis = self.axis((*shape, 1))
        return self.net.unsqueeze(x, [axis]), np.expand_dims(np.empty(shape), axis)

    def squeeze(self, x, shape):
        axis = self.axis(shape)
        part = self.net.slice(x, [0], [1], [axis])
        return self.net.squeeze(part, [axis]), np.empty(shape).take(0, axis)

    def unary(self, x, shape):
        op = self.pick("clamp", "clamp", "clamp", "tanh", "abs", "sigmoid")
        own = self.pick({}, {}, self.encoding())
        return self.net.unary(x, op=op, alpha=self.pick(0, -0.5), beta=0.75, **own), shape

    def convert(self, x, shape):
        return self.net.convert(x, **self.encoding()), shape

    def binary(self, x, shape):
        operands = self.pick(list, reversed)([x, self.partner(shape)])
        op = self.pick("add", "add", "sub", "mul", "mul", "minimum", "maximum")
        return self.net.binary(*operands, op=op, **self.encoding()), shape

    def concat(self, x, shape):
        other = self.pick(*[y for y, own in self.values if own == shape])
        other, axis = self.net.convert(other, outputs=[x]), self.axis(shape)
        return self.net.concat(x, other, axis=axis), np.concatenate([np.empty(shape)] * 2, axis)

    def split(self, x, shape):
        axis = self.axis(shape)
        parts = self.net.split(x, axis=axis, unstack=True, outputs=shape[axis])
        return self.pick(*parts), np.empty(shape).take(0, axis)

    def reverse(self, x, shape):
        if self.pick(0, 1):
            return self.net.reverse(x, [self.axis(shape)]), shape
        return self.net.slice(x, [-1], [-9999], steps=[-1]), shape

    def gather(self, x, shape):
        axis, indices = self.axis(shape), self.pick(0, [0, -1], [[0], [0]])
        return self.net.gather(x, indices, axis=axis), np.empty(shape).take(indices, axis)

    def pad(self, x, shape):
        amounts = self.rng.integers(0, 2, (len(shape), 2))
        amounts[[0, -1]] *= self.pick(0, 0, 1)
        padded = self.net.pad(x, amounts, self.pick(None, None, 0.5, -9.0))
        return padded, np.pad(np.empty(shape), amounts)

    def resize(self, x, shape):
        axis = self.axis(shape)
        y = self.net.resize(
            x, [2 * shape[axis]], axes=[axis], filter=self.pick("linear", "nearest")
        )
        return y, np.empty(shape).repeat(2, axis)

    def reduce(self, x, shape):
        axes, keep = tuple({self.axis(shape) % len(shape) for _ in range(2)}), self.pick(0, 1)
        y = self.net.reduce(x, axes, op=self.pick("mean", "max"), keep_dims=keep)
        return y, np.zeros(shape).sum(axes, keepdims=bool(keep))

    def softmax(self, x, shape):
        return self.net.softmax(x, axis=self.axis(shape)), shape

    def normalize(self, x, shape):
        axis = self.axis(shape)
        return self.net.normalize(x, op="rms", first_axis=axis, last_axis=axis, epsilon=0.1), shape

    def product(self, add, x, weights_shape, **options):
        bias = self.pick(None, random_array(self.rng, weights_shape[:1], self.dtype))
        if bias is not None and self.dtype != "float32":
            bias = bias.astype(np.int32)
        return add(x, self.constant(weights_shape), bias, **options, **self.encoding())

    def mat_mul(self, x, shape):
        return self.product(self.net.mat_mul, x, (3, shape[-1]), transpose_b=True), (*shape[:-1], 3)

    def window(self, x, shape):
        if len(shape) < 3:
            return x, shape
        first = self.pick(False, True)
        channels, *space = shape[1:] if first else (shape[-1], *shape[1:-1])
        size = [min(2, length) for length in space]
        before = self.pick(0, 0, min(size) - 1)
        space = [length + before - k + 1 for length, k in zip(space, size, strict=True)]
        if first:
            x = self.net.transpose(x, [0, *range(2, len(shape)), 1])
        if op := self.pick(None, None, "max", "average"):
            y = self.net.pool(x, op=op, size=size, pad_before=before)
        else:
            y, channels = self.product(self.net.conv, x, (2, *size, channels), pad_before=before), 2
        if first:
            y = self.net.transpose(y, [0, -1, *range(1, len(shape) - 1)])
            return y, (shape[0], channels, *space)
        return y, (shape[0], *space, channels)

    def all_steps(self):
        usual = [self.transpose, self.binary, self.window] * 4 + [self.reshape, self.unary] * 3
        rare = [self.unsqueeze, self.squeeze, self.convert, self.concat, self.split, self.reverse]
        rare += [self.gather, self.pad, self.pad, self.resize, self.reduce, self.softmax]
        return [*usual, *rare, self.normalize, self.mat_mul]

    def grow(self, count, steps):
        """Adds `count` steps and returns the last tensor."""
        for _ in range(count):
            x, shape = self.pick(*[self.values[-1]] * 12, *self.values[-4:])
            y, like = self.pick(*steps)(x, shape)
            shape = tuple(like if isinstance(like, list | tuple) else np.shape(like))
            if 1 <= len(shape) <= 5 and np.prod(shape) < 2000:
                self.values.append((y, shape))
        return self.values[-1][0]

    def check(self):
        expected = self.net.build(backends="CpuRef", optimize=False, threads=1).run(*self.arrays)
        for backends in BACKENDS:
            try:
                model = self.net.build(backends=backends, threads=1)
                assert_same(model.run(*self.arrays), expected, tolerance=1e-4)
            except (AssertionError, ulna.Error) as error:
                error.add_note(f"seed {self.seed} on {backends}")
                raise


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_random_graphs(dtype):
    for seed in range(scaled(300)):
        graph = Graph(seed, dtype)
        last = graph.grow(seed % 16 + 2, graph.all_steps())
        graph.net.outputs = [last, graph.pick(*graph.values)[0]]
        graph.check()


def test_random_moves_between_converts():
    """Layers that only move values give the same bits on the integers themselves."""
    for seed in range(scaled(200)):
        g = Graph(seed, "int8")
        g.values = [(g.net.convert(x), shape) for x, shape in g.values]
        last = g.grow(seed % 5 + 1, [g.transpose, g.reshape, g.concat, g.pad, g.gather, g.split])
        g.net.outputs = [g.net.convert(last, **g.encoding())]
        g.check()
