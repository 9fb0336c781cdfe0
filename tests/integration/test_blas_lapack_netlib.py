"""A quick part of LAPACK's own testers, from Debian's liblapack-test, through the daemon.

They exit with 0 whatever they find, so the verdict comes from their text and from the preload's.
"""

import os
import re
import sysconfig
from pathlib import Path

import pytest

import preload

FOLDER = Path(f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/lapack")
# Of their own sizes, block sizes and so on, by the words that follow each list. Every call is a
# round trip, so there are few.
VALUES = {"M": "2 3 5", "N": "0 3", "NRHS": "2", "NB": "3"}

pytestmark = pytest.mark.skipif(not (FOLDER / "xlintstd").exists(), reason="needs liblapack-test")


def shortened(name):
    text = (FOLDER / name).read_text()
    for key, values in VALUES.items():
        lines = f"{len(values.split())}\n{values}"
        text = re.sub(rf"(?m)^.*Number of values of {key}\n.*", lines, text)
    return text


def report_of(tester, text, url):
    """With the reference LAPACK, whose routines call each other through the preload."""
    search = ":".join(filter(None, [str(FOLDER), os.environ.get("LD_LIBRARY_PATH")]))
    env = preload.environment(url, GEMMD_BLAS_VERBOSE="1", LD_LIBRARY_PATH=search)
    result = preload.run([FOLDER / tester], env, input=text)
    assert not re.search(r"(?i)\*\*\*|fail", result.stdout), result.stdout
    counts = preload.destinations(result.stderr)
    assert counts["sent to the daemon"] and "local, the daemon was unavailable" not in counts
    return result.stdout


@pytest.mark.parametrize("letter", "sdcz")
def test_linear_equations(daemon, letter):
    text = re.sub(r"(?m)^[SDCZ](?!GE|PO|QR)[A-Z]\w\b.*\n", "", shortened(f"{letter}test.in"))
    report = report_of(f"xlintst{letter}", text, daemon.ipc_url)
    for part in ("GE routines", "GE drivers", "PO routines", "PO drivers", "QR routines"):
        for words in ("tests of the error exits", "threshold"):
            assert re.search(f"{part} +passed the {words}", report), report


@pytest.mark.parametrize("letter", "sdcz")
def test_symmetric_eigenproblems(daemon, letter):
    report = report_of(f"xeigtst{letter}", shortened("sep.in"), daemon.ipc_url)
    for words in ("routines passed the tests of the error exits", "drivers +passed the threshold"):
        assert re.search(f"ST {words}", report), report
