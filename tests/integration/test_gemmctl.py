"""gemmctl, run as its users run it."""

import json
import math
import os
import signal
import socket
import struct
import subprocess
import tempfile
import time

import msgpack
import pytest

import wire
from ctl import PATIENCE_S
from residents import names

QUICK = ["--shape", "5x33x70", "--seconds", "0.02"]


@pytest.fixture
def nowhere():
    """The URL of a socket that does not exist."""
    with tempfile.TemporaryDirectory(prefix="gemmd-") as folder:
        yield f"ipc://{folder}/socket"


@pytest.fixture
def gemmctl(program, nowhere, monkeypatch):
    """Start gemmctl, whose default URL leads nowhere."""
    monkeypatch.setenv("GEMMD_URL", nowhere)
    started = []

    def start(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([program("gemmctl"), *arguments], text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def output(process):
    out, err = process.communicate(timeout=PATIENCE_S)
    assert (process.returncode, err) == (0, "")
    return out


def complaint(process, status):
    out, err = process.communicate(timeout=PATIENCE_S)
    assert (process.returncode, out) == (status, "")
    assert err.startswith("gemmctl: ")
    assert err.count("\n") == 1
    return err


def gemms(client):
    return client.call({"op": "stats"})["gemms"]


def test_info_shows_the_rates(gemmctl, start_daemon, program):
    fake = {**os.environ, "FAKE_ENGINE_RATES": "1e12 2e12 3e12 4e12 5e12 6e12 7e12 8e12"}
    daemon = start_daemon(executable=program("gemmd-fake"), env=fake)
    lines = output(gemmctl("info", "--url", daemon.url)).splitlines()
    kinds = ["f64", "f64_ieee", "f32", "f32_ieee", "tf32", "half", "fp8", "int8"]
    assert [line.split() for line in lines if ".rates." in line] == [
        [f"devices.0.rates.{kind}", f"{i * 10**12}", f"({i}", "TFLOP/s)"]
        for i, kind in enumerate(kinds, 1)
    ]


def test_help_and_version(gemmctl, program):
    assert "\n  bench " in output(gemmctl("--help"))
    assert "--shape MxNxK" in output(gemmctl("bench", "--help"))
    version = subprocess.check_output([program("gemmd"), "--version"], text=True).split()[1]
    assert output(gemmctl("--version")) == f"gemmctl {version}\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "a command is required"),
        (["bend"], "unknown command 'bend'"),
        (["--bench"], "unknown option '--bench'"),
        (["bench", "--fast"], "'--fast' is not an option"),
        (["bench", "--shape"], "'--shape' needs a value"),
        (["bench", "8x8x8"], "unexpected argument '8x8x8'"),
        (["bench", "--dtype", "a\nb"], r"--dtype: 'a\x0ab' is not"),
    ]
    + [
        (["bench", flag, value], f"{flag}: '{value}' is not")
        for flag, values in {
            "--shape": ["", "8x8", "8x8x8x8", "8x0x8", "8x-1x8", "1x1x16777217", "9" * 30 + "x1x1"],
            "--dtype": ["i32", "float"],
            "--concurrency": ["0", "1025", "1.5"],
            "--rate": ["0", "-1", "nan", "fast"],
            "--seconds": ["", "0", "nan", "3s", "1e9"],
        }.items()
        for value in values
    ],
)
def test_bad_usage(gemmctl, arguments, words):
    assert words in complaint(gemmctl(*arguments), 2)


def test_no_daemon(gemmctl, nowhere):
    assert nowhere in complaint(gemmctl("bench", *QUICK), 3)
    assert "ftp://x" in complaint(gemmctl("bench", "--url", "ftp://x", *QUICK), 1)


def test_operands_past_the_machines_memory(gemmctl):
    huge = ["--shape", "16777216x16777216x16777216", "--concurrency", "1024"]
    assert "this machine has" in complaint(gemmctl("bench", *huge), 1)


@pytest.mark.parametrize(
    "dtype", ["f64", "f32", "f16", "bf16", "e4m3", "e5m2", "i8", "u8", "c64", "c128"]
)
def test_every_type_as_text(gemmctl, daemon, dtype):
    text = output(gemmctl("bench", "--url", daemon.ipc_url, "--dtype", dtype, *QUICK))
    for words in [f"5x33x70 {dtype}, shared memory", "verified", "calls/s", "TFLOP/s", " p99 "]:
        assert words in text


