/* Conversions between numbers and the bits of each element type, for the host and the device. */
#ifndef ENGINE_MODEL_CONVERT_H
#define ENGINE_MODEL_CONVERT_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "engine/model/dtype.h"

enum rounding {
    ROUND_NEAREST, /* ties to even */
    ROUND_ZERO,
    ROUND_UP,
    ROUND_DOWN,
    ROUND_COUNT
};

PORTABLE float f32_from_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

PORTABLE uint32_t f32_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

PORTABLE double f64_from_bits(uint64_t bits)
{
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

PORTABLE uint64_t f64_bits(double x)
{
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

/* Moving the fields into an f32's and scaling by the difference of the biases is exact, for
 * subnormals too. */
PORTABLE float f16_value(uint32_t bits)
{
    const uint32_t magnitude = (bits & 0x7fff) << 13;
    const uint32_t finite = f32_bits(f32_from_bits(magnitude) * 0x1p112F);
    const uint32_t wide = magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : finite;
    return f32_from_bits(wide | (bits & 0x8000) << 16);
}

PORTABLE float e4m3_value(uint32_t bits)
{
    const uint32_t magnitude = bits & 0x7f;
    const uint32_t finite = f32_bits(f32_from_bits(magnitude << 20) * 0x1p120F);
    return f32_from_bits((magnitude == 0x7f ? 0x7fc00000 : finite) | (bits & 0x80) << 24);
}

/* The value of an element. Exact for all types but f64 and i32, which round to nearest. */
PORTABLE float decode_f32(enum dtype dtype, uint64_t bits)
{
    const uint32_t low = (uint32_t)bits;
    switch (dtype) {
    case DTYPE_F64:
        return (float)f64_from_bits(bits);
    case DTYPE_F16:
        return f16_value(low);
    case DTYPE_BF16:
        return f32_from_bits(low << 16);
    case DTYPE_E4M3:
        return e4m3_value(low);
    case DTYPE_E5M2:
        return f16_value(low << 8);
    case DTYPE_I8:
        return (float)(int8_t)low;
    case DTYPE_U8:
        return (float)(uint8_t)low;
    case DTYPE_I32:
        return (float)(int32_t)low;
    default:
        return f32_from_bits(low);
    }
}

/* The exact value of an element. */
PORTABLE double decode_f64(enum dtype dtype, uint64_t bits)
{
    if (dtype == DTYPE_F64)
        return f64_from_bits(bits);
    if (dtype == DTYPE_I32)
        return (double)(int32_t)(uint32_t)bits;
    return (double)decode_f32(dtype, bits);
}

PORTABLE double round_to_integer(double x, enum rounding rounding)
{
    if (rounding == ROUND_NEAREST)
        return rint(x);
    if (rounding == ROUND_ZERO)
        return trunc(x);
    return rounding == ROUND_UP ? ceil(x) : floor(x);
}

PORTABLE uint32_t encode_integer(double x, enum rounding rounding, double lowest, double highest)
{
    if (x != x)
        return 0;
    const double whole = round_to_integer(x, rounding);
    return (uint32_t)(int32_t)(whole < lowest ? lowest : (whole > highest ? highest : whole));
}

/* X as a float of WIDTH bits, of which FRACTION_BITS follow the exponent. LARGEST is the code of
 * the largest finite value. The 8-bit types saturate; in the others LARGEST + 1 is infinity. */
PORTABLE uint32_t encode_float(double x, enum rounding rounding, int width, int fraction_bits,
                               uint32_t largest)
{
    const uint32_t sign_bit = 1U << (width - 1);
    if (x != x)
        return sign_bit - 1;
    const bool negative = f64_bits(x) >> 63;
    const uint32_t sign = negative ? sign_bit : 0;
    const int lowest = 2 - (1 << (width - fraction_bits - 2));
    const int own = (int)(f64_bits(x) >> 52 & 0x7ff) - 1023;
    const int exponent = own < lowest ? lowest : own;
    if (exponent <= 2 - lowest) {
        /* The count of last places includes the implicit bit, so a carry lands in the exponent. */
        const double per_place = f64_from_bits((uint64_t)(1023 + fraction_bits - exponent) << 52);
        const uint32_t places = (uint32_t)fabs(round_to_integer(x * per_place, rounding));
        const uint32_t code = ((uint32_t)(exponent - lowest) << fraction_bits) + places;
        if (code <= largest)
            return sign | code;
    }
    const bool outward =
        rounding == ROUND_NEAREST || rounding == (negative ? ROUND_DOWN : ROUND_UP);
    const bool infinite = width > 8 && (outward || own == 1024);
    return sign | (largest + infinite);
}

/* The bits of X as a DTYPE, rounded once. Integers and fp8 saturate; NaN to an integer is 0. */
PORTABLE uint64_t encode_f64(enum dtype dtype, enum rounding rounding, double x)
{
    switch (dtype) {
    case DTYPE_F32:
        return rounding == ROUND_NEAREST ? f32_bits((float)x)
                                         : encode_float(x, rounding, 32, 23, 0x7f7fffff);
    case DTYPE_F16:
        return encode_float(x, rounding, 16, 10, 0x7bff);
    case DTYPE_BF16:
        return encode_float(x, rounding, 16, 7, 0x7f7f);
    case DTYPE_E4M3:
        return encode_float(x, rounding, 8, 3, 0x7e);
    case DTYPE_E5M2:
        return encode_float(x, rounding, 8, 2, 0x7b);
    case DTYPE_I8:
        return encode_integer(x, rounding, INT8_MIN, INT8_MAX) & 0xff;
    case DTYPE_U8:
        return encode_integer(x, rounding, 0, UINT8_MAX);
    case DTYPE_I32:
        return encode_integer(x, rounding, INT32_MIN, INT32_MAX);
    default:
        return f64_bits(x);
    }
}

/* The bits of the element at DATA, which is host memory of any alignment. */
static inline uint64_t element_read(enum dtype dtype, const void *data)
{
    uint64_t bits = 0;
    memcpy(&bits, data, (size_t)dtype_bytes(dtype));
    return bits;
}

static inline void element_write(enum dtype dtype, void *data, uint64_t bits)
{
    memcpy(data, &bits, (size_t)dtype_bytes(dtype));
}

#endif
