"""Helpers for tests of a daemon that has tokens."""

import re
import signal
import time

from traffic import PATIENCE_S, filled

ALICE, BOB = "the-s3cret-of-alice", "the-s3cret-of-bob"
TWO_TENANTS = f"alice {ALICE}\nbob {BOB}\n"


def write_tokens(folder, text=TWO_TENANTS):
    path = folder / "tokens"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    path.chmod(0o600)
    return path


def login(daemon, token):
    client = daemon.connect(daemon.ipc_url)
    assert client.call({"op": "hello", "token": token})["ok"]
    return client


def reload(daemon):
    """Send SIGHUP, and return what the daemon logs about it."""
    before = len(daemon.log())
    daemon.process.send_signal(signal.SIGHUP)
    deadline = time.monotonic() + PATIENCE_S
    while not re.search(r"(reload|keeping the old).*\n", news := daemon.log()[before:]):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return news


def code(reply):
    return "ok" if reply["ok"] else reply["error"]["code"]


def put(name, value=1, floats=1, **more):
    return {"op": "put", "name": name, "tensor": filled(value, floats), **more}


def read(client, name):
    return client.call({"op": "get", "tensor": {"name": name}, "out": {"as": "list"}})["tensor"][
        "data"
    ]
