"""Runtimes from Python: sharing, the log, custom operators, the layer callback and limits."""

import gc
import logging
import weakref

import numpy as np
import pytest

import ulna

X = np.float32([[1, -2, 3]])


def two_layers(runtime=None):
    net = ulna.Network(runtime)
    net.outputs = [net.softmax(net.abs(net.input((None, 3)), name="size"), name="share")]
    return net


def custom(operator, options=b"", outputs=1):
    net = ulna.Network(ulna.Runtime(1, operators={"Mine": operator}))
    net.outputs = net.custom(net.input((None, 3)), name="Mine", options=options, outputs=outputs)
    return net.build()


def test_models_share_a_runtime_and_keep_it_alive():
    runtime = ulna.Runtime(threads=2)
    assert runtime.threads == 2
    assert {"CpuAcc", "CpuRef"} <= runtime.backends.keys()
    first, second = two_layers().build(runtime=runtime), two_layers(runtime).build()
    del runtime
    gc.collect()
    np.testing.assert_array_equal(first.run(X), second.run(X))


def test_bad_options():
    with pytest.raises(ulna.Error, match="/absent.so"):
        ulna.Runtime(1, plugins=["absent.so"])
    with pytest.raises(TypeError, match="no option 'thread'"):
        two_layers().build(thread=1)
    with pytest.raises(ulna.ArgumentError, match="give threads to that"):
        two_layers(ulna.Runtime(1)).build(threads=1)
    with pytest.raises(ulna.ArgumentError, match="must be positive"):
        two_layers().build(memory_limit=0)
    with pytest.raises(ulna.ArgumentError, match="must be a ulna.Operator"):
        ulna.Runtime(1, operators={"Mine": abs})


def test_messages_reach_the_logger(caplog):
    net = ulna.Network()
    net.outputs = [net.softmax(net.input((3,), "float64"), name="100%s")]
    with caplog.at_level(logging.INFO, "ulna"):
        net.build()
    assert any("CpuAcc declines Softmax layer '100%s'" in line for line in caplog.messages)


def test_the_memory_limit_covers_runs():
    model = two_layers().build(memory_limit=1 << 20, threads=1)
    with pytest.raises(ulna.OutOfMemoryError, match="limit"):
        model.run(np.zeros((1 << 20, 3), np.float32))
    assert model.run(X)[0].shape == (1, 3)


def test_the_observer_sees_each_layer():
    seen = []
    [result] = two_layers().build(observe=seen.append).run(X)
    assert [(each.layer, each.backend) for each in seen] == [
        ("size", "CpuAcc"),
        ("share", "CpuAcc"),
    ]
    np.testing.assert_array_equal([each.output.data for each in seen], [abs(X), result])


def test_an_observer_may_refer_to_its_model():
    class Owner:
        def see(self, observation):
            pass

    owner = Owner()
    owner.model = two_layers().build(observe=owner.see)
    gone = weakref.ref(owner)
    del owner
    gc.collect()
    assert gone() is None


def test_a_custom_operator_follows_its_first_input():
    model = custom(ulna.Operator(lambda call: [call.inputs[0].data * call.options[0]]), b"\3")
    for x in (X, np.tile(X, (4, 1)), X[:0]):
        np.testing.assert_array_equal(model.run(x)[0], x * 3, strict=True)


def test_a_custom_operator_chooses_types_and_shapes():
    def positive(call):
        values = call.inputs[0].data
        return [values[values > 0], np.sum(values > 0)]

    def shapes(call):
        known = call.inputs[0].data is not None
        return [positive(call)[0].shape if known else [None], []]

    model = custom(ulna.Operator(positive, shapes, lambda call: ["float32", "int32"]), outputs=2)
    values, count = model.run(X)
    assert (values.tolist(), count.tolist(), count.dtype) == ([1, 3], 2, np.int32)


@pytest.mark.parametrize(
    ("run", "error", "message"),
    [
        (lambda call: 1 / 0, ZeroDivisionError, "division"),
        (lambda call: call.inputs[0].data, ulna.ArgumentError, "must return a list of 1"),
        (lambda call: [[1.0]], ulna.ArgumentError, r"\(1,\) for an output of float32 \(1, 3\)"),
    ],
)
def test_a_callbacks_exception_reaches_the_caller(run, error, message):
    with pytest.raises(error, match=message) as raised:
        custom(ulna.Operator(run)).run(X)
    assert "'Mine'" in raised.value.__notes__[0]
