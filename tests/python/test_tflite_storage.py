"""The ways in which TFLite files store numbers."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from delegated import STRICT, Delegated
from support import BACKENDS, assert_same, random_array, relative_rms, rounded_in_groups, scaled
from tflite_writer import (
    BUILTIN,
    Graph,
    Operator,
    constant,
    fed,
    one_operator,
    options,
    pack,
    result,
    run_litert,
    to_schema,
    write,
)


def dense(x, weights, y=None, **fields):
    table = options("FullyConnected", **fields)
    return one_operator("FULLY_CONNECTED", [x, weights, None], y or result(), table)


also_delegated = pytest.mark.parametrize("backends", [*BACKENDS, "the delegate"])


def run(graph, backends):
    if backends == "the delegate":
        return Delegated(graph, STRICT).run(*graph.arrays)
    return ulna.load(write(graph), backends=backends).run(*graph.arrays)


def through(name, stored, x):
    """A dense layer whose weights come from an operator."""
    weights = result(shape=stored.shape)
    return Graph([Operator(name, [stored], weights), *dense(x, weights).operators])


@pytest.mark.parametrize(
    ("name", "dtype"), [("DEQUANTIZE", "float16"), ("CAST", ml_dtypes.bfloat16)]
)
def test_half_precision_weights(rng, backends, name, dtype):
    x, weights = random_array(rng, (3, 20)), random_array(rng, (5, 20)).astype(dtype)
    expected = x @ weights.astype("float32").T
    assert_same(run(through(name, constant(weights), fed(x)), backends), [expected])


@pytest.mark.parametrize(("type", "limit"), [("int8", 127), ("int4", 7), ("int2", 1)])
@also_delegated
def test_weight_only_quantisation(rng, backends, type, limit):
    x, weights = random_array(rng, (3, 21)), random_array(rng, (5, 21), "int8", (-limit - 1, limit))
    scales = random_array(rng, (5, 1), bounds=(0.1, 1))
    graph = through("DEQUANTIZE", constant(weights, (scales, 0, 0), type), fed(x))
    assert_same(run(graph, backends), [x @ (weights * scales).T])


@pytest.mark.parametrize("type", ["float32", "int8"])
def test_int4_weights_per_channel(rng, backends, type):
    scales = random_array(rng, 8, bounds=(0.01, 0.02))
    weights = constant(random_array(rng, (8, 32), "int8", (-7, 7)), (scales, 0, 0), "int4")
    quantization = (0.01, 3) if type == "int8" else None
    x = fed(random_array(rng, (3, 32), type), quantization)
    graph = dense(x, weights, result(type, quantization))
    [actual], [expected] = run(graph, backends), run_litert(write(graph), graph.arrays)
    if quantization:
        assert np.abs(actual.astype(int) - expected).max() <= 1
    else:
        assert relative_rms(actual, expected) < 2e-3


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "EMBEDDING_LOOKUP"])
@also_delegated
def test_int4_weights_per_block(rng, backends, name):
    values, scales = random_array(rng, (6, 64), "int8", (-8, 7)), random_array(rng, (6, 2), "half")
    weights = constant(values, (constant(scales), 32), "int4")
    real = values * np.repeat(scales, 32, 1).astype("float32")
    if name == "FULLY_CONNECTED":
        x = random_array(rng, (3, 64))
        graph, expected = dense(fed(x), weights), rounded_in_groups(x) @ real.T
    else:
        graph, expected = one_operator(name, [fed([4, 0, 4]), weights], result()), real[[4, 0, 4]]
    assert_same(run(graph, backends), [expected])


def test_old_hybrid_weights_are_signed(rng, backends):
    weights = constant(random_array(rng, (4, 16), "int8", (-127, 127)).view("uint8"), (0.01, 0))
    graph = dense(fed(random_array(rng, (2, 16))), weights)
    assert_same(run(graph, backends), run_litert(write(graph), graph.arrays), 2e-3)


def test_shuffled_weights(rng, backends):
    x = fed(random_array(rng, (1, 32), "uint8"), (2**-7, 128))
    weights = constant(random_array(rng, (8, 32), "uint8", (0, 127)), (2**-8, 128))
    y, scratch = result("int16", (2**-11, 0)), result("uint8", (1, 0), (1, 32))
    bias = constant(random_array(rng, 8, "int32"), (2**-15, 0))
    table = options("FullyConnected", weightsFormat=1)
    graph = Graph([Operator("FULLY_CONNECTED", [x, weights, bias], [y, scratch], table)], None, [y])
    [actual], [expected] = run(graph, backends), run_litert(write(graph), graph.arrays)
    assert np.abs(actual.astype(int) - expected).max() <= 1


def compress(array, block, order, listed):
    """The constant that stores `array` by blocks, with these levels as lists of indices."""
    block_axes = [axis for axis, size in enumerate(block) if size > 1]
    sizes = [n for pair in zip(np.array(array.shape) // block, block, strict=True) for n in pair]
    axes = [2 * axis for axis in order] + [2 * axis + 1 for axis in range(len(block))]
    tree = array.reshape(sizes).transpose(axes)
    nodes = [tree.reshape(*tree.shape[: len(order)], *(block[axis] for axis in block_axes))]
    levels = []
    for level, size in enumerate(nodes[0].shape):
        kept = [[i for i in range(size) if level not in listed or n[i].any()] for n in nodes]
        metadata = schema.DimensionMetadataT(denseSize=size)
        if level in listed:
            segments = schema.Int32VectorT(np.cumsum([0, *map(len, kept)], dtype="int32"))
            indices = schema.Uint8VectorT(list(itertools.chain(*kept)))
            metadata = schema.DimensionMetadataT(1, 0, 1, segments, 3, indices)
        levels.append(metadata)
        nodes = [node[i] for node, each in zip(nodes, kept, strict=True) for i in each]
    traversal = [*order, *range(len(order), len(levels))]
    stored = constant(np.array(nodes, array.dtype))
    stored.shape = array.shape
    stored.fields["sparsity"] = schema.SparsityParametersT(traversal, block_axes, levels)
    return stored


@pytest.mark.parametrize("scale", [0, 1e-40])
@pytest.mark.parametrize("source", [constant, fed])
def test_a_vanishing_scale_makes_zeros(rng, backends, source, scale):
    x, weights = fed(random_array(rng, (3, 8))), random_array(rng, (5, 8), "int8")
    stored = source(weights, (scale, 0))
    graphs = [through("DEQUANTIZE", stored, x)]
    if source is constant:
        quantized = fed(random_array(rng, (3, 8), "int8"), (0.5, 1))
        graphs += [dense(x, stored), dense(quantized, stored, result("int8", (0.5, 0)))]
    for graph in graphs:
        np.testing.assert_allclose(run(graph, backends)[0], np.zeros((3, 5)), atol=1e-30)


def test_a_scale_of_zero_marks_plain_integers_among_their_kind(backends):
    a, b = fed(np.int8([1, 5]), (0, 0)), fed(np.int8([3, 2]), (0, 0))
    graph = one_operator("MAXIMUM", [a, b], result("int8", (0, 0)))
    assert run(graph, backends)[0].tolist() == [3, 5]


def test_sparse_tensors(rng, backends):
    for _ in range(scaled(20)):
        rank = rng.integers(1, 4)
        block, dtype = rng.integers(1, 3, rank), rng.choice(["float32", "float16", "int8"])
        array = random_array(rng, block * rng.integers(1, 5, rank), dtype)
        array *= rng.random(array.shape) < 0.3
        array.flat[0] = 1
        listed = set(np.flatnonzero(rng.random(rank) < 0.6))
        stored = compress(array, block, rng.permutation(rank), listed)
        assert_same(run(one_operator("DENSIFY", [stored], result(dtype)), backends), [array], 0)


@also_delegated
@pytest.mark.parametrize("densifies", [True, False])
def test_sparse_weights(rng, backends, densifies):
    weights = random_array(rng, (8, 16)) * np.repeat(rng.random((8, 4)) < 0.4, 4, 1)
    x, stored = random_array(rng, (2, 16)), compress(weights, [1, 4], [0, 1], {1})
    graph = through("DENSIFY", stored, fed(x)) if densifies else dense(fed(x), stored)
    for outputs in run(graph, backends), run_litert(write(graph), [x], BUILTIN):
        assert_same(outputs, [x @ weights.T])


@pytest.mark.parametrize("offset", [1025, 5 << 30])
def test_data_after_the_flatbuffer(rng, tmp_path, offset):
    """The first is misaligned. The second makes a file with a hole, which takes no room."""
    x, weights = random_array(rng, (2, 16)), random_array(rng, (4, 16))
    model = to_schema(dense(fed(x), constant(weights)))
    model.buffers[1] = schema.BufferT(None, offset, weights.nbytes)
    path = tmp_path / "large.tflite"
    with path.open("wb") as file:
        file.write(pack(model))
        file.seek(offset)
        file.write(weights.tobytes())
    assert_same(ulna.load(path).run(x), [x @ weights.T])
    with path.open("r+b") as file:
        file.truncate(offset + 8)
    with pytest.raises(ulna.ModelError, match="cut off"):
        ulna.load(path)
