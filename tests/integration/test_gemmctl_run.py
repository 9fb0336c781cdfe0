"""gemmctl run."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import blas_jobs
import preload
from ctl import Ctl

SHOW = ["sh", "-c", 'echo "$LD_PRELOAD|$GEMMD_URL|$GEMMD_TOKEN_FILE|$GEMMD_TOKEN"']


@pytest.fixture
def ctl(program, tmp_path, monkeypatch):
    if preload.runtimes():
        pytest.skip("a sanitized library cannot be the first to load")
    monkeypatch.chdir(tmp_path)
    for variable in ("LD_PRELOAD", "GEMMD_TOKEN", "GEMMD_TOKEN_FILE"):
        monkeypatch.delenv(variable, raising=False)
    return Ctl(program("gemmctl"), "ipc://socket")


def test_numpy_reaches_a_daemon_that_wants_a_token(ctl, start_daemon, tmp_path):
    token = "0123456789abcdef" * 2
    (tmp_path / "token").write_text(token)
    (tmp_path / "tokens").write_text(f"blas {token}\n")
    (tmp_path / "tokens").chmod(0o600)
    ctl = Ctl(ctl.command[0], start_daemon("--token-file", "tokens").tcp_url)
    program = [sys.executable, "-B", blas_jobs.__file__, "multiply"]
    ctl("run", "--token-file", "token", *program, env=os.environ | {"GEMMD_BLAS_MIN_FLOPS": "0"})
    assert ctl.json("stats", "--token-file", "token")["gemms"] == 1


def test_the_environment(ctl, tmp_path):
    env = os.environ | {"LD_PRELOAD": "libm.so.6", "GEMMD_TOKEN": "word"}
    start = f"{preload.library()}:libm.so.6|ipc://{tmp_path}/socket"
    assert ctl("run", "--", *SHOW, env=env) == f"{start}||word\n"
    assert ctl("run", "--token-file", "t", *SHOW, env=env) == f"{start}|{tmp_path}/t|\n"


def test_the_program_keeps_its_arguments(ctl):
    words = ["--help", "--", "", "a b", "--url"]
    assert ctl("run", "printf", "[%s]", *words) == "".join(f"[{word}]" for word in words)


def test_the_process_is_the_programs(ctl):
    assert ctl.run("run", "sh", "-c", "exit 42").returncode == 42
    with subprocess.Popen([*ctl.command, "run", "sh", "-c", "echo $$"], stdout=-1) as process:
        assert int(process.stdout.read()) == process.pid
    script = "ulimit -c 0; kill -XFSZ $$"
    assert ctl.run("run", "sh", "-c", script).returncode == -signal.SIGXFSZ


def test_refusals(ctl, tmp_path):
    assert "run needs PROGRAM" in ctl.fails(2, "run", "--")
    assert "'./absent'" in ctl.fails(127, "run", "./absent")
    (tmp_path / "text").touch()
    assert "Permission denied" in ctl.fails(126, "run", "./text")


def install(ctl, prefix):
    for folder, file in (("bin", ctl.command[0]), ("lib", preload.library())):
        (prefix / folder).mkdir(parents=True)
        shutil.copy(file, prefix / folder)
    return Ctl(prefix / "bin/gemmctl", "ipc://socket")


def test_an_installation_uses_its_own_library(ctl, tmp_path):
    assert install(ctl, tmp_path)("run", *SHOW).startswith(f"{tmp_path}/lib/libgemmd_blas.so|")
    assert "has a space" in install(ctl, tmp_path / "a b").fails(1, "run", "true")


def test_completion_stops_at_the_program(ctl):
    def offers(*words):
        return subprocess.check_output([ctl.command[0], "--complete", *words], text=True).split()

    assert offers("ru") == ["run"]
    assert offers("run", "--u") == ["--url"]
    assert offers("run", "python3", "--u") == offers("run", "--", "--u") == []
