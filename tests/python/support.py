"""What the tests share: real models, seeded inputs, and comparisons between backends."""

import os

import numpy as np

import ulna
from bench.inputs import model_inputs as model_inputs
from bench.inputs import random_array as random_array
from bench.paths import BUILD as BUILD
from bench.paths import MODELS as MODELS
from bench.paths import ROOT as ROOT

SCALE = float(os.environ.get("ULNA_TEST_SCALE", "1"))
BACKENDS = ("CpuRef", "CpuAcc,CpuRef")
GPU_SETTINGS = dict(word.split("=", 1) for word in os.environ.get("ULNA_TEST_GPU", "").split())
PROGRAM = ROOT / os.environ.get("ULNA_CLI", "build/ulna")
SHAPES, STAR = ROOT / "examples" / "shapes.tflite", ROOT / "examples" / "star.png"


def scaled(count):
    """How many random cases to run, where `count` is the usual number."""
    return max(1, round(count * SCALE))


def model_names(pattern="*"):
    """The real models that match and are meant to load, for parametrising a test."""
    paths = (path for path in MODELS.glob(pattern) if path.suffix in (".tflite", ".onnx"))
    return sorted(path.name for path in paths if not path.name.startswith("wrong_"))


def relative_rms(actual, expected):
    """The RMS difference over the RMS of `expected`. NaN and infinities must be the same."""
    wide = np.complex128 if np.iscomplexobj(expected) else np.float64
    actual, expected = np.asarray(actual).astype(wide), np.asarray(expected).astype(wide)
    assert actual.shape == expected.shape
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    error = np.linalg.norm(actual[finite] - expected[finite])
    return np.nan_to_num(error / max(np.linalg.norm(expected[finite]), 1e-30), nan=np.inf)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


def rounded_in_groups(x):
    """What BlockMatMul makes of its input: each 32 neighbours as 8-bit steps of one scale."""
    groups = x.reshape(-1, 32)
    top = np.abs(groups).max(1, keepdims=True)
    steps = np.rint(groups * (np.float32(127) / np.where(top == 0, np.float32(1), top)))
    return (steps * (top / np.float32(127))).reshape(x.shape)


def assert_same(actual, expected, tolerance=1e-5):
    """Two lists of outputs have the same types and shapes, the same integers, and floats within a
    relative RMS error."""
    assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
    for a, e in zip(actual, expected, strict=True):
        if e.dtype.kind in "biu":
            np.testing.assert_array_equal(a, e)
        else:
            assert relative_rms(a, e) <= tolerance


def run_on_both(network, *inputs, tolerance=1e-5, optimize=False):
    """Runs a network on both backends, checks that they agree, and gives CpuRef's outputs."""
    reference, accelerated = (
        network.build(backends=backends, optimize=optimize).run(*inputs) for backends in BACKENDS
    )
    assert_same(accelerated, reference, tolerance)
    return reference


def evaluate(define, *arrays, tolerance=1e-5):
    """Runs `define(network, *tensors)` on both backends, with an input for each array.

    An array may come as (array, quantization). Gives one array if `define` returns one tensor.
    """
    network = ulna.Network()
    pairs = [each if isinstance(each, tuple) else (each, None) for each in arrays]
    made = define(network, *(network.input(a.shape, a.dtype, q) for a, q in pairs))
    single = isinstance(made, ulna.Tensor)
    network.outputs = [made] if single else made
    results = run_on_both(network, *(array for array, _ in pairs), tolerance=tolerance)
    return results[0] if single else results


def checked_placement(model, target):
    """The model, once its layers are seen to be on the first backend of the `target` fixture.
    GpuAcc has no Cumulate."""
    first = target["backends"].split(",")[0]
    elsewhere = {layer.type for layer in model.network().layers if layer.backend != first}
    assert elsewhere <= ({"Cumulate"} if first == "GpuAcc" else set())
    return model


def build_on(target, define, *arrays):
    """The model of `define(network, *tensors)` for the `target` fixture, with an input for each
    array."""
    network = ulna.Network()
    network.outputs = [define(network, *(network.input(a.shape, a.dtype) for a in arrays))]
    return checked_placement(network.build(**target), target)


def run_on(target, define, *arrays):
    """That model's result."""
    return build_on(target, define, *arrays).run(*arrays)[0]


def endless(**options):
    """A model that loops for ever on a positive number."""
    net = ulna.Network()
    condition, body = net.body(), net.body()
    condition.outputs = [condition.greater(condition.input(()), 0.0)]
    body.outputs = [body.abs(body.input(()))]
    net.outputs = net.while_(net.input(()), condition=condition, body=body)
    return net.build(threads=1, **options)


def assert_portable_result(path, actual, expected):
    """Two builds' outputs agree as closely as the arithmetic in the model's name allows."""
    numerics = path.stem.rsplit("_", 1)[-1]
    if numerics in ("i8", "u8", "16x8"):
        assert actual.tobytes() == expected.tobytes()
    elif numerics in ("hybrid", "mixed"):  # a float's last bit can move a rounded activation
        assert relative_rms(actual, expected) <= 1e-2
    else:
        assert relative_rms(actual, expected) <= 1e-4
