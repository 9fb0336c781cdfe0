#include "engine/cpu/philox.h"

#include "engine/compute/random.h"

void philox_words(uint64_t seed, uint64_t call, uint32_t words[4])
{
    uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    uint32_t x[4] = {(uint32_t)call, (uint32_t)(call >> 32), 0, 0};
#pragma GCC unroll 10
    for (int round = 0; round < 10; round++) {
        const uint64_t first = (uint64_t)0xd2511f53 * x[0];
        const uint64_t second = (uint64_t)0xcd9e8d57 * x[2];
        x[0] = (uint32_t)(second >> 32) ^ x[1] ^ key[0];
        x[1] = (uint32_t)second;
        x[2] = (uint32_t)(first >> 32) ^ x[3] ^ key[1];
        x[3] = (uint32_t)first;
        key[0] += 0x9e3779b9;
        key[1] += 0xbb67ae85;
    }
    memcpy(words, x, sizeof x);
}

/* The products in these two are exact, so a device that fuses them gets the same bits. */
static float uniform_f32(uint32_t word)
{
    return (float)word * 0x1p-32F + 0x1p-33F;
}

static double uniform_f64(uint32_t low, uint32_t high)
{
    return (double)(low ^ (uint64_t)high << 21) * 0x1p-53 + 0x1p-54;
}

/* Gaussian pairs come from uniform pairs by the Box-Muller transform. */
static void draw_f32(enum distribution distribution, const uint32_t words[4], double draws[4])
{
    for (int i = 0; i < 4; i += 2) {
        float first = uniform_f32(words[i]);
        float second = uniform_f32(words[i + 1]);
        if (distribution == DIST_GAUSSIAN) {
            const float radius = sqrtf(-2 * logf(first));
            const float angle = second * (float)(2 * M_PI);
            first = radius * sinf(angle);
            second = radius * cosf(angle);
        }
        draws[i] = first;
        draws[i + 1] = second;
    }
}

static void draw_f64(enum distribution distribution, const uint32_t words[4], double draws[2])
{
    draws[0] = uniform_f64(words[0], words[1]);
    draws[1] = uniform_f64(words[2], words[3]);
    if (distribution == DIST_GAUSSIAN) {
        const double radius = sqrt(-2 * log(draws[0]));
        const double angle = draws[1] * (2 * M_PI);
        draws[0] = radius * sin(angle);
        draws[1] = radius * cos(angle);
    }
}

void philox_fill(const struct random_spec *spec, enum dtype dtype, int64_t begin, int64_t end,
                 char *data)
{
    begin *= dtype_parts(dtype);
    end *= dtype_parts(dtype);
    dtype = dtype_part(dtype);
    const int per_call = random_draws_per_call(dtype);
    int64_t index = begin;
    for (int64_t call = begin / per_call; index < end; call++) {
        uint32_t words[4];
        double draws[4] = {0};
        philox_words(spec->seed, (uint64_t)call, words);
        if (dtype == DTYPE_F64)
            draw_f64(spec->distribution, words, draws);
        else
            draw_f32(spec->distribution, words, draws);
        for (int64_t i = index - call * per_call; i < per_call && index < end; i++, index++)
            element_write(dtype, data + index * dtype_bytes(dtype),
                          random_element(spec, dtype, draws[i]));
    }
}
