"""The Python package: running, building, inspecting, and its errors."""

import gc
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import ulna
from support import endless, model_inputs

A, B = np.float32([[1, 2, 3]]), np.float32([10, 20, 30])


@pytest.fixture
def subtract():
    net = ulna.Network()
    net.outputs = [net.sub(net.input((None, 3), name="a"), net.input((3,), name="b:0"))]
    return net.build(threads=1)


def counter():
    net = ulna.Network()
    count = net.variable(0)
    net.outputs = [net.add(net.read_variable(variable=count), 1)]
    net.write_variable(net.outputs[0], variable=count)
    return net.build(threads=1)


def identity(*spec):
    net = ulna.Network()
    net.outputs = [net.identity(net.input(*spec))]
    return net.build(threads=1)


def test_inputs_by_position_or_name(subtract):
    for outputs in (
        subtract.run(A, B),
        subtract.run(A, **{"b:0": B}),
        subtract.run({"b:0": B, "a": A}),
        subtract.run({"b:0": B}, a=A, signature="main"),
        subtract.run([[1, 2, 3]], (10.0, 20.0, 30.0)),
    ):
        assert [output.tolist() for output in outputs] == [[[-9, -18, -27]]]


def test_inputs_resize_and_outputs_are_new_arrays(subtract):
    arrays = [np.full((rows, 3), rows, np.float32) for rows in (1, 5, 0, 1, 5)]
    outputs = [subtract.run(a, B)[0] for a in arrays]
    for a, output in zip(arrays, outputs, strict=True):
        np.testing.assert_array_equal(output, a - B, strict=True)


def test_awkward_arrays_are_copied(subtract):
    a = np.arange(12, dtype=np.float32).reshape(4, 3)
    misaligned = np.frombuffer(b"." + a.tobytes(), np.float32, offset=1).reshape(4, 3)
    for each in (a[::-2], np.asfortranarray(a), a.astype(">f4"), misaligned, memoryview(a)):
        np.testing.assert_array_equal(subtract.run(each, B)[0], np.asarray(each) - B)


def test_ready_arrays_are_bound_as_they_are(subtract, monkeypatch):
    assert subtract._arrange((), {"a": A, "b:0": B})[1][0] is A
    monkeypatch.delattr(ulna.Context, "_arrange")
    references = sys.getrefcount(A)
    assert np.array_equal(subtract.run(A, B), [A - B])
    assert np.array_equal(subtract.run({"b:0": B, "a": A}), [A - B])
    assert np.array_equal(subtract.run(signature="main", **{"b:0": B}, a=A), [A - B])
    assert np.array_equal(subtract.run(A, B, signature=0), [A - B])
    assert np.array_equal(subtract.run(*pickle.loads(pickle.dumps((A, B)))), [A - B])
    assert sys.getrefcount(A) == references


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((A,), {}, "input 'b:0' is missing; the model takes 'a', 'b:0'"),
        ((), {"a": A}, "input 'b:0' is missing"),
        (({"b:0": B},), {}, "input 'a' is missing"),
        ((A, B, B), {}, "3 inputs were given"),
        ((A, B), {"c": B}, "no input 'c'"),
        ((A, B), {"a": A}, "'a' was given twice"),
        ((A, B), {"signature": "other"}, "no signature 'other'; the model has 'main'"),
        ((A.astype(float), B), {}, "'a' takes float32, and was given float64"),
        ((A, "text"), {}, "'b:0' takes float32"),
        ((A, B[:2]), {}, r"\[2\]"),
        ((np.zeros([1] * 9, np.float32), B), {}, "rank 9"),
    ],
)
def test_bad_calls(subtract, args, kwargs, message):
    with pytest.raises(ulna.Error, match=message):
        subtract.run(*args, **kwargs)
    assert subtract.run(A, B)[0].shape == (1, 3)


