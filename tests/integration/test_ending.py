"""Work that ends early: cancelled, late, revoked, or without a client."""

import socket

import pytest

from tenancy import ALICE, BOB, code, login, put, read, reload, write_tokens
from test_relays import call, receive, send
from traffic import HELLO, MIB, PATIENCE_S, await_stats, filled

# It takes many minutes, in little memory.
ENDLESS = {
    "op": "conv2d",
    "x": filled(1, 1, 1024, 1024, 16),
    "w": filled(1, 32, 512, 512, 16),
    "out": {"name": "w", "dtype": "i8"},
}
FLAGS = "--threads", "1", "--max-flops", "1e16"
WINDOW = 256


def cancel(number):
    return {"op": "cancel", "id": number}


def answers(client, count):
    return dict(client.receive() for _ in range(count))


@pytest.fixture
def slow(start_daemon):
    return start_daemon(*FLAGS)


@pytest.fixture
def watcher(slow):
    with slow.connect() as client:
        assert client.call(put("w", 7))["ok"]
        yield client


def test_cancel_ends_only_its_own_connections_request(slow, watcher):
    with slow.connect() as client:
        assert "cancel" in client.call(HELLO)["features"]
        steps = [put("w", 2, append=True), put("x"), ENDLESS]
        target = client.send({"op": "batch", "requests": steps, "once": "key"})
        await_stats(watcher, pending_requests=1)
        assert watcher.call(cancel(target)) == {"ok": True, "cancelled": 0}
        asked = client.send(cancel(target & 0x7FFF_FFFF))
        replies = answers(client, 2)
        assert replies[asked] == {"ok": True, "cancelled": 1}
        assert (code(replies[target]), set(replies[target])) == ("cancelled", {"ok", "error"})
        assert client.call(cancel(target))["cancelled"] == 0
        assert read(client, "w") == [7]
        assert client.call(put("w", 3, once="key"))["ok"]
        assert await_stats(watcher, resident_tensors=1)["repeats"] == 0


def test_rows_that_were_never_written_keep_their_version(slow, watcher):
    def version():
        return watcher.call({"op": "describe", "name": "x"})["version"]

    rows = {"dtype": "f32", "shape": [1 << 14, 1 << 13]}
    assert watcher.call({"op": "put", "name": "x", "tensor": rows | {"fill": 1}})["ok"]
    before = version()
    drawn = rows | {"random": {"seed": 1, "dist": "gaussian"}}
    overwrite = {"op": "put", "name": "x", "row": 0, "tensor": drawn}
    for request in {"op": "batch", "requests": [ENDLESS, overwrite]}, overwrite:
        assert code(watcher.call(request | {"deadline_ms": 20})) == "deadline"
        assert version() == before


@pytest.mark.parametrize("number", [None, -1, 2**32, "1"])
def test_cancel_needs_an_id(client, number):
    error = client.call(cancel(number))["error"]
    assert (error["code"], error["field"]) == ("invalid", "id")


@pytest.mark.parametrize("full", ["window", "budget"])
def test_cancel_is_read_by_a_full_connection(start_daemon, full):
    daemon = start_daemon(*FLAGS, "--max-buffered", "2M" if full == "budget" else "1G")
    large = {**put("w"), "tensor": {"dtype": "u8", "shape": [MIB], "data": bytes(MIB)}}
    with daemon.connect() as client:
        waiting = [large] if full == "budget" else [put("w")] * (WINDOW - 1)
        targets = [client.send(request) for request in [ENDLESS, *waiting]]
        for target in reversed(targets):
            client.send(cancel(target))
        replies = answers(client, 2 * len(targets))
        assert {code(replies[target]) for target in targets} == {"cancelled"}


def test_a_relayed_cancel_needs_the_same_route_and_tenant(start_daemon, tmp_path):
    with start_daemon(*FLAGS, "--token-file", write_tokens(tmp_path)).connect() as device:
        send(device, 1, ENDLESS, ALICE)
        assert call(device, 2, cancel(0), ALICE)["cancelled"] == 0
        assert call(device, 1, cancel(0), BOB)["cancelled"] == 0
        assert code(call(device, 1, cancel(0), "guess")) == "unauthenticated"
        send(device, 1, cancel(0), ALICE)
        assert {code(receive(device)[1]) for _ in range(2)} == {"ok", "cancelled"}


def test_a_deadline_is_answered_when_it_passes(slow, watcher):
    with slow.connect() as client:
        assert code(client.call({**ENDLESS, "deadline_ms": 100})) == "deadline"
        client.send(ENDLESS)
        assert code(client.call(put("w", deadline_ms=20))) == "deadline"
        assert code(client.call({**ENDLESS, "out": {"name": "x"}, "deadline_ms": 20})) == "deadline"
        assert read(watcher, "w") == [7]


@pytest.mark.parametrize("scheme", ["tcp", "tls+tcp", "ipc"])
@pytest.mark.parametrize(
    "requests",
    [[ENDLESS], [{**ENDLESS, "once": "key"}], [ENDLESS] + [put("w")] * (WINDOW + 1)],
    ids=["plain", "once", "unread"],
)
def test_work_stops_when_its_client_leaves(start_daemon, start_tls, scheme, requests):
    daemon = (start_tls if scheme == "tls+tcp" else start_daemon)(*FLAGS)
    with daemon.connect() as watcher:
        with daemon.connect(next(url for url in daemon.urls if url.startswith(scheme))) as client:
            for request in requests:
                client.send(request)
            await_stats(watcher, pending_requests=min(len(requests), WINDOW))
        await_stats(watcher, pending_requests=0, connections=1, resident_tensors=0)


@pytest.mark.parametrize("transport", ["tcp_url", "ipc_url"])
def test_a_client_that_only_stops_sending_gets_its_replies(slow, transport):
    with slow.connect(getattr(slow, transport)) as client:
        for deadline_ms in 300, 900:
            client.send({**ENDLESS, "deadline_ms": deadline_ms})
        client.sock.shutdown(socket.SHUT_WR)
        assert [code(reply) for reply in answers(client, 2).values()] == ["deadline"] * 2


def test_revoking_a_token_stops_its_work(start_daemon, tmp_path):
    daemon = start_daemon(*FLAGS, "--token-file", write_tokens(tmp_path))
    with login(daemon, ALICE) as alice, login(daemon, BOB) as bob:
        alice.send(ENDLESS)
        await_stats(bob, pending_requests=1)
        write_tokens(tmp_path, f"bob {BOB}\n")
        reload(daemon)
        assert code(alice.receive()[1]) == "unauthenticated"


def test_the_stop_timeout_stops_running_work(start_daemon):
    daemon = start_daemon(*FLAGS, "--stop-timeout", "0.1")
    with daemon.connect() as client, daemon.connect() as watcher:
        client.send({**ENDLESS, "once": "key"})
        await_stats(watcher, pending_requests=1)
        daemon.process.terminate()
        assert daemon.process.wait(PATIENCE_S) == 0
    assert "abandoning" not in daemon.log()
