"""Discovery: daemons with gemmctl, and each of them against a peer on a raw socket."""

import contextlib
import json
import os
import re
import select
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import msgpack
import numpy as np
import pytest

import wire
from conftest import StartError
from traffic import HELLO, PATIENCE_S

SURVEYOR = b"\x00SP\x00\x00\x62\x00\x00"
RESPONDENT = b"\x00SP\x00\x00\x63\x00\x00"
BARE_SURVEY = struct.pack(">QI", 4, wire.LAST_WORD)
TOKEN = "a-token-that-stays-at-home"
TEXTS = ["address", "host", "instance", "version", "backend", "device_name"]
NUMBERS = ["device", "memory_bytes", "free_bytes", "pending_requests", "connections", "uptime_ms"]
REPORT = {**dict.fromkeys(TEXTS, "x"), **dict.fromkeys(NUMBERS, 1), "address": "ipc:///x"}


class Peer(wire.Client):
    """Either end of a survey, on a connected socket."""

    def __init__(self, sock, handshake):
        self.sock, self.prefix = sock, b""
        sock.settimeout(PATIENCE_S)
        self.greeting = self.read(len(SURVEYOR))
        sock.sendall(handshake)

    def survey(self):
        """The answer to a new survey. An answer is dropped if the last is still on its way out."""
        survey_id = b"\x80ask"
        while True:
            self.sock.sendall(self.frame(survey_id + b"\x80"))
            while select.select([self.sock], [], [], 0.5)[0]:
                if (answer := self.receive_frame())[:4] == survey_id:
                    return msgpack.unpackb(answer[4:])


def url_of(sock):
    return f"tcp://127.0.0.1:{sock.getsockname()[1]}"


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        sock.settimeout(PATIENCE_S)
        yield sock


@pytest.fixture
def meeting():
    """A URL at which gemmctl can listen, and which the kernel gives to nobody else."""
    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("127.0.0.1", 0))
        yield url_of(sock)


@pytest.fixture
def fleet(program):
    """Start `gemmctl fleet`, with a token at hand."""
    if not program("gemmctl").exists():
        pytest.skip("this tree has no gemmctl")
    return lambda *arguments: subprocess.Popen(
        [program("gemmctl"), "fleet", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "GEMMD_TOKEN": TOKEN},
        text=True,
    )


def finish(process, status=0):
    output, log = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == status, log
    return output, log


def join(url):
    """Dial in as soon as gemmctl listens."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError):
            return Peer(wire.open_socket(url), RESPONDENT)
        time.sleep(0.005)
    raise TimeoutError(url)


def answer(peer, *replies):
    """Give all REPLIES to the next survey, and return that survey's body."""
    survey = peer.receive_frame()
    bodies = [each if isinstance(each, bytes) else msgpack.packb(each) for each in replies]
    peer.sock.sendall(b"".join(peer.frame(survey[:4] + body) for body in bodies))
    return survey[4:]


def test_the_dead_drop_out_and_the_restarted_reappear(start_daemon, fleet, meeting):
    def census():
        output, log = finish(fleet(meeting, "--json"))
        assert log == ""
        return sorted((each["address"], each["instance"]) for each in json.loads(output)["daemons"])

    def identify(daemon):
        with daemon.connect() as client:
            return daemon.tcp_url, client.call(HELLO)["instance"]

    daemons = [start_daemon("--fleet", meeting) for _ in range(3)]
    assert census() == sorted(map(identify, daemons))
    dead = daemons.pop()
    dead.kill()
    assert census() == sorted(map(identify, daemons))
    daemons.append(start_daemon("--fleet", meeting, listen=[dead.tcp_url]))
    assert census() == sorted(map(identify, daemons))


