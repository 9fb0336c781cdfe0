#include "client/blas/offload/report.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const destinations[OUTCOME_COUNT] = {
    [OUTCOME_SENT] = "sent to the daemon",
    [OUTCOME_NO_WORK] = "local, a query or illegal, empty or singular",
    [OUTCOME_SMALL] = "local, below the threshold",
    [OUTCOME_NOT_WORTH_MOVING] = "local, not worth moving",
    [OUTCOME_ROUNDING] = "local, rounding is not to nearest",
    [OUTCOME_BUSY] = "local, another thread has the connection",
    [OUTCOME_NO_GPU] = "local, the daemon has no GPU",
    [OUTCOME_SLOW_GPU] = "local, the daemon's GPU is too slow",
    [OUTCOME_NO_SOLVERS] = "local, the daemon has no solvers",
    [OUTCOME_UNKNOWN_LAPACK] = "local, too little is known of the program's LAPACK",
    [OUTCOME_TOO_LARGE] = "local, too large for the daemon",
    [OUTCOME_NOT_FINITE] = "local, a solver's input is not finite",
    [OUTCOME_FAILED] = "local, the daemon was unavailable",
    [OUTCOME_ILL_CONDITIONED] = "local, from an ill-conditioned block on",
    [OUTCOME_NOT_FINITE_RESULT] = "local, from an infinity or NaN on",
};

static bool verbose;
static atomic_flag warned = ATOMIC_FLAG_INIT;
static struct {
    _Atomic uint64_t calls, flops;
} totals[OUTCOME_COUNT];

/* A process that is killed or ends by _exit, as a pool's workers do, never gets to its totals. So
 * it tells what it can as it goes. */
static void tell(const char *news, const char *detail)
{
    const int saved_errno = errno;
    (void)dprintf(STDERR_FILENO, "gemmd-blas: process %d (%s): %s%s\n", (int)getpid(),
                  program_invocation_short_name, news, detail);
    errno = saved_errno;
}

static void start_child(void)
{
    for (int outcome = 0; outcome < OUTCOME_COUNT; outcome++)
        totals[outcome].calls = totals[outcome].flops = 0;
    tell("forked", "");
}

__attribute__((constructor)) static void start_counting(void)
{
    const char *text = secure_getenv("GEMMD_BLAS_VERBOSE");
    verbose = text && *text && strcmp(text, "0") != 0;
    if (!verbose)
        return;
    tell("loaded", "");
    pthread_atfork(NULL, NULL, start_child);
}

__attribute__((destructor)) static void print_totals(void)
{
    bool called = false;
    for (int outcome = 0; outcome < OUTCOME_COUNT; outcome++) {
        const uint64_t calls = totals[outcome].calls;
        called = called || calls > 0;
        if (calls > 0)
            (void)fprintf(stderr, "gemmd-blas: %s: %" PRIu64 " call%s, %.3g flops\n",
                          destinations[outcome], calls, calls == 1 ? "" : "s",
                          (double)totals[outcome].flops);
    }
    if (verbose && !called)
        tell("no call reached this library", "");
}

bool report_is_counting(void)
{
    return verbose;
}

void report_count(enum blas_outcome outcome, int64_t flops)
{
    if (!verbose)
        return;
    if (totals[outcome].calls++ == 0)
        tell("first call ", destinations[outcome]);
    totals[outcome].flops += (uint64_t)flops;
}

void report_failure(const char *cause)
{
    if (!atomic_flag_test_and_set(&warned))
        (void)fprintf(stderr, "gemmd-blas: computing locally: %s\n", cause);
}
