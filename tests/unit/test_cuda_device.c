/* What follows from the description of a card, which need not be present. */
#include "engine/cuda/plan/catalog.h"
#include "engine/cuda/plan/estimate.h"
#include "tests/lib/cards.h"
#include "tests/lib/describe.h"

static const struct {
    const char *name;
    enum card_model like;
} stand_ins[] = {{"sm_75", CARD_T4},       {"sm_80", CARD_A100},  {"sm_86", CARD_A40},
                 {"sm_89", CARD_RTX_4090}, {"sm_100", CARD_B200}, {"sm_120", CARD_RTX_5090}};

static void expect_near(double value, double expected, double tolerance)
{
    if (!(fabs(value / expected - 1) <= tolerance))
        fail_msg("%g is not near %g", value, expected);
}

static void peaks_are_the_published_ones(void **state)
{
    (void)state;
    static const struct {
        enum card_model model;
        enum rate_kind kind;
        double tflops;
    } published[] = {
        {CARD_T4, RATE_F32, 8.1},          {CARD_A100, RATE_F64_IEEE, 19.5},
        {CARD_A100, RATE_F32_IEEE, 19.5},  {CARD_A100, RATE_TF32, 156},
        {CARD_A100, RATE_HALF, 312},       {CARD_A100, RATE_INT8, 624},
        {CARD_A40, RATE_TF32, 74.8},       {CARD_A40, RATE_HALF, 149.7},
        {CARD_A40, RATE_INT8, 299.3},      {CARD_RTX_4090, RATE_F64_IEEE, 1.29},
        {CARD_RTX_4090, RATE_F32, 82.6},   {CARD_RTX_4090, RATE_TF32, 82.6},
        {CARD_RTX_4090, RATE_HALF, 165.2}, {CARD_RTX_4090, RATE_FP8, 330.3},
        {CARD_RTX_4090, RATE_INT8, 660.6}, {CARD_H100, RATE_F64_IEEE, 67},
        {CARD_RTX_5090, RATE_HALF, 209.5},
    };
    for (size_t i = 0; i < COUNT_OF(published); i++) {
        const struct device card = card_of(published[i].model);
        expect_near((double)peak_flops_per_s(&card, published[i].kind), published[i].tflops * 1e12,
                    0.01);
    }
}

static void a_type_gets_the_best_arithmetic_that_holds_it(void **state)
{
    (void)state;
    const struct device t4 = card_of(CARD_T4), a40 = card_of(CARD_A40);
    assert_int_equal(peak_flops_per_s(&t4, RATE_F64), peak_flops_per_s(&t4, RATE_F64_IEEE));
    for (enum rate_kind kind = RATE_F32; kind < RATE_COUNT; kind++)
        assert_int_equal(peak_flops_per_s(&t4, kind), peak_flops_per_s(&t4, RATE_F32_IEEE));
    assert_int_equal(peak_flops_per_s(&a40, RATE_FP8), peak_flops_per_s(&a40, RATE_HALF));
    assert_int_equal(peak_flops_per_s(&a40, RATE_F64), peak_flops_per_s(&a40, RATE_INT8) / 20);
}

static bool runs(const struct device *device, enum family family, enum arithmetic arithmetic)
{
    for (int i = 0; i < TILE_KERNEL_COUNT; i++) {
        const struct tile_kernel *kernel = &tile_kernels[i];
        if (kernel->family == family && kernel->arithmetics >> arithmetic & 1 &&
            kernel_runs_on(kernel, device))
            return true;
    }
    return false;
}

static void code_for_ampere_has_no_fp8(void **state)
{
    (void)state;
    struct device ada = card_of(CARD_RTX_4090), hopper = card_of(CARD_H100);
    assert_true(runs(&ada, FAMILY_MMA, ARITHMETIC_FP8));
    ada.code_capability = hopper.code_capability = 80;
    device_set_rates(&ada, 64, true);
    device_set_rates(&hopper, 2, false);
    assert_false(runs(&ada, FAMILY_MMA, ARITHMETIC_FP8) || ada.rates.fp8);
    assert_true(runs(&ada, FAMILY_MMA, ARITHMETIC_HALF));
    assert_false(runs(&hopper, FAMILY_MMA, ARITHMETIC_FP8));
    assert_true(runs(&hopper, FAMILY_HOPPER, ARITHMETIC_FP8) && hopper.rates.fp8);
}

static void f64_decides_by_its_rate_even_on_an_unknown_card(void **state)
{
    (void)state;
    struct device later = card_of(CARD_B200);
    later.capability = 150;
    device_set_rates(&later, 2, false);
    assert_true(runs(&later, FAMILY_MMA, ARITHMETIC_F64));
    device_set_rates(&later, 64, false);
    assert_false(runs(&later, FAMILY_MMA, ARITHMETIC_F64));
    assert_memory_equal(&later.rates, (&(struct rates){128, 2, 512, 256, 1024, 1024}),
                        sizeof later.rates);
}

static struct device hopper_as(const char *name)
{
    struct device device = card_of(CARD_H100);
    struct error error;
    assert_int_equal(device_hold_to(&device, name, &error), STATUS_OK);
    return device;
}

