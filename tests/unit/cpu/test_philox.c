#include "engine/cpu/philox.h"

#include "engine/compute/random.h"
#include "tests/lib/unit.h"
#include "tests/unit/cpu/curand_stream.h"

#define COUNT 4001

static struct random_spec standard(uint64_t seed, enum distribution distribution)
{
    return (struct random_spec){seed, distribution, .max = 1, .stddev = 1, .int_scale = -1};
}

static void seed_zero_gives_the_known_values(void **state)
{
    (void)state;
    const uint32_t expected[4] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
    uint32_t words[4];
    philox_words(0, 0, words);
    assert_memory_equal(words, expected, sizeof words);

    const struct random_spec spec = standard(0, DIST_UNIFORM);
    float first;
    philox_fill(&spec, DTYPE_F32, 0, 1, (char *)&first);
    assert_true(first == 0.39904647F);
}

static void a_piece_is_that_part_of_the_whole(void **state)
{
    (void)state;
    const struct random_spec spec = standard(7, DIST_GAUSSIAN);
    for (enum dtype dtype = DTYPE_F64; dtype < DTYPE_COUNT; dtype++) {
        const int bytes = dtype_bytes(dtype);
        char whole[16 * sizeof(struct scalar)];
        philox_fill(&spec, dtype, 0, 16, whole);
        for (int begin = 0; begin < 9; begin++) {
            char expected[sizeof whole] = {0};
            char piece[sizeof whole] = {0};
            memcpy(&expected[begin * bytes], &whole[begin * bytes], (size_t)bytes * 5);
            philox_fill(&spec, dtype, begin, begin + 5, piece);
            assert_memory_equal(piece, expected, sizeof piece);
        }
    }
}

#ifdef HAVE_CUDA
static void compare_with_curand(struct random_spec spec, enum dtype dtype, double tolerance)
{
    static char stream[COUNT * sizeof(double)];
    const int per_call = random_draws_per_call(dtype);
    philox_fill(&spec, dtype, 0, COUNT, stream);
    for (int i = 0; i < COUNT; i++) {
        double draws[4];
        curand_draws(spec.seed, (uint64_t)(i / per_call), dtype, spec.distribution, draws);
        const double ours = element_get(dtype, stream, i).re;
        if (!(fabs(ours - draws[i % per_call]) <= tolerance))
            fail_msg("element %d is %.17g, but cuRAND has %.17g", i, ours, draws[i % per_call]);
    }
}

static void the_streams_are_those_of_curand(void **state)
{
    (void)state;
    const uint64_t seeds[] = {0, 1, 0x123456789abcdef0, UINT64_MAX};
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        compare_with_curand(standard(seeds[i], DIST_UNIFORM), DTYPE_F32, 0);
        compare_with_curand(standard(seeds[i], DIST_UNIFORM), DTYPE_F64, 0);
        compare_with_curand(standard(seeds[i], DIST_GAUSSIAN), DTYPE_F32, 4e-6);
        compare_with_curand(standard(seeds[i], DIST_GAUSSIAN), DTYPE_F64, 1e-14);
    }
}

static void calls_count_in_64_bits(void **state)
{
    (void)state;
    const uint64_t call = ((uint64_t)5 << 32) + 3;
    uint32_t words[4];
    double draws[4];
    philox_words(9, call, words);
    curand_draws(9, call, DTYPE_F32, DIST_UNIFORM, draws);
    for (int i = 0; i < 4; i++)
        assert_true(fabs(words[i] * 0x1p-32 - draws[i]) <= 0x1p-24);
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(seed_zero_gives_the_known_values),
        cmocka_unit_test(a_piece_is_that_part_of_the_whole),
#ifdef HAVE_CUDA
        cmocka_unit_test(the_streams_are_those_of_curand),
        cmocka_unit_test(calls_count_in_64_bits),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
