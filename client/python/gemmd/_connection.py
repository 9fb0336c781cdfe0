"""One socket to the daemon: framing, and matching replies to requests.

Any number of worker threads may call request(). A thread of the connection's own reads replies as
they come, so the daemon never sees a stall. Once broken, a connection stays broken.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import os
import queue
import socket
import struct
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Callable

import msgpack

from ._dial import peer_is_silent
from ._errors import (
    ConnectError,
    DisconnectedError,
    Error,
    InvalidError,
    ProtocolError,
    TimedOutError,
    from_reply,
)
from ._runner import Cancellation

Message = dict[str, Any]

_CLIENT_HANDSHAKE = b"\0SP\0\0\x30\0\0"
_DAEMON_HANDSHAKE = b"\0SP\0\0\x31\0\0"
_TLS_ALERT_RECORD = b"\x15"
_BIN32 = struct.Struct(">BI")
_BIN32_TAG = 0xC6
_NIL = b"\xc0"
_LAST_ID_WORD = 1 << 31
_LONGEST_REPLY = 1 << 33
_SILENCE_S = 60.0
_SILENCE_CHECK_S = 5.0

# Data of this size is not copied to or from a message. No error reply is as long.
BULK_BYTES = 1 << 16


def _encode(value: Any, packer: Any) -> Iterator[Any]:
    """VALUE as MessagePack, in pieces, of which a memoryview's is the view itself."""
    if isinstance(value, dict):
        yield packer.pack_map_header(len(value))
        for key, item in value.items():
            yield packer.pack(key)
            try:
                yield from _encode(item, packer)
            except (TypeError, OverflowError, UnicodeError) as error:
                raise InvalidError(str(error), key) from None
    elif isinstance(value, list):
        yield packer.pack_array_header(len(value))
        for item in value:
            yield from _encode(item, packer)
    elif isinstance(value, memoryview):
        yield _BIN32.pack(_BIN32_TAG, value.nbytes)
        yield value
    elif isinstance(value, complex):
        yield packer.pack([value.real, value.imag])
    else:
        yield packer.pack(value)


def _coalesce(pieces: list[Any]) -> Iterator[Any]:
    for bulky, run in itertools.groupby(pieces, lambda piece: len(piece) >= BULK_BYTES):
        group = list(run)
        yield from group if bulky else [b"".join(group)]


def _timeval(seconds: float) -> bytes:
    return struct.pack("ll", *divmod(int(seconds * 1e6), 10**6))


class _Pending:
    def __init__(self, sink: memoryview | None, cancellation: Cancellation) -> None:
        self.sink = sink
        self.cancellation = cancellation
        self.spoilt = False
        self.reply: Message | None = None


