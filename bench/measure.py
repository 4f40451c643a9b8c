"""Checks and times the engines on one model."""

import contextlib
import hashlib
import pickle
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .engines import ENGINES, Arrays, Job, run_afresh
from .inputs import model_inputs, read_ports
from .match import Oracle, consult
from .paths import write_whole
from .worker import Worker, WorkerError

SAMPLES = 3


@dataclass(frozen=True)
class Case:
    """A model with its inputs and the outputs to expect."""

    job: Job
    samples: Sequence[Arrays]
    oracle: Oracle


@dataclass
class Result:
    suite: str
    model: str
    engine: str
    threads: int
    version: str | None = None
    error: str | None = None  # why it did not run
    mismatch: str | None = None  # why its output does not count
    median_ms: float | None = None
    cold_start_ms: float | None = None
    memory_mb: float | None = None

    @property
    def right(self) -> bool:
        return not self.error and not self.mismatch


class Examiner:
    """Makes cases. LiteRT's reference kernels are slow, so the oracle's results are kept."""

    def case(self, path: Path, cache: Path) -> Case:
        ports, output_names = read_ports(path)
        samples = [model_inputs(path, ports, seed) for seed in range(SAMPLES)]
        versions = ENGINES["ort" if path.suffix == ".onnx" else "litert"].version()
        digest = hashlib.sha256(path.read_bytes() + pickle.dumps((samples, versions)))
        for source in "match.py", "rewrite.py":
            digest.update(Path(__file__).with_name(source).read_bytes())
        kept = cache / f"{path.name}-{digest.hexdigest()[:16]}"
        if not kept.exists():
            write_whole(kept, pickle.dumps(consult(path, samples)))
        shapes = [array.shape for array in samples[0]]
        job = Job(path, 1, [port.name for port in ports], output_names, shapes)
        return Case(job, samples, pickle.loads(kept.read_bytes()))


def resident_mb(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


class Contestant:
    """One engine. A run is timed from arrays in to arrays out."""

    def import_engine(self, name: str) -> str:
        self.engine = ENGINES[name]
        return self.engine.version()

    def start(self, job: Job, inputs: Arrays) -> tuple[float, float]:
        """The cold start, and the growth of peak memory."""
        self.inputs = inputs
        resident, start = resident_mb("VmRSS"), time.perf_counter()
        self.session = self.engine.open(job)
        self.first = self.session.run(*inputs)
        return (time.perf_counter() - start) * 1e3, resident_mb("VmHWM") - resident

    def outputs(self, others: Sequence[Arrays]) -> list[Arrays]:
        """Those of the first run, and of these other inputs."""
        first = [np.array(output) for output in self.first]
        self.session.reset()
        return [first, *run_afresh(self.session, others)]

    def time_round(self, seconds: float) -> list[float]:
        """The first run finds the caches cold after another engine, and is not counted."""
        run, inputs, clock = self.session.run, self.inputs, time.perf_counter
        run(*inputs)
        stamps = [clock()]
        deadline = stamps[0] + seconds
        while stamps[-1] <= deadline:
            run(*inputs)
            stamps.append(clock())
        return list(np.diff(stamps).tolist())


def measure(
    case: Case, results: Sequence[Result], seconds: float, rounds: int, cold_starts: int = 1
) -> None:
    """Fills in the results, which name the engines and one thread count. Each cold start takes new
    processes, and the last of them go on to be checked and timed."""
    workers: dict[str, Worker] = {}
    starts: dict[str, list[tuple[float, float]]] = {result.engine: [] for result in results}
    times: dict[str, list[float]] = {result.engine: [] for result in results}

    def import_engine(result: Result) -> None:
        result.version = workers[result.engine].call("import_engine", result.engine)

    def start(result: Result) -> None:
        job, found = replace(case.job, threads=result.threads), starts[result.engine]
        found.append(workers[result.engine].call("start", job, case.samples[0]))
        result.cold_start_ms, result.memory_mb = map(statistics.median, zip(*found, strict=True))

    def check(result: Result) -> None:
        outputs = workers[result.engine].call("outputs", case.samples[1:])
        tolerance = ENGINES[result.engine].float_tolerance or case.oracle.float_tolerance
        problems = replace(case.oracle, float_tolerance=tolerance).mismatches(outputs)
        result.mismatch = next(iter(problems), None)

    def time_round(result: Result) -> None:
        times[result.engine] += workers[result.engine].call("time_round", seconds / rounds)
        result.median_ms = statistics.median(times[result.engine]) * 1e3

    for later in [*[[]] * (cold_starts - 1), [check, *[time_round] * rounds]]:
        with contextlib.ExitStack() as stack:
            workers = {result.engine: stack.enter_context(Worker(Contestant)) for result in results}
            for stage in import_engine, start, *later:
                for result in results:
                    attempt(stage, result)


def attempt(stage: Callable[[Result], None], result: Result) -> None:
    try:
        if not result.error:
            stage(result)
    except WorkerError as error:
        result.error = str(error)


def measure_model(
    suite: str,
    path: Path,
    engines: Sequence[str],
    thread_counts: Sequence[int],
    *,
    seconds: float,
    rounds: int,
    cold_starts: int,
    cache: Path,
) -> Iterator[Result]:
    """A result for each engine that reads the format, at each thread count. Only the first count
    has more than one cold start."""
    engines = [name for name in engines if path.suffix in ENGINES[name].suffixes]
    case, failure = None, None
    try:
        with Worker(Examiner) as examiner:
            case = examiner.call("case", path, cache)
    except WorkerError as error:
        failure = f"the oracle cannot run it: {error}"
    if not (case and case.oracle.quantized):
        engines = [name for name in engines if not ENGINES[name].integer_only]
    for threads in thread_counts:
        results = [Result(suite, path.name, name, threads, error=failure) for name in engines]
        if case:
            measure(
                case, results, seconds, rounds, cold_starts if threads == thread_counts[0] else 1
            )
        yield from results
