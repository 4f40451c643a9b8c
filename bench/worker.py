"""An object in a process of its own, so that engines can neither disturb nor crash each other."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Self

PATIENCE_SECONDS = 600


class WorkerError(Exception):
    """A call raised, or its process died or hung."""


def serve(connection: Connection, factory: Callable[[], object]) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # engines log there
    served = factory()
    while True:
        method, arguments = connection.recv()
        try:
            connection.send((getattr(served, method)(*arguments), None))
        except Exception as error:
            connection.send((None, " ".join(str(error).split()) or type(error).__name__))


class Worker:
    """Between calls the process is stopped, since an idle thread pool may spin."""

    def __init__(self, factory: Callable[[], object]) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, factory))
        self.process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()

    def signal(self, number: signal.Signals) -> None:
        if self.process.pid and self.process.is_alive():
            os.kill(self.process.pid, number)

    def call(self, method: str, *arguments: object) -> Any:
        self.signal(signal.SIGCONT)
        try:
            self.connection.send((method, arguments))
            if not self.connection.poll(PATIENCE_SECONDS):
                raise WorkerError(f"no answer in {PATIENCE_SECONDS} s")
            result, error = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            raise WorkerError(f"its process died with status {self.process.exitcode}") from None
        finally:
            self.signal(signal.SIGSTOP)
        if error:
            raise WorkerError(error)
        return result
