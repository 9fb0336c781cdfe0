/* table_runners for the engines of engines.h. A case with top_k must be exact. */
#ifndef TESTS_LIB_RUNNERS_H
#define TESTS_LIB_RUNNERS_H

#include "tests/lib/table.h"

/* With the kernel that each engine chooses. */
void run_on_every_engine(const struct trial *trial, const struct reference *reference);
/* The same, and then forcing each of its kernels. */
void run_on_every_kernel(const struct trial *trial, const struct reference *reference);

/* A cmocka test that runs every case of PATTERN. HOW is one of the two functions that follow. */
#define CASES(name, how, pattern)                                                                  \
    {                                                                                              \
        name, how, .initial_state = (void *)(pattern)                                              \
    }
void on_every_engine(void **state);
void on_every_kernel(void **state);

/* How often forcing the kernel at PLACE in the list of engines[ENGINE] has made it run. */
int forced_runs(int engine, int place);

/* Whether INDICES are those of the TOP_K best of the N SCORES, in order. If not, ERROR says why. */
enum status check_ranking(const double *scores, int64_t n, const int32_t *indices, int64_t top_k,
                          struct error *error);

#endif