def test_python_numbers_never_lose_their_values():
    model = identity((None,), "uint8")
    assert model.run([0, 255])[0].tolist() == [0, 255]
    for values in ([256], [-1], [0.5]):
        with pytest.raises(ulna.ArgumentError, match="takes uint8"):
            model.run(values)


@pytest.mark.parametrize(
    "dtype", [*np.typecodes["Integer"], *"BHIQefdF?", pytest.param(ml_dtypes.bfloat16, id="bf16")]
)
def test_types_and_scalars(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    np.testing.assert_array_equal(identity((2, 3), dtype).run(array)[0], array, strict=True)
    assert identity((), dtype).run(array[0, 1])[0].shape == ()


def test_int4_is_packed():
    values = np.array([[-8, 7, -1], [0, 3, 2], [1, 1, -5]])
    model = identity((3, 3), "int4", (0.5,))
    [packed] = model.run(model.inputs[0].quantize(values / 2))
    assert packed.tobytes() == bytes([0x78, 0x0F, 0x23, 0x11, 0x0B])
    np.testing.assert_array_equal(model.outputs[0].dequantize(packed), values / 2)


def test_quantisation_agrees_with_the_library(rng):
    real = rng.normal(0, 9, (2, 5)).astype(np.float32)
    for q in [(0.1, -3), ([0.1, 0.3], [1, -7], 0), ([0.1, 0.2, 0.3, 0.4], 0, 1, 3)]:
        net = ulna.Network()
        stored = net.convert(net.input((2, 5)), outputs=[ulna.Spec("int8", (2, 5), q)])
        net.outputs = [stored, net.convert(stored)]
        model = net.build()
        integers, rounded = model.run(real)
        assert model.outputs[0].quantization == ulna.Quantization(*q)
        np.testing.assert_array_equal(model.outputs[0].quantize(real), integers)
        np.testing.assert_array_equal(model.outputs[0].dequantize(integers), rounded)


def test_output_shapes_may_depend_on_data():
    net = ulna.Network()
    net.outputs = [net.non_zero(net.input((3,))), net.fill(net.input((1,), "int64"), 1.0)]
    model = net.build()
    for values, size in (([1, 0, 1], 2), ([1, 1, 1], 9), ([0, 0, 0], 0), ([0, 1, 0], 1)):
        found, ones = model.run(values, [size])
        np.testing.assert_array_equal(found, np.argwhere(values))
        np.testing.assert_array_equal(ones, np.ones(size))


def test_contexts_have_their_own_state():
    model = counter()
    context = model.context()
    assert [model.run(), model.run(), context.run()] == [[1], [2], [1]]
    model.reset()
    assert model.run() == [1]
    del model
    gc.collect()
    assert context.run() == [2]


def test_threads_take_turns(subtract):
    model = counter()

    def work(rows):
        a = np.full((rows % 7, 3), rows, np.float32)
        np.testing.assert_array_equal(subtract.run(a, B)[0], a - B)
        return int(model.run()[0])

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(work, range(400))) == list(range(1, 401))


def test_another_thread_cancels_an_endless_run():
    model, ended = endless(), threading.Event()

    def keep_cancelling():
        while not ended.wait(0.005):
            model.cancel()

    thread = threading.Thread(target=keep_cancelling)
    thread.start()
    try:
        with pytest.raises(ulna.CancelledError):
            model.run(1.0)
    finally:
        ended.set()
        thread.join()
    assert model.run(-1.0) == [-1]


def test_profile(subtract):
    with subtract.profile() as steps:
        subtract.run(A, B)
        subtract.run(A, B)
    assert [(step.layer_type, step.runs) for step in steps] == [("Binary", 2)]


def test_load_from_a_path_or_bytes(models):
    path = models / "hello_world_f32.tflite"
    sources = (path, str(path), path.read_bytes(), bytearray(path.read_bytes()))
    loaded = [ulna.load(source, backends=["CpuRef"]) for source in sources]
    loaded.append(ulna.Network.load(path.read_bytes()).build(backends="CpuRef"))
    assert len({model.run([[1.0]])[0].item() for model in loaded}) == 1


