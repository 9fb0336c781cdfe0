/* What the GPU benchmark measures. */
#ifndef BENCH_GPU_CASES_H
#define BENCH_GPU_CASES_H

#include "engine/model/gemm.h"

struct bench_case {
    const char *group;
    enum dtype dtype;
    int64_t m, n, k;
    const char *orders; /* of A and of B: 'r' is row-major and 'c' column-major */
    int64_t batch;
    enum precision precision;
    enum activation activation; /* any but none comes with a bias */
};

#define MOST_CASES 256

/* Fill CASES and return their number. Cases of one group are adjacent. */
int bench_cases(struct bench_case cases[MOST_CASES]);

/* The type of D: the inputs' own, or the usual wider one for 8-bit inputs. */
enum dtype bench_result_type(const struct bench_case *bench);

/* Such as "bf16 4096x4096x4096 rc". */
void bench_name(const struct bench_case *bench, char *name, size_t size);

#endif
