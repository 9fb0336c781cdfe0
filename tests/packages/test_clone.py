"""A clone from a git URL, in which the README's commands are typed as they stand."""

import pytest

# A phrase of each block that a test here or in test_tarball.py runs, in the README's order.
EXAMPLES = [
    "./quickstart",
    "build/gemmd\n",
    "gemmctl matmul",
    "pip install",
    "import gemmd",
    "gemmctl run",
    "D = activation",  # a formula
    "#include <gemmd.h>",
    "pkg-config",
]


@pytest.fixture(scope="module")
def quickstart(shell, checkout, example):
    """What the first command printed. The second, which runs the tests, is a stage of CI."""
    shell(f"git clone 'file://{checkout}' clone")
    shell.folder /= "clone"
    command = example("./quickstart").partition("#")[0]
    return shell(f"{command} --without-cuda")


@pytest.fixture
def daemon(shell, quickstart, example):
    with shell.serving(example("build/gemmd\n")):
        yield


def test_no_example_is_left_out(readme, example):
    assert [example(words) for words in EXAMPLES] == [text for _, text in readme]


def test_quickstart(shell, quickstart):
    assert "verified" in quickstart
    assert shell("git status --porcelain") == ""


def test_gemmctl(shell, daemon, example, assert_product):
    assert_product(shell(example("gemmctl matmul")))


def test_python(shell, daemon, example, assert_product):
    script = f"{{\n{example('pip install')}}} >&2\npython <<'END'\n{example('import gemmd')}END"
    assert_product(shell(script))
