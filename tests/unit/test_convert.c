/* Conversions, against a search through each format's values as its definition gives them. */
#include "engine/model/convert.h"

#include <fenv.h>
#include <float.h>

#include "tests/lib/unit.h"

struct format {
    enum dtype dtype;
    int fraction_bits, bias;
    uint32_t sign, largest_code;
    double largest;
};

static const struct format formats[] = {
    {DTYPE_F16, 10, 15, 0x8000, 0x7bff, 65504},
    {DTYPE_BF16, 7, 127, 0x8000, 0x7f7f, 0x1.fep127},
    {DTYPE_E4M3, 3, 7, 0x80, 0x7e, 448},
    {DTYPE_E5M2, 2, 15, 0x80, 0x7b, 57344},
};

/* The value of a positive CODE, as if no code were special. */
static double defined_value(const struct format *format, uint32_t code)
{
    const uint32_t one = 1U << format->fraction_bits;
    const int exponent = (int)(code / one);
    const double significand = (double)(code % one) / one + (exponent > 0);
    return ldexp(significand, (exponent > 0 ? exponent : 1) - format->bias);
}

static uint32_t searched_code(const struct format *format, enum rounding rounding, double x)
{
    const uint32_t sign = signbit(x) ? format->sign : 0;
    const uint32_t top = format->largest_code + (format->sign > 0x80);
    if (isinf(x))
        return sign | top;
    uint32_t below = 0;
    for (uint32_t bit = format->sign / 2; bit; bit /= 2) {
        if (below + bit <= format->largest_code && defined_value(format, below + bit) <= fabs(x))
            below += bit;
    }
    const double low = defined_value(format, below);
    const double middle = (low + defined_value(format, below + 1)) / 2;
    const bool outward = rounding == ROUND_NEAREST
                             ? fabs(x) > middle || (fabs(x) == middle && below % 2)
                             : fabs(x) > low && rounding == (sign ? ROUND_DOWN : ROUND_UP);
    return sign | (outward && below < top ? below + 1 : below);
}

static void every_float_code_decodes(void **state)
{
    (void)state;
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        assert_true(defined_value(format, format->largest_code) == format->largest);
        for (uint32_t code = 0; code < format->sign; code++) {
            const double positive = decode_f64(format->dtype, code);
            const double negative = decode_f64(format->dtype, code | format->sign);
            const bool infinite = code == format->largest_code + 1 && format->dtype != DTYPE_E4M3;
            if (code > format->largest_code && !infinite) {
                assert_true(isnan(positive) && isnan(negative));
                continue;
            }
            const double want = infinite ? INFINITY : defined_value(format, code);
            assert_int_equal(f64_bits(positive), f64_bits(want));
            assert_int_equal(f64_bits(negative), f64_bits(-want));
        }
    }
}

/* Check X, its neighbours in f64 and their negatives, in every rounding. */
static void check_around(const struct format *format, double x)
{
    const double near[] = {nextafter(x, 0), x, nextafter(x, INFINITY)};
    for (size_t i = 0; i < 2 * COUNT_OF(near); i++) {
        const double y = i % 2 ? -near[i / 2] : near[i / 2];
        for (enum rounding rounding = 0; rounding < ROUND_COUNT; rounding++) {
            if (encode_f64(format->dtype, rounding, y) != searched_code(format, rounding, y))
                fail_msg("%a to %s, rounding %d", y, dtype_name(format->dtype), rounding);
        }
    }
}

static void every_value_and_midpoint_encodes(void **state)
{
    (void)state;
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        for (uint32_t code = 0; code <= format->largest_code + 1; code++) {
            const double value = defined_value(format, code);
            check_around(format, value);
            check_around(format, (value + defined_value(format, code + 1)) / 2);
        }
        for (int exponent = DBL_MIN_EXP - DBL_MANT_DIG; exponent <= DBL_MAX_EXP; exponent++)
            check_around(format, ldexp(1, exponent));
    }
}

static uint32_t processors_f32(enum rounding rounding, double x)
{
    static const int modes[ROUND_COUNT] = {FE_TONEAREST, FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD};
    /* Volatile keeps the conversion between the two calls. */
    const volatile double wide = x;
    fesetround(modes[rounding]);
    const volatile float narrow = (float)wide;
    fesetround(FE_TONEAREST);
    return f32_bits(narrow);
}

static void f32_rounds_as_the_processor_does(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 200000; i++) {
        /* From 1 to 32 significant bits, so that exact values and ties are common. */
        const int32_t significand = (int32_t)next_random(&seed) / (1 << i % 31);
        const double x = ldexp(significand, (int)(next_random(&seed) % 330) - 190);
        for (enum rounding rounding = 0; rounding < ROUND_COUNT; rounding++)
            assert_int_equal(encode_f64(DTYPE_F32, rounding, x), processors_f32(rounding, x));
    }
    for (enum rounding rounding = 0; rounding < ROUND_COUNT; rounding++)
        assert_int_equal(encode_f64(DTYPE_F32, rounding, -INFINITY), 0xff800000);
}

static void check_integers(enum dtype dtype, int64_t lowest, int64_t highest, int64_t around)
{
    for (int64_t whole = around - 300; whole <= around + 300; whole++) {
        for (int quarters = 0; quarters < 4; quarters++) {
            const bool up[ROUND_COUNT] = {
                [ROUND_NEAREST] = quarters > 2 || (quarters == 2 && whole % 2),
                [ROUND_ZERO] = quarters && whole < 0,
                [ROUND_UP] = quarters,
            };
            for (enum rounding rounding = 0; rounding < ROUND_COUNT; rounding++) {
                const uint64_t bits = encode_f64(dtype, rounding, (double)whole + quarters / 4.0);
                assert_int_equal(bits >> 8 * dtype_bytes(dtype), 0);
                assert_int_equal((int64_t)decode_f64(dtype, bits),
                                 max_i64(lowest, min_i64(whole + up[rounding], highest)));
            }
        }
    }
    assert_true(decode_f64(dtype, encode_f64(dtype, ROUND_ZERO, INFINITY)) == (double)highest);
    assert_true(decode_f64(dtype, encode_f64(dtype, ROUND_ZERO, -INFINITY)) == (double)lowest);
}

static void integers_round_and_saturate(void **state)
{
    (void)state;
    check_integers(DTYPE_I8, -128, 127, 0);
    check_integers(DTYPE_U8, 0, 255, 0);
    for (int side = -1; side <= 1; side++)
        check_integers(DTYPE_I32, INT32_MIN, INT32_MAX, side * (int64_t)INT32_MAX);
}

static void nan_stays_nan_or_becomes_zero(void **state)
{
    (void)state;
    for (enum dtype dtype = DTYPE_F64; dtype < DTYPE_C64; dtype++) {
        for (enum rounding rounding = 0; rounding < ROUND_COUNT; rounding++) {
            const double x = decode_f64(dtype, encode_f64(dtype, rounding, -NAN));
            assert_true(dtype_is_integer(dtype) ? x == 0 : isnan(x));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_float_code_decodes),
        cmocka_unit_test(every_value_and_midpoint_encodes),
        cmocka_unit_test(f32_rounds_as_the_processor_does),
        cmocka_unit_test(integers_round_and_saturate),
        cmocka_unit_test(nan_stays_nan_or_becomes_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
