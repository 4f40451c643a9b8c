"""Runs a model on a peer, on one thread, in an Arm system's Python. It is a script of its own:

    peers.py ENGINE MODEL float32|float16 trace|time FOLDER

FOLDER holds inputs.npz and the ports' names.json. It gets results.npz: the first run's outputs, and
a time in seconds. The modes are those of guest.c.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

START_MASK, STOP_MASK = 0o23, 0o22
FEWEST_RUNS = 5
XNNPACK_QS8, XNNPACK_QU8, XNNPACK_FORCE_FP16 = 1, 2, 4

# A call that runs the model with as little Python as can be, and one that then gives the outputs.
Loaded = tuple[Callable[[], object], Callable[[], list[Any]]]


@dataclass(frozen=True)
class Task:
    model: str
    float16: bool
    folder: Path
    inputs: list[Any]
    input_names: list[str]
    output_names: list[str]
    caches: int


def interpreted(interpreter: Any, task: Task) -> Loaded:
    interpreter.allocate_tensors()
    for port, array in zip(interpreter.get_input_details(), task.inputs, strict=True):
        interpreter.set_tensor(port["index"], array)
    outputs = [port["index"] for port in interpreter.get_output_details()]
    return interpreter._interpreter.Invoke, lambda: list(map(interpreter.get_tensor, outputs))


def tflite(task: Task) -> Loaded:
    from tflite_runtime.interpreter import Interpreter

    return interpreted(Interpreter(task.model, num_threads=1), task)


def litert(task: Task) -> Loaded:
    from ai_edge_litert.interpreter import Interpreter

    return interpreted(Interpreter(task.model, num_threads=1), task)


def xnnpack_float16(task: Task) -> Loaded:
    """Only LiteRT's compiled models take XNNPACK's flags."""
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.cpu_options import CpuOptions
    from ai_edge_litert.options import Options

    cpu = CpuOptions(num_threads=1, xnnpack_flags=XNNPACK_QS8 | XNNPACK_QU8 | XNNPACK_FORCE_FP16)
    model = CompiledModel.from_file(task.model, options=Options(cpu_options=cpu))
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    for buffer, array in zip(inputs, task.inputs, strict=True):
        buffer.write(array)

    def read() -> list[Any]:
        sizes = (model.get_output_buffer_requirements(i, 0) for i in range(len(outputs)))
        return [
            buffer.read(size["buffer_size"] // 4, np.float32)
            for buffer, size in zip(outputs, sizes, strict=True)
        ]

    return lambda: model.run_by_index(0, inputs, outputs), read


def ort_in_place(session: Any, task: Task) -> Loaded:
    """The last outputs are bound over the last inputs, as onnxruntime-genai binds its caches."""
    from onnxruntime import OrtValue

    binding, values = session.io_binding(), list(map(OrtValue.ortvalue_from_numpy, task.inputs))
    for name, value in zip(task.input_names, values, strict=True):
        binding.bind_ortvalue_input(name, value)
    for name in task.output_names[: -task.caches]:
        binding.bind_output(name)
    for name, value in zip(task.output_names[-task.caches :], values[-task.caches :], strict=True):
        binding.bind_ortvalue_output(name, value)
    return lambda: session.run_with_iobinding(binding), binding.copy_outputs_to_cpu


def ort(task: Task) -> Loaded:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(task.model, options, ["CPUExecutionProvider"])
    feed = dict(zip(task.input_names, task.inputs, strict=True))
    if task.caches:
        return ort_in_place(session, task)
    outputs: list[Any] = []

    def run() -> None:
        outputs[:] = session.run(None, feed)

    return run, lambda: outputs


def armnn(task: Task) -> Loaded:
    import pyarmnn as arm

    creation = arm.CreationOptions()
    creation.m_DynamicBackendsPath = os.environ["ARMNN_BACKENDS"]
    runtime, parser = arm.IRuntime(creation), arm.ITfLiteParser()
    one_thread = arm.BackendOptions(arm.BackendId("CpuAcc"))
    one_thread.AddOption(arm.BackendOption("NumberOfThreads", 1))
    options = arm.OptimizerOptions(
        False, False, False, arm.ShapeInferenceMethod_ValidateOnly, False, [one_thread], False
    )
    backends = [arm.BackendId("CpuAcc"), arm.BackendId("CpuRef")]
    parsed = parser.CreateNetworkFromBinaryFile(task.model)
    optimized, _ = arm.Optimize(parsed, backends, runtime.GetDeviceSpec(), options)
    network, _ = runtime.LoadNetwork(optimized)
    inputs = arm.make_input_tensors(
        [parser.GetNetworkInputBindingInfo(0, name) for name in task.input_names], task.inputs
    )
    outputs = arm.make_output_tensors(
        [parser.GetNetworkOutputBindingInfo(0, name) for name in task.output_names]
    )
    return (
        lambda: runtime.EnqueueWorkload(network, inputs, outputs),
        lambda: list(arm.workload_tensors_to_ndarray(outputs)),
    )


def mnn(task: Task) -> Loaded:
    """The wheel's own converter makes its file. Copies in and out are not measured."""
    import _tools
    import MNN

    converted = str(task.folder / "model.mnn")
    is_onnx = task.model.endswith(".onnx")
    source = ["-f", "ONNX" if is_onnx else "TFLITE", "--modelFile", task.model]
    _tools.mnnconvert(["mnnconvert", *source, "--MNNModel", converted])
    engine = MNN.Interpreter(converted)
    session = engine.createSession({"numThread": 1, "precision": "low" if task.float16 else "high"})
    layout = MNN.Tensor_DimensionType_Caffe if is_onnx else MNN.Tensor_DimensionType_Tensorflow

    def on_host(array: Any) -> Any:
        return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, layout)

    for name, array in zip(task.input_names, task.inputs, strict=True):
        engine.getSessionInput(session, name).copyFrom(on_host(array))

    def read(name: str) -> Any:
        output = engine.getSessionOutput(session, name)
        host = MNN.Tensor(output, layout)
        output.copyToHostTensor(host)
        return np.array(host.getNumpyData())

    return lambda: engine.runSession(session), lambda: list(map(read, task.output_names))


def median_seconds(run: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + 1
    while len(times) < FEWEST_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(engine: str, model: str, precision: str, mode: str, folder: str) -> None:
    inputs = list(np.load(Path(folder, "inputs.npz")).values())
    names = json.loads(Path(folder, "names.json").read_text())
    task = Task(model, precision == "float16", Path(folder), inputs, **names)
    loaders = {each.__name__: each for each in (tflite, litert, xnnpack_float16, ort, armnn, mnn)}
    run, read = loaders[engine](task)
    run()
    outputs = [np.array(output) for output in read()]
    if mode == "trace":
        os.umask(START_MASK)
        run()
        os.umask(STOP_MASK)
    np.savez(Path(folder, "results.npz"), *outputs, median_seconds(run) if mode == "time" else 0.0)
    os._exit(0)  # before the engines' destructors, which need an order that Python does not keep


if __name__ == "__main__":
    main(*sys.argv[1:])
