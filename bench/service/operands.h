/* One product's random operands and its result, in host memory that the caller provides. */
#ifndef BENCH_SERVICE_OPERANDS_H
#define BENCH_SERVICE_OPERANDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/model/dtype.h"

/* A is m x k, B is stored transposed as n x k, and D is m x n. All are bf16, or all f32. */
struct dimensions {
    enum dtype dtype;
    int64_t m, n, k;
};

struct operands {
    struct dimensions size;
    size_t a_bytes, b_bytes, d_bytes, total_bytes;
    char *a, *b, *d; /* adjacent, in this order */
};

/* The sizes alone, with no memory yet. */
struct operands operands_of(struct dimensions size);

/* Take TOTAL_BYTES at MEMORY and fill D with NaN. A depends on SEED; B is the same for all. */
void operands_fill(struct operands *operands, void *memory, int seed);

/* Whether D agrees with sums in f64 on a grid of samples that includes the edges. */
bool operands_are_solved(const struct operands *operands);

#endif
