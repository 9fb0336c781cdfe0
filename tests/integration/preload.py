"""Running other people's programs under libgemmd_blas.so."""

import functools
import os
import re
import subprocess

import pytest

from conftest import BUILD_DIR, PATIENCE_S


@functools.cache
def library():
    """In a build folder, or in the GPU kit."""
    for folder in (BUILD_DIR / ".libs", BUILD_DIR.parent / "lib"):
        if (folder / "libgemmd_blas.so").exists():
            return folder / "libgemmd_blas.so"
    pytest.skip("this build has no shared libraries")


@functools.cache
def runtimes():
    """What a sanitized library needs loaded before it, in a program that is not sanitized."""
    image = library().read_bytes()
    if b"__asan_init" not in image and b"__tsan_init" not in image:
        return []
    needed = subprocess.check_output(["ldd", library()], text=True)
    return re.findall(r"libasan\S* => (\S+)", needed) or pytest.skip("no runtime to preload")


def environment(url, **variables):
    """Sends every call to URL. VARIABLES override, and None unsets."""
    merged = {name: value for name, value in os.environ.items() if not name.startswith("GEMMD_")}
    merged |= {
        "LD_PRELOAD": ":".join([*runtimes(), str(library())]),
        "GEMMD_URL": url,
        "GEMMD_BLAS_MIN_FLOPS": "0",
        "ASAN_OPTIONS": "detect_leaks=0",  # Python and Fortran free little at exit.
        "OPENBLAS_NUM_THREADS": "1",
        **variables,
    }
    return {name: value for name, value in merged.items() if value is not None}


def run(command, env, **options):
    """The outcome of a program that succeeds."""
    result = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=PATIENCE_S, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def destinations(text):
    """The calls that GEMMD_BLAS_VERBOSE counted in TEXT, by where they went."""
    lines = re.findall(r"(?m)^gemmd-blas: (.*): (\d+) calls?,", text)
    return {destination: int(calls) for destination, calls in lines}
