"""Processes that all prepare at once, and then work one at a time.

cuDNN takes about a second to build a plan for a shape, and keeps it only in the process that built it.
"""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, Protocol

_PATIENCE_SECONDS = 120.0


class Job(Protocol):
    """Each process gets a pickled copy."""

    def prepare(self, item: Any) -> None:
        """Runs beside the other processes."""

    def work(self, item: Any) -> Any:
        """Runs while the other processes sleep."""


class Lost(NamedTuple):
    """Stands for the result of an item whose process ended or hung."""

    reason: str


def _serve(pipe: Connection) -> None:
    job, items = pipe.recv()
    for item in items:
        job.prepare(item)
        pipe.send(None)
    pipe.recv()
    for item in items:
        pipe.send(job.work(item))
    # Giving up a device's context would disturb the next process's timings.
    pipe.recv()


class _Worker:
    def __init__(self, indices: range) -> None:
        context = multiprocessing.get_context("spawn")
        self.indices = indices
        self.unprepared = len(indices)
        self.lost: Lost | None = None
        self.pipe, far_end = context.Pipe()
        self.process: BaseProcess = context.Process(target=_serve, args=(far_end,), daemon=True)
        self.process.start()
        far_end.close()
        self.heard_at = time.monotonic()

    def send(self, message: Any) -> None:
        try:
            self.pipe.send(message)
        except OSError:
            self.give_up("its process ended")

    def receive(self, seconds: float) -> Any:
        if not self.lost:
            try:
                if self.pipe.poll(seconds):
                    self.heard_at = time.monotonic()
                    return self.pipe.recv()
                self.give_up("its process hung")
            except (EOFError, OSError):
                self.give_up("its process ended")
        return self.lost

    def give_up(self, reason: str) -> None:
        self.lost = self.lost or Lost(reason)
        self.process.kill()
        self.process.join()


def _await_preparation(workers: Sequence[_Worker]) -> None:
    while busy := [worker for worker in workers if worker.unprepared and not worker.lost]:
        ready = wait([worker.pipe for worker in busy], timeout=0.5)
        for worker in busy:
            if worker.pipe in ready or time.monotonic() > worker.heard_at + _PATIENCE_SECONDS:
                worker.receive(0)
                worker.unprepared -= 1


def in_turns(job: Job, items: Sequence[Any], processes: int) -> Iterator[tuple[int, Any]]:
    """Yields each item's index and result as it comes. A process that fails takes only its own items with it."""
    workers: list[_Worker] = []
    try:
        for first in range(min(processes, len(items))):
            workers.append(_Worker(range(first, len(items), processes)))
        # Sending may wait for the receiver, so all are started first.
        for worker in workers:
            worker.send((job, [items[index] for index in worker.indices]))
        _await_preparation(workers)
        for worker in workers:
            worker.send("your turn")
            for index in worker.indices:
                yield index, worker.receive(_PATIENCE_SECONDS)
    finally:
        for worker in workers:
            worker.process.kill()
        for worker in workers:
            worker.process.join()
