/* One client of the soak: a process that sends mixed requests and checks every answer exactly. */
#ifndef TESTS_SOAK_WORKER_H
#define TESTS_SOAK_WORKER_H

#include <stdatomic.h>

/* The most requests that a worker has in flight. */
#define WORKER_DEPTH 4

/* What is sent and never checked was in flight when its worker was killed. */
struct count {
    atomic_long sent, checked;
};

/* In memory that all workers share. */
struct tally {
    struct count requests, gemms, errors, repeats;
};

/* Work until TALLY has GOAL checked requests, leave nothing resident, and exit with 0; or say what
 * was wrong, and exit with 1. SERIAL is this worker's alone, and seeds all that it does. */
_Noreturn void worker_run(const char *url, const char *token, long serial, struct tally *tally,
                          long goal);

#endif
