"""What tests/run.py says of skipped tests."""

import subprocess
import sys
from pathlib import Path

RUNNER = Path(__file__).resolve().parents[1] / "run.py"

# As cmocka prints it.
PROGRAM = """#!/bin/sh
cat <<END
[==========] Running 3 test(s).
no GPU: no driver
[ RUN      ] first
[  SKIPPED ] first
[ RUN      ] second
skipped: needs root
[  SKIPPED ] second
[ RUN      ] third
[       OK ] third
[==========] 3 test(s) run.
[  PASSED  ] 1 test(s).
[  SKIPPED ] 2 test(s), listed below:
[  SKIPPED ] first
[  SKIPPED ] second
END
"""

SCRIPT = """
import pytest

@pytest.mark.parametrize("detail", "ab")
def test_gpu(detail):
    pytest.skip(f"no GPU: {detail}")

def test_nothing():
    pass
"""


def test_skips_are_counted_by_reason(tmp_path):
    (tmp_path / "run.py").write_text(RUNNER.read_text())
    (tmp_path / "test_dataflow.py").write_text(SCRIPT)
    (tmp_path / "test_program").write_text(PROGRAM)
    (tmp_path / "test_program").chmod(0o755)
    command = [sys.executable, "run.py", "--build-dir=.", "--scripts=test_*.py", "test_program"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[-4:] == [
        "Skipped:",
        "     3  no GPU (test_dataflow.py, test_program)",
        "     1  needs root (test_program)",
        "2 passed, 0 failed, 4 skipped",
    ]
