"""Runs in the background, as futures."""

from __future__ import annotations

import heapq
import itertools
import os
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeAlias

from ._errors import LimitError
from ._model import Arranged, Context
from ._tensors import Array


class Job(Future[list[Array]]):
    """A future for a run's outputs. Unlike others, it can be cancelled while it runs."""

    def __init__(self) -> None:
        super().__init__()
        self._stop, self._begun = bytearray(1), False

    def cancel(self) -> bool:
        self._stop[0] = 1
        return super().cancel()

    def running(self) -> bool:
        return self._begun and not self.done()

    def _perform(self, context: Context, call: Arranged) -> None:
        """To the base class the job is pending until the run is over, so it can be cancelled."""
        self._begun = True
        try:
            outputs = [] if self._stop[0] else context._run(call, self._stop)
        except BaseException as error:
            if self._claim():
                self.set_exception(error)
        else:
            if self._claim():
                self.set_result(outputs)

    def _claim(self) -> bool:
        if self._stop[0]:
            super().cancel()  # which the thread that set the flag may not have reached yet
        return self.set_running_or_notify_cancel()


# The negated priority and the number of the submission order the entries.
_Entry: TypeAlias = tuple[float, int, Job, Context, Arranged]


class Queue:
    """Runs jobs on `workers` threads: the highest priority first, and then in order of submission.

    Jobs of one context take turns, so those that should run at once need a context each. With
    `capacity` unfinished jobs, `submit` raises LimitError. Leaving a `with` block waits for the
    jobs, or on an exception cancels them.
    """

    def __init__(self, workers: int = 1, capacity: int | None = None) -> None:
        self._workers, self._capacity, self._is_shut = workers, capacity, False
        self._start()
        _QUEUES.add(self)

    def _start(self) -> None:
        self._pool = ThreadPoolExecutor(self._workers, "ulna")
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._unfinished: set[Job] = set()
        self._waiting: list[_Entry] = []
        self._busy: set[Context] = set()
        self._parked: dict[Context, list[_Entry]] = {}  # those that found their context busy

    def submit(self, context: Context, /, *inputs: Any, priority: float = 0, **more: Any) -> Job:
        """Queues `context.run(*inputs, **more)`. It copies the inputs, so they may be reused."""
        index, arrays, targets = context._arrange(inputs, more)
        call = index, tuple(array.copy() for array in arrays), targets
        job = Job()
        job.add_done_callback(self._forget)
        with self._lock:
            if self._capacity is not None and len(self._unfinished) >= self._capacity:
                raise LimitError(f"the queue is full: {self._capacity} jobs are unfinished")
            self._pool.submit(self._work)
            heapq.heappush(self._waiting, (-priority, next(self._numbers), job, context, call))
            self._unfinished.add(job)
        return job

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more jobs. `cancel_futures` also ends those that are running."""
        with self._lock:
            self._is_shut = True
            self._pool.shutdown(wait=False)
            doomed = list(self._unfinished) if cancel_futures else []
        for job in doomed:
            job.cancel()
        self._pool.shutdown(wait)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self.shutdown()
        finally:  # also when Ctrl-C ends the wait
            self.shutdown(cancel_futures=True)

    def _restart_in_child(self) -> None:
        """The threads stayed in the parent, with their jobs and any lock that they held."""
        orphans = self._unfinished
        self._start()
        if self._is_shut:
            self._pool.shutdown()
        for job in orphans:
            Job.__init__(job)  # so its callbacks run in the parent alone
            job.cancel()
            job._claim()

    def _forget(self, job: Any) -> None:
        with self._lock:
            self._unfinished.discard(job)

    def _work(self) -> None:
        context = None
        while entry := self._next(context):
            *_, job, context, call = entry
            job._perform(context, call)

    def _next(self, freed: Context | None) -> _Entry | None:
        with self._lock:
            self._busy.discard(freed)
            if freed in self._parked:
                heapq.heappush(self._waiting, heapq.heappop(self._parked[freed]))
                if not self._parked[freed]:
                    del self._parked[freed]
            while self._waiting:
                entry = heapq.heappop(self._waiting)
                if (context := entry[3]) not in self._busy:
                    self._busy.add(context)
                    return entry
                heapq.heappush(self._parked.setdefault(context, []), entry)
            return None


def _restart_queues() -> None:
    for queue in _QUEUES:
        queue._restart_in_child()


_QUEUES = weakref.WeakSet[Queue]()
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_restart_queues)
