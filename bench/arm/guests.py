"""Runs one engine on one model and core, and checks its outputs. The peers' traces are kept."""

import hashlib
import json
import os
import pickle
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..engines import Arrays
from ..match import FLOAT16_TOLERANCE
from ..measure import Case
from ..paths import ARM_CACHE, write_whole
from . import lab
from .cores import Core
from .trace import Trace, read_trace

TITLES = {
    "ulna": "Ulna",
    "litert": "LiteRT",
    "xnnpack_float16": "LiteRT",
    "tflite": "tflite-runtime",
    "armnn": "Arm NN",
    "ort": "ONNX Runtime",
    "mnn": "MNN",
}
LITERT = ("litert", "xnnpack_float16", "tflite")
ASIDE = "mnn"  # is reported, and never counts as the best peer
INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)


class GuestError(Exception):
    """An engine did not run a model."""


@dataclass(frozen=True)
class Trial:
    case: Case
    core: Core
    float16: bool
    caches: int = 0  # so many of the last outputs are bound over the last inputs

    @property
    def arguments(self) -> lab.Command:
        """What both guests take."""
        precision = "float16" if self.float16 else "float32"
        return [self.case.job.path, precision, "trace" if self.core.emulated else "time"]

    @property
    def peers(self) -> list[str]:
        is_onnx = self.case.job.path.suffix == ".onnx"
        if self.core.bits == 32:
            return [] if is_onnx or self.float16 else ["tflite"]
        aside = [] if self.case.oracle.quantized else [ASIDE]
        if self.float16:
            return aside if is_onnx else ["xnnpack_float16", *aside]
        return ["ort", *aside] if is_onnx else ["litert", "armnn", *aside]


@dataclass(frozen=True)
class Outcome:
    """`cost` is in the core's unit. `trace` and `multiply_adds` are Ulna's alone."""

    cost: float = 0
    instructions: int = 0
    missed_bytes: int = 0
    outputs: Arrays = ()
    error: str | None = None  # why it did not run
    mismatch: str | None = None  # how its outputs differ from the oracle's
    trace: Trace | None = None
    multiply_adds: float = 0

    @property
    def right(self) -> bool:
        return not self.error and not self.mismatch


def pack_inputs(inputs: Arrays) -> bytes:
    """What guest.c reads."""
    return b"".join(np.array([x.ndim, *x.shape], np.int64).tobytes() + x.tobytes() for x in inputs)


def unpack_results(data: bytes, like: Arrays) -> tuple[Arrays, float, float]:
    """What guest.c wrote: outputs with the types and shapes of `like`, and its two figures."""
    arrays = [*like, np.zeros(2)]
    ends = np.cumsum([array.nbytes for array in arrays])
    if len(data) != ends[-1]:
        raise GuestError(f"it gave {len(data)} bytes, not {ends[-1]}")
    *outputs, (multiply_adds, seconds) = (
        np.frombuffer(data, array.dtype, array.size, end - array.nbytes).reshape(array.shape)
        for array, end in zip(arrays, ends, strict=True)
    )
    return outputs, multiply_adds, seconds


def execute(
    command: lab.Command, core: Core, folder: Path, data: bytes = b"", **environment: str
) -> bytes:
    """Runs a guest on the core, which leaves any trace in the folder. Returns what it printed."""
    if core.emulated:
        options = f"folder={folder},cache={core.cache_kib}"
        options += f",sequence={'on' if core.schedule else 'off'}"
        plugin = f"{lab.plugin(core.bits)},{options}"
        command = [lab.emulator(core.bits), "-cpu", core.name, "-plugin", plugin, *command]
    done = subprocess.run(command, input=data, capture_output=True, env=os.environ | environment)
    if -done.returncode in INTERRUPTIONS:
        raise KeyboardInterrupt
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[-1]
        raise GuestError(f"{last_line} (status {done.returncode})")
    return done.stdout


def measured(core: Core, folder: Path, outputs: Arrays, seconds: float) -> Outcome:
    if not core.emulated:
        return Outcome(seconds * 1e3, outputs=outputs)
    trace = read_trace(folder, core.schedule)
    return Outcome(trace.cost / 1e6, trace.instructions, trace.missed_bytes, outputs, trace=trace)


def checked(outcome: Outcome, trial: Trial) -> Outcome:
    """Engines differ in the shapes that they report, so only an output's size must agree."""
    if outcome.error:
        return outcome
    oracle = trial.case.oracle
    if trial.float16:
        oracle = replace(oracle, float_tolerance=FLOAT16_TOLERANCE)
    outputs = list(outcome.outputs)
    for i, (output, like) in enumerate(zip(outputs, oracle.paths[0][0], strict=False)):
        outputs[i] = output.reshape(like.shape) if output.size == like.size else output
    return replace(outcome, mismatch=next(iter(oracle.mismatches([outputs])), None))


def run_ulna(trial: Trial, program: Path) -> Outcome:
    case, core = trial.case, trial.core
    with tempfile.TemporaryDirectory() as name:
        try:
            inputs = pack_inputs(case.samples[0])
            command = [program, *trial.arguments, str(trial.caches)]
            data = execute(command, core, Path(name), inputs, ULNA_CORE=core.row)
            outputs, multiply_adds, seconds = unpack_results(data, case.oracle.paths[0][0])
        except GuestError as error:
            return Outcome(error=str(error))
        outcome = measured(core, Path(name), outputs, seconds)
    return checked(replace(outcome, multiply_adds=multiply_adds), trial)


def run_peer(trial: Trial, engine: str) -> Outcome:
    job = trial.case.job
    python, environment = lab.peers_python(trial.core.bits)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "inputs.npz", *trial.case.samples[0])
        names = {"input_names": job.input_names, "output_names": job.output_names}
        (folder / "names.json").write_text(json.dumps({**names, "caches": trial.caches}))
        command = [*python, engine, *trial.arguments, folder]
        try:
            execute(command, trial.core, folder, b"", **environment)
        except GuestError as error:
            return Outcome(error=str(error))
        *outputs, seconds = np.load(folder / "results.npz").values()
        return replace(measured(trial.core, folder, outputs, float(seconds)), trace=None)


def kept_path(trial: Trial, engine: str) -> Path:
    core, model = trial.core, trial.case.job.path
    setting: Sequence[Any] = lab.SYSTEMS[core.bits], core.cache_kib, core.schedule, trial.float16
    inputs = pack_inputs(trial.case.samples[0])
    digest = hashlib.sha256(model.read_bytes() + inputs + repr(setting).encode()).hexdigest()
    return ARM_CACHE / "traces" / f"{engine}-{core.name}-{model.name}-{digest[:12]}"


def peer_outcome(trial: Trial, engine: str, may_trace: bool) -> Outcome | None:
    """A time is always taken afresh. If `may_trace`, a trace is made unless one is kept."""
    if not trial.core.emulated:
        return checked(run_peer(trial, engine), trial)
    kept = kept_path(trial, engine)
    outcome = Outcome(**pickle.loads(kept.read_bytes())) if kept.exists() else None
    if may_trace and (not outcome or outcome.error):
        outcome = run_peer(trial, engine)
        write_whole(kept, pickle.dumps(vars(outcome)))
    return checked(outcome, trial) if outcome else None
