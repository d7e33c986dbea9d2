"""Threads that run groups of tasks, first in, first out.

concurrent.futures joins its threads at exit, so one stalled read would hang the program.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from time import monotonic
from typing import Any

Task = Callable[[], Any]
_POLL_SECONDS = 0.2
_JOIN_SECONDS = 1.0


class Stalled(Exception):
    def __init__(self, task: Task) -> None:
        self.task = task


class Group:
    """Each task's slot in `results` ends up with its value or its exception."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks: list[Task | None] = list(tasks)
        self.results: list[Any] = [None] * len(tasks)
        self.cancelled = False
        self.unfinished = threading.Lock()  # held until the last task ends; lighter than an Event
        self.unfinished.acquire()
        self._left, self._lock = len(tasks), threading.Lock()

    @property
    def done(self) -> bool:
        return not self._left

    def run(self, index: int, caught: type[BaseException]) -> None:
        task = self.tasks[index]
        if task is None:
            return
        try:
            self.results[index] = None if self.cancelled else task()
        except caught as error:
            self.results[index] = error
        task = self.tasks[index] = None  # lets go of what it wrote to, before anyone is told
        with self._lock:
            self._left -= 1
            if not self._left:
                self.unfinished.release()


class Pool:
    """With no workers, a group runs in whoever waits for it."""

    def __init__(self, workers: int) -> None:
        self.closed = False
        self._queue: SimpleQueue[tuple[Group, int] | None] = SimpleQueue()
        self._running: dict[int, tuple[float, Group, int]] = {}
        self._threads = [
            threading.Thread(target=self._work, args=(n,), name=f"rcnn_io-{n}", daemon=True)
            for n in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, tasks: Sequence[Task]) -> Group:
        group = Group(tasks)
        for index in range(len(tasks) if self._threads else 0):
            self._queue.put((group, index))
        return group

    def wait(self, group: Group, timeout: float | None) -> None:
        """Returns when the group is done or the pool closed. Raises Stalled for a stuck task."""
        for index in range(0 if self._threads else len(group.tasks)):
            group.run(index, Exception)
        polls = 0  # not the clock, which also runs while the process is suspended
        while not (group.done or group.unfinished.acquire(timeout=_POLL_SECONDS) or self.closed):
            polls += 1
            if timeout is not None and polls * _POLL_SECONDS >= timeout:
                for start, running, index in sorted(self._running.values(), key=lambda r: r[0]):
                    if monotonic() - start >= timeout and (task := running.tasks[index]):
                        raise Stalled(task)

    def close(self) -> None:
        """Drops the queued tasks. A thread that is stuck in a read ends when the read does."""
        self.closed = True
        for _ in self._threads:
            self._queue.put(None)
        deadline = monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - monotonic(), 0))

    def _work(self, number: int) -> None:
        while (item := self._queue.get()) is not None and not self.closed:
            self._running[number] = (monotonic(), *item)
            item[0].run(item[1], BaseException)
            del self._running[number], item
