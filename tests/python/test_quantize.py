"""Quantising, from Python and from the command line."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import ulna
from onnx_writer import parse
from support import SHAPES, STAR, assert_equal
from test_cli import onnx_model, refusal, saved
from test_cli import ulna as command

pytestmark = pytest.mark.usefixtures("scratch_folder")

CONVOLUTIONS = """g (float[n, 3, 16, 16] x) => (float[n, 10] y) {
    a = Conv<pads=[1, 1, 1, 1]>(x, first, bias)  b = Clip(a, zero, six)
    c = Conv<pads=[1, 1, 1, 1], group=32>(b, depthwise)  d = Relu(c)
    e = Conv(d, pointwise)  f = Add(e, b)  g = HardSwish(f)  h = Concat<axis=1>(g, b)
    i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(h)  j = GlobalAveragePool(i)
    k = Flatten(j)  y = MatMul(k, dense) }"""
TOKENS = """g (int64[n] x) => (float[n, 64] y) {
    a = Gather(table, x)  b = MatMul(a, up)  c = Gelu(b)  y = MatMul(c, down) }"""
LOOP = """g (float[4, 64] x) => (float[4, 64] y) {
    thrice = Constant<value_int=3>()  yes = Cast<to=9>(thrice)
    y = Loop(thrice, yes, x) <body = pass (int64 i, bool go, float[4, 64] h)
        => (bool on, float[4, 64] k) {
        on = Identity(go)  a = MatMul(h, up)  b = Relu(a)  k = MatMul(b, down) }> }"""


@pytest.fixture
def weights(rng):
    shapes = {
        "first": (32, 3, 3, 3),
        "bias": (32,),
        "depthwise": (32, 1, 3, 3),
        "pointwise": (32, 32, 1, 1),
        "dense": (64, 10),
        "table": (50, 64),
        "up": (64, 96),
        "down": (96, 64),
    }
    arrays = {name: rng.standard_normal(shape, "float32") / 5 for name, shape in shapes.items()}
    return arrays | {"zero": np.float32(0), "six": np.float32(6)}


def draw(graph, rng, count):
    shape = (1, 3, 16, 16) if graph is CONVOLUTIONS else (4, 64)
    return [
        rng.integers(0, 50, 3 + i) if graph is TOKENS else rng.standard_normal(shape, "float32")
        for i in range(count)
    ]


def error_of(model, original, samples):
    got, wanted = (np.concatenate([each.run(x)[0] for x in samples]) for each in (model, original))
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(
    "graph", [CONVOLUTIONS, TOKENS, LOOP], ids=["convolutions", "tokens", "loop"]
)
@pytest.mark.parametrize(
    ("mode", "bound", "shrink"), [("static", 0.07, 2.5), ("dynamic", 0.04, 1.2), ("4bit", 0.3, 1.2)]
)
def test_each_mode_is_as_close_as_it_says(graph, mode, bound, shrink, weights, rng):
    source = parse(graph, **weights).SerializeToString()
    network, report = ulna.quantize(source, draw(graph, rng, 16), mode, max_error=1)
    assert report.float_layers == 0 and report.held_aside == 4
    assert report.float_bytes > shrink * report.quantized_bytes
    model, tests = ulna.load(network.to_bytes()), draw(graph, rng, 8)
    assert (
        report.error / 2 < error_of(model, ulna.load(source), tests) < min(2 * report.error, bound)
    )
    assert error_of(model, network.build(backends="CpuRef", optimize=False), tests) < report.error


def test_the_harmful_layer_stays_in_float(rng):
    """One input is a thousand times the others, and the first layer ignores it."""
    network = ulna.Network()
    x = network.input((8, 32), "float32")
    first, *others = rng.standard_normal((4, 32, 32), "float32")
    first[0] = 0
    for matrix in first, *others:
        x = network.mat_mul(x, matrix)
    network.outputs = [x]
    samples = rng.standard_normal((12, 8, 32), "float32") * np.float32([1000] + [1] * 31)
    result, report = ulna.quantize(network, samples)
    assert report.first_error > 0.5 and report.error <= 0.1 and report.float_layers == 1
    assert error_of(result.build(), network.build(), samples) < 0.1
    with pytest.raises(ulna.Error, match="1e-06 cannot be met"):
        ulna.quantize(network, samples, max_error=1e-6)


def test_a_depthwise_layer_that_only_float_layers_read_stays_in_float(weights, rng):
    graph = """g (float[1, 3, 16, 16] x) => (float[1, 32, 14, 14] y) {
        a = Conv(x, first)  b = Conv<pads=[1, 1, 1, 1], group=32>(a, depthwise)
        c = Softmax<axis=1>(b)  y = Conv(c, pointwise) }"""
    source, samples = parse(graph, **weights).SerializeToString(), draw(CONVOLUTIONS, rng, 16)
    network, report = ulna.quantize(source, samples, max_error=1)
    assert (report.quantized_layers, report.float_layers) == (2, 1)
    assert error_of(network.build(), ulna.load(source), samples) < 0.1


def test_integer_ports(weights, rng):
    source, samples = parse(CONVOLUTIONS, **weights).SerializeToString(), draw(CONVOLUTIONS, rng, 8)
    network, _ = ulna.quantize(source, samples, integer_ports=True)
    model = network.build()
    [x], [y] = model.inputs, model.outputs
    assert (x.name, x.type, y.name, y.type) == ("x", "int8", "y", "int8")
    codes = x.quantize(samples[0])
    np.testing.assert_allclose(
        y.dequantize(model.run(codes)[0]), ulna.load(source).run(samples[0])[0], atol=0.3
    )
    assert_equal(model.run(codes)[0], network.build(backends="CpuRef").run(codes)[0])


def test_bad_samples_and_progress(weights, rng):
    source, samples = parse(CONVOLUTIONS, **weights).SerializeToString(), draw(CONVOLUTIONS, rng, 4)
    for wrong, words in [
        ([], "at least 2"),
        ([*samples, samples[0][:, :2]], "sample 4"),
        ([*samples, samples[0] * np.nan], "NaN"),
    ]:
        with pytest.raises(ulna.Error, match=words):
            ulna.quantize(source, wrong)
    with pytest.raises(ulna.Error, match="no layer with float weights"):
        ulna.quantize(SHAPES, np.zeros((2, 1, 48, 48, 3), "int8"))
    with pytest.raises(ZeroDivisionError):
        ulna.quantize(source, samples, progress=lambda stage, done, total: 1 / (total - done))


@pytest.fixture
def photos(rng):
    os.mkdir("photos")
    for i in range(8):
        saved(f"photos/{i}.png", Image.fromarray(rng.integers(0, 256, (4, 4, 3), "uint8")))
    return "photos"


def test_the_command_keeps_the_scaling_of_its_samples(weights, photos):
    path = onnx_model(CONVOLUTIONS, **weights)
    done = command("quantize", path, photos, "-o", "q.ulna", "--std", 99, "--integer-ports")
    assert [line.split()[0] for line in done.stdout.splitlines()] == [
        "layers",
        "error",
        "time",
        "weights",
    ]
    assert "Choosing ranges: 8/8" in done.stderr
    assert "--mean 0 --std 99 (from" in command("run", "q.ulna", STAR).stderr


def test_the_command_takes_the_windows_of_a_recording(weights, rng):
    graph = """g (float[1, 64] x, float[1, 64] h) => (float[1, 64] k) {
        a = Add(x, h)  b = MatMul(a, up)  c = MatMul(b, down)  k = Tanh(c) }"""
    soundfile.write("a.wav", rng.uniform(-1, 1, 20 * 64), 16000)
    done = command(
        "quantize",
        onnx_model(graph, **weights),
        "a.wav",
        "-o",
        "q.ulna",
        "--json",
        "--mode",
        "dynamic",
    )
    assert json.loads(done.stdout)["held_aside"] == 5


def test_the_command_names_a_bad_folder(weights, photos):
    arguments = "quantize", onnx_model(CONVOLUTIONS, **weights), "-o", "q.ulna"
    os.mkdir("empty")
    assert "empty has no files" in refusal(*arguments, "empty")
    assert "absent: No such file" in refusal(*arguments, "absent")
    assert "at least 2 samples" in refusal(*arguments, STAR)
    saved("photos/odd.npy", np.zeros((1, 5, 16, 16)))
    assert "photos/odd.npy" in refusal(*arguments, photos)
    assert not Path("q.ulna").exists()


def test_the_source_is_never_changed(weights, photos, rng):
    command("compile", onnx_model(CONVOLUTIONS, **weights), "-o", "model.ulna")
    for path in "model.onnx", "model.ulna":
        before, network = Path(path).read_bytes(), ulna.Network.load(path)
        unchanged = network.to_bytes()
        assert "the model itself" in refusal("quantize", path, photos, "-o", f"./{path}", status=2)
        with pytest.raises(ulna.Error, match="the model itself"):
            ulna.quantize(network, draw(CONVOLUTIONS, rng, 4))[0].save(path)
        assert Path(path).read_bytes() == before and network.to_bytes() == unchanged
