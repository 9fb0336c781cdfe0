"""Whatever one tenant holds of the budgets or waits for, another's large messages pass."""

import contextlib
import socket

import pytest

from tenancy import ALICE, BOB, code, login, write_tokens
from test_crowds import assert_echoes, begin_upload
from test_ending import ENDLESS
from test_memory import MEMORY, inline, put, rows
from test_relays import call, send
from traffic import MIB, await_stats, framed

PATIENT = "--stall-timeout", "600", "--crowded-timeout", "600"
FETCH = {"op": "get", "tensor": rows(12)}
NOISE = {"dtype": "f32", "shape": [1, 1024, 1024, 16], "random": {"seed": 1}}


@pytest.fixture
def tenants(start_daemon, tmp_path):
    """Starts a daemon, and returns a function that connects to it with a token, or none."""
    with contextlib.ExitStack() as stack:

        def start(*flags):
            daemon = start_daemon("--token-file", write_tokens(tmp_path), *flags)
            return lambda token=None: stack.enter_context(
                login(daemon, token) if token else daemon.connect(daemon.ipc_url)
            )

        yield start


def hold_reply(client, mib):
    client.send({"op": "get", "tensor": rows(mib)})
    client.sock.recv(1, socket.MSG_PEEK)


FLOODS = {
    "slow readers": lambda client: client.send(FETCH),
    "vast replies": lambda client: client.send({"op": "get", "tensor": rows(64)}),
    "slow senders": lambda client: begin_upload(client, MIB),
    "random operands": lambda client: client.send({**ENDLESS, "x": NOISE}),
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_holds_up_no_other_tenant(tenants, flood):
    connect = tenants("--max-buffered", "32M", "--max-flops", "1e16", *PATIENT)
    for _ in range(8):
        FLOODS[flood](connect(ALICE))
    bob = connect(BOB)
    for mib in 4, 12, 40:
        assert_echoes(bob, mib * MIB)
    stats = bob.call({"op": "stats"})
    assert 24 * MIB <= max(stats["input_bytes"], stats["reply_bytes"]) < 128 * MIB


def test_an_overdraft_holds_up_no_other_connection(tenants):
    connect = tenants("--max-buffered", "32M", *PATIENT)
    hold_reply(connect(ALICE), 64)
    connect(ALICE).send({"op": "get", "tensor": rows(64)})
    other = connect(ALICE)
    await_stats(other, pending_requests=1)
    assert_echoes(other, 12 * MIB)


def test_a_relay_for_one_tenant_draws_on_its_share(tenants):
    connect = tenants("--max-buffered", "32M", *PATIENT)
    vast = {"op": "get", "tensor": rows(40)}
    device = connect()
    send(device, 1, vast, ALICE)
    device.sock.recv(1, socket.MSG_PEEK)
    connect(ALICE).send(vast)
    assert call(connect(), 1, vast, BOB)["ok"]
    await_stats(connect(BOB), pending_requests=1)


def test_a_wait_for_memory_holds_up_no_other_tenant(tenants):
    connect = tenants(f"--max-memory={MEMORY}", "--tenant-resident=170M", *PATIENT)
    alice, uploader, bob = connect(ALICE), connect(ALICE), connect(BOB)
    assert alice.call(put("c", rows(160)))["ok"]
    frame = framed(uploader, put("c", inline(120), row=1))
    uploader.sock.sendall(frame[:-1])
    alice.send(put("c", rows(160, fill=2)))
    await_stats(bob, pending_requests=1)
    assert_echoes(bob, 4 * MIB)
    await_stats(bob, pending_requests=1)
    uploader.sock.sendall(frame[-1:])
    assert [code(each.receive()[1]) for each in (uploader, alice)] == ["ok", "ok"]


def test_a_stalled_overdraft_gives_up_the_memory_that_another_tenant_needs(tenants):
    connect = tenants(f"--max-memory={MEMORY}", "--tenant-resident=170M", "--stall-timeout=600")
    bob = connect(BOB)
    assert bob.call(put("c", rows(160)))["ok"]
    hold_reply(connect(ALICE), 120)
    assert bob.call(put("c", rows(160, fill=2)))["ok"]
    assert bob.call({"op": "stats"})["connections_stalled"] == 1
