/* One client of the soak: a process that sends mixed requests and checks every answer exactly. */
#ifndef TESTS_SOAK_WORKER_H
#define TESTS_SOAK_WORKER_H

#include <stdatomic.h>
#include <stdbool.h>

/* The most requests that a worker has in flight. */
#define WORKER_DEPTH 4

/* What is sent and never checked was in flight when its worker was killed or left. */
struct count {
    atomic_long sent, checked;
};

/* In memory that all workers share. */
struct tally {
    struct count requests, gemms, errors, repeats;
    atomic_long cancelled, expired, outran; /* long products, by how they ended */
    atomic_long abandoned;
};

/* Work until TALLY has GOAL checked requests, leave nothing resident, and exit with 0; or say what
 * was wrong, and exit with 1. SERIAL is this worker's alone, and seeds all that it does. If it
 * MAY_LEAVE, it now and then drops its connection with work in flight. */
_Noreturn void worker_run(const char *url, const char *token, long serial, struct tally *tally,
                          long goal, bool may_leave);

#endif
