"""Finding the daemon and the token, by the same rules as libgemmd."""

from __future__ import annotations

import os
import re
import socket
import stat
from pathlib import Path

from ._errors import ConnectError, InvalidError

SYSTEM_URL = "ipc:///run/gemmd/gemmd.sock"
TCP_URL = re.compile(r"tcp://(?:\[([^\]]+)\]|([^:/\[\]]+)):([0-9]{1,5})")
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


def dial(url: str | None, timeout: float) -> socket.socket:
    """A socket connected to URL, or to the first default place that answers."""
    failures = []
    for place in [url] if url else [_private_url(), SYSTEM_URL]:
        try:
            if place.startswith("ipc://"):
                return _open_ipc(place.removeprefix("ipc://"), timeout)
            return _open_tcp(place, timeout)
        except OSError as error:
            failures.append(f"{place} ({error.strerror or error})")
    raise ConnectError(f"no daemon at {' or '.join(failures)}: start gemmd, or set GEMMD_URL")


def _private_url() -> str:
    """The user's own socket, unless someone else could have put it there."""
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    folder = f"{runtime}/gemmd" if runtime.startswith("/") else f"/tmp/gemmd-{os.geteuid()}"
    url = f"ipc://{folder}/gemmd.sock"
    try:
        status = os.lstat(folder)
    except OSError as error:
        if isinstance(error, FileNotFoundError):
            return url
        raise ConnectError(f"cannot use {url}: {error.strerror}") from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise ConnectError(f"cannot use {url}: it is not in a directory of this user's own")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise ConnectError(f"cannot use {url}: other users can write to its directory")
    return url


def _open_ipc(path: str, timeout: float) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(timeout)
        sock.connect(path)
    except OSError:
        sock.close()
        raise
    return sock


def _open_tcp(url: str, timeout: float) -> socket.socket:
    match = TCP_URL.fullmatch(url)
    if not match or int(match[3]) > 65535:
        raise InvalidError(f"{url!r} is neither tcp://HOST:PORT nor ipc://PATH", "url")
    sock = socket.create_connection((match[1] or match[2], int(match[3])), timeout)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


def find_token(given: str | None) -> str | None:
    """GIVEN, else $GEMMD_TOKEN, else what $GEMMD_TOKEN_FILE holds now."""
    if given is not None:
        return given.strip() or None
    token = os.environ.get("GEMMD_TOKEN", "").strip()
    path = os.environ.get("GEMMD_TOKEN_FILE")
    return token or (_read_token(path) if path else None)


def _read_token(path: str) -> str:
    try:
        raw = Path(path).read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not text"
        raise InvalidError(f"$GEMMD_TOKEN_FILE: {cause}", "token") from None
    lines = [re.sub(r"(^|\s)#.*", "", line).split() for line in text.splitlines()]
    entries = [words for words in lines if words]
    if len(entries) != 1 or len(entries[0]) > 2:
        raise InvalidError("$GEMMD_TOKEN_FILE: expected one token and no more", "token")
    return entries[0][-1]
