"""Each module keeps the BLAS that it has without the preload.

A scene loads small modules, each linked to a BLAS of its own making, and prints which BLAS served
each call. It must print the same with the preload as without.
"""

import shutil
import subprocess
import sys
import textwrap

import pytest

import preload
from blas_jobs import gemms

# It knows only products without transposition, and adds NUMBER to the first element as its mark.
BLAS = r"""
#include <stdio.h>
typedef const INTEGER *ref;
void xerbla_(const char *name, ref argument) { printf("xerbla of %d\n", NUMBER); fflush(stdout); }
void dcopy_(ref n, const double *x, ref dx, double *y, ref dy)
{
    for (INTEGER i = 0; i < *n; i++)
        y[i * *dy] = x[i * *dx];
}
void cblas_dcopy(INTEGER n, const double *x, INTEGER dx, double *y, INTEGER dy)
{
    dcopy_(&n, x, &dx, y, &dy);
}
void dgemm_(const char *ta, const char *tb, ref m, ref n, ref k, const double *alpha,
            const double *a, ref lda, const double *b, ref ldb, const double *beta, double *c,
            ref ldc)
{
    if (*m < 0) {
        xerbla_("DGEMM ", &(INTEGER){3});
        return;
    }
    for (INTEGER j = 0; j < *n; j++)
        for (INTEGER i = 0; i < *m; i++)
            for (INTEGER l = 0; l < *k; l++)
                c[j * *ldc + i] += a[l * *lda + i] * b[j * *ldb + l];
    c[0] += NUMBER;
}
void cblas_dgemm(int layout, int ta, int tb, INTEGER m, INTEGER n, INTEGER k, double alpha,
                 const double *a, INTEGER lda, const double *b, INTEGER ldb, double beta, double *c,
                 INTEGER ldc)
{
    dgemm_("N", "N", &m, &n, &k, &alpha, a, &lda, b, &ldb, &beta, c, &ldc);
}
"""

# Each function returns the mark on a product, or -1 if the product is wrong.
MODULE = r"""
#include <stdio.h>
#include <sys/mman.h>
typedef const void *ref;
typedef void gemm(ref, ref, ref, ref, ref, ref, ref, ref, ref, ref, ref, void *, ref);
gemm dgemm_;
void cblas_dgemm(int, int, int, INTEGER, INTEGER, INTEGER, double, ref, INTEGER, ref, INTEGER,
                 double, void *, INTEGER);
static const double a[] = {1, 2, 3, 4}, b[] = {5, 6, 7, 8}, one = 1;
static const INTEGER two[] = {2, -1}; /* too wide a read finds a negative number */
static int mark(const double *c, long ld)
{
    return c[1] == 34 && c[ld] == 31 && c[ld + 1] == 46 ? c[0] - 23 : -1;
}
static int call(gemm *function, ref m)
{
    double c[4] = {0};
    function("N", "N", m, two, two, &one, a, two, b, two, &one, c, two);
    return mark(c, 2);
}
int fortran(void) { return call(dgemm_, two); }
int illegal(void) { return call(dgemm_, two + 1); }
int cblas(void)
{
    double c[4] = {0};
    cblas_dgemm(102, 111, 111, 2, 2, 2, 1, a, 2, b, 2, 1, c, 2);
    return mark(c, 2);
}
int far_apart(int use_cblas)
{
    const INTEGER ld = (INTEGER)((1L << 32) + 2);
    double *c = mmap(0, 8L * ld + 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(c, 4096, PROT_READ | PROT_WRITE);
    mprotect(c + ld - 2, 4096, PROT_READ | PROT_WRITE);
    if (use_cblas)
        cblas_dgemm(102, 111, 111, 2, 2, 2, 1, a, 2, b, 2, 1, c, ld);
    else
        dgemm_("N", "N", two, two, two, &one, a, two, b, two, &one, c, &ld);
    return mark(c, ld);
}
void wrapper(ref ta, ref tb, ref m, ref n, ref k, ref alpha, ref x, ref ldx, ref y, ref ldy,
             ref beta, void *c, ref ldc)
{
    dgemm_(ta, tb, m, n, k, alpha, x, ldx, y, ldy, beta, c, ldc);
}
int says_farewell;
__attribute__((destructor)) static void farewell(void)
{
    if (says_farewell)
        printf("%d\n", fortran()), fflush(stdout);
}
"""

PROLOGUE = """
import _ctypes, ctypes, os, threading
def load(name, mode=os.RTLD_LOCAL):
    return ctypes.CDLL(f"./{name}.so", mode)
def show(*modules):
    for module in modules:
        print(module.fortran(), module.cblas(), module.fortran(), flush=True)
def tail_call(module, integer=ctypes.c_int):
    two, one, c = (integer * 2)(2, -1), (ctypes.c_double * 1)(1), (ctypes.c_double * 4)()
    a, b = (ctypes.c_double * 4)(1, 2, 3, 4), (ctypes.c_double * 4)(5, 6, 7, 8)
    module.wrapper(b"N", b"N", two, two, two, one, a, two, b, two, one, c, two)
    assert c[1:] == [34, 31, 46]
    return int(c[0] - 23)
"""