def test_signatures_and_aliases(models):
    path = models / "lyra_quantizer_f32.tflite"
    model = ulna.load(path)
    assert {signature.name for signature in model.signatures} == {"encode", "decode"}
    for index, signature in enumerate(model.signatures):
        arrays = model_inputs(path, signature.inputs)
        named = {port.alias: array for port, array in zip(signature.inputs, arrays, strict=True)}
        by_alias = model.run(signature=signature.name, **named)
        np.testing.assert_equal(by_alias, model.run(*arrays, signature=index))


def test_errors_carry_the_message_and_kind(tmp_path):
    with pytest.raises(OSError, match="absent.tflite"):
        ulna.load(tmp_path / "absent.tflite")
    with pytest.raises(ulna.ModelError, match="empty"):
        ulna.load(b"")
    with pytest.raises(ulna.ArgumentError, match="Quantum"):
        ulna.Network().build(backends="Quantum")


def test_python_numbers_follow_the_other_operand():
    net = ulna.Network()
    for spec in (("float16",), ("int32",), ("int8", (0.5, 1))):
        x = net.input((2,), *spec)
        net.add(2, x)
        constant = net.layers[-1].inputs[0]
        assert (constant.type, constant.dequantize(constant.data)) == (x.type, 2)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda n, x: n.layer("Warp", x), "no layer type 'Warp'"),
        (lambda n, x: n.softmax(x, axes=1), "no parameter 'axes'"),
        (lambda n, x: n.softmax(x, axis=0.5), "'axis' cannot be 0.5"),
        (lambda n, x: n.pool(x, op="median"), "not one of max"),
        (lambda n, x: n.abs(x, x), "at most 1"),
        (lambda n, x: n.abs(x, input=x), "twice"),
        (lambda n, x: n.top_k(x, 1, outputs=1), "more than 1 outputs"),
        (lambda n, x: n.add(x), "'b' is missing"),
        (lambda n, x: n.add(x, ulna.Network().input((2,))), "another network"),
        (lambda n, x: n.constant([1, 2, 3], shape=(4,)), "24 bytes"),
        (lambda n, x: n.constant(["text"]), "not one of float32"),
        (lambda n, x: n.tensor("absent"), "no tensor 'absent'"),
    ],
)
def test_bad_edits(define, message):
    net = ulna.Network()
    with pytest.raises(ulna.Error, match=message):
        define(net, net.input((2,)))
    assert not net.layers


def test_channels_first(rng):
    net = ulna.Network()
    net.outputs = [net.pool(net.input((1, 3, 4, 4)), size=2, strides=2, channels_first=True)]
    x = rng.random((1, 3, 4, 4), np.float32)
    np.testing.assert_array_equal(net.build().run(x)[0], x.reshape(1, 3, 2, 2, 2, 2).max((3, 5)))


def test_cutting_and_inspecting():
    net = ulna.Network()
    net.abs(net.softmax(net.neg(net.input((3,)), name="negative"), beta=0, name="even"))
    net.inputs, net.outputs = ["negative"], ["even"]
    assert net.layers[1].parameters == {"axis": -1, "beta": 0, "log": False}
    assert net.supports("CpuRef", net.layers[1])
    model = net.build(backends="CpuRef")
    np.testing.assert_allclose(model.run(negative=B)[0], 1 / 3)
    [layer] = model.network().layers
    assert (layer.name, layer.backend) == ("even", "CpuRef")
    assert "negative" in net.to_dot() and "CpuRef" in model.network().to_dot()
    with pytest.raises(ulna.ArgumentError, match="inspection"):
        model.network().input((1,))
    assert {"CpuAcc", "CpuRef"} <= set(ulna.backends())
