/* Conversions between numbers and elements, as the table of types says, for the host and the
 * device. Whole elements move as scalars; "bits" are those of one real number in an element. */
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

PORTABLE int exponent_bias(struct dtype_traits type)
{
    return (1 << (type.bits - type.fraction_bits - 2)) - 1;
}

/* Moving the fields into an f32's and scaling by the difference of the biases is exact, for
 * subnormals too. Past the largest code come NaNs, after infinity if they start a new exponent. */
PORTABLE float decode_float(struct dtype_traits type, uint32_t bits)
{
    if (exponent_bias(type) == 127)
        return f32_from_bits(bits << (32 - type.bits));
    const int shift = 23 - type.fraction_bits;
    const uint32_t sign_bit = 1U << (type.bits - 1);
    const uint32_t magnitude = (bits & (sign_bit - 1)) << shift;
    const uint32_t beyond = ((uint32_t)type.largest + 1) << shift;
    const float scale = f32_from_bits((uint32_t)(254 - exponent_bias(type)) << 23);
    const uint32_t finite = f32_bits(f32_from_bits(magnitude) * scale);
    const uint32_t special = beyond % (1U << 23) == 0 ? magnitude | 0x7f800000 : 0x7fc00000;
    const uint32_t sign = (bits & sign_bit) << (32 - type.bits);
    return f32_from_bits((magnitude >= beyond ? special : finite) | sign);
}

PORTABLE int32_t decode_integer(struct dtype_traits type, uint32_t bits)
{
    const int unused = 32 - type.bits;
    return type.encoding == ENCODING_SIGNED ? (int32_t)(bits << unused) >> unused
                                            : (int32_t)(bits << unused >> unused);
}

/* The value of BITS. Exact unless DTYPE is wide, and then rounded to nearest. */
PORTABLE float decode_f32(enum dtype dtype, uint64_t bits)
{
    const struct dtype_traits type = dtype_traits(dtype);
    switch (type.encoding) {
    case ENCODING_FLOAT:
        return type.bits == 64 ? (float)f64_from_bits(bits) : decode_float(type, (uint32_t)bits);
    case ENCODING_SIGNED:
    case ENCODING_UNSIGNED:
        return (float)decode_integer(type, (uint32_t)bits);
    case ENCODING_COMPLEX:
    case ENCODING_NONE:
        break;
    }
    return NAN;
}

/* The exact value of BITS. */
PORTABLE double decode_f64(enum dtype dtype, uint64_t bits)
{
    if (dtype_bits(dtype) == 64)
        return f64_from_bits(bits);
    return dtype == DTYPE_I32 ? (double)(int32_t)bits : decode_f32(dtype, bits);
}

PORTABLE double round_to_integer(double x, enum rounding rounding)
{
    if (rounding == ROUND_NEAREST)
        return rint(x);
    if (rounding == ROUND_ZERO)
        return trunc(x);
    return rounding == ROUND_UP ? ceil(x) : floor(x);
}

PORTABLE uint32_t encode_integer(enum dtype dtype, enum rounding rounding, double x)
{
    if (x != x)
        return 0;
    const struct dtype_traits type = dtype_traits(dtype);
    const double highest = (double)type.largest;
    const double lowest = type.encoding == ENCODING_SIGNED ? -highest - 1 : 0;
    const double whole = round_to_integer(x, rounding);
    const double held = whole < lowest ? lowest : (whole > highest ? highest : whole);
    return (uint32_t)(int32_t)held & UINT32_MAX >> (32 - type.bits);
}

/* For a type of at most 32 bits. */
PORTABLE uint32_t encode_float(enum dtype dtype, enum rounding rounding, double x)
{
    const struct dtype_traits type = dtype_traits(dtype);
    const int fraction_bits = type.fraction_bits;
    const uint32_t largest = (uint32_t)type.largest;
    const uint32_t sign_bit = 1U << (type.bits - 1);
    if (x != x)
        return sign_bit - 1;
    const bool negative = f64_bits(x) >> 63;
    const uint32_t sign = negative ? sign_bit : 0;
    const int lowest = 1 - exponent_bias(type);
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
    const bool infinite = !dtype_saturates(dtype) && (outward || own == 1024);
    return sign | (largest + infinite);
}

PORTABLE uint64_t encode_as(enum dtype dtype, enum rounding rounding, double x)
{
    switch (dtype_traits(dtype).encoding) {
    case ENCODING_FLOAT:
        if (dtype == DTYPE_F64)
            return f64_bits(x);
        return dtype == DTYPE_F32 && rounding == ROUND_NEAREST ? f32_bits((float)x)
                                                               : encode_float(dtype, rounding, x);
    case ENCODING_SIGNED:
    case ENCODING_UNSIGNED:
        return encode_integer(dtype, rounding, x);
    case ENCODING_COMPLEX:
    case ENCODING_NONE:
        break;
    }
    return 0;
}

/* The bits of X as a DTYPE, rounded once. NaN to an integer is 0. */
PORTABLE uint64_t encode_f64(enum dtype dtype, enum rounding rounding, double x)
{
    uint64_t bits = 0;
    WITH_CONSTANT_DTYPE(dtype, bits = encode_as(DTYPE, rounding, x))
    return bits;
}

/* Store BITS at DATA, which is host memory of any alignment, like each ARRAY below. */
static inline void element_write(enum dtype dtype, void *data, uint64_t bits)
{
    memcpy(data, &bits, (size_t)dtype_bytes(dtype));
}

static inline struct scalar element_get(enum dtype dtype, const void *array, int64_t index)
{
    const enum dtype part = dtype_part(dtype);
    double parts[2] = {0, 0};
    for (int i = 0; i < dtype_parts(dtype); i++) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)array + array_bytes(dtype, index) + array_bytes(part, i),
               (size_t)dtype_bytes(part));
        parts[i] = decode_f64(part, bits);
    }
    const struct scalar value = {parts[0], parts[1]};
    return value;
}

/* A real DTYPE drops VALUE's imaginary part. */
static inline void element_set(enum dtype dtype, void *array, int64_t index, enum rounding rounding,
                               struct scalar value)
{
    const enum dtype part = dtype_part(dtype);
    char *data = (char *)array + array_bytes(dtype, index);
    element_write(part, data, encode_f64(part, rounding, value.re));
    if (dtype_is_complex(dtype))
        element_write(part, data + dtype_bytes(part), encode_f64(part, rounding, value.im));
}

#endif
