/* The arithmetic of OPERATION_COMBINE, for both back ends. It is in f64, and rounds once. */
#ifndef ENGINE_COMPUTE_COMBINE_H
#define ENGINE_COMPUTE_COMBINE_H

#include "engine/compute/product.h"

/* A tensor is aligned on the device, but need not be on the host. */
PORTABLE uint64_t combine_load(const char *data, int bytes)
{
#ifdef __CUDA_ARCH__
    if (bytes >= 4)
        return bytes == 8 ? *(const uint64_t *)data : *(const uint32_t *)data;
    return bytes == 2 ? *(const uint16_t *)data : *(const uint8_t *)data;
#else
    uint64_t bits = 0;
    memcpy(&bits, data, (size_t)bytes);
    return bits;
#endif
}

PORTABLE void combine_store(char *data, uint64_t bits)
{
#ifdef __CUDA_ARCH__
    *(uint64_t *)data = bits;
#else
    memcpy(data, &bits, sizeof bits);
#endif
}

/* A real or an imaginary W makes no NaN of an infinite part. */
PORTABLE struct scalar scalar_times(struct scalar x, struct scalar w)
{
    struct scalar y = {x.re * w.re, x.im * w.re};
    if (w.im != 0) {
        y.re = w.re == 0 ? -x.im * w.im : fma(-x.im, w.im, y.re);
        y.im = w.re == 0 ? x.re * w.im : fma(x.re, w.im, y.im);
    }
    return y;
}

/* The element of ROLE at the place AT. */
PORTABLE struct scalar combine_read(const struct product *product, int role,
                                    const int64_t at[MAX_RANK])
{
    const struct matrix *matrix = &product->matrices[role];
    const int64_t offset = matrix_offset(matrix, at[0], at[1], at[2], at[3]);
    struct scalar x = {0, 0};
    if (matrix->dtype == DTYPE_C128) {
        x.re = f64_from_bits(combine_load(matrix->data + offset * 16, 8));
        x.im = f64_from_bits(combine_load(matrix->data + offset * 16 + 8, 8));
    } else if (matrix->dtype == DTYPE_C64) {
        const uint64_t bits = combine_load(matrix->data + offset * 8, 8);
        x.re = f32_from_bits((uint32_t)bits);
        x.im = f32_from_bits((uint32_t)(bits >> 32));
    } else {
        WITH_CONSTANT_DTYPE(
            matrix->dtype,
            x.re = decode_f64(
                DTYPE, combine_load(matrix->data + array_bytes(DTYPE, offset), dtype_bytes(DTYPE))))
    }
    x.im = product->conjugated >> role & 1 ? -x.im : x.im;
    return x;
}

PORTABLE struct scalar combine_value(const struct product *product, const int64_t at[MAX_RANK])
{
    const struct matrix *matrices = product->matrices;
    const struct scalar alpha =
        matrices[ROLE_ALPHA].data ? combine_read(product, ROLE_ALPHA, at) : product->options.alpha;
    const struct scalar beta =
        matrices[ROLE_BETA].data ? combine_read(product, ROLE_BETA, at) : product->options.beta;
    const bool has_sum = matrices[ROLE_A].data && !scalar_is(alpha, 0);
    struct scalar x = {0, 0};
    if (has_sum)
        x = scalar_times(combine_read(product, ROLE_A, at), alpha);
    for (int role = has_sum ? ROLE_SCALE_A : ROLE_C; role <= ROLE_BIAS; role++) {
        if (!matrices[role].data || (role == ROLE_C && scalar_is(beta, 0)))
            continue;
        struct scalar term = combine_read(product, role, at);
        if (role < ROLE_C) {
            x = scalar_times(x, term);
            continue;
        }
        term = role == ROLE_C ? scalar_times(term, beta) : term;
        x.re += term.re;
        x.im += term.im;
    }
    if (product->options.uniform != 0)
        x.re += product->options.uniform;
    return x;
}

/* Compute and write D at the place AT. */
PORTABLE void combine_element(const struct product *product, const int64_t at[MAX_RANK])
{
    const struct matrix *d = &product->matrices[ROLE_D];
    const int64_t offset = matrix_offset(d, at[0], at[1], at[2], at[3]);
    const struct scalar x = combine_value(product, at);
    const enum rounding rounding = product->options.rounding;
    if (d->dtype == DTYPE_C128) {
        combine_store(d->data + offset * 16, f64_bits(x.re));
        combine_store(d->data + offset * 16 + 8, f64_bits(x.im));
    } else {
        combine_store(d->data + offset * 8, encode_as(DTYPE_F32, rounding, x.re) |
                                                encode_as(DTYPE_F32, rounding, x.im) << 32);
    }
}

#endif
