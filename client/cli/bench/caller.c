#include "client/cli/bench/caller.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/files/number.h"
#include "engine/base/arith.h"
#include "engine/model/convert.h"

#define B_SEED 0
#define SAMPLES 64

static enum dtype result_dtype(enum dtype dtype)
{
    if (dtype_is_integer(dtype))
        return DTYPE_I32;
    return dtype_saturates(dtype) ? DTYPE_F32 : dtype;
}

int64_t caller_total_bytes(const struct bench_options *options)
{
    const int64_t input_bytes = dtype_bytes(options->dtype);
    const int64_t own_bytes = options->m * options->k * input_bytes +
                              options->m * options->n * dtype_bytes(result_dtype(options->dtype));
    const int64_t b_bytes = options->k * options->n * input_bytes;
    return saturating_add(saturating_mul(own_bytes, options->concurrency),
                          saturating_mul(b_bytes, options->resident ? 1 : options->concurrency));
}

/* 32 bits that look random. */
static uint64_t scramble(uint64_t seed, int64_t index)
{
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t x = ((uint64_t)index + (seed << 48)) * golden;
    x = (x ^ x >> 32) * golden;
    return (x ^ x >> 29) * golden >> 32;
}

/* -1, 0 or 1; without a sign, 0 or 1. INDEX counts both parts of a complex type. */
static int element(enum dtype dtype, uint64_t seed, int64_t index)
{
    const int value = (int)(scramble(seed, index) % 3) - 1;
    return dtype == DTYPE_U8 ? abs(value) : value;
}

static void fill(void *data, enum dtype dtype, uint64_t seed, int64_t count)
{
    const size_t bytes = (size_t)dtype_bytes(dtype_part(dtype));
    uint64_t bits[3];
    for (int value = -1; value <= 1; value++)
        bits[value + 1] = encode_f64(dtype_part(dtype), ROUND_NEAREST, value);
    for (int64_t i = 0; i < count * dtype_parts(dtype); i++)
        memcpy((char *)data + (size_t)i * bytes, &bits[element(dtype, seed, i) + 1], bytes);
}

/* Whether CODE, from the caller's client, is success. */
static bool succeeded(struct caller *caller, int code)
{
    if (code)
        error_set(&caller->error, (enum status)code, NULL, "%s",
                  gemmd_error_message(caller->client));
    return !code;
}

static bool allocate(struct caller *caller, enum dtype dtype, int64_t count, void **data)
{
    const size_t bytes = (size_t)(count * dtype_bytes(dtype));
    if (caller->options->inline_bytes) {
        *data = calloc(1, bytes);
        if (!*data)
            error_set(&caller->error, STATUS_NO_MEMORY, NULL, "no memory for %zu bytes", bytes);
        return *data != NULL;
    }
    if (!succeeded(caller, gemmd_buffer_alloc(caller->client, bytes, data)))
        return false;
    caller->shared = caller->shared && gemmd_buffer_share(caller->client, *data) == GEMMD_OK;
    return true;
}

static bool make_b(struct caller *caller)
{
    const struct bench_options *options = caller->options;
    if (!allocate(caller, options->dtype, options->k * options->n, &caller->b))
        return false;
    fill(caller->b, options->dtype, B_SEED, options->k * options->n);
    const struct gemmd_tensor b = gemmd_matrix(options->dtype, options->k, options->n, caller->b);
    struct gemmd_output resident = gemmd_output_resident(caller->b_name);
    return !caller->b_name || (succeeded(caller, gemmd_lease(caller->client, &resident.lease)) &&
                               succeeded(caller, gemmd_get(caller->client, &b, &resident)));
}

bool caller_init(struct caller *caller, const struct bench_options *options, int64_t index,
                 const char *b_name)
{
    caller->options = options;
    caller->seed = B_SEED + 1 + (uint64_t)index;
    caller->b_name = b_name;
    caller->shared = !options->inline_bytes;
    if (!succeeded(caller, gemmd_connect(options->url, NULL, &caller->client)) ||
        !allocate(caller, options->dtype, options->m * options->k, &caller->a) ||
        !allocate(caller, result_dtype(options->dtype), options->m * options->n, &caller->d))
        return false;
    fill(caller->a, options->dtype, caller->seed, options->m * options->k);
    return (b_name && index > 0) || make_b(caller);
}

void caller_fini(struct caller *caller)
{
    if (caller->b_name && caller->b)
        (void)gemmd_free(caller->client, caller->b_name);
    if (caller->client && caller->options->inline_bytes) {
        free(caller->a);
        free(caller->b);
        free(caller->d);
    }
    gemmd_close(caller->client);
}

bool caller_multiply(struct caller *caller, struct gemmd_value **reply)
{
    const struct bench_options *options = caller->options;
    const struct gemmd_tensor a = gemmd_matrix(options->dtype, options->m, options->k, caller->a);
    const struct gemmd_tensor b =
        caller->b_name ? gemmd_resident(caller->b_name)
                       : gemmd_matrix(options->dtype, options->k, options->n, caller->b);
    const struct gemmd_output d =
        gemmd_output_matrix(result_dtype(options->dtype), options->m, options->n, caller->d);
    return succeeded(caller, gemmd_gemm(caller->client, &a, &b, &d, NULL, reply));
}

static struct scalar value_at(enum dtype dtype, uint64_t seed, int64_t index)
{
    index *= dtype_parts(dtype);
    return (struct scalar){element(dtype, seed, index),
                           dtype_is_complex(dtype) ? element(dtype, seed, index + 1) : 0};
}

/* What D should hold at ROW and COLUMN. */
static struct scalar expected_value(const struct caller *caller, int64_t row, int64_t column)
{
    const struct bench_options *options = caller->options;
    struct scalar sum = {0, 0}, stored;
    for (int64_t i = 0; i < options->k; i++) {
        const struct scalar a = value_at(options->dtype, caller->seed, row * options->k + i);
        const struct scalar b = value_at(options->dtype, B_SEED, i * options->n + column);
        sum.re += a.re * b.re - a.im * b.im;
        sum.im += a.re * b.im + a.im * b.re;
    }
    element_set(result_dtype(options->dtype), &stored, 0, ROUND_NEAREST, sum);
    return element_get(result_dtype(options->dtype), &stored, 0);
}

bool caller_verify(struct caller *caller)
{
    const struct bench_options *options = caller->options;
    const enum dtype dtype = result_dtype(options->dtype);
    const size_t bytes = (size_t)dtype_bytes(dtype);
    const int64_t count = options->m * options->n;
    const int64_t samples = min_i64(count, SAMPLES);
    for (int64_t i = 0; i < samples; i++) {
        /* One from each of as many stretches, and in the last one the last element. */
        const int64_t begin = i * count / samples;
        const int64_t length = (i + 1) * count / samples - begin;
        const int64_t index =
            i == samples - 1 ? count - 1 : begin + (int64_t)scramble(caller->seed, i) % length;
        char *place = (char *)caller->d + (size_t)index * bytes;
        const struct scalar found = element_get(dtype, place, 0);
        const struct scalar expected =
            expected_value(caller, index / options->n, index % options->n);
        if (found.re != expected.re || found.im != expected.im) {
            char texts[2][NUMBER_TEXT_BYTES];
            number_format(texts[0], dtype, found);
            number_format(texts[1], dtype, expected);
            error_set(&caller->error, STATUS_INTERNAL, NULL,
                      "wrong result: D[%" PRId64 "][%" PRId64 "] is %s, not %s", index / options->n,
                      index % options->n, texts[0], texts[1]);
            return false;
        }
        memset(place, 0x7f, bytes);
    }
    return true;
}
