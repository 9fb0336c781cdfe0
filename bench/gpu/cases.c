#include "bench/gpu/cases.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/base/arith.h"

#define CUBE(side) .m = (side), .n = (side), .k = (side)
#define SWEEP_SHAPES 100

static const int64_t large_shapes[][3] = {
    {2048, 2048, 2048},  {4096, 4096, 4096},  {8192, 8192, 8192},
    {4096, 14336, 4096}, {4096, 4096, 14336},
};

/* Unless they say otherwise, A is row-major and B column-major, as in a linear layer. */
static const struct bench_case listed[] = {
    {"odd", DTYPE_BF16, .m = 4095, .n = 4097, .k = 4099},
    {"odd", DTYPE_BF16, .m = 2048, .n = 50257, .k = 768},
    {"odd", DTYPE_BF16, CUBE(3001)},
    {"f32-full", DTYPE_F32, CUBE(4096)},
    {"f32-full", DTYPE_F32, CUBE(8192)},
    {"small", DTYPE_BF16, CUBE(512)},
    {"small", DTYPE_BF16, CUBE(1024)},
    {"small", DTYPE_BF16, .m = 256, .n = 256, .k = 65536},
    {"small", DTYPE_BF16, CUBE(128), .batch = 256},
    {"narrow", DTYPE_F32, CUBE(4096), .precision = PRECISION_TF32},
    {"narrow", DTYPE_F32, CUBE(8192), .precision = PRECISION_TF32},
    {"narrow", DTYPE_I8, CUBE(4096)},
    {"narrow", DTYPE_I8, CUBE(8192)},
    {"narrow", DTYPE_E4M3, CUBE(4096)},
    {"narrow", DTYPE_E4M3, CUBE(8192)},
    {"f64", DTYPE_F64, CUBE(4096)},
    {"f64", DTYPE_F64, CUBE(8192)},
    {"f32-ieee", DTYPE_F32, CUBE(4096), .precision = PRECISION_IEEE},
    {"fused", DTYPE_BF16, CUBE(4096), .activation = ACTIVATION_RELU},
    {"fused", DTYPE_BF16, CUBE(4096), .activation = ACTIVATION_GELU_TANH},
};

static const char *const all_orders[] = {"rc", "rr", "cc", "cr"};

static struct bench_case *add_large(struct bench_case *next)
{
    for (enum dtype dtype = DTYPE_BF16; dtype >= DTYPE_F16; dtype--) {
        for (size_t i = 0; i < COUNT_OF(large_shapes) * COUNT_OF(all_orders); i++) {
            const int64_t *shape = large_shapes[i / COUNT_OF(all_orders)];
            *next++ = (struct bench_case){"large",  dtype,
                                          shape[0], shape[1],
                                          shape[2], .orders = all_orders[i % COUNT_OF(all_orders)]};
        }
    }
    return next;
}

static struct bench_case *add_skinny(struct bench_case *next)
{
    const int64_t rows[] = {1, 16, 64, 128};
    const int64_t widths[] = {4096, 14336};
    for (size_t i = 0; i < COUNT_OF(widths) * COUNT_OF(rows); i++)
        *next++ = (struct bench_case){"skinny", DTYPE_BF16, .m = rows[i % COUNT_OF(rows)],
                                      .n = widths[i / COUNT_OF(rows)], .k = 4096};
    return next;
}

/* Sides are uniform from 64 to 8192, from a generator that POSIX fixes bit for bit. */
static struct bench_case *add_sweep(struct bench_case *next)
{
    unsigned short seed[3] = {1, 2, 3};
    for (int i = 0; i < SWEEP_SHAPES; i++) {
        const int64_t unit = i < SWEEP_SHAPES / 2 ? 64 : 1;
        int64_t sides[3];
        for (int axis = 0; axis < 3; axis++)
            sides[axis] = 64 + unit * (nrand48(seed) % ((8192 - 64) / unit + 1));
        *next++ = (struct bench_case){unit == 1 ? "sweep-any" : "sweep-64", DTYPE_BF16,
                                      .m = sides[0], .n = sides[1], .k = sides[2]};
    }
    return next;
}

int bench_cases(struct bench_case cases[MOST_CASES])
{
    struct bench_case *next = add_large(cases);
    for (size_t i = 0; i < COUNT_OF(listed); i++)
        *next++ = listed[i];
    next = add_sweep(add_skinny(next));
    for (struct bench_case *bench = cases; bench < next; bench++) {
        bench->orders = bench->orders ? bench->orders : "rc";
        bench->batch = max_i64(bench->batch, 1);
    }
    return (int)(next - cases);
}

enum dtype bench_result_type(const struct bench_case *bench)
{
    if (bench->dtype == DTYPE_I8)
        return DTYPE_I32;
    return dtype_saturates(bench->dtype) ? DTYPE_BF16 : bench->dtype;
}

void bench_name(const struct bench_case *bench, char *name, size_t size)
{
    char batch[32] = "";
    if (bench->batch > 1)
        snprintf(batch, sizeof batch, "%ld of ", bench->batch);
    const char *epilogue = bench->activation == ACTIVATION_RELU ? " relu" : " gelu_tanh";
    snprintf(name, size, "%s %s%ldx%ldx%ld %s%s",
             bench->precision == PRECISION_TF32 ? "tf32" : dtype_name(bench->dtype), batch,
             bench->m, bench->n, bench->k, bench->orders, bench->activation ? epilogue : "");
}