def test_a_report_has_totals_and_nothing_of_a_tenant(start_daemon, listener, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.touch(0o600)
    tokens.write_text(f"alice {TOKEN}\n")
    flags = ["--token-file", tokens, "--max-resident=1M", "--advertise=tcp://gpu7:5555"]
    daemon = start_daemon("--fleet", url_of(listener), *flags)
    with Peer(listener.accept()[0], SURVEYOR) as peer, daemon.connect() as client:
        assert peer.greeting == RESPONDENT
        assert client.call({**HELLO, "token": TOKEN})["ok"]
        weights = wire.tensor(np.zeros(1024, "f4"))
        assert client.call({"op": "put", "name": "secret", "tensor": weights})["ok"]
        report = peer.survey()
    assert sorted(report) == sorted(TEXTS + NUMBERS)
    assert not re.search(f"alice|secret|{TOKEN}", repr(report))
    expected = {"address": "tcp://gpu7:5555", "host": socket.gethostname(), "backend": "cpu"}
    expected |= {"free_bytes": (1 << 20) - 4096, "connections": 1, "pending_requests": 0}
    assert {key: report[key] for key in expected} == expected


def await_member(listener):
    """The first connection on which the daemon answers."""
    for _ in range(20):
        with contextlib.ExitStack() as attempt, contextlib.suppress(ConnectionError, EOFError):
            peer = Peer(attempt.enter_context(listener.accept()[0]), SURVEYOR)
            peer.survey()
            attempt.pop_all()
            return peer
    raise AssertionError("the daemon has not come back")


@pytest.mark.parametrize(
    "data",
    [
        b"HTTP/1.1 400 Bad Request\r\n\r\n" + bytes(999),
        wire.REP_HANDSHAKE + BARE_SURVEY,
        SURVEYOR + struct.pack(">Q", 2**64 - 1),
        SURVEYOR + BARE_SURVEY * 50 + struct.pack(">Q", 1 << 20) + bytes(4099),
    ],
    ids=["http", "rep", "endless", "huge"],
)
def test_a_wrong_peer_is_dropped_and_forgotten(start_daemon, listener, data):
    daemon = start_daemon("--fleet", url_of(listener))
    with Peer(listener.accept()[0], data) as peer, contextlib.suppress(ConnectionError):
        while peer.sock.recv(1 << 16):
            pass
    await_member(listener).close()
    daemon.stop()


def test_a_silent_surveyor_is_dialled_again(start_daemon, listener):
    start_daemon("--fleet", url_of(listener))
    with await_member(listener) as silent:
        await_member(listener).close()
        while silent.sock.recv(1 << 16):
            pass


def test_odd_surveys_and_a_flood_harm_nothing(start_daemon, listener):
    daemon = start_daemon("--fleet", url_of(listener))
    with await_member(listener) as peer:
        odd = [b"", b"\x80", bytes(256), bytes(252) + b"\x80end", b"\x80odd\xdd\xff\xff\xff\xff"]
        peer.sock.sendall(b"".join(map(peer.frame, odd)))
        assert peer.survey()["address"] == daemon.tcp_url
        peer.sock.sendall(BARE_SURVEY * 2000)
        with daemon.connect() as client:
            assert client.call(HELLO)["ok"]
        daemon.stop()


def test_libnanomsg_takes_no_signals(start_daemon, listener):
    daemons = [start_daemon(), start_daemon("--fleet", url_of(listener))]
    alone, joined = (list(Path(f"/proc/{each.pid}/task").iterdir()) for each in daemons)
    assert len(joined) > len(alone)
    with await_member(listener):
        # Linux lists threads as they were started, and the fleet is joined last.
        mask = re.search(r"SigBlk:\s*(\w+)", (joined[-1] / "status").read_text())
    if not mask:
        pytest.skip("this kernel shows no signal masks")
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        assert int(mask[1], 16) >> (number - 1) & 1


def test_a_late_joiner_is_found_and_gets_no_token(fleet, meeting, listener):
    process = fleet(meeting, "--json")
    with join(meeting) as early:
        surveys = [answer(early, REPORT)]
        with join(meeting) as late:
            stranger = {**REPORT, "instance": "late", "address": url_of(listener), "new_key": [1]}
            surveys += [answer(late, stranger), answer(early, {**REPORT, "connections": 2})]
            output, log = finish(process)
            assert early.sock.recv(1) == late.sock.recv(1) == b""
    del stranger["new_key"]
    assert (json.loads(output), log) == ({"daemons": [{**REPORT, "connections": 2}, stranger]}, "")
    assert surveys == [b"\x80"] * 3
    assert select.select([listener], [], [], 0)[0] == []


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_replies_stay_text_and_bad_ones_are_counted(fleet, meeting, flags):
    whole = msgpack.packb(REPORT)
    bad = [whole[:size] for size in range(len(whole))] + [b"\xdf\xff\xff\xff\xff", b"\x91" * 999]
    bad += [{**REPORT, key: value} for key in REPORT for value in (None, -1, [], b"x")]
    bad += [{**REPORT, "address": "\x1b[2J"}]
    odd = {**REPORT, "host": "\x1b[2J\n%s\0\x9b", "device_name": "n" * 3000}
    process = fleet(meeting, *flags)
    with join(meeting) as peer, join(meeting) as huge:
        huge.sock.sendall(struct.pack(">Q", 1 << 40))
        answer(peer, *bad, odd)
        output, log = finish(process)
    assert log.startswith(f"gemmctl: replies ignored: {len(bad)}; the last: bad URL")
    assert re.fullmatch(r"([ -~]+\n)+", output + log)
    if flags:
        (report,) = json.loads(output)["daemons"]
        host = report["host"]
    else:
        _, row = output.splitlines()
        host = row.split()[1]
    assert host.lower() == r"\x1b[2j\x0a%s\x00\xc2\x9b"


def test_mistakes_are_named(start_daemon, fleet, listener, meeting):
    for url in ["ipc:///tmp/fleet", "tcp://127.0.0.1:0"]:
        assert "a fleet meets at tcp://" in finish(fleet(url), 2)[1]
        with pytest.raises(StartError, match="--fleet: a fleet meets at tcp://"):
            start_daemon("--fleet", url)
    with pytest.raises(StartError, match="--advertise needs --fleet"):
        start_daemon("--advertise", meeting)
    assert "--wait" in finish(fleet(meeting, "--wait=-1"), 2)[1]
    assert "in use" in finish(fleet(url_of(listener)), 1)[1]
    assert finish(fleet(meeting, "--wait=0.1", "--json")) == ('{"daemons": []}\n', "")
