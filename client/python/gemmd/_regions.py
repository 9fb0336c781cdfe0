"""A bounded pool of shared memory. Attaching is slow, so regions are kept and lent out again."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import mmap
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from ._connection import Connection
from ._errors import BusyError, NoMemoryError, TooLargeError, UnsupportedError
from ._runner import Cancellation

_SMALLEST_BYTES = 1 << 20
_CANCEL_CHECK_S = 0.05
# A Python that was built for old C libraries, as conda's is, has none of these in os and fcntl.
memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None)
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK = 1, 2, 1033, 2


@dataclass(eq=False)
class Region:
    ident: int
    memory: mmap.mmap


def _round_up(size: int) -> int:
    """One of four sizes for each power of two, so that similar requests share a region."""
    step = max(_SMALLEST_BYTES, 1 << size.bit_length() >> 3)
    return -(-size // step) * step


class RegionPool:
    """The regions of one connection, each serving one request at a time. For worker threads."""

    def __init__(self, connection: Connection, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self._connection = connection
        self._idle: list[Region] = []
        self._total_bytes = 0
        self._changed = threading.Condition()
        connection.on_close = self._unmap

    @contextlib.contextmanager
    def borrow(self, size: int, cancellation: Cancellation) -> Iterator[Region | None]:
        """A region of at least SIZE bytes, or None if there is none to be had."""
        region = self._take(size, cancellation) if size <= self.limit_bytes else None
        try:
            yield region
        finally:
            if region:
                with self._changed:
                    self._idle.append(region)
                    self._changed.notify_all()
                if self._connection.failure:
                    self._unmap()

    def _unmap(self) -> None:
        """Let go of the idle regions. Closing them could leave an array without its memory."""
        with self._changed:
            self._total_bytes -= sum(len(region.memory) for region in self._idle)
            self._idle.clear()
            self._changed.notify_all()

    def _take(self, size: int, cancellation: Cancellation) -> Region | None:
        rounded = min(_round_up(size), self.limit_bytes)
        with self._changed:
            while True:
                fitting = [region for region in self._idle if len(region.memory) >= size]
                if fitting:
                    best = min(fitting, key=lambda region: len(region.memory))
                    self._idle.remove(best)
                    return best
                if self._total_bytes + rounded <= self.limit_bytes:
                    return self._attach(rounded)
                if self._idle:
                    self._total_bytes -= len(self._idle[0].memory)
                    self._connection.request({"op": "detach", "region": self._idle.pop(0).ident})
                else:
                    self._changed.wait(_CANCEL_CHECK_S)
                    cancellation.check()

    def _attach(self, size: int) -> Region | None:
        with contextlib.ExitStack() as cleanup:
            fd = memfd_create(b"gemmd", _MFD_ALLOW_SEALING | _MFD_CLOEXEC) if memfd_create else -1
            if fd < 0:
                return None
            cleanup.callback(os.close, fd)
            try:
                os.ftruncate(fd, size)
                fcntl.fcntl(fd, _F_ADD_SEALS, _F_SEAL_SHRINK)
                memory = mmap.mmap(fd, size)
            except OSError:
                return None
            try:
                reply = self._connection.request({"op": "attach"}, fd=fd)
            except (BusyError, NoMemoryError, TooLargeError, UnsupportedError):
                return None
        self._total_bytes += size
        return Region(reply["region"], memory)
