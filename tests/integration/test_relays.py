"""Requests whose ids have several words, as a nanomsg device passes them on."""

import contextlib
import socket
import struct
import threading

import msgpack
import numpy as np
import pytest

import gemmd
import wire
from ctl import Ctl
from tenancy import ALICE, BOB, TWO_TENANTS, code, login, put, reload, write_tokens
from test_regions import try_attach
from traffic import HELLO, MIB, await_stats, drain, filled

LIST = {"op": "list"}
LARGE = {
    "op": "put",
    "name": "large",
    "tensor": {"dtype": "u8", "shape": [MIB], "data": bytes(MIB)},
}


@pytest.fixture
def guarded(start_daemon, tmp_path):
    return lambda *flags, text=TWO_TENANTS, **options: start_daemon(
        "--token-file", write_tokens(tmp_path, text), *flags, **options
    )


def send(device, route, request, token=None):
    """Pass on REQUEST for the client at ROUTE, and return its id."""
    request_id = struct.pack(">II", route, wire.LAST_WORD)
    device.sock.sendall(device.frame(request_id + msgpack.packb({**request, "token": token})))
    return request_id


def receive(device):
    payload = device.receive_frame()
    return payload[:8], msgpack.unpackb(payload[8:])


def call(device, route, request, token=None):
    sent_id = send(device, route, request, token)
    received_id, reply = receive(device)
    assert received_id == sent_id
    return reply


def names(reply):
    return [each["name"] for each in reply["tensors"]]


def test_a_relayed_token_binds_nothing(guarded):
    with guarded().connect() as device:
        assert call(device, 1, put("a"), ALICE)["ok"]
        for route, token in (1, None), (2, None), (1, "guess"):
            assert code(call(device, route, LIST, token)) == "unauthenticated"
        assert code(device.call(LIST)) == "unauthenticated"


def test_a_relayed_request_uses_no_binding(guarded):
    with login(guarded(), ALICE) as device:
        assert device.call(put("a"))["ok"]
        assert code(call(device, 1, LIST)) == "unauthenticated"
        assert code(call(device, 1, LARGE, ALICE)) == "unauthenticated"
        assert names(call(device, 1, LIST, BOB)) == []
        assert names(device.call(LIST)) == ["a"]


def test_tenants_share_a_device(guarded):
    with guarded("--max-resident=800").connect() as device:
        for route, token, floats in (1, ALICE, 3), (2, BOB, 5):
            assert call(device, route, put(token[-3:], 1, floats, once="k"), token)["ok"]
        for route, token, floats in (1, ALICE, 3), (2, BOB, 5), (2, ALICE, 3):
            assert names(call(device, route, LIST, token)) == [token[-3:]]
            assert call(device, route, {"op": "stats"}, token)["resident_bytes"] == 4 * floats
            assert call(device, route, HELLO, token)["limits"]["tenant_resident"] == 400


def test_large_requests_are_read_only_from_clients_that_showed_a_token(guarded, tmp_path):
    daemon = guarded()
    with daemon.connect() as device, login(daemon, BOB) as watcher:
        assert code(call(device, 1, LARGE, ALICE)) == "unauthenticated"
        assert call(device, 1, HELLO, ALICE)["ok"]
        reload(daemon)
        assert call(device, 1, LARGE, ALICE)["ok"]
        assert code(call(device, 1, LARGE)) == "unauthenticated"

        frame = device.frame(struct.pack(">II", 2, wire.LAST_WORD) + msgpack.packb(LARGE))
        device.sock.sendall(frame[:-1])
        assert "is not read" in receive(device)[1]["error"]["message"]
        await_stats(watcher, input_bytes=0)
        device.sock.sendall(frame[-1:])

        write_tokens(tmp_path, f"bob {BOB}\n")
        assert "revoked 1" in reload(daemon)
        assert "is not read" in call(device, 1, LARGE, ALICE)["error"]["message"]


def test_the_least_recent_client_must_show_its_token_again(guarded):
    with guarded().connect() as device:
        for route in [*range(256), 0, 256]:
            assert call(device, route, LIST, ALICE)["ok"]
        assert code(call(device, 1, LARGE, ALICE)) == "unauthenticated"
        assert call(device, 0, LARGE, ALICE)["ok"]


