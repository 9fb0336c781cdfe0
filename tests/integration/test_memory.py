"""The CPU back end stays within its memory, with the limits of a machine of 512 MiB."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tenancy import ALICE, code, login, write_tokens
from test_regions import try_attach
from traffic import HELLO, MIB, await_stats, filled, framed, pipeline

MEMORY = 512 * MIB
STORE_MIB = 170
MESSAGE_MIB = 127


@pytest.fixture
def small(start_daemon, program):
    """A daemon whose peak is checked afterwards, unless a sanitizer adds to it."""
    daemon = start_daemon(f"--max-memory={MEMORY}")
    yield daemon
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1])
    if not re.search(b"__[at]san_init", program("gemmd").read_bytes()):
        assert peak_kib << 10 <= MEMORY


def rows(mib, **source):
    return {"dtype": "f32", "shape": [256 * mib, 1024], **(source or {"fill": 1})}


def inline(mib):
    return rows(mib, data=bytes(mib * MIB))


def put(name, tensor, **more):
    return {"op": "put", "name": name, "tensor": tensor, **more}


def add_to(name, mib):
    ones = {"a": filled(1, 256 * mib, 64), "b": filled(1, 64, 1024)}
    return {"op": "gemm", **ones, "c": {"name": name}, "out": {"name": name}}


def first_element(client, name):
    request = {"op": "get", "tensor": {"name": name, "rows": [0, 1]}, "out": {"as": "list"}}
    return client.call(request)["tensor"]["data"][0]


def at_once(daemon, requests, rounds):
    """The codes of all replies, when each of REQUESTS is repeated on its own connection."""

    def repeat(request):
        with daemon.connect(daemon.ipc_url) as client:
            return [code(client.call(request)) for _ in range(rounds)]

    with ThreadPoolExecutor(len(requests)) as pool:
        return {each for codes in pool.map(repeat, requests) for each in codes}


def test_results_being_built_count(small):
    with small.connect() as client:
        assert client.call(put("c", rows(STORE_MIB)))["ok"]
        noise = rows(85, random={"seed": 1})
        fetch = {"op": "gemm", "a": noise, "b": filled(1, 1024, 1), "c": filled(0, 1)}
        requests = [add_to("c", STORE_MIB), {"op": "get", "tensor": rows(MESSAGE_MIB)}, fetch]
        assert at_once(small, requests, 4) == {"ok"}
        assert first_element(client, "c") == 1 + 4 * 64


def test_uploads_wait_for_memory_too(small):
    with small.connect() as client:
        assert client.call(put("c", rows(STORE_MIB)))["ok"]
        echo = {"op": "get", "tensor": inline(80)}
        assert at_once(small, [put("c", inline(MESSAGE_MIB), row=0), echo, echo], 3) == {"ok"}


def test_a_job_waits_for_an_upload_while_small_ones_pass(small):
    with small.connect() as client, small.connect() as uploader, small.connect() as watcher:
        assert client.call(put("c", rows(STORE_MIB)))["ok"]
        frame = framed(uploader, put("c", inline(MESSAGE_MIB), row=1))
        uploader.sock.sendall(frame[:-1])
        client.send(put("c", rows(STORE_MIB, fill=2)))
        await_stats(watcher, pending_requests=1)
        assert first_element(watcher, "c") == 1
        uploader.sock.sendall(frame[-1:])
        assert [code(each.receive()[1]) for each in (uploader, client)] == ["ok", "ok"]
        assert first_element(watcher, "c") == 2


def test_a_job_lets_a_waiting_request_run_whose_memory_it_needs(small):
    with small.connect() as client, small.connect() as slow, small.connect() as watcher:
        assert client.call(put("c", rows(STORE_MIB)))["ok"]
        # The put holds its body, and cannot start, until the first reply is read.
        slow.send({"op": "get", "tensor": rows(40)})
        slow.send(put("c", inline(40), row=0))
        await_stats(watcher, pending_requests=1)
        client.send(add_to("c", STORE_MIB))
        await_stats(watcher, pending_requests=2)
        assert [code(each.receive()[1]) for each in (slow, slow, client)] == ["ok"] * 3
        assert first_element(watcher, "c") == 64


def test_a_job_never_waits_for_a_request_that_waits_for_it(small):
    with small.connect() as client, small.connect() as watcher:
        assert client.call(put("c", rows(STORE_MIB)))["ok"]
        # Nothing of this connection starts until the first reply is read.
        client.send({"op": "get", "tensor": rows(20)})
        client.send({"op": "get", "tensor": rows(1)})
        client.send(add_to("c", STORE_MIB))
        client.send(put("c", inline(40), row=256))
        await_stats(watcher, pending_requests=3)
        replies = sorted(client.receive() for _ in range(4))
        assert [code(reply) for _, reply in replies] == ["ok", "ok", "no_memory", "ok"]
        assert first_element(watcher, "c") == 1


def test_what_waiting_cannot_cure_is_refused(small):
    with small.connect(small.ipc_url) as client:
        assert client.call(put("c", rows(STORE_MIB)))["ok"]
        region = try_attach(client, 128 * MIB)["region"]
        for request in [
            add_to("c", STORE_MIB),
            put("c", inline(MESSAGE_MIB), row=0),
            put("c", {"name": "c", "rows": [0, 256 * 100]}, row=1),
            {"op": "get", "tensor": rows(MESSAGE_MIB)},
        ]:
            error = client.call(request)["error"]
            assert (error["code"], "--max-memory" in error["message"]) == ("no_memory", True)
        assert first_element(client, "c") == 1
        replies = pipeline(client, [{"op": "detach", "region": region}, add_to("c", STORE_MIB)])
        assert [code(reply) for reply in replies] == ["ok", "ok"]


def test_a_region_needs_memory(small):
    with small.connect(small.ipc_url) as client, small.connect() as reader:
        assert client.call(put("c", rows(STORE_MIB)))["ok"]
        reader.send({"op": "get", "tensor": rows(MESSAGE_MIB)})
        reader.sock.recv(1, socket.MSG_PEEK)
        assert code(try_attach(client, 128 * MIB)) == "no_memory"
        assert reader.receive()[1]["ok"]
        await_stats(client, reply_bytes=0)
        assert try_attach(client, 128 * MIB)["ok"]


def test_repacked_copies_give_way(small):
    with small.connect(small.ipc_url) as client:
        assert client.call(put("w", rows(80)))["ok"]
        assert client.call({"op": "gemm", "a": filled(1, 8, 256 * 80), "b": {"name": "w"}})["ok"]
        assert client.call({"op": "stats"})["repacked_bytes"] >= 80 * MIB
        assert client.call({"op": "get", "tensor": inline(MESSAGE_MIB)})["ok"]
        await_stats(client, repacked_bytes=0, resident_tensors=1)


def test_a_copy_of_filters_counts(small):
    """Filters whose channels repeat one value are packed before use, into 1 GiB."""
    w = {"dtype": "f32", "shape": [8192, 2, 2, 8192], "strides": [1, 1, 1, 0], "data": [1] * 8194}
    with small.connect() as client:
        reply = client.call({"op": "conv2d", "x": filled(1, 1, 2, 2, 8192), "w": w})
        assert code(reply) == "no_memory"


def test_a_crowd_of_pipelines_ends(small):
    """Just past a power of two, where the pool rounds up most."""
    with small.connect() as client:
        assert client.call(HELLO)["limits"]["max_connections"] == 512
        for number in range(4):
            assert client.call(put(f"c{number}", rows(42)))["ok"]

    def work(number):
        echo = {"op": "get", "tensor": {"dtype": "u8", "shape": [MIB + 1], "data": bytes(MIB + 1)}}
        with small.connect() as client:
            requests = [add_to(f"c{number % 4}", 42), *[echo] * 16] * 2
            return {code(reply) for reply in pipeline(client, requests)}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{"ok"}] * 8


def test_tenants_share_the_memory_for_once_keys(start_daemon, tmp_path):
    flags = [f"--max-memory={MEMORY}", "--token-file", write_tokens(tmp_path)]
    for more, expected in ([], 8 * MIB), (["--max-once=20M"], 20 * MIB):
        with login(start_daemon(*flags, *more), ALICE) as alice:
            assert alice.call(HELLO)["limits"]["max_once"] == expected