static void a_held_hopper_has_the_other_cards_kernels(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(stand_ins); i++) {
        const struct device held = hopper_as(stand_ins[i].name), real = card_of(stand_ins[i].like);
        assert_int_equal(held.shared_bytes, real.shared_bytes);
        assert_int_equal(held.code_capability >= 90, real.capability >= 90);
        assert_int_equal(held.rates.f64, real.rates.f64);
        assert_int_equal(held.rates.int8, real.rates.int8);
        for (int j = 0; j < TILE_KERNEL_COUNT; j++) {
            const struct tile_kernel *kernel = &tile_kernels[j];
            assert_int_equal(kernel_runs_on(kernel, &held), kernel_runs_on(kernel, &real));
            assert_true(!kernel_runs_on(kernel, &held) || kernel_residents(kernel, &held) > 0);
        }
    }
}

static void expect_refusal(enum card_model model, const char *name, const char *words)
{
    const struct device before = card_of(model);
    struct device device = before;
    struct error error;
    assert_int_not_equal(device_hold_to(&device, name, &error), STATUS_OK);
    assert_non_null(strstr(error.message, words));
    assert_memory_equal(&device, &before, sizeof device);
}

static void a_card_stands_in_only_for_what_it_can(void **state)
{
    (void)state;
    expect_refusal(CARD_H100, "sm_8", "'sm_8' is not sm_75");
    expect_refusal(CARD_B200, "sm_90", "'sm_90' is not");
    expect_refusal(CARD_A100, "sm_89", "cannot stand in for sm_89");
    expect_refusal(CARD_RTX_4090, "sm_80", "99 KiB of shared memory");
    expect_refusal(CARD_RTX_4090, "sm_120", "an sm_89 card");
}

static void padding_leaves_room_for_as_many_blocks_as_the_other_card(void **state)
{
    (void)state;
    const int most_blocks = 32, hopper_bytes = 228 * 1024;
    for (size_t i = 0; i < COUNT_OF(stand_ins); i++) {
        const struct device held = hopper_as(stand_ins[i].name);
        const int reserved = device_reserved_bytes(&held);
        for (int bytes = 128; bytes <= held.shared_bytes; bytes += 128) {
            const int fixed = bytes % 3 ? 0 : (int)min_i64(bytes, 32 << 10);
            const int padded = fixed + device_padded_bytes(&held, fixed, bytes - fixed);
            assert_in_range(padded, bytes, hopper_bytes - 1024);
            assert_int_equal(
                min_i64(hopper_bytes / (padded + 1024), most_blocks),
                min_i64((held.shared_bytes + reserved) / (bytes + reserved), most_blocks));
        }
        assert_int_equal(device_padded_bytes(&held, 0, 0), 0);
        assert_int_equal(device_padded_bytes(&held, 1, held.shared_bytes), -1);
    }
}

/* Of the arithmetic alone, at 8192^3. */
static double estimated_tflops(enum card_model model, enum dtype dtype, enum precision precision)
{
    const struct device card = card_of(model);
    struct step step = {.operation = gemm_of(VIEW(dtype, 8192, 8192), VIEW(dtype, 8192, 8192))};
    step.operation.parameters.gemm.precision = precision;
    step.shape = shape_of(step.operation);
    step.operation.tensors[ROLE_A].source = step.operation.tensors[ROLE_B].source = SOURCE_RANDOM;
    return 0x1p40 / (estimate_product(&card, &step) - estimate_copy(&card, &step)) / 1e3;
}

static void estimates_follow_the_card(void **state)
{
    (void)state;
    expect_near(estimated_tflops(CARD_H100, DTYPE_I8, PRECISION_FULL), 1400, 0.05);
    expect_near(estimated_tflops(CARD_H100, DTYPE_E4M3, PRECISION_FULL), 1400, 0.05);
    expect_near(estimated_tflops(CARD_H100, DTYPE_BF16, PRECISION_FULL), 700, 0.05);
    expect_near(estimated_tflops(CARD_H100, DTYPE_F32, PRECISION_TF32), 350, 0.05);
    expect_near(estimated_tflops(CARD_H100, DTYPE_F32, PRECISION_FULL), 120, 0.05);
    expect_near(estimated_tflops(CARD_H100, DTYPE_F32, PRECISION_IEEE), 50, 0.15);
    expect_near(estimated_tflops(CARD_H100, DTYPE_F64, PRECISION_FULL), 50, 0.15);
    expect_near(estimated_tflops(CARD_RTX_4090, DTYPE_F64, PRECISION_FULL), 1, 0.2);

    const struct device h100 = card_of(CARD_H100), t4 = card_of(CARD_T4);
    const struct step fill = {
        .operation.tensors[ROLE_A] = {.view = F32(250000000), .source = SOURCE_FILL}};
    expect_near(1e9 / estimate_copy(&h100, &fill), 2500, 0.05);
    expect_near(1e9 / estimate_copy(&t4, &fill), 240, 0.05);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(peaks_are_the_published_ones),
        cmocka_unit_test(a_type_gets_the_best_arithmetic_that_holds_it),
        cmocka_unit_test(code_for_ampere_has_no_fp8),
        cmocka_unit_test(f64_decides_by_its_rate_even_on_an_unknown_card),
        cmocka_unit_test(a_held_hopper_has_the_other_cards_kernels),
        cmocka_unit_test(a_card_stands_in_only_for_what_it_can),
        cmocka_unit_test(padding_leaves_room_for_as_many_blocks_as_the_other_card),
        cmocka_unit_test(estimates_follow_the_card),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
