"""`once` over the wire. test_nanomsg.c has real resends, and test_session.c the races."""

import time

import pytest

from tenancy import code, put, read
from traffic import HELLO, PATIENCE_S, filled, pipeline

ONES = filled(1, 1, 1)


def add_one(key):
    total = {"name": "total"}
    return {"op": "gemm", "a": ONES, "b": ONES, "c": total, "out": total, "once": key}


def test_repeats_get_the_first_reply(daemon, client):
    assert client.call({"op": "put", "name": "total", "tensor": filled(0, 1, 1)})["ok"]
    replies = pipeline(client, [add_one("k" * 64)] * 20)
    with daemon.connect() as other:
        replies.append(other.call(add_one(b"k" * 64)))
    assert replies[0]["ok"]
    assert replies == replies[:1] * 21
    assert read(client, "total") == [1]
    assert client.call(add_one("k" * 63))["ok"]
    assert read(client, "total") == [2]
    for _ in range(2):
        assert client.call({"op": "free", "name": "total", "once": "free"})["ok"]


def test_a_failure_is_remembered_too(start_daemon):
    with start_daemon().connect() as client:
        first = client.call(add_one("k"))
        assert code(first) == "not_found"
        assert client.call(put("total", 5))["ok"]
        assert client.call(add_one("k")) == first
        assert read(client, "total") == [5]


@pytest.mark.parametrize(
    "request_",
    [
        {"op": "gemm", "a": ONES, "b": ONES, "once": "k"},
        {"op": "get", "tensor": ONES, "once": "k"},
        {"op": "list", "once": "k"},
        put("x", once=""),
        put("x", once="k" * 65),
        put("x", once=1),
    ],
)
def test_misuse_is_refused(client, request_):
    error = client.call(request_)["error"]
    assert (error["code"], error["field"]) == ("invalid", "once")


def test_a_full_memory_is_busy_and_forgets_nothing(start_daemon):
    with start_daemon("--max-once=8K").connect() as client:
        codes = [code(client.call(put("x", key, once=str(key)))) for key in range(100)]
        kept = codes.index("busy")
        assert kept > 1
        assert codes == ["ok"] * kept + ["busy"] * (100 - kept)
        assert client.call(put("x", -1, once="0"))["ok"]
        assert read(client, "x") == [kept - 1]


def test_keys_expire(start_daemon):
    with start_daemon("--once-timeout=0.05", "--max-once=4K").connect() as client:
        assert client.call(HELLO)["limits"]["once_ms"] == 50
        assert client.call(put("x", 1, once="k"))["ok"]
        deadline = time.monotonic() + PATIENCE_S
        while read(client, "x") == [1]:
            assert time.monotonic() < deadline
            assert client.call(put("x", 2, once="k"))["ok"]
