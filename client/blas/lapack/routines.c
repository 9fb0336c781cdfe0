#include "client/blas/lapack/routines.h"

#include "client/gemmd.h"
#include "engine/base/arith.h"

#define MOST_WORKSPACES 3
#define EIGENVECTOR_HALF_LUS 10

/* Unlike toupper, it is the same in every locale. */
static bool option_is(const struct lapack_call *call, int position, char capital)
{
    return position && (*(const char *)call->arguments[position] & ~('a' - 'A')) == capital;
}

static bool read_options(const struct lapack_call *call, struct lapack_problem *problem)
{
    const int uplo = call->routine->uplo, jobz = call->routine->jobz;
    if (option_is(call, uplo, 'U'))
        problem->triangle = TRIANGLE_UPPER;
    else if (option_is(call, uplo, 'L'))
        problem->triangle = TRIANGLE_LOWER;
    else if (uplo)
        return false;
    problem->values_only = option_is(call, jobz, 'N');
    return !jobz || problem->values_only || option_is(call, jobz, 'V');
}

/* The daemon needs none, but a call without the workspace that LAPACK demands is illegal. */
static bool has_workspace(const struct lapack_call *call, const struct lapack_problem *problem)
{
    /* For each workspace, the coefficients of 1, n and n^2 in its least length. */
    typedef int64_t lengths[MOST_WORKSPACES][3];
    static const lengths qr = {{0, 1}};
    static const lengths symmetric[] = {{{1, 6, 2}, {3, 5}}, {{1, 2}, {1}}};
    static const lengths hermitian[] = {{{0, 2, 1}, {1, 5, 2}, {3, 5}}, {{1, 1}, {0, 1}, {1}}};
    const struct lapack_routine *routine = call->routine;
    const lengths *eigen = problem->element_bytes > problem->real_bytes ? hermitian : symmetric;
    const int64_t(*least)[3] = routine->jobz ? eigen[problem->values_only] : qr;
    const int64_t n = problem->n;
    for (int i = 0; routine->work && i < MOST_WORKSPACES; i++) {
        const int64_t *c = least[i];
        const int length = routine->work + 2 * i + 1;
        if (length < routine->info && lapack_integer(call, length) < c[0] + n * (c[1] + n * c[2]))
            return false;
    }
    return true;
}

static int64_t count_flops(const struct lapack_call *call, const struct lapack_problem *problem)
{
    const int64_t m = problem->m, n = problem->n, k = problem->k;
    const bool has_eigenvectors = call->routine->jobz && !problem->values_only;
    const int64_t half_lus = call->routine->half_lus + has_eigenvectors * EIGENVECTOR_HALF_LUS;
    /* K steps of an LU factorisation have k / 3 times so many. */
    const int64_t steps = 3 * m * (n - k) + 3 * n * (m - k) + 2 * k * k;
    const int64_t real = saturating_add(saturating_mul(steps, k * half_lus) / 6,
                                        saturating_mul(2 * n * n, problem->nrhs));
    return saturating_mul(real, problem->element_bytes > problem->real_bytes ? 4 : 1);
}

bool lapack_read(const struct lapack_call *call, struct lapack_problem *problem)
{
    const struct lapack_routine *routine = call->routine;
    const int64_t m = lapack_integer(call, routine->m), n = lapack_integer(call, routine->n);
    *problem = (struct lapack_problem){
        .m = m,
        .n = n,
        .k = routine->k ? lapack_integer(call, routine->k) : min_i64(m, n),
        .nrhs = lapack_integer(call, routine->nrhs),
        .lda = lapack_integer(call, routine->a + 1),
        .ldb = routine->b ? lapack_integer(call, routine->b + 1) : n,
        .real_bytes = call->dtype == GEMMD_F32 || call->dtype == GEMMD_C64 ? 4 : 8,
        .element_bytes = (int64_t)gemmd_dtype_bytes(call->dtype),
    };
    /* A longer side stays local, so that no size overflows. */
    const int64_t longest = 1 << 28;
    if (problem->k < 1 || problem->k > n || (routine->k && n > m) ||
        (routine->nrhs && problem->nrhs < 1) || max_i64(max_i64(m, n), problem->nrhs) > longest)
        return false;
    if (problem->lda < m || problem->ldb < n || !read_options(call, problem) ||
        !has_workspace(call, problem))
        return false;
    problem->flops = count_flops(call, problem);
    return true;
}
