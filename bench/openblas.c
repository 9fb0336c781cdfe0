#include "bench/openblas.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/arith.h"

enum {
    CBLAS_ROW_MAJOR = 101,
    CBLAS_NO_TRANS = 111,
    CBLAS_TRANS = 112
};

typedef void (*function)(void);

static const struct spelling {
    const char *prefix, *suffix;
} spellings[] = {{"", ""}, {"scipy_", "64_"}, {"scipy_", ""}, {"", "64_"}};

static function find(void *library, const char *name)
{
    void *address = NULL;
    for (size_t i = 0; i < COUNT_OF(spellings) && !address; i++) {
        char symbol[64];
        snprintf(symbol, sizeof symbol, "%s%s%s", spellings[i].prefix, name, spellings[i].suffix);
        address = dlsym(library, symbol);
    }
    if (!address)
        fprintf(stderr, "the peer is not OpenBLAS: it has no %s\n", name);
    return (function)address;
}

/* The best of OpenBLAS's older kernels that this processor runs, or NULL. */
static const char *core_for_flags(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512cd"))
        return "SkylakeX";
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return "Haswell";
#endif
    return NULL;
}

/* OpenBLAS takes a processor newer than itself for a Prescott, which has only SSE3. It chooses
 * once, as it is loaded, so a child process asks. */
static bool falls_back(const char *library)
{
    const pid_t child = fork();
    if (child == 0) {
        void *handle = dlopen(library, RTLD_NOW);
        const function core = handle ? find(handle, "openblas_get_corename") : NULL;
        _exit(core && strcmp(((char *(*)(void))core)(), "Prescott") == 0 ? 0 : 1);
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

bool openblas_load(struct openblas *blas, const char *library, int threads)
{
    const char *better_core = core_for_flags();
    if (better_core && !getenv("OPENBLAS_CORETYPE") && falls_back(library))
        setenv("OPENBLAS_CORETYPE", better_core, 1);
    void *handle = dlopen(library, RTLD_NOW);
    if (!handle) {
        fprintf(stderr, "cannot load the peer: %s\n", dlerror());
        return false;
    }
    char *(*config)(void) = (char *(*)(void))find(handle, "openblas_get_config");
    char *(*core)(void) = (char *(*)(void))find(handle, "openblas_get_corename");
    void (*set_threads)(int) = (void (*)(int))find(handle, "openblas_set_num_threads");
    int (*get_threads)(void) = (int (*)(void))find(handle, "openblas_get_num_threads");
    blas->sgemm = find(handle, "cblas_sgemm");
    blas->dgemm = find(handle, "cblas_dgemm");
    if (!config || !core || !set_threads || !get_threads || !blas->sgemm || !blas->dgemm)
        return false;

    set_threads(threads);
    if (get_threads() != threads) {
        fprintf(stderr, "the peer runs %d threads, not %d\n", get_threads(), threads);
        return false;
    }
    blas->wide_integers = strstr(config(), "USE64BITINT") != NULL;
    snprintf(blas->description, sizeof blas->description, "%s; core %s; threads %d", config(),
             core(), threads);
    return true;
}

#define GEMM_TYPE(real, integer)                                                                   \
    void (*)(int, int, int, integer, integer, integer, real, const void *, integer, const void *,  \
             integer, real, void *, integer)

void openblas_gemm(const struct openblas *blas, const struct blas_product *product, const void *a,
                   const void *b, void *d)
{
    const int op_a = product->transpose_a ? CBLAS_TRANS : CBLAS_NO_TRANS;
    const int op_b = product->transpose_b ? CBLAS_TRANS : CBLAS_NO_TRANS;
    const int lda = product->transpose_a ? product->m : product->k;
    const int ldb = product->transpose_b ? product->k : product->n;
#define CALL(gemm, real, integer)                                                                  \
    ((GEMM_TYPE(real, integer))(gemm))(CBLAS_ROW_MAJOR, op_a, op_b, product->m, product->n,        \
                                       product->k, 1, a, lda, b, ldb, 0, d, product->n)
    if (product->dtype == DTYPE_F32 && blas->wide_integers)
        CALL(blas->sgemm, float, int64_t);
    else if (product->dtype == DTYPE_F32)
        CALL(blas->sgemm, float, int);
    else if (blas->wide_integers)
        CALL(blas->dgemm, double, int64_t);
    else
        CALL(blas->dgemm, double, int);
}