def test_strangers_requests_hold_no_budget_while_they_wait(guarded):
    daemon = guarded("--max-buffered=8M")
    with daemon.connect(daemon.ipc_url) as device, login(daemon, BOB) as watcher:
        for route in 1, 2:
            send(device, route, {"op": "get", "tensor": filled(1, 8 * MIB)}, ALICE)
        for route in range(3, 103):
            send(device, route, {"op": "list", "padding": bytes(60000)})
        assert await_stats(watcher, pending_requests=101)["input_bytes"] < MIB
        codes = [code(receive(device)[1]) for _ in range(102)]
        assert sorted(codes) == ["ok"] * 2 + ["unauthenticated"] * 100


def test_revocation_reaches_waiting_requests(guarded, tmp_path):
    daemon = guarded("--max-buffered=8M")
    with daemon.connect(daemon.ipc_url) as device, login(daemon, BOB) as watcher:
        # Until this reply is read, no other request of the device can start.
        ids = [send(device, 0, {"op": "get", "tensor": filled(1, 8 * MIB)}, BOB)]
        ids += [send(device, 1, put("w"), ALICE), send(device, 2, put("w"), BOB)]
        await_stats(watcher, pending_requests=2)
        write_tokens(tmp_path, f"bob {BOB}\n")
        reload(daemon)
        replies = dict(receive(device) for _ in ids)
        assert [code(replies[each]) for each in ids] == ["ok", "unauthenticated", "ok"]


def test_a_device_is_one_connection_of_each_tenant(guarded):
    daemon = guarded("--max-connections=3", "--tenant-connections=1", "--crowded-timeout=0.2")
    with login(daemon, BOB) as bob:
        with daemon.connect() as device:
            assert [code(call(device, route, LIST, ALICE)) for route in (1, 2)] == ["ok", "ok"]
            assert code(call(device, 3, LIST, BOB)) == "busy"
            with daemon.connect() as stranger:
                assert code(stranger.call({**HELLO, "token": ALICE})) == "busy"
                assert drain(stranger.sock) == b""
            assert call(device, 1, LIST, ALICE)["ok"]
        await_stats(bob, connections=1)
        login(daemon, ALICE).close()


def test_regions_and_leases_are_not_relayed(start_daemon):
    daemon = start_daemon()
    with daemon.connect(daemon.ipc_url) as device:
        region = try_attach(device, MIB)["region"]
        get = {"op": "get", "tensor": {"dtype": "u8", "shape": [1], "region": region}}
        for request in [
            {"op": "lease"},
            {"op": "attach"},
            {"op": "detach", "region": region},
            get,
            {"op": "get", "tensor": filled(1, 1), "out": {"region": region}},
            {"op": "batch", "requests": [put("w"), get]},
        ]:
            error = call(device, 1, request)["error"]
            assert (error["code"], "relayed" in error["message"]) == ("unsupported", True)
        assert "attach" not in call(device, 1, HELLO)["features"]
        assert names(call(device, 1, LIST)) == []
        assert device.call(get)["ok"]


@contextlib.contextmanager
def relay(daemon):
    """The URL of a device that adds a word to each id, for clients that come one at a time."""

    def serve(listener, device):
        for route in range(1, 100):
            with contextlib.suppress(OSError), listener.accept()[0] as sock:
                stream = sock.makefile("rb")
                sock.sendall(wire.REP_HANDSHAKE)
                stream.read(len(wire.REQ_HANDSHAKE))
                while header := stream.read(8):
                    request = stream.read(int.from_bytes(header, "big"))
                    device.sock.sendall(device.frame(struct.pack(">I", route) + request))
                    sock.sendall(device.frame(device.receive_frame()[4:]))

    with socket.create_server(("127.0.0.1", 0)) as listener, daemon.connect() as device:
        thread = threading.Thread(target=serve, args=(listener, device), daemon=True)
        thread.start()
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()


def test_the_clients_work_through_a_device(guarded, program, tmp_path, monkeypatch):
    x = np.arange(40_000, dtype=np.float32).reshape(200, 200)
    np.save(tmp_path / "x.npy", x)
    monkeypatch.setenv("GEMMD_TOKEN", ALICE)
    with relay(guarded("--max-message=100K", "--max-reply=100K")) as url:
        ctl = Ctl(program("gemmctl"), url)
        ctl("put", "x", tmp_path / "x.npy")
        with gemmd.connect(url) as client:
            np.testing.assert_array_equal(client.get(client.put(client.tensor("x").T)), x.T)
        assert ctl.names() == ["x"]
