"""The tree is as docs/architecture.md says: dependencies point one way, and tags are unique."""

import collections
import graphlib
import re
import shutil
import subprocess
from pathlib import PurePosixPath

import pytest

MODEL = ["engine/base", "engine/model"]
ENGINE = [*MODEL, "engine/runtime", "engine"]
BACK_END = [*MODEL, "engine/compute", "engine/runtime"]
PROTO = [*MODEL, "proto/wire", "proto"]
KERNELS = [*MODEL, "engine/compute", "engine/cuda/card", "engine/cuda/kernels", "cuda"]
GEMMCTL = [*PROTO, "client", "client/cli/files", "client/cli", "msgpack"]


def stack(below, *folders):
    """Each of FOLDERS may include those before it, and all that is BELOW."""
    return {folder: [*below, *folders[:i]] for i, folder in enumerate(folders)}


def under(parent, *folders):
    return [f"{parent}/{folder}" for folder in folders]


# The folders and libraries that each folder may include, besides itself.
LAYERS = {
    **stack([], *BACK_END, "engine"),
    **stack(BACK_END, "engine/cpu/loops", "engine/cpu/gemm", "engine/cpu"),
    "engine/cuda/card": MODEL,
    "engine/cuda/kernels": KERNELS,
    **dict.fromkeys(
        under("engine/cuda/kernels", "hopper", "mma", "simt", "passes", "residues"), KERNELS
    ),
    "engine/cuda/kernels/hopper/loops": [*KERNELS, "engine/cuda/kernels/hopper"],
    **stack(
        [*BACK_END, *KERNELS, "engine/cuda/kernels/residues"],
        *under("engine/cuda", "plan", "memory", "run"),
        "engine/cuda",
    ),
    **stack([*MODEL, "msgpack", "sockets", "gnutls"], "proto/wire", "proto"),
    **stack(
        [*ENGINE, *PROTO, "msgpack", "sockets", "gnutls", "libuv", "nanomsg"],
        *under("daemon", "base", "state", "storage", "request", "net", "monitor"),
        "daemon",
    ),
    "client": [],
    **stack(
        [*PROTO, "client", "msgpack", "sockets"],
        *under("client/lib", "base", "reply", "net", "request"),
    ),
    "client/blas/offload": [*MODEL, "client", *under("client/lib", "base", "reply", "net")],
    "client/blas": ["client", "client/blas/offload"],
    "client/blas/lapack": [*MODEL, "client", "client/blas/offload", "client/blas"],
    "client/cli/files": [*PROTO, "client", "msgpack"],
    "client/cli/checkpoint": [*PROTO, "client", "client/cli/files"],
    "client/cli": [*GEMMCTL, "client/lib/reply"],
    **stack(
        [*GEMMCTL, "client/cli/checkpoint", "client/lib/base", "nanomsg"],
        *under("client/cli", "job", "commands"),
    ),
    "client/cli/bench": GEMMCTL,
}
LIBRARIES = {
    "blas": r".*blas|cutlass|cute/|cudnn",
    "cuda": r"cuda|curand",
    "gnutls": r"gnutls/",
    "libuv": r"uv\b",
    "msgpack": r"msgpack",
    "nanomsg": r"nanomsg/",
    "sockets": r"sys/(socket|un)\.h|netinet/|netdb|arpa/",
}
MOST_MODULES = 13


@pytest.fixture(scope="module")
def sources(source_dir):
    """The text of each of the product's C and CUDA files."""
    if not (source_dir / "configure.ac").exists():
        pytest.skip("needs the sources")
    return {
        PurePosixPath(path.relative_to(source_dir)): path.read_text()
        for top in ("client", "daemon", "engine", "proto")
        for path in (source_dir / top).rglob("*")
        if path.suffix in (".c", ".h", ".cu", ".cuh")
    }


def own_includes(text):
    return [PurePosixPath(name) for name in re.findall(r'^#\s*include "([^"]+)"', text, re.M)]


def needs(text):
    """The folders and libraries that TEXT includes."""
    yield from (str(path.parent) for path in own_includes(text))
    for name in re.findall(r"^#\s*include <([^>]+)>", text, re.M):
        yield from (library for library, form in LIBRARIES.items() if re.match(form, name))


def module_of(path, sources):
    """A header, with the source files of its name or whose names start with that."""
    words = path.stem.split("_")
    while path.suffix == ".c" and words:
        header = path.with_name("_".join(words) + ".h")
        if header in sources:
            return header
        words.pop()
    return path


def test_folders_include_only_what_is_below_them(sources):
    assert {str(path.parent) for path in sources} == set(LAYERS)
    upward = [
        (str(path), need)
        for path, text in sources.items()
        for need in needs(text)
        if need not in (str(path.parent), *LAYERS[str(path.parent)])
    ]
    assert sorted(set(upward)) == []


def test_no_modules_form_a_circle(sources):
    graph = collections.defaultdict(set)
    for path, text in sources.items():
        module = module_of(path, sources)
        graph[str(module)] |= {str(each) for each in own_includes(text) if each != module}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > len(LAYERS)


def test_folders_are_small(sources):
    sizes = collections.Counter(str(p.parent) for p in {path.with_suffix("") for path in sources})
    assert {folder: size for folder, size in sizes.items() if size > MOST_MODULES} == {}


def test_a_tag_has_one_meaning(sources):
    tags = collections.Counter(
        tag
        for path, text in sources.items()
        for tag in re.findall(r"\b(?:struct|union|enum) ([a-z]\w*) {", text)
    )
    assert tags
    assert [tag for tag, count in tags.items() if count > 1] == []


def test_daemon_links_no_blas_and_no_driver(program):
    if not shutil.which("ldd"):
        pytest.skip("no ldd")
    listing = subprocess.check_output(["ldd", program("gemmd")], text=True)
    linked = re.findall(r"^\s*(lib[^.]+)\.so", listing, re.MULTILINE)
    assert "libc" in linked
    assert [name for name in linked if re.search("blas|blis|mkl|libcuda$|cudnn", name)] == []
