/* What the GPU benchmark measures: families of shapes, drawn from a seed. */
#ifndef BENCH_GPU_CASES_H
#define BENCH_GPU_CASES_H

#include "bench/gpu/values.h"
#include "engine/model/gemm.h"

struct bench_case {
    const char *family;
    enum dtype dtype;
    enum precision precision;
    int64_t m, n, k;
    const char *orders; /* of A and of B: 'r' is row-major and 'c' column-major */
    int64_t batch;
    enum activation activation; /* any but none comes with a bias */
    enum values values;
    /* Unless none, our B is of this type, in blocks of 128 along k with zeros. For fp8 they are
     * square and have no zeros, and an A of fp8 has blocks too. */
    enum dtype stored;
    bool is_peers;  /* A's scales are column-major, as cuBLASLt needs them */
    int64_t side;   /* unless 0, A is the 3x3 windows of square images. Only its plans are timed */
    char group[32]; /* the family and the kind of type */
};

/* A new array, with DRAWS cases in each group, that ends with a zeroed one. A group's cases depend
 * on nothing but SEED and its name. */
struct bench_case *bench_cases(uint32_t seed, int draws);

/* Read a NAME such as "bf16 4096x4096x4096 rc", "f32 8 of 64x64x64 rr" or
 * "f16 1x4096x4096 rc u4". False if it is none. */
bool bench_parse(const char *name, struct bench_case *bench);

/* The type of D: the inputs' own, or the usual wider one for 8-bit inputs. */
enum dtype bench_result_type(const struct bench_case *bench);

/* Such as "bf16 4096x4096x4096 rc". */
void bench_name(const struct bench_case *bench, char *name, size_t size);

#endif
