"""What Netlib's small sizes do not reach: blocks, a lost daemon and ill-conditioned triangles. The
programs are in level3_jobs.py."""

import ctypes.util
import re
import sys

import pytest

import level3_jobs
import preload

SENT = "sent to the daemon"


def outcomes(url, *words):
    """Where the job's calls went."""
    command = [sys.executable, "-B", "-W", "ignore", level3_jobs.__file__, *map(str, words)]
    result = preload.run(command, preload.environment(url, GEMMD_BLAS_VERBOSE="1"))
    return set(re.findall(r"first call (.*)", result.stderr))


@pytest.fixture
def narrow(start_daemon):
    """A daemon whose messages hold only a part of each matrix."""
    return start_daemon("--max-message", "64K", "--max-reply", "16K")


@pytest.mark.parametrize("letter", "sdcz")
def test_several_blocks_in_shared_memory(daemon, letter):
    assert outcomes(daemon.ipc_url, "every_routine", letter, 260, 3, 1) == {SENT}


def test_several_tiles_of_an_update_in_shared_memory(daemon):
    assert outcomes(daemon.ipc_url, "updates_in_tiles") == {SENT}


def test_several_blocks_and_strips_in_messages(narrow):
    assert outcomes(narrow.tcp_url, "every_routine", "z", 50, 110, 2) == {SENT}


@pytest.mark.parametrize(("letter", "blas"), [("d", True), ("c", True), ("c", False)])
def test_a_lost_daemon_s_work_is_finished(narrow, letter, blas):
    libraries = [ctypes.util.find_library("blas")] * blas
    if None in libraries:
        pytest.skip("needs libblas.so.3")
    went = outcomes(narrow.tcp_url, "cut_short", letter, *libraries)
    assert went == {"local, the daemon was unavailable"}


@pytest.mark.parametrize(("letter", "power"), [("d", 0.45), *((letter, 0.62) for letter in "sdcz")])
def test_a_solve_is_refined_until_its_backward_error_is_small(daemon, letter, power):
    assert outcomes(daemon.ipc_url, "ill_conditioned", letter, power) == {SENT}


@pytest.mark.parametrize(("letter", "grading"), [("s", 0), ("z", 0), ("d", 0), ("d", 4)])
def test_a_block_past_refining_is_substituted(daemon, letter, grading):
    went = outcomes(daemon.ipc_url, "ill_conditioned", letter, 1.5, grading)
    assert went == {"local, from an ill-conditioned block on"}


@pytest.mark.parametrize("letter", "sd")
def test_a_solve_with_vanishing_unknowns_keeps_its_bound(daemon, letter):
    assert outcomes(daemon.ipc_url, "vanishing", letter) == {SENT}


def test_the_zeros_beside_a_triangle_spread_no_nan(daemon):
    assert outcomes(daemon.ipc_url, "not_finite") == {"local, from an infinity or NaN on"}
