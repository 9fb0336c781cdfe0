#include "client/blas/lapack/request.h"

#include <string.h>

#include "client/blas/offload/exceptions.h"
#include "client/blas/offload/session.h"
#include "client/blas/offload/shield.h"
#include "engine/base/arith.h"

/* The workspace holds A and then B, column-major without padding. The result replaces them. */
struct lapack_staging {
    const struct lapack_call *call;
    const struct lapack_problem *problem;
    char *workspace;
    enum triangle triangle; /* of A */
    atomic_int *holds;      /* the HOLDS_ flags of what goes in; NULL on the way back */
};

static void copy_columns(const void *context, int64_t begin, int64_t end)
{
    const struct lapack_staging *staging = context;
    const struct lapack_routine *routine = staging->call->routine;
    const struct lapack_problem *problem = staging->problem;
    const int64_t m = problem->m, n = problem->n, size = problem->element_bytes;
    char *a = staging->call->arguments[routine->a], *b = staging->call->arguments[routine->b];
    struct blas_product shape = {.m = m, .element_bytes = problem->real_bytes};
    int holds = 0;
    for (int64_t j = begin; j < end; j++) {
        shape.triangle = j < n ? staging->triangle : TRIANGLE_BOTH;
        const struct range rows = product_rows(&shape, j);
        char *column = j < n ? a + j * problem->lda * size : b + (j - n) * problem->ldb * size;
        char *own = column + rows.begin * size;
        char *staged = staging->workspace + (j * m + rows.begin) * size;
        const int64_t bytes = rows.count * size;
        memcpy(staging->holds ? staged : own, staging->holds ? own : staged, (size_t)bytes);
        if (staging->holds)
            holds |= exceptions_scan(&shape, own, bytes / problem->real_bytes);
    }
    if (staging->holds)
        *staging->holds |= holds;
}

static void copy_matrices(struct thread_pool *pool, const struct lapack_staging *staging)
{
    const struct lapack_problem *problem = staging->problem;
    parallel_for(pool, copy_columns, staging, problem->n + problem->nrhs,
                 problem->m * problem->element_bytes);
}

static uint32_t vector_dtype(const struct lapack_call *call, const struct lapack_problem *problem)
{
    if (call->routine->vector_holds == VECTOR_EIGENVALUES)
        return problem->real_bytes == sizeof(float) ? GEMMD_F32 : GEMMD_F64;
    return call->routine->vector_holds == VECTOR_PIVOTS ? GEMMD_I32 : call->dtype;
}

/* A vector that the routine gives is no input, so it lands in the program's own memory. */
static int request(struct gemmd *client, const struct lapack_staging *staging)
{
    const struct lapack_call *call = staging->call;
    const struct lapack_routine *routine = call->routine;
    const struct lapack_problem *problem = staging->problem;
    const int64_t m = problem->m, n = problem->n;
    char *data = staging->workspace;
    struct gemmd_tensor a = gemmd_matrix(call->dtype, m, n, data);
    struct gemmd_tensor b =
        gemmd_matrix(call->dtype, n, problem->nrhs, data + m * n * problem->element_bytes);
    struct gemmd_output d =
        gemmd_output_matrix(call->dtype, m, problem->values_only ? 0 : n + problem->nrhs, data);
    a.layout = b.layout = d.layout = GEMMD_LAYOUT_COL;

    void *vector = call->arguments[routine->vector];
    const uint32_t dtype = vector_dtype(call, problem);
    struct gemmd_tensor vector_in = gemmd_matrix(dtype, problem->k, 0, vector);
    struct gemmd_output vector_out = gemmd_output_matrix(dtype, problem->k, 0, vector);
    vector_in.rank = vector_out.rank = 1;

    struct gemmd_lapack_options options = GEMMD_INIT(gemmd_lapack_options);
    options.flags = (problem->triangle == TRIANGLE_UPPER ? GEMMD_LAPACK_UPPER : 0) |
                    (problem->values_only ? GEMMD_LAPACK_VALUES_ONLY : 0);
    options.b = routine->b ? &b : NULL;
    if (routine->vector_holds == VECTOR_GIVEN_TAU)
        options.vector = &vector_in;
    else if (routine->vector)
        options.vector_out = &vector_out;
    return gemmd_lapack(client, routine->name, &a, &d, &options, call->arguments[routine->info],
                        NULL);
}

/* Turn the COUNT 32-bit INTEGERS into 64-bit ones, where they lie. */
static void widen(char *integers, int64_t count)
{
    while (count-- > 0) {
        int32_t narrow;
        memcpy(&narrow, integers + count * sizeof narrow, sizeof narrow);
        memcpy(integers + count * sizeof(int64_t), &(int64_t){narrow}, sizeof(int64_t));
    }
}

/* Libraries differ on NaN and infinity, so those are left to the one that the program knows. */
static enum blas_outcome run(const struct whole_work *work, struct gemmd *client, void *workspace,
                             int *code)
{
    struct lapack_staging staging = *(const struct lapack_staging *)work->context;
    const struct lapack_call *call = staging.call;
    const struct lapack_routine *routine = call->routine;
    atomic_int holds = 0;
    staging.workspace = workspace;
    staging.holds = &holds;
    struct thread_pool *pool = parallel_pool_new(work->bytes);
    copy_matrices(pool, &staging);
    enum blas_outcome outcome = OUTCOME_NOT_FINITE;
    if (!(holds & HOLDS_NON_FINITE)) {
        *code = request(client, &staging);
        outcome = *code ? OUTCOME_FAILED : OUTCOME_SENT;
    }
    staging.holds = NULL;
    staging.triangle = routine->jobz ? TRIANGLE_BOTH : staging.triangle;
    if (outcome == OUTCOME_SENT && !staging.problem->values_only)
        copy_matrices(pool, &staging);
    thread_pool_free(pool);
    if (outcome == OUTCOME_SENT && call->width == WIDTH_WIDE) {
        widen(call->arguments[routine->info], 1);
        if (routine->vector_holds == VECTOR_PIVOTS)
            widen(call->arguments[routine->vector], staging.problem->k);
    }
    return outcome;
}

enum blas_outcome lapack_send(const struct lapack_call *call, const struct lapack_problem *problem)
{
    const int64_t m = problem->m, n = problem->n;
    const int64_t bytes = m * (n + problem->nrhs) * problem->element_bytes;
    const struct whole_work work = {
        .flops = problem->flops,
        .real_bytes = problem->real_bytes,
        .largest_elements = m * max_i64(n, problem->nrhs),
        .bytes = bytes,
        .vector_bytes = problem->k * problem->element_bytes,
        .copied_bytes = 2 * bytes - (call->routine->uplo ? n * n * problem->element_bytes : 0),
        .run = run,
        .context = &(struct lapack_staging){call, problem, .triangle = problem->triangle},
    };
    struct shield shield;
    shield_raise(&shield);
    const enum blas_outcome outcome = session_run_whole(&work);
    shield_lower(&shield);
    return outcome;
}
