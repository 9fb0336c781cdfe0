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
    int64_t count;             /* of D's elements, before top_k chooses among them */
    double *inputs[ROLE_D];    /* row-major; NULL where not given */
    double *sums, *magnitudes; /* of a*b and of |a*b|, for each element of D */
};

void reference_init(struct reference *reference, const struct trial *trial);
void reference_fini(struct reference *reference);

/* In a convolution, the row-major number of the pixel of X that lies under TAP of the result's
 * PIXEL; -1 in the padding. */
int64_t reference_pixel_under(const struct step *step, int64_t pixel, int64_t tap);

/* One interval for each of COUNT elements in row-major order, for the caller to free. With top_k
 * they are the scores, which are not yet converted. */
struct interval *reference_intervals(const struct reference *reference, bool tensor_cores);

/* What conversion to D's type makes of VALUES. */
struct interval reference_convert(const struct trial *trial, struct interval values);

#endif
