"""Each engine behind one interface. An engine's package is imported only when it is used."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .paths import BUILD

Arrays = Sequence[NDArray[Any]]
DELEGATE = BUILD / "libulna_delegate.so"
PROVIDER = BUILD / "libulna_onnxruntime.so"

# Two of the peers would otherwise report their use over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


@dataclass(frozen=True)
class Job:
    """A model to load. The names are in the model's order, and the shapes are its inputs'."""

    path: Path = Path()
    threads: int = 1
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    shapes: Sequence[tuple[int, ...]] = ()
    content: bytes | None = None  # for an oracle to load in place of the file


class Session(Protocol):
    def run(self, *inputs: NDArray[Any]) -> Arrays:
        """The outputs, which the next run may overwrite."""

    def reset(self) -> None:
        """Forgets recurrent state."""


def open_ulna(job: Job, float16: bool = False) -> Session:
    import ulna

    return ulna.load(job.path, threads=job.threads, float16=float16)


class LiteRt:
    """`resolver` is AUTO, which uses XNNPACK, BUILTIN_WITHOUT_DEFAULT_DELEGATES or BUILTIN_REF."""

    def __init__(self, job: Job, resolver: str = "AUTO", delegate: Path | None = None) -> None:
        self.job, self.resolver, self.delegate = job, resolver, delegate
        self.reset()

    def reset(self) -> None:
        """Loads again, since the interpreter's own reset leaves resource variables as they are."""
        from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

        self.interpreter = Interpreter(
            None if self.job.content else str(self.job.path),
            self.job.content,
            [load_delegate(str(self.delegate))] if self.delegate else None,
            num_threads=self.job.threads,
            experimental_op_resolver_type=OpResolverType[self.resolver],
        )
        self.allocate()

    def allocate(self) -> None:
        interpreter = self.interpreter
        inputs = interpreter.get_input_details()
        for detail, shape in zip(inputs, self.job.shapes, strict=False):
            if tuple(detail["shape"]) != shape:
                interpreter.resize_tensor_input(detail["index"], shape)
        interpreter.allocate_tensors()
        self.inputs = [detail["index"] for detail in inputs]
        self.outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def run(self, *inputs: NDArray[Any]) -> Arrays:
        for index, array in zip(self.inputs, inputs, strict=True):
            self.interpreter.set_tensor(index, array)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(index) for index in self.outputs]


def provider_options(**settings: object) -> Any:
    """ONNX Runtime's session options, with Ulna's provider first."""
    import onnxruntime

    name = "UlnaExecutionProvider"
    if all(device.ep_name != name for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(name, str(PROVIDER))
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices, {key: str(each) for key, each in settings.items()})
    return options


class OnnxRuntime:
    """Unless `exact`, its integer kernels may saturate. `on_ulna` adds Ulna's provider."""

    def __init__(self, job: Job, exact: bool = False, on_ulna: bool = False) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = provider_options(threads=job.threads) if on_ulna else onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1 if on_ulna else job.threads
        options.log_severity_level = 4
        if exact:
            options.add_session_config_entry("session.x64quantprecision", "1")
        providers = None if on_ulna else ["CPUExecutionProvider"]
        self.session = onnxruntime.InferenceSession(job.content or job.path, options, providers)
        self.names = [port.name for port in self.session.get_inputs()]

    def reset(self) -> None:
        """ONNX models have no state."""

    def run(self, *inputs: NDArray[Any]) -> Arrays:
        outputs: Arrays = self.session.run(None, dict(zip(self.names, inputs, strict=True)))
        return outputs


class UlnaInterpreter(LiteRt):
    def reset(self) -> None:
        import ulna

        self.interpreter = ulna.Interpreter(str(self.job.path), num_threads=self.job.threads)
        self.allocate()


class UlnaSession(OnnxRuntime):
    def __init__(self, job: Job) -> None:
        from ulna import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = job.threads
        self.session = onnxruntime.InferenceSession(job.path, options)
        self.names = [port.name for port in self.session.get_inputs()]


def open_stand_in(job: Job) -> Session:
    return UlnaInterpreter(job) if job.path.suffix == ".tflite" else UlnaSession(job)


class OpenVino:
    def __init__(self, job: Job) -> None:
        import openvino

        def in_order(ports: Sequence[Any], names: Sequence[str]) -> list[int]:
            positions = {name: i for i, port in enumerate(ports) for name in port.get_names()}
            return [positions.get(name, i) for i, name in enumerate(names)]

        core = openvino.Core()
        model = core.read_model(job.path)
        self.inputs = in_order(model.inputs, job.input_names)
        self.outputs = in_order(model.outputs, job.output_names)
        if model.is_dynamic():
            model.reshape(
                dict(zip(self.inputs, map(openvino.PartialShape, job.shapes), strict=True))
            )
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": job.threads,
        }
        self.request = core.compile_model(model, "CPU", settings).create_infer_request()

    def reset(self) -> None:
        self.request.reset_state()

    def run(self, *inputs: NDArray[Any]) -> Arrays:
        named = dict(zip(self.inputs, inputs, strict=True))
        results = self.request.infer(named, share_inputs=True, share_outputs=True).to_tuple()
        return [results[index] for index in self.outputs]


@dataclass(frozen=True)
class Engine:
    title: str
    module: str
    suffixes: tuple[str, ...]
    open: Callable[[Job], Session]
    integer_only: bool = False
    is_peer: bool = True
    float_tolerance: float | None = None  # in place of the oracle's

    def version(self) -> str:
        """Imports the engine."""
        importlib.import_module(self.module)
        return str(sys.modules[self.module.split(".")[0]].__version__).split("-")[0]


ENGINES = {
    "ulna": Engine("Ulna", "ulna", (".tflite", ".onnx"), open_ulna, is_peer=False),
    "float16": Engine(
        "Ulna, float16",
        "ulna",
        (".tflite", ".onnx"),
        partial(open_ulna, float16=True),
        is_peer=False,
        float_tolerance=0.05,
    ),
    "stand-in": Engine(
        "Ulna, stand-in", "ulna.onnxruntime", (".tflite", ".onnx"), open_stand_in, is_peer=False
    ),
    "delegate": Engine(
        "LiteRT, Ulna's delegate",
        "ai_edge_litert.interpreter",
        (".tflite",),
        partial(LiteRt, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES", delegate=DELEGATE),
        is_peer=False,
    ),
    "provider": Engine(
        "ONNX Runtime, Ulna's provider",
        "onnxruntime",
        (".onnx",),
        partial(OnnxRuntime, on_ulna=True),
        is_peer=False,
    ),
    "litert": Engine("LiteRT", "ai_edge_litert.interpreter", (".tflite",), LiteRt),
    "ort": Engine("ONNX Runtime", "onnxruntime", (".onnx",), OnnxRuntime),
    "ort-exact": Engine(
        "ONNX Runtime, exact", "onnxruntime", (".onnx",), partial(OnnxRuntime, exact=True), True
    ),
    "openvino": Engine("OpenVINO", "openvino", (".tflite", ".onnx"), OpenVino),
}


def run_afresh(session: Session, samples: Sequence[Arrays]) -> list[Arrays]:
    """A new session's outputs for each sample, with no state carried from one to the next."""
    results: list[Arrays] = []
    for sample in samples:
        if results:
            session.reset()
        results.append([np.array(output) for output in session.run(*sample)])
    return results
