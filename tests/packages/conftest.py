"""A newcomer's shell, outside the checkout, in which only the test's own daemon can be found."""

import contextlib
import os
import re
import select
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

SOURCE_DIR = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("GEMMD_BUILD_DIR", SOURCE_DIR / "build")).resolve()
INHERITED = re.compile(r"GEMMD_.*|MAKE.*|MFLAGS|ONLY|PYTHONPATH|LD_LIBRARY_PATH|PKG_CONFIG_.*")
PATIENCE_S = 60


class Shell:
    """Runs bash in FOLDER, which a test may change, with ENV."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not INHERITED.fullmatch(k)}
        self.env |= {
            "XDG_RUNTIME_DIR": str(folder),
            "GEMMD_URL": f"ipc://{folder}/gemmd/gemmd.sock",
            "MAKEFLAGS": f"-j{len(os.sched_getaffinity(0))}",
            # These builds try the packaging, so speed of compiling is all that counts.
            "CC": "ccache cc" if shutil.which("ccache") else "cc",
            "CFLAGS": "-O0",
        }

    def __call__(self, script):
        """The standard output of SCRIPT, every command of which must succeed."""
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == 0, f"{script}\n{result.stdout[-2000:]}\n{result.stderr[-4000:]}"
        return result.stdout

    def files(self, folder):
        """All but the folders under FOLDER, named from there."""
        return set(self(f"find '{folder}' ! -type d -printf '%P\\n'").splitlines())

    @contextlib.contextmanager
    def serving(self, command):
        """Keep the daemon of COMMAND running on its default socket."""
        with subprocess.Popen(
            ["bash", "-c", f"exec {command}"], cwd=self.folder, env=self.env, stdout=subprocess.PIPE
        ) as daemon:
            try:
                assert select.select([daemon.stdout], [], [], PATIENCE_S)[0]
                assert self.env["GEMMD_URL"] in daemon.stdout.readline().decode()
                yield
            finally:
                daemon.terminate()
        assert daemon.returncode == 0


@pytest.fixture(scope="module")
def shell():
    # pytest's own folders can exceed the 107 bytes that a socket's path may have.
    with tempfile.TemporaryDirectory(prefix="gemmd-") as folder:
        yield Shell(Path(folder))


@pytest.fixture(scope="session")
def checkout():
    if not (SOURCE_DIR / ".git").exists():
        pytest.skip("needs a git checkout")
    return SOURCE_DIR


@pytest.fixture(scope="session")
def build_dir():
    return BUILD_DIR


@pytest.fixture(scope="session")
def readme():
    """The README's fenced blocks in order, each as (language, text)."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", (SOURCE_DIR / "README.md").read_text())


@pytest.fixture(scope="session")
def example(readme):
    """The only block of the README that holds the given words."""

    def find(words):
        (text,) = [text for _, text in readme if words in text]
        return text

    return find


@pytest.fixture(scope="session")
def assert_product():
    """Demand that a program printed the product of the README's two matrices, and nothing else."""

    def check(output):
        rows = [re.findall(r"[^\s,\[\]]+", line) for line in output.splitlines()]
        assert [[float(cell) for cell in row] for row in rows] == [[58, 64], [139, 154]]

    return check
