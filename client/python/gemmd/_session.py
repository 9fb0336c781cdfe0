"""What a client holds in one process: its connections, workers and unnamed resident tensors."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import uuid
import weakref
from dataclasses import dataclass, field, replace

from ._connection import Connection
from ._dial import dial, find_token
from ._errors import DisconnectedError, Error, InvalidError, NotFoundError, ProtocolError
from ._regions import RegionPool, memfd_create
from ._runner import CANCEL_PATIENCE_S, Job, Runner
from ._tensor import Bound

_LONGEST_BIN = (1 << 32) - 1
_DESCRIPTION_BYTES = 4096
_PATIENCE_AT_EXIT_S = 5


@dataclass(frozen=True)
class Settings:
    url: str | None
    token: str | None = field(repr=False)
    timeout: float | None
    connect_timeout: float
    shared_bytes: int


class Link:
    """A connection that has been greeted, with its limits and its shared memory."""

    def __init__(self, settings: Settings) -> None:
        self.token = find_token(settings.token)
        self.connection = Connection(dial(settings.url, settings.connect_timeout))
        try:
            self.connection.set_timeout(settings.connect_timeout)
            hello = self.connection.request({"op": "hello", "token": self.token})
            if hello.get("protocol") != 1:
                raise ProtocolError(f"the daemon speaks protocol {hello.get('protocol')}, not 1")
        except Error as error:
            self.connection.close(error)
            raise
        self.connection.set_timeout(settings.timeout)
        self.relayed = "lease" not in hello["features"]
        self.connection.token = self.token if self.relayed else None
        limits = hello["limits"]
        message_bytes = min(limits["max_message"], _LONGEST_BIN)
        self.send_bytes: int = message_bytes - min(_DESCRIPTION_BYTES, message_bytes // 2)
        self.reply_bytes: int = min(limits["max_reply"], _LONGEST_BIN)
        self.max_rank: int = limits["max_rank"]
        can_share = "attach" in hello["features"] and memfd_create
        shared_bytes = min(settings.shared_bytes, limits["tenant_shared"]) if can_share else 0
        self.regions = RegionPool(self.connection, shared_bytes)


class Session:
    """Unnamed tensors are leased, so that the daemon frees them however this process ends.

    The lease has a connection of its own, since a timeout drops the one that does the work.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.bounds: weakref.WeakValueDictionary[str, Bound] = weakref.WeakValueDictionary()
        self._parents_leases: dict[str, int | None] = {}
        self._start_afresh()
        _sessions.add(self)

    def _start_afresh(self) -> None:
        self.runner = Runner(self._finish)
        self._link: Link | None = None
        self._leaseholder: Connection | None = None
        self._lease: int | None = None
        self._linking = threading.Lock()
        self._unnamed: set[str] = set()
        self._unfreed: list[str] = []
        self._finished = False

    def link(self) -> Link:
        """The link, made anew if the last one broke. For worker threads."""
        with self._linking:
            if self._finished:
                raise InvalidError("the client is closed")
            if not self._link or self._link.connection.failure:
                self._link = Link(self._settings)
                if self._leaseholder:  # The daemon or the token may be another by now.
                    with contextlib.suppress(Error):
                        self._take_lease(self._leaseholder, self._link.token)
                while self._unfreed:
                    self.release(self._unfreed.pop())
            return self._link

    def lease_of(self, name: str) -> int | None:
        """The lease with which to store NAME, if it is not the user's. For worker threads."""
        inherited = self._parents_leases.get(name)
        if inherited or (name not in self._unnamed and name not in self._parents_leases):
            return inherited
        if self.link().relayed:
            return None
        with self._linking:
            if not self._leaseholder or self._leaseholder.failure:
                link = Link(replace(self._settings, timeout=self._settings.connect_timeout))
                self._take_lease(link.connection, link.token)
            return self._lease

    def _take_lease(self, connection: Connection, token: str | None) -> None:
        try:
            self._lease = connection.request({"op": "lease", "token": token})["lease"]
        except Error as error:
            connection.close(error)
            raise
        connection.set_timeout(None)
        self._leaseholder = connection

    def new_name(self) -> str:
        """A name for a tensor that is freed by free() or release(), or else with the lease."""
        name = f"python-{uuid.uuid4().hex}"
        self._unnamed.add(name)
        return name

    def free(self, link: Link, name: str) -> None:
        """Free one of those names now. For worker threads."""
        with contextlib.suppress(NotFoundError):
            link.connection.request({"op": "free", "name": name})
        self._unnamed.discard(name)

    def release(self, name: str) -> None:
        """Free NAME soon, if this process made it. Safe in a finalizer."""

        def work(_: Job) -> None:
            try:
                self.free(self.link(), name)
            except Error:
                self._unfreed.append(name)

        if name in self._unnamed and not self.runner.stopping:
            self.runner.post(Job(work, writes=[name]))

    def close(self, patience: float | None = None) -> None:
        """Wait that long for the work submitted. An interrupt cancels it."""
        try:
            self.runner.stop(patience)
        except BaseException:
            self.abort()
            raise

    def abort(self) -> None:
        """Cancel all work and close. Hanging up stops what the daemon has not answered in time."""
        try:
            self.runner.cancel_all()
            self.runner.stop(CANCEL_PATIENCE_S)
        finally:
            self._finished = True
            if link := self._link:
                link.connection.close(DisconnectedError("the client is closed"))

    def _finish(self) -> None:
        with self._linking:
            self._finished = True
            link = self._link
        closed = DisconnectedError("the client is closed")
        if link:
            with contextlib.suppress(Error):  # The lease's end frees them too, but a moment later.
                for name in self._unnamed.copy():
                    self.free(link, name)
            link.connection.close(closed)
            self._link = None
        if self._leaseholder:
            self._leaseholder.close(closed)

    def leave_parent(self) -> None:
        """In the child of a fork, where none of the threads exist."""
        stopping = self.runner.stopping
        self._parents_leases.update(dict.fromkeys(self._unnamed, self._lease))
        self._start_afresh()
        self.runner.stopping = stopping


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _after_fork() -> None:
    for session in list(_sessions):
        session.leave_parent()


@atexit.register
def _close_all() -> None:
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for session in list(_sessions):
        if interrupted:
            session.abort()
        else:
            session.close(_PATIENCE_AT_EXIT_S)


os.register_at_fork(after_in_child=_after_fork)
