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
    /* Each call takes from 1 to 2m - 1 rows, from anywhere in a taller A. B must be resident. */
    bool varies;
};

struct operands {
    struct dimensions size;
    size_t a_bytes, b_bytes, d_bytes, total_bytes;
    char *a, *b, *d; /* adjacent, in this order */
    int64_t least_rows, most_rows;
    int64_t first_row, rows; /* of A, in the latest call, whose result is at the start of D */
    unsigned seed;           /* of the next draw */
};

/* The sizes alone, with no memory yet. */
struct operands operands_of(struct dimensions size);

/* Take TOTAL_BYTES at MEMORY and fill D with NaN. A depends on SEED; B is the same for all. */
void operands_fill(struct operands *operands, void *memory, int seed);

/* New values in A and NaN in D, at the same addresses: no earlier call's result is right now. */
void operands_refresh(struct operands *operands);

/* Choose the next call's rows of A, and return where they start. */
char *operands_next(struct operands *operands);

/* Whether D agrees with sums in f64 on a grid of samples that includes the edges. */
bool operands_are_solved(const struct operands *operands);

#endif
