"""Checks that a layer moves exactly the bits that NumPy does."""

import numpy as np
import pytest

import ulna
from support import random_array

TYPES = ("float32", "float16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool")


def any_shape(rng, rank=None, low=0):
    rank = rng.integers(0, 9) if rank is None else rank
    smallest = low if rng.random() < 0.2 else 1
    return tuple(rng.integers(smallest, 4 if rank > 4 else 7, rank))


def any_bits(rng, shape, dtype=None):
    """Every bit pattern is likely, so a value that passed through float would show."""
    dtype = np.dtype(dtype or rng.choice(TYPES))
    if dtype.kind == "b":
        return random_array(rng, shape, dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    return np.frombuffer(rng.bytes(size), dtype).reshape(shape)


def ints(values):
    return np.array(values, "int64")


def check(layer, operands, expected, rng, **parameters):
    """Runs a layer whose operands are each a constant or an input, with or without open sizes."""
    net, fed = ulna.Network(), []

    def operand(array):
        if array is None or rng.random() < 0.4:
            return array
        fed.append(np.asarray(array))
        return net.input([None if rng.random() < 0.2 else n for n in array.shape], array.dtype)

    made = net.layer(layer, *map(operand, operands), **parameters)
    made, expected = (made, expected) if isinstance(made, list) else ([made], [expected])
    net.outputs = made
    for tensor, array in zip(made, expected, strict=True):
        if tensor.shape is not None:
            assert all(a in (None, b) for a, b in zip(tensor.shape, array.shape, strict=True))
    for backends in ("CpuRef", "CpuAcc"):
        results = net.build(backends=backends, optimize=False).run(*fed)
        for result, array in zip(results, expected, strict=True):
            assert (result.dtype, result.shape) == (array.dtype, array.shape)
            assert result.tobytes() == array.tobytes()


def refuses(words, define, shape=(2, 3)):
    net = ulna.Network()
    with pytest.raises(ulna.Error, match=words):
        define(net, net.input(shape))
