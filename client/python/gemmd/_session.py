"""What a client holds in one process: its connection, workers and unnamed resident tensors."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import uuid
import weakref
from dataclasses import dataclass, field

from ._connection import Connection, Message
from ._dial import dial, find_token
from ._errors import DisconnectedError, Error, InvalidError, NotFoundError, ProtocolError
from ._regions import RegionPool
from ._runner import Job, Runner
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
        token = find_token(settings.token)
        self.connection = Connection(dial(settings.url, settings.connect_timeout))
        try:
            self.connection.set_timeout(settings.connect_timeout)
            hello = self.connection.request({"op": "hello", "token": token})
            if hello.get("protocol") != 1:
                raise ProtocolError(f"the daemon speaks protocol {hello.get('protocol')}, not 1")
        except Error as error:
            self.connection.close(error)
            raise
        self.connection.set_timeout(settings.timeout)
        limits = hello["limits"]
        message_bytes = min(limits["max_message"], _LONGEST_BIN)
        self.send_bytes: int = message_bytes - min(_DESCRIPTION_BYTES, message_bytes // 2)
        self.reply_bytes: int = min(limits["max_reply"], _LONGEST_BIN)
        self.max_rank: int = limits["max_rank"]
        can_share = "attach" in hello["features"] and hasattr(os, "memfd_create")
        shared_bytes = min(settings.shared_bytes, limits["tenant_shared"]) if can_share else 0
        self.regions = RegionPool(self.connection, shared_bytes)


class Session:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.bounds: weakref.WeakValueDictionary[str, Bound] = weakref.WeakValueDictionary()
        self._start_afresh()
        _sessions.add(self)

    def _start_afresh(self) -> None:
        self.runner = Runner(self._finish)
        self._link: Link | None = None
        self._linking = threading.Lock()
        self._unnamed: set[str] = set()
        self._finished = False

    def link(self) -> Link:
        """The link, made anew if the last one broke. For worker threads."""
        with self._linking:
            if self._finished:
                raise InvalidError("the client is closed")
            if not self._link or self._link.connection.failure:
                self._link = Link(self._settings)
            return self._link

    def new_name(self) -> str:
        """A name for a tensor that is freed by release(), or else at the session's end."""
        name = f"python-{uuid.uuid4().hex}"
        self._unnamed.add(name)
        return name

    def release(self, name: str) -> None:
        """Free NAME soon, if this process made it. Safe in a finalizer."""
        if name in self._unnamed and not self.runner.stopping:
            self.runner.post(Job(lambda _: self._free(name), writes=[name]))

    def _free(self, name: str) -> None:
        request: Message = {"op": "free", "name": name}
        with contextlib.suppress(NotFoundError):
            self.link().connection.request(request)
        self._unnamed.discard(name)

    def _finish(self) -> None:
        with contextlib.suppress(Error):
            for name in self._unnamed.copy():
                self._free(name)
        with self._linking:
            self._finished = True
            if self._link:
                self._link.connection.close(DisconnectedError("the client is closed"))
            self._link = None

    def leave_parent(self) -> None:
        """In the child of a fork, where none of the threads exist."""
        stopping = self.runner.stopping
        if self._link:
            self._link.connection.disown()
        self._start_afresh()
        self.runner.stopping = stopping


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _after_fork() -> None:
    for session in list(_sessions):
        session.leave_parent()


@atexit.register
def _close_all() -> None:
    for session in list(_sessions):
        session.runner.stop(_PATIENCE_AT_EXIT_S)


os.register_at_fork(after_in_child=_after_fork)
