"""Finding a Dask task a daemon that works.

Each process keeps one client for each daemon, which its threads share. A daemon that fails is
passed over until a probe in the background reaches it, or until no other is left to try.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Iterable
from concurrent import futures
from typing import Any, Callable, NamedTuple

import numpy as np

from gemmd import (
    BusyError,
    CancelledError,
    Client,
    ConnectError,
    DeviceLostError,
    DisconnectedError,
    Error,
    InvalidError,
    NoMemoryError,
    NotFoundError,
    TimedOutError,
    connect,
)

Array = np.ndarray[Any, Any]

# Takes a client, the most axes that its daemon stores, and the task's arguments.
Work = Callable[..., Array]

_CONNECT_TIMEOUT_S = 10.0
_PROBE_INTERVAL_S = 5.0
# A sum that is not found was lost in a restart.
_LOST = (ConnectError, DisconnectedError, TimedOutError, DeviceLostError, NotFoundError)
_FULL = (BusyError, NoMemoryError)


class Route(NamedTuple):
    """Where tasks go. It is part of the graph, so it holds no token."""

    urls: tuple[str, ...] | None
    timeout: float | None


def to_route(urls: str | Iterable[str] | None, timeout: float | None) -> Route:
    if timeout is not None and not 0 < timeout < 1e9:
        raise InvalidError(f"expected a positive number of seconds, not {timeout}", "timeout")
    if urls is None:
        return Route(None, timeout)
    given = [urls] if isinstance(urls, str) else list(urls)
    if not given:
        raise InvalidError("it is empty: give None for each worker's $GEMMD_URL", "urls")
    for url in given:
        if not (isinstance(url, str) and url.startswith(("ipc://", "tcp://", "tls+tcp://"))):
            raise InvalidError(f"{url!r} is neither [tls+]tcp://HOST:PORT nor ipc://PATH", "urls")
    return Route(tuple(dict.fromkeys(given)), timeout)


class _Daemon:
    def __init__(self, url: str | None, timeout: float | None) -> None:
        self.url = url
        self.tasks = 0
        self.last_turn = 0
        self.failure: str | None = None
        self._timeout = timeout
        self._link: tuple[Client, int] | None = None
        self._connecting = threading.Lock()
        self._failed_at = 0.0
        self._probe: threading.Thread | None = None

    def run(self, work: Work, arguments: tuple[Any, ...]) -> Array:
        link = self._connect()
        try:
            return work(*link, *arguments)
        except _LOST as error:
            if self._link is link:
                self._fail(error)
            raise

    def _connect(self) -> tuple[Client, int]:
        asked_at = time.monotonic()
        with self._connecting:
            if link := self._link:
                return link
            if self.failure and self._failed_at > asked_at:  # One wait serves all threads.
                raise ConnectError(self.failure)
            patience = min(self._timeout or _CONNECT_TIMEOUT_S, _CONNECT_TIMEOUT_S)
            try:
                client = connect(self.url, timeout=self._timeout, connect_timeout=patience)
                link = client, client.info()["limits"]["max_rank"]
            except Error as error:
                if self.failure or isinstance(error, _LOST):
                    self._fail(error)
                raise
            self._link, self.failure = link, None
            return link

    def _fail(self, error: Error) -> None:
        self.failure, self._failed_at, self._link = str(error), time.monotonic(), None

    def probe_if_due(self) -> None:
        due = self.failure and time.monotonic() > self._failed_at + _PROBE_INTERVAL_S
        if due and not (self._probe and self._probe.is_alive()):
            self._probe = threading.Thread(target=self._revive, name="gemmd-probe", daemon=True)
            self._probe.start()

    def _revive(self) -> None:
        with contextlib.suppress(Error):
            self._connect()


class _Process:
    """What the tasks of one process share."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.daemons: dict[tuple[str | None, float | None], _Daemon] = {}
        self.turns = itertools.count(1)
        self.helpful_worker: str | None = None


_process = _Process()
os.register_at_fork(after_in_child=_process.reset)


class _Attempt:
    """One task's way through the daemons. Its methods give None if they found none that works."""

    def __init__(self, route: Route, work: Work, arguments: tuple[Any, ...]) -> None:
        self._route, self._work, self._arguments = route, work, arguments
        self._failures: dict[_Daemon, Error] = {}
        self._daemons = []
        with _process.lock:
            for url in route.urls or [os.environ.get("GEMMD_URL")]:
                key = url, route.timeout
                self._daemons.append(_process.daemons.setdefault(key, _Daemon(*key)))
                self._daemons[-1].probe_if_due()

    def on_living(self) -> Array | None:
        return self._on_any(lambda daemon: not daemon.failure and daemon not in self._failures)

    def on_dead(self) -> Array | None:
        """A daemon may have restarted, unless this very task has already waited for it in vain."""
        waited = (ConnectError, TimedOutError)
        return self._on_any(lambda daemon: not isinstance(self._failures.get(daemon), waited))

    def _on_any(self, eligible: Callable[[_Daemon], bool]) -> Array | None:
        left = list(self._daemons)
        while left := list(filter(eligible, left)):
            with _process.lock:
                daemon = min(left, key=lambda each: (each.tasks, each.last_turn))
                daemon.tasks += 1
                daemon.last_turn = next(_process.turns)
            left.remove(daemon)
            try:
                return daemon.run(self._work, self._arguments)
            except (*_LOST, *_FULL) as error:
                self._failures[daemon] = error.with_traceback(None)
            finally:
                with _process.lock:
                    daemon.tasks -= 1
        return None

    def on_other_workers(self) -> Array | None:
        """Hand the task over, since another worker's $GEMMD_URL and token may work only there."""
        distributed = sys.modules.get("distributed")
        if self._route.urls or not distributed:
            return None
        try:
            here = distributed.get_worker().address
        except ValueError:  # This task is not on a cluster.
            return None
        with distributed.worker_client() as cluster:
            others = set(cluster.nthreads()) - {here}
            for worker in sorted(others, key=lambda other: other != _process.helpful_worker):
                try:
                    result = self._on_worker(cluster, worker)
                except CancelledError:
                    raise
                except (OSError, futures.CancelledError):  # That worker has gone too.
                    continue
                if result is not None:
                    _process.helpful_worker = worker
                    return result
        return None

    def _on_worker(self, cluster: Any, worker: str) -> Array | None:
        task = self._route, self._work, self._arguments
        (sent,) = cluster.scatter([task], workers=[worker], direct=True, hash=False)
        future = cluster.submit(_stand_in, sent, workers=[worker], pure=False, priority=1)
        result: Array | None = future.result()
        return result

    def error(self) -> Error:
        for error in self._failures.values():
            if isinstance(error, _FULL):
                return error
        causes = (f"{d.url or 'default socket'}: {error}" for d, error in self._failures.items())
        return ConnectError(f"no daemon is left to compute a block ({'; '.join(causes)})")


def _stand_in(task: tuple[Route, Work, tuple[Any, ...]]) -> Array | None:
    return _Attempt(*task).on_living()


def run(route: Route, work: Work, *arguments: Any) -> Array:
    """The result of WORK, which starts afresh on another daemon whenever one fails."""
    attempt = _Attempt(route, work, arguments)
    for place in (attempt.on_living, attempt.on_other_workers, attempt.on_dead):
        result = place()
        if result is not None:
            return result
    raise attempt.error()
