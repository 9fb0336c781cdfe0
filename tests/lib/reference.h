/* What a trial should give, computed plainly in f64, and how far from it docs/numerics.md lets a
 * back end stray. It shares only shape inference and element conversion with the engine. */
#ifndef TESTS_LIB_REFERENCE_H
#define TESTS_LIB_REFERENCE_H

#include "tests/lib/trial.h"

/* The values that an element of D may have. Both ends are NaN where it must be NaN. */
struct interval {
    double low, high;
};

struct reference {
    const struct trial *trial;
    double *inputs[ROLE_D];    /* row-major; NULL where not given */
    double *sums, *magnitudes; /* of a*b and of |a*b|, for each element of D */
};

void reference_init(struct reference *reference, const struct trial *trial);
void reference_fini(struct reference *reference);

/* One interval for each element of D in row-major order, for the caller to free. */
struct interval *reference_intervals(const struct reference *reference, bool tensor_cores);

#endif
