"""The protocol on a raw socket, sharing no code with the daemon or libgemmd."""

import itertools
import os
import socket
import ssl
import struct

import msgpack
import numpy as np

REQ_HANDSHAKE = b"\x00SP\x00\x00\x30\x00\x00"
REP_HANDSHAKE = b"\x00SP\x00\x00\x31\x00\x00"
LAST_WORD = 0x8000_0000

DTYPES = {"f64": "<f8", "f32": "<f4", "f16": "<f2", "i32": "<i4", "i8": "i1", "u8": "u1"}
DTYPES |= {"c64": "<c8", "c128": "<c16"}
DTYPE_NAMES = {np.dtype(code): name for name, code in DTYPES.items()}


def open_socket(url, timeout_s=30):
    """Connect to URL and send nothing, other than the handshake of any TLS."""
    scheme, address = url.split("://", 1)
    if scheme != "ipc":
        host, port = address.rsplit(":", 1)
        sock = socket.create_connection((host.strip("[]"), int(port)), timeout_s)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if scheme == "tcp":
            return sock
        context = ssl.create_default_context(cafile=os.environ["GEMMD_TLS_CA"])
        return context.wrap_socket(sock, server_hostname=host.strip("[]"))
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(timeout_s)
    try:
        sock.connect(address)
    except OSError:
        sock.close()
        raise
    return sock


class Client:
    """One connection. A request is a dict, or bytes that are sent as they are."""

    def __init__(self, url, timeout_s=30):
        self.sock = open_socket(url, timeout_s)
        self.prefix = b"\x01" if url.startswith("ipc://") else b""
        self._counter = itertools.count(1)
        self.sock.sendall(REQ_HANDSHAKE)
        assert self.read(len(REP_HANDSHAKE)) == REP_HANDSHAKE

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.sock.close()

    def read(self, size):
        """Exactly SIZE bytes; EOFError if the daemon closes the connection first."""
        data = bytearray()
        while len(data) < size:
            chunk = self.sock.recv(min(size - len(data), 1 << 20))
            if not chunk:
                raise EOFError(f"connection closed after {len(data)} of {size} bytes")
            data += chunk
        return bytes(data)

    def frame(self, payload):
        """PAYLOAD, which starts with its id words, behind the transport's header."""
        return self.prefix + struct.pack(">Q", len(payload)) + payload

    def receive_frame(self):
        """The next message's payload, id words included."""
        assert self.read(len(self.prefix)) == self.prefix
        (size,) = struct.unpack(">Q", self.read(8))
        return self.read(size)

    def send(self, request):
        """Send REQUEST without waiting, and return its id."""
        request_id = LAST_WORD | next(self._counter)
        body = request if isinstance(request, bytes) else msgpack.packb(request)
        self.sock.sendall(self.frame(struct.pack(">I", request_id) + body))
        return request_id

    def receive(self):
        """The next reply, as (id, dict)."""
        payload = self.receive_frame()
        return struct.unpack_from(">I", payload)[0], msgpack.unpackb(payload[4:])

    def call(self, request):
        """Send REQUEST and return its reply, which may be an error."""
        sent_id = self.send(request)
        received_id, reply = self.receive()
        assert received_id == sent_id
        return reply


def tensor(values, dtype=None, **fields):
    """VALUES as a packed row-major tensor, by default in their own type; FIELDS are added."""
    values = np.asarray(values)
    dtype = dtype or DTYPE_NAMES[values.dtype]
    stored = _bf16_bits(values) if dtype == "bf16" else values.astype(DTYPES[dtype])
    return {"dtype": dtype, "shape": list(values.shape), "data": stored.tobytes(), **fields}


def array(described):
    """A packed tensor from a reply as an array. NumPy has no bf16, so that widens to f32."""
    dtype, data, shape = described["dtype"], described["data"], described["shape"]
    if isinstance(data, list):
        flat = np.array(data, DTYPES["f32" if dtype == "bf16" else dtype])
    elif dtype == "bf16":
        flat = (np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4")
    else:
        flat = np.frombuffer(data, DTYPES[dtype])
    if described.get("layout") == "col" and len(shape) >= 2:
        return flat.reshape(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)
    return flat.reshape(shape)


def _bf16_bits(values):
    """Round to nearest, ties to even."""
    bits = values.astype("<f4").view("<u4").astype(np.int64)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype("<u2")
