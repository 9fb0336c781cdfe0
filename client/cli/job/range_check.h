/* Writing a result to a resident only if its type can hold all of it. The daemon computes in f64,
 * tests every element and selects the new values or the old, all in one batch. So no other writer
 * can come between, and there is nothing to try again. */
#ifndef CLIENT_CLI_JOB_RANGE_CHECK_H
#define CLIENT_CLI_JOB_RANGE_CHECK_H

#include "client/cli/job/operand.h"

#define RANGE_CHECK_STEPS (7 + 2 * MAX_RANK)

/* What the steps point to. */
struct range_check {
    struct gemmd_step *steps;
    size_t count;
    double limits[2];
    struct range_step {
        struct gemmd_tensor a, b, factor, term, alpha, beta;
        struct gemmd_gemm_options options;
        struct gemmd_output output;
    } parts[RANGE_CHECK_STEPS + 1];
};

/* Put the check between STEPS[0], a product that gives RESULT, and its output. The steps set *FITS,
 * and if that is 0 write any OLD in its place. Returns how many were added. */
size_t range_check_add(struct range_check *check, struct gemmd_step *steps, struct view result,
                       const struct gemmd_tensor *old, void *fits);

#endif
