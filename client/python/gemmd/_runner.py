"""Threads that do the client's work.

Python raises KeyboardInterrupt in the main thread, between any two steps. So a caller's thread only
puts a job on a queue and waits for it, and never holds a lock, a region or half a message.
"""

from __future__ import annotations

import contextlib
import queue
import threading
import traceback
from collections.abc import Hashable, Iterable
from concurrent.futures import CancelledError, Future
from typing import Any, Callable

_MAX_WORKERS = 16


def _overlap(written: frozenset[Hashable], used: frozenset[Hashable]) -> bool:
    return not written.isdisjoint(used) or any(
        x.start < y.stop and y.start < x.stop
        for x in written
        if isinstance(x, range)
        for y in used
        if isinstance(y, range)
    )


class Job:
    """Work that starts after every earlier job that writes what it uses, or uses what it writes.

    Those things are ranges of addresses, which may overlap, or any keys, which may be equal.
    """

    def __init__(
        self,
        work: Callable[[Job], Any],
        reads: Iterable[Hashable] = (),
        writes: Iterable[Hashable] = (),
    ) -> None:
        self.work: Callable[[Job], Any] | None = work
        self.writes = frozenset(writes)
        self.uses = self.writes.union(reads)
        self.future: Future[Any] | None = None
        self.abandoned = False
        self.finished = threading.Event()
        # Unlike an Event or a Future, this has no lock that an interrupt could leave held.
        self.outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def check(self) -> None:
        """Stop here if the caller has stopped waiting."""
        if self.abandoned:
            raise CancelledError

    def run(self) -> None:
        work, future, self.work, self.future = self.work, self.future, None, None
        if not work or (future and not future.set_running_or_notify_cancel()):
            self.finished.set()
            return
        value, failure = None, None
        try:
            self.check()
            value = work(self)
        except BaseException as error:
            failure = error
            traceback.clear_frames(error.__traceback__)  # They would keep shared memory mapped.
        del work
        self.finished.set()
        if not future:
            self.outcome.put((value, failure))
        elif failure:
            future.set_exception(failure)
        else:
            future.set_result(value)


class Runner:
    """Starts jobs in the order given, on as many threads as they need, up to a bound."""

    def __init__(self, on_stop: Callable[[], None]) -> None:
        self.stopping = False
        self._on_stop = on_stop
        self._queue: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._taking = threading.Lock()
        self._active: list[Job] = []
        self._idle: list[None] = []
        self._workers = 0
        self._stopped = False
        self._waiters: list[queue.SimpleQueue[None]] = []

    def post(self, job: Job | None) -> None:
        """Never blocks, so a finalizer may call it."""
        self._queue.put(job)
        if not self._workers:
            self._spawn()

    def submit(self, job: Job) -> Future[Any]:
        future = job.future = Future()
        self.post(job)
        return future

    def call(self, job: Job) -> Any:
        try:
            self.post(job)
            value, failure = job.outcome.get()
        finally:
            job.abandoned = True
        if failure:
            try:
                raise failure
            finally:
                del failure  # A cycle through the traceback would keep the operands alive.
        return value

    def stop(self, patience: float | None) -> None:
        """Finish the jobs posted so far, then run on_stop. Wait that long for it."""
        self.stopping = True
        if not self._workers:
            return
        waiter: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._waiters.append(waiter)
        self.post(None)
        if not self._stopped:
            with contextlib.suppress(queue.Empty):
                waiter.get(timeout=patience)

    def _spawn(self) -> None:
        threading.Thread(target=self._serve, name="gemmd-worker", daemon=True).start()
        self._workers += 1

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        self._idle.append(None)
        with self._taking:
            job = None if self._stopped else self._queue.get()
            self._idle.pop()
            if job is None:
                self._wind_up()
                return False
            self._active = [other for other in self._active if not other.finished.is_set()]
            earlier = [
                other.finished
                for other in self._active
                if _overlap(other.writes, job.uses) or _overlap(job.writes, other.uses)
            ]
            self._active.append(job)
            if not self._idle and self._workers < _MAX_WORKERS:
                with contextlib.suppress(RuntimeError):  # The threads that there are will do.
                    self._spawn()
        for finished in earlier:
            finished.wait()
        job.run()
        return True

    def _wind_up(self) -> None:
        if not self._stopped:
            while self._active:
                self._active.pop().finished.wait()
            self._on_stop()
            self._stopped = True
        # Jobs that raced with stop() still get their answer, which is that the client is closed.
        while not self._queue.empty():
            late = self._queue.get()
            if late:
                late.run()
        for waiter in self._waiters:
            waiter.put(None)
