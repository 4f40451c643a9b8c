"""The register of makers, and the random choices that they share."""

from dataclasses import dataclass

import numpy as np

from tflite_writer import REFERENCE, Graph, constant, fed, one_operator, result

MAKERS = {}

# "q" marks a quantised type.
BYTES = ("qint8", "quint8")
REAL = ("float32", *BYTES, "qint16")
INDICES = ("int32", "int64")
MOVED = (*REAL, *INDICES)


@dataclass
class Case:
    """`expected` stands in for LiteRT where that refuses the model or is wrong. Quantised results
    may be `steps` from the oracle's, and floats `tolerance` in relative RMS."""

    graph: Graph
    expected: list | None = None
    steps: int = 0
    tolerance: float = 1e-5
    kernels: object = REFERENCE


def maker(*names):
    """Registers `make(draw)`, which returns a Case, for these operators."""

    def register(make):
        MAKERS.update(dict.fromkeys(names, make))
        return make

    return register


def real(tensor):
    """The values that a tensor with one scale, or none, stands for."""
    scale, zero_point = tensor.quantization or (1, 0)
    return (tensor.array.astype(np.float64) - zero_point) * np.float32(scale)


def stored(values, like):
    """Real values as `like` holds them."""
    if like.quantization:
        scale, zero_point = like.quantization
        limits = np.iinfo(like.type)
        values = np.clip(np.rint(values / np.float32(scale)) + zero_point, limits.min, limits.max)
    return np.asarray(values).astype(like.type)


def like(tensor, shape=()):
    return result(tensor.type, tensor.quantization, shape)


class Draw:
    """Random choices for one case of the operator `name`, in the given type if it takes that."""

    def __init__(self, name, rng, type=None):
        self.name, self.rng, self.wanted_type = name, rng, type

    def case(self, inputs, outputs, options=None, called=(), **checks):
        return Case(one_operator(self.name, inputs, outputs, options, called=called), **checks)

    def pick(self, *choices):
        """Makers put the most common choice first, which is the one that benchmarks take."""
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def int(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def type(self, *types):
        return self.wanted_type if self.wanted_type in types else self.pick(*types)

    def axis(self, rank):
        return self.pick(*range(-1, -rank - 1, -1), *range(rank))

    def shape(self, least_rank=0, most_rank=4):
        rank = self.int(least_rank, most_rank)
        return [self.pick(1, 2, 3, 4, 5, 19 if rank < 5 else 2) for _ in range(rank)]

    def picture(self, spatial_rank=2, least=1):
        """[batch, space..., channels]"""
        space = [self.int(least, least + 12 // spatial_rank) for _ in range(spatial_rank)]
        return [self.int(1, 2), *space, self.pick(1, 2, 3, 8, 17)]

    def broadcasting(self, shape):
        """A shape that broadcasts to this one."""
        kept = shape[self.pick(*range(len(shape) + 1)) :]
        return [self.pick(size, size, 1) for size in kept]

    def quantization(self, type, low=-4.0, high=4.0):
        """A scale and zero point that cover about this range, or None for a plain type."""
        if type == "qint16":
            return max(-low, high) * self.rng.uniform(0.8, 1.2) / 32767, 0
        if type not in BYTES:
            return None
        low, high = min(low, 0) * self.rng.uniform(0.8, 1.2), high * self.rng.uniform(0.8, 1.2)
        scale = (high - low) / 255
        return scale, round(-low / scale) - (128 if type == "qint8" else 0)

    def array(self, type, shape, low=-4.0, high=4.0):
        if type == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        if np.dtype(type).kind in "iu":
            low = max(np.ceil(low), np.iinfo(type).min)
            return np.asarray(self.rng.integers(low, high, shape, type, endpoint=True))
        values = self.rng.uniform(low, high, shape)
        if type == "complex64":
            values = values + 1j * self.rng.uniform(low, high, shape)
        return np.asarray(values).astype(type)

    def result(self, type, low=-4.0, high=4.0):
        return result(type.removeprefix("q"), self.quantization(type, low, high))

    def input(self, type, shape, low=-4.0, high=4.0, role=fed):
        encoding = self.result(type, low, high)
        if not encoding.quantization:
            return role(self.array(type, shape, low, high))
        return self.input_like(encoding, shape, low, high, role)

    def input_like(self, other, shape, low=-4.0, high=4.0, role=fed):
        if not other.quantization:
            return role(self.array(other.type, shape, low, high))
        return role(stored(self.rng.uniform(low, high, shape), other), other.quantization)

    def role(self):
        """Whether an argument is a constant or is given while running."""
        return self.pick(constant, constant, fed)

    def argument(self, values, *types):
        return self.role()(np.array(values, self.pick(*types or ["int32"])))

    def activation(self):
        return self.pick(0, 1, 2, 3)
