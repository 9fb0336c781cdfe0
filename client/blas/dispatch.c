#include "client/blas/dispatch.h"

#include <fenv.h>

#include "client/blas/local.h"
#include "client/blas/offload/policy.h"
#include "client/blas/offload/report.h"
#include "client/blas/offload/session.h"
#include "client/blas/offload/shield.h"

/* The most flops for each of m * n * k, which is in a complex gemm. */
#define MOST_FLOPS_EACH 8

_Atomic int64_t dispatch_least_size;

/* Set while this thread is in the local BLAS, where one interface may call the other. */
static _Thread_local bool nested __attribute__((tls_model("initial-exec")));

static void compute_locally(const struct call *call, const struct blas_product *product)
{
    nested = true;
    local_compute(call, product);
    nested = false;
}

static void compute_part_locally(const struct call *original, const struct blas_product *part)
{
    union {
        float f32[2];
        double f64[2];
    } alpha, beta;
    scalar_write(&alpha, part->alpha, part);
    scalar_write(&beta, part->beta, part);
    const struct call call = call_from_product(original, part, &alpha, &beta);
    compute_locally(&call, part);
}

/* Of the floating-point flags, the program sees only the product's own. */
static enum blas_outcome try_daemon(const struct call *call, const struct blas_product *product,
                                    struct progress *progress)
{
    struct shield shield;
    shield_raise(&shield);
    const enum blas_outcome outcome = session_multiply(product, call->local != NULL, progress);
    shield_lower(&shield);
    (void)feraiseexcept(progress->exceptions);
    return outcome;
}

static enum blas_outcome compute(const struct call *call, const struct blas_product *product,
                                 int64_t flops)
{
    if (flops == 0 || flops < policy_min_flops(call->local != NULL)) {
        if (!report_is_counting())
            dispatch_least_size = policy_min_flops(true) / MOST_FLOPS_EACH;
        compute_locally(call, product);
        return OUTCOME_SMALL;
    }
    if (fegetround() != FE_TONEAREST) {
        compute_locally(call, product);
        return OUTCOME_ROUNDING;
    }
    struct progress progress = {0};
    const enum blas_outcome outcome = try_daemon(call, product, &progress);
    if (outcome == OUTCOME_SENT)
        return outcome;
    if (!progress.has_written) {
        compute_locally(call, product);
        return outcome;
    }
    do {
        struct blas_product parts[PLAN_MAX_PARTS];
        const int count = plan_remainder(&progress.plan, product, &progress.next, parts);
        for (int i = 0; i < count; i++)
            compute_part_locally(call, &parts[i]);
    } while (plan_advance(&progress.plan, &progress.next));
    return outcome;
}

void dispatch(const struct call *call)
{
    struct blas_product product;
    const int illegal_argument = call_to_product(call, &product);
    if (illegal_argument) {
        report_count(OUTCOME_NO_WORK, 0);
        local_reject(call, illegal_argument);
    } else if (nested) {
        local_compute(call, &product);
    } else if (scalar_is(product.alpha, 0)) {
        /* Not every BLAS leaves A and B unread by itself. */
        product.k = 0;
        product.family = product_has_square(&product) ? FAMILY_GEMM : product.family;
        compute_part_locally(call, &product);
        report_count(OUTCOME_SMALL, 0);
    } else {
        const int64_t flops = product_flops(&product);
        report_count(compute(call, &product, flops), flops);
    }
}
