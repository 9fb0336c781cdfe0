"""Every example gives the right product over both transports."""

import re
import subprocess
import sys

import pytest

SMALL_PRODUCT = "58 64\n139 154\n"


@pytest.fixture(params=["tcp_url", "ipc_url"])
def url(request, daemon):
    return getattr(daemon, request.param)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def output_of(*command):
    result = run(*command)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_libgemmd(program, daemon, url):
    output = output_of(program("example-libgemmd"), url)
    assert f"back end: {daemon.backend} " in output
    assert "verified" in output
    assert float(re.search(r"([\d.]+) GFLOP/s", output)[1]) > 0


def test_libgemmd_says_where_it_found_no_daemon(program, daemon):
    absent = daemon.ipc_url + "-absent"
    result = run(program("example-libgemmd"), absent)
    assert (result.returncode, result.stdout) == (1, "")
    assert absent in result.stderr


def test_mlp_as_a_batch(program, url):
    expected = "".join(f"{a} xor {b} = {a ^ b}\n" for a in (0, 1) for b in (0, 1))
    assert output_of(program("example-mlp"), url) == expected


def test_nanomsg(program, url):
    assert output_of(program("example-nanomsg"), url) == SMALL_PRODUCT


def test_python(source_dir, url):
    assert output_of(sys.executable, source_dir / "examples/plain_socket.py", url) == SMALL_PRODUCT
