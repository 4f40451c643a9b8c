"""The options of sessions and runs."""

from __future__ import annotations

import contextlib
import enum
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from .._model import Context
from ._errors import Fail

_CANCEL_INTERVAL = 0.001  # seconds


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Entries(dict[str, str]):
    def __missing__(self, key: str) -> NoReturn:
        raise RuntimeError(f"the options have no entry {key!r}")


@dataclass(slots=True)
class SessionOptions:
    """Only `intra_op_num_threads` has an effect. The others tune ONNX Runtime's own workings."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    _entries: _Entries = field(default_factory=_Entries)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect, since Ulna plans for each shape that it meets."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass
class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that were given these options."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: _Entries = field(default_factory=_Entries)
    _running: set[Context] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _terminates: bool = False

    @property
    def terminate(self) -> bool:
        return self._terminates

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminates = value
        if value:  # perhaps in a signal handler, on the thread of a run
            threading.Thread(target=self._cancel_runs).start()

    def _cancel_runs(self) -> None:
        """It insists, since a context forgets a cancellation that comes before its run begins."""
        while self._terminates and self._running:
            with self._lock:
                for context in self._running:
                    context.cancel()
            time.sleep(_CANCEL_INTERVAL)

    @contextlib.contextmanager
    def _watch(self, context: Context) -> Iterator[None]:
        with self._lock:
            self._running.add(context)
        try:
            if self._terminates:
                raise Fail("the run was ended, since its options have `terminate` set")
            yield
        finally:
            with self._lock:
                self._running.remove(context)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]