class Connection:
    def __init__(self, sock: socket.socket) -> None:
        """Take over SOCK, whose timeout bounds the handshake."""
        self.failure: Error | None = None
        self.token: str | None = None  # For every request, where they are relayed.
        self.on_close: Callable[[], None] | None = None
        self._socket = sock
        _connections.add(self)
        self._prefix = b"\x01" if sock.family == socket.AF_UNIX else b""
        self._ids = itertools.count()
        self._pending: dict[int, _Pending] = {}
        self._sending = threading.Lock()
        self._timeout: float | None = None
        try:
            sock.sendall(_CLIENT_HANDSHAKE)
            answer = self._read(1)
            if answer != _TLS_ALERT_RECORD:
                answer += self._read(len(_DAEMON_HANDSHAKE) - 1)
        except OSError as error:
            sock.close()
            raise ConnectError(f"no handshake from the daemon: {error}") from None
        if answer != _DAEMON_HANDSHAKE:
            sock.close()
            if answer == _TLS_ALERT_RECORD:
                raise ConnectError("the peer speaks TLS, so use tls+tcp://")
            raise ProtocolError("the peer is not gemmd: its handshake is wrong")
        sock.settimeout(None)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _timeval(_SILENCE_CHECK_S))
        threading.Thread(target=self._read_replies, name="gemmd-reader", daemon=True).start()

    def set_timeout(self, seconds: float | None) -> None:
        """Bound each wait to send, and for a reply. Running out breaks the connection."""
        self._timeout = seconds
        with contextlib.suppress(OSError):  # Already broken, which the next request reports.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _timeval(seconds or 0))

    def request(
        self,
        message: Message,
        sink: memoryview | None = None,
        fd: int | None = None,
        cancellation: Cancellation | None = None,
    ) -> Message:
        """The reply to MESSAGE, or its error raised. Result data of SINK's size goes there.

        A cancelled request is still waited for, since only its reply tells whether it was done.
        """
        message = {**message, "token": self.token} if self.token else dict(message)
        message["op"] = message.pop("op")  # Last, where _send can spoil it.
        pieces = list(_encode(message, msgpack.Packer()))
        ident = next(self._ids) % _LAST_ID_WORD | _LAST_ID_WORD
        header = self._prefix + struct.pack(">QI", 4 + sum(map(len, pieces)), ident)
        pending = self._pending[ident] = _Pending(sink, cancellation or Cancellation())
        if not self.failure:
            self._send([header, *pieces], fd, pending)
            self._await(ident, pending)
        del self._pending[ident]
        if pending.spoilt:
            pending.cancellation.check()
        if pending.reply is None:
            raise copy.copy(self.failure) or DisconnectedError("the connection broke")
        if not pending.reply["ok"]:
            raise from_reply(pending.reply.get("error", {}))
        return pending.reply

    def _await(self, ident: int, pending: _Pending) -> None:
        try:
            while not pending.cancellation.wake.get(timeout=self._timeout):
                with contextlib.suppress(Error):
                    self.request({"op": "cancel", "id": ident})
        except queue.Empty:
            self._time_out()

    def _send(self, pieces: list[Any], fd: int | None, pending: _Pending) -> None:
        """A request that is cancelled on its way ends in an unknown op, so that it cannot run."""
        pieces = list(_coalesce(pieces))
        try:
            with self._sending:
                for piece in pieces:
                    if piece is pieces[-1] and pending.cancellation.requested:
                        piece, pending.spoilt = piece[:-1] + b"?", True
                    sent = 0 if fd is None else socket.send_fds(self._socket, [piece], [fd])
                    fd = None
                    if sent < len(piece):
                        self._socket.sendall(memoryview(piece)[sent:])
        except BlockingIOError:
            self._time_out()
        except OSError as error:
            self.close(DisconnectedError(f"the connection to the daemon broke: {error}"))

    def _time_out(self) -> None:
        self.close(TimedOutError(f"the daemon did not answer within {self._timeout} s"))

    def close(self, failure: Error) -> None:
        """Fail all requests, now and later, with FAILURE or an earlier one."""
        self.failure = self.failure or failure
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def disown(self) -> None:
        """In the child of a fork: let go of the socket without disturbing the parent."""
        self._socket.close()
        self.on_close = None

    def _read_replies(self) -> None:
        try:
            while True:
                self._read_reply()
        except OSError as error:
            self.close(DisconnectedError(f"the connection to the daemon broke: {error}"))
        except Exception as error:
            self.close(ProtocolError(f"cannot read the daemon's reply: {error!r}"))
        for pending in self._pending.copy().values():
            pending.cancellation.wake.put(True)
        with self._sending:
            self._socket.close()
        on_close, self.on_close = self.on_close, None
        if on_close:
            on_close()

    def _read_reply(self) -> None:
        length, ident = struct.unpack(">QI", self._read(len(self._prefix) + 12)[-12:])
        length -= 4
        if not 0 < length < _LONGEST_REPLY:
            raise ValueError(f"a length of {length}")
        pending = self._pending[ident]
        sink = pending.sink
        if sink is not None and length > len(sink) >= BULK_BYTES:
            body = self._read(length - len(sink))
            if body[-_BIN32.size :] != _BIN32.pack(_BIN32_TAG, len(sink)):
                raise ValueError("a result of the wrong size")
            body[-_BIN32.size :] = _NIL
            self._fill(sink)
        else:
            body = self._read(length)
        reply = msgpack.unpackb(body)
        if not isinstance(reply["ok"], bool):
            raise ValueError("no verdict")
        pending.reply = reply
        pending.cancellation.wake.put(True)

    def _read(self, count: int) -> bytearray:
        buffer = bytearray(count)
        self._fill(memoryview(buffer))
        return buffer

    def _fill(self, view: memoryview) -> None:
        while view:
            try:
                count = self._socket.recv_into(view, 0, socket.MSG_WAITALL)
            except BlockingIOError:
                if peer_is_silent(self._socket, _SILENCE_S):
                    raise TimeoutError("its host has stopped answering") from None
                continue
            if not count:
                raise ConnectionResetError("the daemon closed it")
            view = view[count:]


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _disown_all() -> None:
    """A child's copy of a socket would keep the parent's lease alive."""
    for connection in list(_connections):
        connection.disown()


os.register_at_fork(after_in_child=_disown_all)
