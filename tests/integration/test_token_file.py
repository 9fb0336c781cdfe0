"""The format of token files, and where libgemmd finds its token."""

import os
import subprocess

import pytest

from conftest import StartError
from tenancy import ALICE, BOB, TWO_TENANTS, login, put, read, write_tokens

LIST = {"op": "list"}
SPARE = "sixteen#bytes#ok"
SAVED_FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf-16-le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "joined": lambda text: "".join("\ufeff" + line for line in text.splitlines(keepends=True)),
    "tabs": lambda text: "  " + text.replace(" ", "\t \t").replace("\n", " \n\n \n"),
    "comments": lambda text: ("# caf\xe9\n" + text.replace("\n", " # a b\n")).encode("latin-1"),
    "unended": lambda text: text.rstrip(),
}


@pytest.fixture
def guarded(start_daemon, tmp_path):
    return lambda *flags, text=TWO_TENANTS, **options: start_daemon(
        "--token-file", write_tokens(tmp_path, text), *flags, **options
    )


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_files_as_people_save_them(guarded, program, tmp_path, form):
    daemon = guarded(text=SAVED_FORMS[form](TWO_TENANTS + f"alice {SPARE}\n"))
    with login(daemon, ALICE) as alice, login(daemon, SPARE) as spare:
        assert alice.call(put("mine", 7))["ok"]
        assert read(spare, "mine") == [7]
    with login(daemon, BOB) as bob:
        assert bob.call(LIST)["tensors"] == []
    path = write_tokens(tmp_path, SAVED_FORMS[form](f"{ALICE}\n"))
    assert gemmctl(program, daemon, GEMMD_TOKEN_FILE=str(path)).returncode == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no line of TENANT TOKEN"),
        ("# s3cret\n", "no line of TENANT TOKEN"),
        ("\r\n\r\ns3cret\r\n", "line 3: expected the two words"),
        ("a b s3cret", "line 1: expected the two words"),
        (f"a {ALICE}\nb {ALICE}", "line 2: line 1 gives the same token"),
        ("Tenant Token\na s3cret", "line 1: a heading"),
        ('a "s3cret"', "line 1: the token may not be in quotes"),
        ("a s3cret\xa0", "line 1: the token must be printable ASCII"),
        ("a " + "s3cret" * 43, "line 1: the token must have 1 to 255 bytes"),
        (f"a {ALICE}\nb s3c", "line 2: the token must have at least 16 bytes"),
        (f"a {ALICE[:15]}\n", "line 1: the token must have at least 16 bytes"),
        ("s3cret" * 11 + " a", "line 1: the tenant"),
        ("a s3cret".encode("utf-16-le"), "zero bytes"),
        ("a s3cret".encode("utf-16")[:-1], "starts as UTF-16"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_it(guarded, text, cause):
    with pytest.raises(StartError) as refusal:
        guarded(text=text)
    assert refusal.value.status == 1
    assert cause in refusal.value.log
    assert "s3c" not in refusal.value.log


def test_modes_of_the_file(start_daemon, tmp_path):
    path = write_tokens(tmp_path)
    assert "every user" not in start_daemon("--token-file", path).log()
    path.chmod(0o644)
    assert "every user may read" in start_daemon("--token-file", path).log()
    path.chmod(0o666)
    with pytest.raises(StartError, match="every user may write"):
        start_daemon("--token-file", path)


def gemmctl(program, daemon, **variables):
    inherited = {key: value for key, value in os.environ.items() if "GEMMD_TOKEN" not in key}
    return subprocess.run(
        [program("gemmctl"), "bench", "--shape", "1x1x1", "--seconds", "0.01"],
        env={**inherited, "GEMMD_URL": daemon.url, **variables},
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


def test_gemmctl_takes_its_token_from_the_environment(guarded, program, tmp_path):
    daemon = guarded()
    both = str(tmp_path / "tokens")
    line = tmp_path / "line"
    line.write_text(f"bob {BOB}\n")
    for variables in [
        {"GEMMD_TOKEN": f" {ALICE}\r\n", "GEMMD_TOKEN_FILE": both},
        {"GEMMD_TOKEN": "", "GEMMD_TOKEN_FILE": str(line)},
    ]:
        assert gemmctl(program, daemon, **variables).returncode == 0
    for variables, cause in [
        ({}, "set GEMMD_TOKEN"),
        ({"GEMMD_TOKEN": "s3cret"}, "not valid"),
        ({"GEMMD_TOKEN_FILE": both}, "line 2: expected one token"),
        ({"GEMMD_TOKEN_FILE": str(tmp_path / "s3cret")}, "No such file"),
    ]:
        result = gemmctl(program, daemon, **variables)
        assert result.returncode != 0
        assert cause in result.stderr
        assert "s3cret" not in result.stderr
