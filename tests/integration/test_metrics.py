"""/metrics and /healthz."""

import contextlib
import http.client
import os
import re
import select
import socket
import time

import pytest

import wire
from conftest import StartError
from traffic import HELLO, MIB, PATIENCE_S, await_stats, drain, filled, framed

PRODUCT = {"op": "gemm", "a": filled(1, 2, 3), "b": filled(1, 3, 4)}


@pytest.fixture
def start(start_daemon):
    def run(*flags, address="127.0.0.1:0", **options):
        try:
            return start_daemon("--metrics", address, *flags, **options)
        except StartError as error:
            if "built without" in error.log:
                pytest.skip("built without libmicrohttpd")
            raise

    return run


def fetch(daemon, path, method="GET"):
    address = daemon.metrics_url.removeprefix("http://")
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def visit(daemon):
    return wire.open_socket(daemon.metrics_url.replace("http", "tcp"))


def families(daemon):
    parser = pytest.importorskip("prometheus_client.parser")
    status, text = fetch(daemon, "/metrics")
    assert status == 200
    return list(parser.text_string_to_metric_families(text))


def scrape(daemon):
    """Each value by its name, or by its name and labels' values."""
    values = {}
    for family in families(daemon):
        assert family.type != "unknown"
        for sample in family.samples:
            name = sample.name.removeprefix("gemmd_")
            key = (name, *sample.labels.values()) if sample.labels else name
            assert key not in values
            values[key] = sample.value
    return values


def test_requests_and_memory_are_counted(start):
    daemon = start("--max-resident", "1M")
    with daemon.connect() as client:
        for _ in range(3):
            assert client.call(PRODUCT)["ok"]
        assert client.call({"op": "put", "name": "private", "tensor": filled(1, 100)})["ok"]
        assert not client.call({"op": "gemm"})["ok"]
        assert not client.call({"op": 'private"} 1\n'})["ok"]
        values = scrape(daemon)
    assert {
        key[1:]: count for key, count in values.items() if key[0] == "requests_total" and count
    } == {
        ("gemm", "ok"): 3,
        ("put", "ok"): 1,
        ("gemm", "invalid"): 1,
        ("unknown", "invalid"): 1,
    }
    expected = {
        "flops_total": 3 * 2 * 2 * 3 * 4,
        "resident_tensors": 1,
        "resident_bytes": 400,
        "resident_limit_bytes": MIB,
        "open_connections": 1,
        "connections_total": 1,
        "pending_requests": 0,
        ("merge_size_bucket", "1"): 3,
        "merge_size_sum": 3,
    }
    assert {key: values[key] for key in expected} == expected
    assert values["process_memory_bytes"] > MIB
    assert "private" not in fetch(daemon, "/metrics")[1]


def test_bytes_are_counted(start):
    daemon = start()
    with daemon.connect() as client:
        request = framed(client, {"op": "get", "tensor": filled(1, MIB)})
        client.sock.sendall(request)
        reply = client.frame(client.receive_frame())
        values = scrape(daemon)
    assert values["received_bytes_total"] == len(wire.REQ_HANDSHAKE + request)
    assert values["sent_bytes_total"] == len(wire.REP_HANDSHAKE + reply)


def test_histograms_agree_with_the_replies(start):
    daemon = start()
    with daemon.connect() as client:
        squares = [filled(1, size, size) for size in (1, 8, 64, 256)]
        replies = [client.call({"op": "gemm", "a": square, "b": square}) for square in squares]
    values = scrape(daemon)
    for stage in ("queue", "compute"):
        seconds = [reply["time_us"][stage] / 1e6 for reply in replies]
        assert values[f"{stage}_seconds_count"] == len(seconds)
        # Replies round down to whole microseconds.
        assert values[f"{stage}_seconds_sum"] == pytest.approx(sum(seconds), abs=4e-6)
        buckets = {float(k[1]): n for k, n in values.items() if k[0] == f"{stage}_seconds_bucket"}
        assert len(buckets) == 28
        for bound, count in buckets.items():
            assert sum(s < bound for s in seconds) <= count <= sum(s <= bound for s in seconds)


def test_the_manual_lists_the_metrics(start, source_dir):
    manual = source_dir / "docs/operations.md"
    if not manual.exists():
        pytest.skip("this tree has no docs")
    served = re.findall(r"# TYPE (\w+)", fetch(start(), "/metrics")[1])
    assert set(served) == set(re.findall(r"`(gemmd_\w+)`", manual.read_text()))


def test_other_requests_are_refused(start):
    daemon = start()
    assert fetch(daemon, "/")[0] == 404
    assert fetch(daemon, "/metrics", "POST")[0] == 405
    for junk in (b"\xff\x00\r\n\r\n", b"GET /" + b"a" * 30000):
        with visit(daemon) as sock:
            sock.sendall(junk)
            assert b" 200 " not in drain(sock)
    assert fetch(daemon, "/healthz", "HEAD") == (200, "")


def test_a_stopping_daemon_is_not_ready(start, program):
    daemon = start("--stop-timeout", "600", executable=program("gemmd-fake"))
    assert fetch(daemon, "/healthz") == (200, "ready\n")
    with daemon.connect() as client, daemon.connect() as observer:
        client.send(PRODUCT)
        await_stats(observer, pending_requests=1)
        daemon.process.terminate()
        assert drain(observer.sock) == b""
        assert fetch(daemon, "/healthz") == (503, "stopping\n")


def test_a_daemon_that_lost_its_device_is_not_ready(start, program):
    lost = {**os.environ, "FAKE_ENGINE_LOST": "1"}
    daemon = start("--stop-timeout", "600", executable=program("gemmd-fake"), env=lost)
    with daemon.connect() as unread:
        # Answers that are not yet delivered keep the daemon from exiting.
        unread.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        unread.sock.sendall(framed(unread, HELLO) * 200 + framed(unread, PRODUCT))
        deadline = time.monotonic() + PATIENCE_S
        while "device is lost" not in daemon.log():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert fetch(daemon, "/healthz") == (503, "device lost\n")
    assert daemon.process.wait(PATIENCE_S) == 3
    daemon.kill()


def test_idle_peers_are_bounded_and_keep_nobody_out(start):
    daemon = start()
    with contextlib.ExitStack() as stack, daemon.connect() as client:
        socks = [stack.enter_context(visit(daemon)) for _ in range(100)]
        assert fetch(daemon, "/healthz")[0] == 200
        assert client.call(PRODUCT)["ok"]
        closed, _, _ = select.select(socks, [], [], 0)
        assert len(socks) - len(closed) < 16

        dripping = socks[-1]
        dripping.sendall(b"GET /")
        for _ in range(PATIENCE_S * 5):
            if select.select([dripping], [], [], 0.2)[0]:
                break
            dripping.sendall(b"a")
        else:
            pytest.fail("a peer that keeps sending is never closed")


def test_an_address_that_cannot_be_used_stops_the_start(start):
    taken = start().metrics_url.removeprefix("http://")
    for address, cause in [(taken, "in use"), ("*:0", "beyond loopback")]:
        with pytest.raises(StartError, match=f"cannot serve metrics on .*{cause}") as caught:
            start(address=address)
        assert caught.value.status == 1


def test_a_build_without_the_library_says_so(start_daemon, program):
    with pytest.raises(StartError, match="--metrics needs libmicrohttpd") as caught:
        start_daemon("--metrics", "127.0.0.1:0", executable=program("gemmd-bare"))
    assert caught.value.status == 1
