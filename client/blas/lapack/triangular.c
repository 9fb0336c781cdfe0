#include "client/blas/lapack/triangular.h"

#include <string.h>

#include "client/blas/dispatch.h"
#include "client/blas/lookup.h"
#include "client/blas/offload/policy.h"
#include "client/blas/offload/report.h"

static bool is_singular(const struct blas_product *product)
{
    for (int64_t i = 0; i < product->k; i++)
        if (scalar_is(square_element(product, i, i), 0))
            return true;
    return false;
}

bool lapack_solve_triangular(const struct lapack_call *call)
{
    static const float one_f32[] = {1, 0};
    static const double one_f64[] = {1, 0};
    const struct lapack_routine *routine = call->routine;
    void *const *arguments = call->arguments;
    const bool is_f32 = call->trsm->element_bytes >> call->trsm->is_complex == sizeof(float);
    struct call trsm = {.routine = call->trsm,
                        .side = 'L',
                        .triangle = *(unsigned char *)arguments[routine->uplo],
                        .transpose_a = *(unsigned char *)arguments[routine->uplo + 1],
                        .diagonal = *(unsigned char *)arguments[routine->uplo + 2],
                        .m = lapack_integer(call, routine->n),
                        .n = lapack_integer(call, routine->nrhs),
                        .alpha = is_f32 ? (const void *)one_f32 : one_f64,
                        .a = arguments[routine->a],
                        .lda = lapack_integer(call, routine->a + 1),
                        .c = arguments[routine->b],
                        .ldc = lapack_integer(call, routine->b + 1)};
    struct blas_product product;
    if (call_to_product(&trsm, &product))
        return report_local(OUTCOME_NO_WORK, 0);
    const int64_t flops = product_flops(&product);
    if (flops == 0 || flops < policy_min_flops(true))
        return report_local(OUTCOME_SMALL, flops);
    trsm.local = lookup_beside(call->local, trsm.routine->symbol);
    if (!trsm.local)
        return report_local(OUTCOME_UNKNOWN_LAPACK, flops);
    if (is_singular(&product))
        return report_local(OUTCOME_NO_WORK, 0);
    dispatch(&trsm);
    memset(arguments[routine->info], 0,
           call->width == WIDTH_WIDE ? sizeof(int64_t) : sizeof(int32_t));
    return true;
}
