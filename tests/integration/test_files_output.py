"""An output file appears whole or not at all."""

import os
import resource
import signal
import subprocess

import pytest

from files_copy import command, convert, needs_program, refusal

pytestmark = needs_program


def test_extension_in_any_case_and_in_place(tmp_path):
    path = tmp_path / "a.TSV"
    path.write_text("1;2\n")
    subprocess.run(command(path, path), check=True)
    assert path.read_text() == "1\t2\n"


def test_mode_and_links_are_kept(tmp_path):
    link, target = tmp_path / "link", tmp_path / "target"
    link.symlink_to("target")
    convert("1", link, format="csv")
    target.chmod(0o640)
    convert("2", link, format="csv")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("2\n", 0o640)
    assert len(list(tmp_path.iterdir())) == 2


def test_redirected_standard_output_is_not_replaced(tmp_path):
    log = tmp_path / "log"
    log.write_text("before\n")
    with log.open("a") as out:
        subprocess.run(
            command("-", "/dev/stdout", format="csv"), input=b"1", stdout=out, check=True
        )
    assert log.read_text() == "before\n1\n"


def test_fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with open(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        convert("1", tmp_path / "fifo", format="csv")
        assert reader.read() == "1\n"


def test_missing_folder(tmp_path):
    assert "not_found: cannot write" in refusal("1", tmp_path / "no" / "d")


@pytest.mark.parametrize(
    ("action", "status"), [(signal.SIG_IGN, 1), (signal.SIG_DFL, -signal.SIGXFSZ)]
)
def test_failure_or_signal_leaves_the_old_file(tmp_path, action, status):
    def limit():
        signal.signal(signal.SIGXFSZ, action)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    path = tmp_path / "d.npy"
    path.write_text("old")
    result = subprocess.run(command("-", path), input=b"1\n" * 9000, preexec_fn=limit, check=False)
    assert result.returncode == status
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
