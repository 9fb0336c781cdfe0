"""Netlib's level 3 testers, from Debian's libblas-test, through the daemon.

They exit with 0 whatever they find, and pass on the reference BLAS if the preload did not load. So
the verdict comes from their text and from the daemon's counter.
"""

import os
import re
import sysconfig
from pathlib import Path

import pytest

import preload
from blas_jobs import gemms
from conftest import BUILD_DIR

INPUTS = {f"xblat3{letter}": f"{letter}blat3.in" for letter in "sdcz"}
INPUTS |= {f"x{letter}cblat3": f"{letter}in3" for letter in "sdcz"}
# Of Netlib's own six sizes. Every call is a round trip, and their number grows as the cube.
SIZES = [0, 1, 9]
FACTORS = 3  # Netlib's values of alpha and of beta, of which one is zero
SENT, NOTHING_TO_DO = "sent to the daemon", "local, below the threshold"
ILLEGAL = "local, a query or illegal, empty or singular"


@pytest.fixture(scope="module")
def netlib():
    multiarch = sysconfig.get_config_var("MULTIARCH")
    for folder in (BUILD_DIR.parent / "netlib", Path(f"/usr/lib/{multiarch}/blas")):
        if (folder / "xblat3d").exists():
            return folder
    if os.environ.get("GEMMD_TEST_REQUIRE_GPU") == "1":
        pytest.fail("the kit was made without libblas-test")
    pytest.skip("needs libblas-test")


def settings(netlib, tester):
    """Netlib's input, with fewer sizes. Its C testers take no size of zero."""
    sizes = [size or 2 for size in SIZES] if "cblat" in tester else SIZES
    text = (netlib / INPUTS[tester]).read_text()
    lines = f"{len(sizes)}\n{' '.join(map(str, sizes))}"
    text, changes = re.subn(r"(?m)^.*NUMBER OF VALUES OF N\n.*", lines, text)
    assert changes == 1
    return text, sizes


def demand_a_pass(netlib, tester, url, folder, **variables):
    text, sizes = settings(netlib, tester)
    search = ":".join(filter(None, [str(netlib), os.environ.get("LD_LIBRARY_PATH")]))
    env = preload.environment(url, LD_LIBRARY_PATH=search, GEMMD_BLAS_VERBOSE="1", **variables)
    before = gemms(url)
    result = preload.run([netlib / tester], env, input=text, cwd=folder)
    report = result.stdout + "".join(path.read_text() for path in folder.glob("*.out"))

    assert not re.search(r"\*\*\*|FAIL|SUSPECT|FATAL", report), report
    assert "END OF TESTS" in report
    orders = ["COLUMN-MAJOR ", "ROW-MAJOR +"] if "cblat" in tester else [""]
    # The calls with something to multiply: for each option, each size, and each alpha and beta.
    n, alphas = sum(map(bool, sizes)), FACTORS - 1
    calls = {"gemm": 9 * n**3 * alphas * FACTORS}
    calls |= dict.fromkeys(["trmm", "trsm"], 24 * n**2 * alphas)
    others = ["symm", "syrk", "syr2k"] + ["hemm", "herk", "her2k"] * (INPUTS[tester][0] in "cz")
    calls |= dict.fromkeys(others, 4 * n**2 * alphas * FACTORS)
    for routine in calls:
        for words in ["TESTS OF ERROR-EXITS", *(f"{order}COMPUTATIONAL" for order in orders)]:
            assert re.search(f"(?i){routine} +PASSED THE {words}", report), report

    products = sum(calls.values()) * len(orders)
    assert gemms(url) - before >= products, "the daemon was passed by"
    assert set(re.findall(r"first call (.*)", result.stderr)) == {SENT, NOTHING_TO_DO, ILLEGAL}


@pytest.mark.parametrize("tester", INPUTS)
def test_netlib(netlib, daemon, tester, tmp_path):
    url = daemon.tcp_url if tester == "xblat3s" else daemon.ipc_url
    demand_a_pass(netlib, tester, url, tmp_path)


def test_a_pass_without_the_preload_does_not_count(netlib, start_daemon, tmp_path):
    with pytest.raises(AssertionError, match="the daemon was passed by"):
        demand_a_pass(netlib, "xdcblat3", start_daemon().ipc_url, tmp_path, LD_PRELOAD=None)
