/* Small integer arithmetic on sizes, which are never negative. */
#ifndef ENGINE_BASE_ARITH_H
#define ENGINE_BASE_ARITH_H

#include <stdint.h>

#include "engine/base/portable.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

PORTABLE int64_t min_i64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

PORTABLE int64_t max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

PORTABLE int64_t ceil_div(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

PORTABLE int64_t round_up(int64_t a, int64_t multiple)
{
    return ceil_div(a, multiple) * multiple;
}

/* Sums and products that stop at INT64_MAX, which is past every limit. */
static inline int64_t saturating_add(int64_t a, int64_t b)
{
    return a > INT64_MAX - b ? INT64_MAX : a + b;
}

static inline int64_t saturating_mul(int64_t a, int64_t b)
{
    /* Most pairs are small enough to spare the division. */
    return (a | b) > INT32_MAX && b != 0 && a > INT64_MAX / b ? INT64_MAX : a * b;
}

#endif
