"""Dependencies point one way, as docs/architecture.md says."""

import re
import shutil
import subprocess

import pytest

# What each folder may include besides itself: the folders of the project, then the libraries.
LAYERS = {
    "engine/model": ([], []),
    "engine/cpu": (["engine", "engine/model"], []),
    "engine/cuda": (["engine", "engine/model"], ["cuda"]),
    "engine": (["engine/model"], []),
    "proto": (["engine/model"], ["msgpack", "sockets"]),
    "daemon": (["engine", "engine/model", "proto"], ["msgpack", "sockets", "libuv", "nanomsg"]),
    "client/blas": (["client", "engine/model"], []),
    "client/cli": (["client", "engine/model", "proto"], ["msgpack", "nanomsg"]),
    "client": (["engine/model", "proto"], ["msgpack", "sockets"]),
}
LIBRARIES = {
    "blas": r".*blas|cutlass|cute/|cudnn",
    "cuda": r"cuda|curand",
    "libuv": r"uv\b",
    "msgpack": r"msgpack",
    "nanomsg": r"nanomsg/",
    "sockets": r"sys/(socket|un)\.h|netinet/|netdb|arpa/",
}


def layer_of(path):
    return next((layer for layer in LAYERS if path.startswith(f"{layer}/")), path)


def needs(source):
    """The folders and libraries that SOURCE includes."""
    for quote, name in re.findall(r'^#\s*include (["<])([^">]+)', source, re.MULTILINE):
        if quote == '"':
            yield layer_of(name)
        else:
            yield from (library for library, form in LIBRARIES.items() if re.match(form, name))


@pytest.mark.parametrize("layer", LAYERS)
def test_includes(layer, source_dir):
    if not (source_dir / "configure.ac").exists():
        pytest.skip("needs the sources")
    paths = (path.relative_to(source_dir) for path in (source_dir / layer).rglob("*"))
    own = [
        p for p in paths if p.suffix in (".c", ".h", ".cu", ".cuh") and layer_of(str(p)) == layer
    ]
    folders, libraries = LAYERS[layer]
    found = {(str(path), need) for path in own for need in needs((source_dir / path).read_text())}
    assert found
    assert [pair for pair in sorted(found) if pair[1] not in (layer, *folders, *libraries)] == []


def test_daemon_links_no_blas_and_no_driver(program):
    if not shutil.which("ldd"):
        pytest.skip("no ldd")
    listing = subprocess.check_output(["ldd", program("gemmd")], text=True)
    linked = re.findall(r"^\s*(lib[^.]+)\.so", listing, re.MULTILINE)
    assert "libc" in linked
    assert [name for name in linked if re.search("blas|blis|mkl|libcuda$|cudnn", name)] == []
