"""What libgemmd's files offer to a linker, and that its header suits C and C++."""

import re
import shutil
import subprocess

import pytest

USER_PROGRAM = """
#include <gemmd.h>
int main(void)
{
    struct gemmd_gemm_options options = GEMMD_INIT(gemmd_gemm_options);
    struct gemmd_tensor a = gemmd_matrix(GEMMD_BF16, 2, 3, NULL);
    return !(options.size == sizeof options && !options.alpha && gemmd_dtype_bytes(a.dtype) == 2);
}
"""


@pytest.fixture
def libraries(program):
    if not program("libgemmd.a").exists():
        pytest.skip("needs a build folder, not only its programs")
    return program(".libs")


@pytest.fixture
def exports(libraries, source_dir):
    return (source_dir / "client/libgemmd.exports").read_text().split()


def symbols(*arguments):
    listing = subprocess.check_output(["nm", "--portability", *arguments], text=True)
    return sorted(re.findall(r"^(\w+)(?:@\S+)? \w", listing, re.MULTILINE))


def test_header_declares_the_listed_functions(exports, source_dir):
    header = (source_dir / "client/gemmd.h").read_text()
    assert sorted(re.findall(r"^GEMMD_API [^(]*?(\w+)\(", header, re.MULTILINE)) == exports


def test_shared_library_exports_only_those(exports, libraries):
    assert symbols("--dynamic", "--defined-only", libraries / "libgemmd.so.0") == exports


def test_blas_library_exports_only_its_list(libraries, source_dir):
    listed = (source_dir / "client/blas/libgemmd_blas.exports").read_text().split()
    assert symbols("--dynamic", "--defined-only", libraries / "libgemmd_blas.so") == listed


def test_static_library_has_no_other_global(exports, program):
    assert symbols("--extern-only", "--defined-only", program("libgemmd.a")) == exports


def test_library_cannot_print_exit_or_start_threads(libraries):
    used = symbols("--dynamic", "--undefined-only", libraries / "libgemmd.so.0")
    banned = re.compile(r"_*(v?[fd]?printf(_chk)?|f?puts|perror|exit|abort|pthread_create|signal)")
    assert "sendmsg" in used
    assert [name for name in used if banned.fullmatch(name)] == []


@pytest.mark.parametrize(
    ("compiler", "language", "standard"), [("cc", "c", "c99"), ("c++", "c++", "c++11")]
)
def test_user_program(compiler, language, standard, libraries, source_dir, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    sanitized = "__asan_init" in symbols("--dynamic", libraries / "libgemmd.so.0")
    command = [compiler, f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    command += ["-fsanitize=address,undefined"] if sanitized else []
    command += [f"-I{source_dir}/client", "-x", language, "-", "-o", tmp_path / "user"]
    command += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lgemmd"]
    subprocess.run(command, input=USER_PROGRAM, text=True, check=True)
    assert subprocess.run([tmp_path / "user"], check=False).returncode == 0
