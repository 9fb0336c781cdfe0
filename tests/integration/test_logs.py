"""The log: levels, escaping, rationing, and streams that nobody reads."""

import contextlib
import os
import subprocess

import pytest

import wire
from conftest import READY_PREFIX
from traffic import HELLO, PATIENCE_S

FAULTY = {"op": "get", "tensor": 1}


@pytest.fixture
def run_with_log(program):
    """A context with a client of a daemon that logs everything to STREAM and must stop cleanly."""

    @contextlib.contextmanager
    def run(stream, **options):
        command = [program("gemmd-fake"), "--listen=tcp://127.0.0.1:0", "--log-level=debug"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=stream, text=True, **options
        ) as process:
            try:
                url = process.stdout.readline().strip().removeprefix(READY_PREFIX)
                with wire.Client(url) as client:
                    yield client
                process.terminate()
                assert process.wait(PATIENCE_S) == 0
            finally:
                process.kill()

    return run


@pytest.mark.parametrize(
    ("flags", "levels"),
    [
        (["--log-level=error"], set()),
        (["--log-level=warning"], {"warning"}),
        ([], {"warning", "info"}),
        (["--log-level=debug"], {"warning", "info", "debug"}),
    ],
)
def test_levels(start_daemon, flags, levels):
    daemon = start_daemon(*flags, backend=None, env={**os.environ, "CUDA_VISIBLE_DEVICES": "-1"})
    with daemon.connect() as client:
        assert not client.call(FAULTY)["ok"]
    assert {line.split(": ")[1] for line in daemon.log().splitlines()} == levels


def test_text_stays_text(program):
    result = subprocess.run([program("gemmd"), b"a\nb\x1b[2J\xff\xc3\xa9"], capture_output=True)
    (line,) = result.stderr.decode().splitlines()
    assert line.startswith(r"gemmd: error: unexpected argument 'a\x0ab\x1b[2J\xffé'")


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--log-level=loud", "--log-level: 'loud' is not"),
        ("--device=-1", "--device: '-1' is not"),
        ("--device=", "--device: '' is not"),
        ("--metrics=9555", "--metrics: '9555' is not HOST:PORT"),
    ],
)
def test_a_bad_value_is_named(program, flag, complaint):
    result = subprocess.run([program("gemmd"), flag, "--version"], capture_output=True, text=True)
    assert result.returncode == 2
    assert complaint in result.stderr


def test_a_client_can_neither_flood_nor_forge(start_daemon):
    daemon = start_daemon("--log-level=debug")
    with daemon.connect() as client:
        for _ in range(200):
            assert not client.call({"op": "list", "\ngemmd: error: \x1b[2J": 1})["ok"]
    assert "\x1b" not in daemon.log()
    lines = daemon.log().splitlines()[1:]
    assert len(lines) == 21
    assert all(line.startswith("gemmd: debug: ") for line in lines)
    assert "leaving out" in lines[-1]


@pytest.mark.parametrize(("offset", "start"), [(0, "<6>version"), (1, "gemmd: info: version")])
def test_only_the_journal_gets_priorities(run_with_log, tmp_path, offset, start):
    with (tmp_path / "log").open("w") as log:
        status = os.fstat(log.fileno())
        journal = f"{status.st_dev}:{status.st_ino + offset}"
        with run_with_log(log, env={**os.environ, "JOURNAL_STREAM": journal}):
            assert (tmp_path / "log").read_text().startswith(start)


def test_a_full_or_closed_pipe_stops_nothing(run_with_log):
    reading, writing = os.pipe2(os.O_NONBLOCK)
    with open(reading, "rb", buffering=0) as reader, open(writing, "wb", buffering=0) as writer:
        while writer.write(bytes(4096)):
            pass
        os.set_blocking(writing, True)
        with run_with_log(writer) as client:
            assert not client.call(FAULTY)["ok"]
            assert set(reader.readall()) == {0}
            assert not client.call(FAULTY)["ok"]
            assert b"lines lost while the log was full: 2\n" in reader.readall()
            reader.close()
            assert not client.call(FAULTY)["ok"]
            assert client.call(HELLO)["ok"]


def test_no_stream_at_all_stops_nothing(run_with_log):
    with run_with_log(None, preexec_fn=lambda: os.close(2)) as client:
        assert not client.call(FAULTY)["ok"]
        assert client.call(HELLO)["ok"]