# What each prints: the numbers of the BLAS libraries. 1 and 2 have 32-bit integers, and 3 has 64.
SCENES = {
    "two libraries": ("x, y = load('m1'), load('m2'); show(x, y, x)", "111 222 111"),
    "wide, then narrow": ("x = load('m3'); show(x); show(load('m1'), x)", "333 111 333"),
    "narrow, then wide": ("x = load('m1'); show(x); show(load('m3'), x)", "111 333 111"),
    "past 32 bits": ("x = load('m3'); print(x.far_apart(0), x.far_apart(1))", "33"),
    "global first": ("load('m1', os.RTLD_GLOBAL); show(load('m2'))", "111"),
    "global later": ("x = load('m1'); load('m3', os.RTLD_GLOBAL); show(x)", "111"),
    "a dependency takes its root's": ("show(load('m3'), load('root'))", "333 222"),
    "a module that holds its BLAS": ("show(load('m1'), load('whole'))", "111 444"),
    "xerbla": (
        "for x in load('m1'), load('m3'): x.fortran(), x.illegal()",
        "xerbla of 1 xerbla of 3",
    ),
    "one soname after another": (
        """
        for name in "1/module", "3/module", "1/module":
            show(x := load(name))
            _ctypes.dlclose(x._handle)
        """,
        "111 333 111",
    ),
    "a destructor": (
        """
        for name in "m1", "m3":
            ctypes.c_int.in_dll(x := load(name), "says_farewell").value = 1
            _ctypes.dlclose(x._handle)
        print("libblas" in open("/proc/self/maps").read())
        """,
        "1 3 False",
    ),
    "a tail call": ("load('libblas1'); print(tail_call(load('plain2')))", "2"),
    "tail calls of both widths": (
        """
        for name, integer in ("m3", ctypes.c_long), ("m1", ctypes.c_int), ("m3", ctypes.c_long):
            print(tail_call(load(name), integer) in (1, 3))
        """,
        "True True True",
    ),
    "threads and forks": (
        """
        done, seen, statuses = threading.Event(), set(), set()
        def work(number):
            module = load(f"m{number}")
            while not done.is_set():
                seen.add((number, module.fortran(), module.cblas()))
        threads = [threading.Thread(target=work, args=[number]) for number in (1, 3)]
        x, other = load("m2"), load("libblas2")
        for thread in threads:
            thread.start()
        while len(seen) < 2:
            pass
        for _ in range(50):
            _ctypes.dlclose(load("libblas2")._handle)
            if os.fork() == 0:
                os._exit(x.cblas())
            statuses.add(os.waitstatus_to_exitcode(os.wait()[1]))
        done.set()
        print(*(number for numbers in sorted(seen) for number in numbers), *statuses)
        """,
        "111 333 2",
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("modules")

    def build(name, source, number, *flags):
        command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", f"{name}.so", "-L."]
        command += [f"-DNUMBER={number}", f"-DINTEGER={'long' if number == 3 else 'int'}"]
        command += ["-Wl,--no-as-needed,-rpath,$ORIGIN", *flags]
        subprocess.run(command, input=source, text=True, cwd=folder, check=True)

    for number in (1, 2, 3):
        # Bound within itself, the first imports nothing.
        build(f"libblas{number}", BLAS, number, *["-Wl,-Bsymbolic"] * (number == 1))
        build(f"m{number}", MODULE, number, f"-lblas{number}")
    for number in (1, 3):
        (folder / str(number)).mkdir()
        shutil.copy(folder / f"libblas{number}.so", folder / f"{number}/libblas.so")
        build(f"{number}/module", MODULE, number, f"-L{number}", "-lblas")
    build("plain2", MODULE, 2, "-lblas2", "-fno-plt")
    build("root", "", 2, "-l:m1.so", "-lblas2")
    (folder / "blas.c").write_text(BLAS)
    build("whole", MODULE, 4, "blas.c")
    return folder


def play(folder, script, url, **variables):
    command = [sys.executable, "-W", "ignore", "-c", PROLOGUE + textwrap.dedent(script)]
    return "".join(
        preload.run(command, preload.environment(url, **variables), cwd=folder).stdout.split()
    )


@pytest.mark.parametrize(
    "variables",
    [{"LD_PRELOAD": None}, {"GEMMD_BLAS_MIN_FLOPS": None}, {"GEMMD_BLAS_MIN_FLOPS": "0"}],
    ids=["without the preload", "small", "daemon absent"],
)
@pytest.mark.parametrize("scene", SCENES)
def test_each_module_keeps_its_blas(folder, scene, variables):
    script, expected = SCENES[scene]
    assert play(folder, script, f"ipc://{folder}/none", **variables) == expected.replace(" ", "")


def test_both_widths_reach_the_daemon(folder, daemon):
    script = "x = load('m3'); show(x, load('m1')); print(x.far_apart(0), x.far_apart(1))"
    before = gemms(daemon.url)
    assert play(folder, script, daemon.ipc_url) == "0" * 8
    assert gemms(daemon.url) - before == 8
