/* What the library tells the user, on standard error. Any thread. */
#ifndef CLIENT_BLAS_OFFLOAD_REPORT_H
#define CLIENT_BLAS_OFFLOAD_REPORT_H

#include <stdbool.h>
#include <stdint.h>

/* Where a call went. All but the first are reasons to stay local. */
enum blas_outcome {
    OUTCOME_SENT,
    OUTCOME_NO_WORK,
    OUTCOME_SMALL,
    OUTCOME_NOT_WORTH_MOVING,
    OUTCOME_ROUNDING,
    OUTCOME_BUSY,
    OUTCOME_NO_GPU,
    OUTCOME_SLOW_GPU,
    OUTCOME_NO_SOLVERS,
    OUTCOME_UNKNOWN_LAPACK,
    OUTCOME_TOO_LARGE,
    OUTCOME_NOT_FINITE,
    OUTCOME_FAILED,
    OUTCOME_ILL_CONDITIONED,
    OUTCOME_NOT_FINITE_RESULT,
    OUTCOME_COUNT
};

/* Count a call, for the lines that GEMMD_BLAS_VERBOSE asks for. */
void report_count(enum blas_outcome outcome, int64_t flops);

/* Count a call that stays local for REASON, and return false. */
static inline bool report_local(enum blas_outcome reason, int64_t flops)
{
    report_count(reason, flops);
    return false;
}

/* Say that the daemon could not be used, the first time only. */
void report_failure(const char *cause);

/* Whether report_count must hear of every call. */
bool report_is_counting(void);

#endif
