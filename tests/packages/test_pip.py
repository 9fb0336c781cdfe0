"""The Python client, from its wheel and from a git URL."""

import re
import sys

import pytest


@pytest.fixture
def python(shell, request):
    """The interpreter of a new, empty environment."""
    folder = shell.folder / request.node.name
    shell(f"'{sys.executable}' -m venv {folder}")
    return folder / "bin/python"


@pytest.fixture
def assert_works(shell, python, build_dir, example, assert_product):
    def check():
        (shell.folder / "product.py").write_text(example("import gemmd"))
        with shell.serving(f"'{build_dir}/gemmd' --backend cpu"):
            assert_product(shell(f"{python} product.py"))
        assert list(python.parents[1].glob("lib/*/site-packages/gemmd/py.typed"))

    return check


def test_wheel(shell, checkout, python, assert_works):
    # From a copy, since a build may leave files beside the source.
    shell(f"cp -rL '{checkout}/client/python' source && {python} -m pip wheel --no-deps ./source")
    (wheel,) = shell.folder.glob("gemmd_client-*-py3-none-any.whl")
    shell(f"rm -r source && {python} -m pip install --no-compile {wheel}")
    assert_works()
    (metadata,) = python.parents[1].glob("lib/*/site-packages/gemmd_client-*/METADATA")
    assert re.search(r"(?m)^Requires-Dist: dask.*extra == .dask.$", metadata.read_text())
    for extra in ("dask", "torch"):
        message = shell(f"{python} -c 'import gemmd.{extra}' 2>&1 || true")
        assert f"gemmd-client[{extra}]" in message


def test_git_url(shell, checkout, python, assert_works):
    shell(
        f"{python} -m pip install --no-compile 'git+file://{checkout}#subdirectory=client/python'"
    )
    assert_works()


def test_nothing_tells_users_to_install_a_name_from_pypi(shell, checkout):
    """There `gemmd` is another project, and `gemmd-client` is not published."""
    lines = shell(f"git -C '{checkout}' grep -E 'pip[3x]? (install|download)'").splitlines()
    by_name = re.compile(r"""(install|download)( +-\S+)* +["']?gemmd([-_]client)?(?![\w/.-])""")
    assert [line for line in lines if by_name.search(line)] == []
