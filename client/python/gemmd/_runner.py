"""Threads that do the client's work.

Python raises KeyboardInterrupt in the main thread, between any two steps. So a caller's thread only
puts a job on a queue and waits for it, and never holds a lock, a region or half a message. To
cancel the job it only leaves word: the job's own thread tells the daemon, and awaits the verdict.
"""

from __future__ import annotations

import contextlib
import queue
import threading
import traceback
from collections.abc import Hashable, Iterable
from concurrent import futures
from typing import Any, Callable

from ._errors import CancelledError

_MAX_WORKERS = 16
# How long a caller waits for the daemon to answer cancelled work.
CANCEL_PATIENCE_S = 1.0


def _overlap(written: frozenset[Hashable], used: frozenset[Hashable]) -> bool:
    return not written.isdisjoint(used) or any(
        x.start < y.stop and y.start < x.stop
        for x in written
        if isinstance(x, range)
        for y in used
        if isinstance(y, range)
    )


class Cancellation:
    """Word to one thread that its work is not wanted. Giving it takes no lock."""

    def __init__(self) -> None:
        self.requested = False
        # That thread waits here for each reply. True says that it has come, and False to cancel.
        self.wake: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def request(self) -> None:
        if not self.requested:
            self.requested = True
            self.wake.put(False)

    def check(self) -> None:
        if self.requested:
            raise CancelledError("the call was cancelled")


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
        self.future: JobFuture | None = None
        self.cancellation = Cancellation()
        self.started = False
        self.finished = threading.Event()
        # Unlike an Event or a Future, this has no lock that an interrupt could leave held.
        self.outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def run(self) -> None:
        work, future, self.work, self.future = self.work, self.future, None, None
        assert work
        value, failure = None, None
        try:
            self.started = True  # Before the check, so that whoever cancels sees one or the other.
            self.cancellation.check()
            value = work(self)
        except BaseException as error:
            failure = error
            traceback.clear_frames(error.__traceback__)  # They would keep shared memory mapped.
        del work
        self.finished.set()
        if future:
            future.settle(value, failure)
        else:
            self.outcome.put((value, failure))


class JobFuture(futures.Future[Any]):
    """Its base class sees it as pending until the job ends, or would refuse to cancel it."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def running(self) -> bool:
        return self._job.started and not self.done()

    def cancel(self) -> bool:
        """Stop the call, even if it is running. True means that it writes no name and no `out`."""
        self._job.cancellation.request()
        if not (self._job.started and self._job.writes):
            return super().cancel()
        with contextlib.suppress(futures.CancelledError, futures.TimeoutError):
            self.exception(CANCEL_PATIENCE_S)
        return self.cancelled()

    def settle(self, value: Any, failure: BaseException | None) -> None:
        if isinstance(failure, CancelledError):
            super().cancel()
        if not self.set_running_or_notify_cancel():
            return
        if failure:
            self.set_exception(failure)
        else:
            self.set_result(value)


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
        self._cancelling = False
        self._stopped = False
        self._waiters: list[queue.SimpleQueue[None]] = []

    def post(self, job: Job | None) -> None:
        """Never blocks, so a finalizer may call it."""
        self._queue.put(job)
        if not self._workers:
            self._spawn()

    def submit(self, job: Job) -> futures.Future[Any]:
        future = job.future = JobFuture(job)
        self.post(job)
        return future

    def call(self, job: Job) -> Any:
        try:
            self.post(job)
            value, failure = job.outcome.get()
        except BaseException:
            job.cancellation.request()
            raise
        if failure:
            try:
                raise failure
            finally:
                del failure  # A cycle through the traceback would keep the operands alive.
        return value

    def cancel_all(self) -> None:
        """Cancel every job, now and later. The latest go first, as they may wait for others."""
        self._cancelling = True
        for job in self._active[::-1]:
            job.cancellation.request()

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
        if self._cancelling:
            job.cancellation.request()
        job.run()
        return True

    def _wind_up(self) -> None:
        if not self._stopped:
            for job in self._active:
                job.finished.wait()
            self._active = []
            self._on_stop()
            self._stopped = True
        # Jobs that raced with stop() still get their answer, which is that the client is closed.
        while not self._queue.empty():
            late = self._queue.get()
            if late:
                late.run()
        for waiter in self._waiters:
            waiter.put(None)
