"""GpuAcc on real models, and as the command line shows it."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import ulna
from support import GPU_SETTINGS, ROOT, assert_same, model_inputs, model_names, relative_rms

PROGRAM = ROOT / "build" / "ulna"
SHAPES = ROOT / "examples" / "shapes.tflite"
VISION = "mobilenet", "movenet", "style", "shufflenet", "deeplab", "face", "palm", "hand", "selfie"
# Their activations are quantised while running, so a float's last bit can move one by a step.
ROUNDING = "hybrid", "mixed"

pytestmark = pytest.mark.skipif("ULNA_TEST_GPU" not in os.environ, reason="see `make test-gpu`")


@pytest.fixture(scope="module")
def runtime():
    return ulna.Runtime(backend_settings=GPU_SETTINGS)


def command(*arguments, **environment):
    settings = [f"--backend-setting={key}={value}" for key, value in GPU_SETTINGS.items()]
    line = [PROGRAM, *arguments, *settings]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.parametrize("name", model_names())
def test_a_real_model_gives_what_the_cpu_gives(models, runtime, name):
    alone = any(kind in name for kind in VISION)
    on_cpu = ulna.load(models / name)
    on_gpu = ulna.load(
        models / name, backends="GpuAcc" if alone else "GpuAcc,CpuAcc", runtime=runtime
    )
    for seed in range(2):
        inputs = model_inputs(models / name, on_cpu.inputs, seed)
        tolerance = 1e-2 if any(kind in name for kind in ROUNDING) else 1e-4
        assert_same(on_gpu.run(*inputs), on_cpu.run(*inputs), tolerance)


def test_float16_is_close_and_not_the_default(runtime):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(2, 64, 64)).astype(np.float32)
    network = ulna.Network()
    network.outputs = [network.mat_mul(network.input(x.shape), weights)]
    full, half = (
        network.build(backends="GpuAcc", runtime=runtime, float16=on).run(x)[0]
        for on in (False, True)
    )
    assert relative_rms(full, x.astype(float) @ weights) < 1e-6 < relative_rms(half, full) < 2e-3


@pytest.mark.parametrize("backends", ["GpuAcc", "CpuAcc"])
def test_a_backends_array_serves_as_input_and_output_and_outlives_its_model(runtime, backends):
    network = ulna.Network()
    network.outputs = [network.unary(network.input([3, 5]), op="neg")]
    model = network.build(backends=backends, runtime=runtime)
    x, y = model.empty((3, 5)), model.empty((3, 5))
    for value in (1, 2):
        x[:] = value
        model.run(x, out=[y])
        assert (y == -value).all()
    with pytest.raises(ulna.ArgumentError, match="no tensor"):
        model.empty((-1, 5))
    del model
    assert y.sum() == -30


def test_inspect_tells_where_each_layer_went_and_why(tmp_path):
    network = ulna.Network()
    x = network.input([8])
    sums = network.cumulate(network.unary(x, op="exp"), 0)
    network.outputs = [
        network.cumulate(network.reshape(sums, [2, 4]), 1),
        network.unary(x, op="sin"),
    ]
    network.save(tmp_path / "mixed.ulna")
    shown = command("inspect", tmp_path / "mixed.ulna", "--json", "--backends", "GpuAcc,CpuAcc")
    layers = json.loads(shown.stdout)["layers"]
    assert [layer["backend"] for layer in layers] == ["GpuAcc"] * 2 + ["CpuAcc"] * 3
    assert layers[2]["fallback"] == "it has no kernel"
    assert "cross" in layers[3]["fallback"]


def test_backends_lists_the_devices():
    assert "chosen" in command("backends").stdout


def test_with_no_device_a_list_falls_back_with_one_message(tmp_path):
    no_drivers = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    running = "run", SHAPES, SHAPES.with_name("star.png"), "--backends"
    listed = command(*running, "GpuAcc,CpuAcc", **no_drivers)
    assert listed.returncode == 0
    assert "star" in listed.stdout
    assert listed.stderr.count("GpuAcc is not available: there is no OpenCL device") == 1
    alone = command(*running, "GpuAcc", **no_drivers)
    assert alone.returncode == 1
    assert "there is no OpenCL device" in alone.stderr


WHILE_ANOTHER_THREAD_LOGS = """
import logging, threading, time, numpy as np, ulna
is_logging = threading.Event()
def linger(record):
    if "built" in record.getMessage() and threading.current_thread() is not threading.main_thread():
        is_logging.set()
        time.sleep(0.2)  # with the device's lock held
logging.getLogger("ulna").setLevel(logging.DEBUG)
logging.getLogger("ulna").addFilter(linger)
runtime = ulna.Runtime(backend_settings={{"GpuAcc.cache": ""}})
def build(op):
    network = ulna.Network(runtime)
    network.outputs = [getattr(network, op)(network.input((None, 64)))]
    return network.build(backends="GpuAcc")
x = np.zeros((2, 64), np.float32)
context = build("exp").context()
context.run(x)
other = threading.Thread(target=lambda: build("softmax").run(x))
other.start()
assert is_logging.wait(60)
{action}
other.join()
"""


@pytest.mark.parametrize("action", ["del context", "context.trim()", "build('neg')"])
def test_a_call_that_waits_for_the_device_lets_other_threads_log(action):
    program = WHILE_ANOTHER_THREAD_LOGS.format(action=action)
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0
