"""Runs gemmctl's file readers and writers through tests/lib/files_copy.c."""

import io
import subprocess

import numpy as np
import pytest

from conftest import BUILD_DIR

PROGRAM = BUILD_DIR / "test_files_copy"
needs_program = pytest.mark.skipif(not PROGRAM.exists(), reason="built without jansson")


def command(source, target, **options):
    pairs = [(key.replace("_", "-"), str(value)) for key, value in options.items()]
    return [PROGRAM, source, target, *(word for pair in pairs for word in pair)]


def run(data, target="-", **options):
    data = data.encode() if isinstance(data, str) else data
    line = command("-", target, **{"format": "npy", **options})
    return subprocess.run(line, input=data, capture_output=True, timeout=60, check=False)


def convert(data, target="-", **options):
    result = run(data, target, **options)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


def read(data, **options):
    return np.load(io.BytesIO(convert(data, **options)))


def refusal(data, target="-", **options):
    result = run(data, target, **options)
    assert (result.returncode, result.stdout) == (1, b"")
    assert result.stderr.count(b"\n") == 1
    return result.stderr.decode()


def saved(save, *arguments, **options):
    """The bytes that SAVE writes to the stream that is its first argument."""
    stream = io.BytesIO()
    save(stream, *arguments, **options)
    return stream.getvalue()


def npy(array):
    return saved(np.save, array)


def assert_same(actual, expected, dtype=np.float64):
    expected = np.asarray(expected).astype(dtype)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual, expected)