@pytest.mark.parametrize("resident", [[], ["--resident"]])
@pytest.mark.parametrize(
    ("url", "flags", "memory"),
    [("ipc_url", [], "shared"), ("ipc_url", ["--inline"], "inline"), ("tcp_url", [], "inline")],
)
def test_json_agrees_with_the_daemon(gemmctl, daemon, client, url, flags, memory, resident):
    gemms_before, names_before = gemms(client), names(client)
    flags = [*flags, *resident, *QUICK, "--concurrency", "3", "--json"]
    report = json.loads(output(gemmctl("bench", "--url", getattr(daemon, url), *flags)))
    assert gemms(client) - gemms_before == report["calls"] + 3
    assert names(client) == names_before
    expected = {"shape": [5, 33, 70], "dtype": "f32", "concurrency": 3, "memory": memory}
    expected |= {"resident": bool(resident), "backend": daemon.backend}
    assert {key: report[key] for key in expected} == expected
    rate = report["calls"] / report["seconds"]
    assert report["calls_per_s"] == pytest.approx(rate, rel=1e-4)
    assert report["tflops"] == pytest.approx(2e-12 * 5 * 33 * 70 * rate, rel=1e-4)
    ladder = [report["latency_us"][key] for key in ["min", "p50", "p90", "p99", "p999", "max"]]
    assert 0 < ladder[0] < ladder[-1] <= math.ceil(report["seconds"] * 1.0001e6)
    assert ladder == sorted(ladder)


@pytest.mark.parametrize(("rate", "most_calls"), [("50", 10), ("0.001", 1)])
def test_a_rate_bounds_the_calls_and_the_run_lasts_as_asked(gemmctl, daemon, rate, most_calls):
    flags = ["--shape", "8x8x8", "--seconds", "0.2", "--concurrency", "3", "--rate", rate]
    report = json.loads(output(gemmctl("bench", "--url", daemon.url, "--json", *flags)))
    assert 1 <= report["calls"] <= most_calls
    assert report["seconds"] >= 0.2


def test_a_refusal_is_passed_on(gemmctl, start_daemon):
    url = start_daemon("--max-flops", "1000").url
    assert "max_flops" in complaint(gemmctl("bench", "--url", url, *QUICK), 1)


def start_long_run(gemmctl, daemon, client):
    flags = ["--shape", "8x8x8", "--seconds", "600", "--concurrency", "2", "--resident"]
    process = gemmctl("bench", "--url", daemon.ipc_url, *flags)
    while gemms(client) <= 2:
        assert process.poll() is None
        time.sleep(0.005)
    return process


def test_an_interrupt_reports_and_frees_b(gemmctl, start_daemon):
    daemon = start_daemon()
    with daemon.connect() as client:
        process = start_long_run(gemmctl, daemon, client)
        assert len(names(client)) == 1
        process.send_signal(signal.SIGINT)
        assert "calls/s" in output(process)
        assert names(client) == []


def test_a_lost_daemon_gives_no_figures(gemmctl, start_daemon):
    daemon = start_daemon()
    with daemon.connect() as client:
        process = start_long_run(gemmctl, daemon, client)
    daemon.kill()
    assert daemon.ipc_url in complaint(process, 3)


def bench_against(gemmctl, url, amend):
    """Play a daemon at URL whose right replies pass through AMEND, and return the process."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE_S)
        listener.bind(url.removeprefix("ipc://"))
        listener.listen()
        process = gemmctl("bench", "--inline", *QUICK)
        with listener.accept()[0] as peer, peer.makefile("rb") as stream:
            peer.sendall(wire.REP_HANDSHAKE)
            assert stream.read(8) == wire.REQ_HANDSHAKE
            while header := stream.read(9):
                payload = stream.read(struct.unpack(">xQ", header)[0])
                request = msgpack.unpackb(payload[4:])
                reply = {"ok": True, "protocol": 1, "limits": {"max_message": 1 << 20}}
                if request["op"] == "gemm":
                    reply["d"] = wire.tensor(wire.array(request["a"]) @ wire.array(request["b"]))
                payload = payload[:4] + msgpack.packb(amend(reply))
                peer.sendall(struct.pack(">BQ", 1, len(payload)) + payload)
    return process


@pytest.mark.parametrize("right_results", [0, 1])
def test_a_wrong_result_gives_no_figures(gemmctl, nowhere, right_results):
    def spoil(reply):
        nonlocal right_results
        if "d" in reply:
            product = wire.array(reply["d"]).copy()
            product[-1, -1] += right_results <= 0
            right_results -= 1
            reply["d"] = wire.tensor(product)
        return reply

    assert "wrong result: D[4][32]" in complaint(bench_against(gemmctl, nowhere, spoil), 1)


@pytest.mark.parametrize("refuses", [False, True])
def test_a_daemons_words_stay_text(gemmctl, nowhere, refuses):
    words = "a\x1b[2J\rb"

    def amend(reply):
        if refuses and "d" in reply:
            return {"ok": False, "error": {"code": "invalid", "message": words}}
        return {**reply, "backend": words, "kernel": words}

    printed = "".join(bench_against(gemmctl, nowhere, amend).communicate(timeout=PATIENCE_S))
    assert r"a\x1b[2J\x0db" in printed
    assert "\x1b" not in printed
