"""The manual pages."""

import re
import shutil
import subprocess

import pytest


@pytest.fixture
def page(program):
    def find(name):
        if not program(name).exists():
            pytest.skip("this tree has no manual pages")
        return program(name)

    return find


def test_every_flag_has_an_entry(page, program):
    text = subprocess.check_output([program("gemmd"), "--help"], text=True)
    terms = re.findall(r"(?m)^\.TP\n(.*)", page("gemmd.8").read_text().replace("\\-", "-"))
    flag = r"--[a-z][a-z-]+"
    assert set(re.findall(flag, " ".join(terms))) == set(re.findall(flag, text))


def test_every_command_and_flag_of_gemmctl_has_an_entry(page, program):
    terms = " ".join(re.findall(r"(?m)^\.TP\n(.*)", page("gemmctl.1").read_text()))
    text = subprocess.check_output([program("gemmctl"), "--help"], text=True)
    commands = re.findall(r"(?m)^  ([a-z0-9]+)  ", text)
    assert "matmul" in commands
    for command in commands:
        assert f"\\fB{command}" in terms
        text += subprocess.check_output([program("gemmctl"), command, "--help"], text=True)
    flag = r"--[a-z][a-z-]*"
    assert set(re.findall(flag, terms.replace("\\-", "-"))) == set(re.findall(flag, text))


def test_the_overview_names_only_real_functions(page, source_dir):
    named = set(re.findall(r"gemmd_\w+(?= ?\()", page("libgemmd.3").read_text()))
    declared = set(re.findall(r"gemmd_\w+(?=\()", (source_dir / "client/gemmd.h").read_text()))
    assert "gemmd_gemm" in named
    assert named <= declared


@pytest.mark.parametrize("name", ["gemmctl.1", "gemmd.8", "libgemmd.3"])
def test_pages_render_without_warnings(page, name):
    if not shutil.which("mandoc"):
        pytest.skip("needs mandoc")
    result = subprocess.run(["mandoc", "-Tlint", "-Wwarning", page(name)], capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    # Not every formatter reads UTF-8, and none reads Markdown.
    assert not re.search(r"[^\n -~]|`|\]\(", page(name).read_text())
