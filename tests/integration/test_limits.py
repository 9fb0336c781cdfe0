"""Each limit at and just past its edge, and running out of connections and descriptors."""

import contextlib
import resource
import struct

import msgpack
import pytest

import wire
from residents import put
from test_regions import open_files, try_attach
from traffic import HELLO, await_stats, drain, filled

TIMEOUT_S = 10


def get(tensor, **out):
    return {"op": "get", "tensor": tensor, "out": out}


def octets(count, **source):
    return {"dtype": "u8", "shape": [count], **(source or {"fill": 1})}


def noise(*shape):
    return {"dtype": "f32", "shape": list(shape), "random": {"seed": 1}}


def request_of(size):
    """A valid request of exactly SIZE bytes, for sizes near 1000."""
    spare = len(msgpack.packb(get(octets(500, data=bytes(500))))) - 500
    return get(octets(size - spare, data=bytes(size - spare)))


def last_of(count, ask):
    return [ask(number) for number in range(count)][-1]


# A limit, a value for it, and how to ask for N of what it bounds, to within one step.
EDGES = [
    ("max_message", 1000, lambda c, n: c.call(request_of(n))),
    ("max_reply", 1000, lambda c, n: c.call(get(octets(n)))),
    ("max_elements", 1000, lambda c, n: c.call(put("x", octets(n)))),
    ("max_random", 1000, lambda c, n: c.call(get(noise(-(-n // 4))))),
    ("max_rank", 2, lambda c, n: c.call(get(filled(1, *[1] * n)))),
    ("max_list", 1000, lambda c, n: c.call(get(octets(n, data=[1] * n)))),
    ("max_list", 1000, lambda c, n: c.call(get(octets(n), **{"as": "list"}))),
    ("max_resident", 1000, lambda c, n: c.call(put("x", octets(n)))),
    ("max_tensors", 3, lambda c, n: last_of(n, lambda i: c.call(put(f"x{i}", octets(1))))),
    ("max_regions", 3, lambda c, n: last_of(n, lambda _: try_attach(c, 1))),
    ("max_shared", 4096, try_attach),
    (
        "max_top_k",
        5,
        lambda c, n: c.call({"op": "gemm", "a": octets(1), "b": filled(1, 1, 9), "top_k": n}),
    ),
    (
        "max_flops",
        1000,
        lambda c, n: c.call({"op": "gemm", "a": octets(-(-n // 2)), "b": octets(-(-n // 2))}),
    ),
]


def flag_of(limit):
    return "--" + limit.replace("_", "-")


def assert_past(reply, limit, code="too_large"):
    error = reply["error"]
    assert error["code"] == code
    assert limit in error["message"]
    assert flag_of(limit) in error["message"]


@pytest.mark.parametrize(("limit", "value", "ask"), EDGES, ids=[edge[0] for edge in EDGES])
def test_a_limit_holds_at_its_edge(capped, limit, value, ask):
    daemon = capped(flag_of(limit), str(value))
    with daemon.connect(daemon.ipc_url, timeout_s=TIMEOUT_S) as client:
        assert ask(client, value)["ok"]
    with daemon.connect(daemon.ipc_url, timeout_s=TIMEOUT_S) as client:
        assert_past(ask(client, value + 1), limit)
        assert client.call(HELLO)["limits"][limit] == value


def test_tiny_requests_for_vast_work_take_no_memory(capped):
    vast = 1 << 18
    with capped().connect(timeout_s=TIMEOUT_S) as client:
        for limit, request in [
            ("max_elements", get(filled(1, 1 << 62, 1 << 62))),
            ("max_reply", get(filled(1, vast, vast))),
            ("max_resident", put("x", filled(1, vast, vast))),
            ("max_random", {"op": "gemm", "a": noise(1 << 34), "b": noise(1 << 34)}),
            (
                "max_flops",
                {"op": "gemm", "a": filled(1, 4096, 1 << 24), "b": filled(1, 1 << 24, 4096)},
            ),
        ]:
            assert_past(client.call(request), limit)
        for kind in b"\xdd\xdf\xc6\xdb":  # array, map, bin, str
            for lead in (b"", b"\x81\xa1a"):
                body = lead + bytes([kind]) + b"\xff\xff\xff\xff"
                assert client.call(body)["error"]["code"] == "invalid"
        client.sock.sendall(struct.pack(">QI", 1 << 40, wire.LAST_WORD))
        assert_past(client.receive()[1], "max_message")


def test_a_connection_too_many_is_told_so(capped):
    daemon = capped("--max-connections", "2", "--crowded-timeout", "600")
    with daemon.connect() as first:
        with daemon.connect() as second, daemon.connect() as third:
            assert second.call(HELLO)["limits"]["max_connections"] == 2
            assert_past(third.call(HELLO), "max_connections", "busy")
            assert drain(third.sock) == b""
        await_stats(first, connections=1, connections_refused=1)
        with daemon.connect() as later:
            assert later.call(HELLO)["ok"]


def test_connections_that_wait_for_a_refusal_are_bounded(capped):
    daemon = capped("--max-connections", "1", "--crowded-timeout", "600")
    with daemon.connect() as client, contextlib.ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(wire.open_socket(daemon.ipc_url))
        await_stats(client, connections_refused=100, connections=65)


def test_silent_connections_give_way_in_a_full_daemon(capped):
    daemon = capped("--max-connections", "2", "--crowded-timeout", "0.3", "--stall-timeout", "600")
    with daemon.connect() as client, contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(wire.open_socket(daemon.ipc_url))
        await_stats(client, connections=1, connections_total=4, connections_stalled=1)


def test_running_out_of_descriptors_is_answered(capped):
    daemon = capped("--crowded-timeout", "600", "--stall-timeout", "600")
    with daemon.connect(daemon.ipc_url) as client:
        assert client.call(HELLO)["ok"]
        files = open_files(daemon)
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (64, 64))
        with contextlib.ExitStack() as stack:
            crowd = [stack.enter_context(daemon.connect()) for _ in range(64 - files)]
            with wire.open_socket(daemon.ipc_url) as hopeless:
                assert drain(hopeless) == b""
            for reply in (try_attach(client, 1), crowd[-1].call(HELLO)):
                assert reply["error"]["code"] == "busy"
                assert "out of file descriptors" in reply["error"]["message"]
            assert crowd[0].call(HELLO)["ok"]
        await_stats(client, connections=1)
        assert try_attach(client, 1)["ok"]
    with daemon.connect() as later:
        assert later.call(HELLO)["ok"]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1 << 22,), (1 << 22,)),
        ((1 << 20, 1, 0), (0, 1)),
        ((1 << 20, 2, 2), (2, 2)),
        ((4096, 1), (1, 4096)),
    ],
    ids=["dot", "k 0", "tiny matrices", "outer"],
)
def test_a_thin_product_counts_as_what_it_costs(start_daemon, a, b):
    with start_daemon("--max-flops", str(2 * 512**3)).connect() as client:
        cube = filled(1, 512, 512)
        assert client.call({"op": "gemm", "a": cube, "b": cube})["ok"]
        reply = client.call({"op": "gemm", "a": filled(1, *a), "b": filled(1, *b)})
        assert_past(reply, "max_flops")
        assert "is thin" in reply["error"]["message"]


def test_a_result_has_at_most_max_elements(start_daemon):
    with start_daemon("--max-elements", "99").connect() as client:
        reply = client.call({"op": "gemm", "a": filled(1, 10, 0), "b": filled(1, 0, 10)})
        assert_past(reply, "max_elements")
        assert reply["error"]["field"] == "out"
