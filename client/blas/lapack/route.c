#include "client/blas/lapack/route.h"

#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/blas/lapack/request.h"
#include "client/blas/lapack/triangular.h"
#include "client/blas/offload/policy.h"

/* No routine has so many flops for each n^3, where n is its longest side. */
#define MOST_FLOPS_PER_CUBE 32

_Atomic uint64_t lapack_least_side;

/* The caller clears the stack, so a routine may be given more arguments than it takes. What it
 * calls in turn comes back through this library's exports, and is judged by itself. */
static void forward(const struct lapack_call *call)
{
    typedef void *p;
    const p *a = call->arguments;
    ((void (*)(p, p, p, p, p, p, p, p, p, p, p, p, p, p, p))call->local)(
        a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14],
        a[15]);
}

/* A routine leaves each workspace's best length in its first element, as a query does. */
static void query_workspaces(struct lapack_call call)
{
    call.arguments[call.routine->work + 1] = &(int64_t){-1};
    call.arguments[call.routine->info] = &(int64_t){0};
    forward(&call);
}

static void find_least_side(void)
{
    int64_t side = 1 << 16;
    while (MOST_FLOPS_PER_CUBE * side * side * side > policy_min_flops(true))
        side /= 2;
    lapack_least_side = (uint64_t)side;
}

static bool try_daemon(const struct lapack_call *call)
{
    struct lapack_problem problem;
    if (!lapack_least_side && !report_is_counting())
        find_least_side();
    if (call->width == WIDTH_UNKNOWN)
        return report_local(OUTCOME_UNKNOWN_LAPACK, 0);
    if (!call->routine->name)
        return lapack_solve_triangular(call);
    if (!lapack_read(call, &problem))
        return report_local(OUTCOME_NO_WORK, 0);
    enum blas_outcome outcome;
    if (problem.flops < policy_min_flops(true))
        outcome = OUTCOME_SMALL;
    else if (fegetround() != FE_TONEAREST)
        outcome = OUTCOME_ROUNDING;
    else
        outcome = lapack_send(call, &problem);
    report_count(outcome, problem.flops);
    return outcome == OUTCOME_SENT;
}

void lapack_route(const struct lapack_call *call, const char *symbol)
{
    if (!call->local) {
        /* As the dynamic loader ends a program that calls what nothing defines. */
        (void)fprintf(stderr, "gemmd-blas: %s was called, but the program has no LAPACK\n", symbol);
        _Exit(127);
    }
    if (!try_daemon(call))
        forward(call);
    else if (call->routine->work)
        query_workspaces(*call);
}
