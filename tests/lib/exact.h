/* Row-major f32 matrices of small whole numbers, whose products are exact in any order. */
#ifndef TESTS_LIB_EXACT_H
#define TESTS_LIB_EXACT_H

#include <stdbool.h>

#include "tests/lib/unit.h"

static inline void exact_draw(float *values, int64_t count, uint64_t *seed)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(next_random(seed) % 8) - 4;
}

/* D += A * B */
static inline void exact_add_product(float *d, const float *a, const float *b, int64_t m, int64_t n,
                                     int64_t k)
{
    for (int64_t i = 0; i < m; i++)
        for (int64_t p = 0; p < k; p++)
            for (int64_t j = 0; j < n; j++)
                d[i * n + j] += a[i * k + p] * b[p * n + j];
}

static inline bool exact_equal(const float *x, const float *y, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (x[i] != y[i])
            return false;
    return true;
}

#endif
