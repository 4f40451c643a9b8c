"""Runs that ask for some outputs only, and ONNX inputs that override their initialisers."""

import pickle

import numpy as np
import pytest

import ulna
from onnx_writer import floats, load, parse
from support import MODELS, assert_equal, model_inputs, model_names, scaled
from test_optimizer_random import Graph


def check_each_alone(model, inputs, others):
    """The run before each is on other inputs, so a step that is wrongly left out shows."""
    expected = model.run(*inputs)
    for i in range(len(expected)):
        model.run(*others)
        model.reset()
        outputs = model.run(*inputs, outputs=[i])
        assert_equal(outputs.pop(i), expected[i])
        assert outputs == [None] * len(outputs)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_random_graphs(dtype):
    for seed in range(scaled(300)):
        graph = Graph(seed, dtype)
        last = graph.grow(seed % 16 + 2, graph.all_steps())
        graph.net.outputs = [last, *(graph.pick(*graph.values)[0] for _ in range(3))]
        others = [np.roll(array, 1) for array in graph.arrays]
        check_each_alone(graph.net.build(threads=1), graph.arrays, others)


@pytest.mark.parametrize("name", model_names())
def test_real_models(name):
    model = ulna.load(MODELS / name)
    inputs = model_inputs(MODELS / name, model.inputs)
    check_each_alone(model, inputs, [np.roll(array, 7) for array in inputs])


def heads():
    net = ulna.Network()
    trunk = net.mat_mul(net.input((4, 8), name="x"), floats(8, 8), name="trunk")
    found = net.non_zero(net.mat_mul(trunk, floats(8, 5), name="searched"), name="found")
    net.outputs = [net.softmax(trunk, name="scores"), found]
    return net.build(threads=1)


def test_the_work_of_other_outputs_is_dropped():
    model = heads()
    with model.profile() as steps:
        model.run(floats(4, 8), outputs=[0])
    assert {step.layer for step in steps} == {"trunk", "scores"}
    assert all(output is not None for output in model.run(floats(4, 8)))


def test_an_unknown_output_is_refused():
    with pytest.raises(ulna.ArgumentError, match="no output 'logits'; the model gives"):
        heads().run(floats(4, 8), outputs=["logits"])


def test_more_outputs_than_a_word_has_bits():
    net = ulna.Network()
    x = net.input((3,))
    net.outputs = [net.mat_mul(x, floats(3, i + 1)) for i in range(70)]
    check_each_alone(net.build(threads=1), [floats(3)], [-floats(3)])


def test_variables_are_still_updated():
    net = ulna.Network()
    x, total = net.input((2,)), net.variable(np.zeros(2, np.float32))
    before = net.read_variable(variable=total)
    net.write_variable(net.add(before, x), variable=total)
    net.outputs = [net.neg(x), before]
    model = net.build()
    model.run(floats(2), outputs=[0])
    model.run(floats(2), outputs=[])
    assert_equal(model.run(floats(2))[1], 2 * floats(2))


def test_an_initialiser_is_a_constant_unless_it_is_overridden():
    source = parse("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=floats(2))
    assert load(source).origin["overridable_inputs"] == "w"
    assert [port.name for port in load(source).inputs] == ["x"]
    model = pickle.loads(pickle.dumps(load(source, overridden=["w"])))
    assert_equal(model.run(x=[1, 2], w=[3, 4])[0], np.float32([3, 8]))
    with pytest.raises(ulna.ArgumentError, match="no input 'y' to override"):
        load(source, overridden=["y"])
