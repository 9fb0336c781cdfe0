/* OpenBLAS as a peer, loaded at run time so that any build of it can be compared: the system's, or
 * the one inside NumPy's wheel, whose symbols have other names and 64-bit integers. */
#ifndef BENCH_OPENBLAS_H
#define BENCH_OPENBLAS_H

#include <stdbool.h>
#include <stdint.h>

#include "engine/model/dtype.h"

struct openblas {
    char description[256]; /* its version, the core that it chose, and its threads */
    bool wide_integers;
    void (*sgemm)(void), (*dgemm)(void);
};

/* Row-major, packed D = A * B, where A or B may be stored transposed. DTYPE is f32 or f64. */
struct blas_product {
    enum dtype dtype;
    int m, n, k;
    bool transpose_a, transpose_b;
};

/* Load LIBRARY for the life of the process. On failure, says why on standard error. */
bool openblas_load(struct openblas *blas, const char *library, int threads);

void openblas_gemm(const struct openblas *blas, const struct blas_product *product, const void *a,
                   const void *b, void *d);

#endif
