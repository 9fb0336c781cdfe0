/* Element types: the table, and what follows from it. For the host and the device. */
#ifndef ENGINE_MODEL_DTYPE_H
#define ENGINE_MODEL_DTYPE_H

#include <float.h>
#include <stdbool.h>
#include <stddef.h>

#include "engine/base/arith.h"

BEGIN_C_DECLS

/* Each row has the columns of struct dtype_traits, then those of struct dtype_names. The enum is
 * made from the rows, and gemmd.h publishes its values, so a new row goes last. */
// clang-format off
#define REAL_DTYPES(ROW, X) \
    ROW(X, F64,  FLOAT,    64, 52, 0x7fefffffffffffff, "f64", "float64", "double", "<f8", "F64") \
    ROW(X, F32,  FLOAT,    32, 23, 0x7f7fffff, "f32",  "float32",       "single", "<f4", "F32") \
    ROW(X, F16,  FLOAT,    16, 10, 0x7bff,     "f16",  "float16",       "half",   "<f2", "F16") \
    ROW(X, BF16, FLOAT,    16,  7, 0x7f7f,     "bf16", "bfloat16",      NULL,     NULL,  "BF16") \
    ROW(X, E4M3, FLOAT,     8,  3, 0x7e,       "e4m3", "float8_e4m3fn", NULL,     NULL,  "F8_E4M3") \
    ROW(X, E5M2, FLOAT,     8,  2, 0x7b,       "e5m2", "float8_e5m2",   NULL,     NULL,  "F8_E5M2") \
    ROW(X, I8,   SIGNED,    8,  0, 0x7f,       "i8",   "int8",          NULL,     "|i1", "I8") \
    ROW(X, U8,   UNSIGNED,  8,  0, 0xff,       "u8",   "uint8",         NULL,     "|u1", "U8") \
    ROW(X, I32,  SIGNED,   32,  0, 0x7fffffff, "i32",  "int32",         NULL,     "<i4", "I32")
/* Kernels see these only through complex.h and scaling.h. */
#define DTYPE_TABLE(ROW, X) \
    REAL_DTYPES(ROW, X) \
    ROW(X, C64,  COMPLEX,  64, 23, 0x7f7fffff, "c64",  "complex64",     NULL,     "<c8", "C64") \
    ROW(X, C128, COMPLEX, 128, 52, 0x7fefffffffffffff, "c128", "complex128", NULL, "<c16", NULL) \
    ROW(X, U4,   UNSIGNED,  4,  0, 0xf,        "u4",   "uint4",         NULL,     NULL,  NULL)
// clang-format on

#define DTYPE_ENUMERATOR(unused, id, ...) DTYPE_##id,
enum dtype {
    DTYPE_NONE, /* not given, or not known: it has no bits and no values */
    DTYPE_TABLE(DTYPE_ENUMERATOR, ) DTYPE_COUNT
};

enum encoding {
    ENCODING_NONE,
    ENCODING_FLOAT, /* a sign, an exponent with IEEE 754's bias, and a fraction */
    ENCODING_SIGNED,
    ENCODING_UNSIGNED,
    ENCODING_COMPLEX /* two floats, the real part first. Only BITS counts both */
};

struct dtype_traits {
    enum encoding encoding;
    int bits, fraction_bits;
    uint64_t largest; /* the code of the largest finite value */
};

struct dtype_names {
    const char *wire, *numpy, *alias;
    const char *npy, *safetensors; /* in those files; NULL where they lack the type */
};

/* A number of any type, and room for any element. IM is 0 for a real one. */
struct scalar {
    double re, im;
};

PORTABLE bool scalar_is(struct scalar scalar, double real)
{
    return scalar.re == real && scalar.im == 0;
}

/* Evaluate an expression in which DTYPE is the value of VARIABLE as a constant, so that each real
 * type gets code of its own. For DTYPE_NONE, which no kernel is given, the host does nothing. */
#define WITH_CONSTANT_DTYPE(variable, ...)                                                         \
    switch (variable) {                                                                            \
        REAL_DTYPES(DTYPE_CASE, (__VA_ARGS__))                                                     \
    default:                                                                                       \
        NEVER_ON_DEVICE();                                                                         \
    }
#define DTYPE_CASE(expression, id, ...)                                                            \
    case DTYPE_##id: {                                                                             \
        const enum dtype DTYPE = DTYPE_##id;                                                       \
        expression;                                                                                \
    } break;

#define DTYPE_TRAITS(unused, id, encoding, bits, fraction_bits, largest, ...)                      \
    {ENCODING_##encoding, bits, fraction_bits, largest},

/* For a constant DTYPE these are constants. */
PORTABLE struct dtype_traits dtype_traits(enum dtype dtype)
{
    static const struct dtype_traits rows[] = {{ENCODING_NONE, 0, 0, 0},
                                               DTYPE_TABLE(DTYPE_TRAITS, )};
    return rows[dtype];
}

PORTABLE int dtype_bits(enum dtype dtype)
{
#ifdef __CUDA_ARCH__ /* where a table is slow to read, and a switch slower still */
#define BYTES_DIGIT(unused, id, encoding, bits, ...) | UINT64_C(bits) / 8 << 4 * DTYPE_##id
    static_assert(DTYPE_COUNT <= 16, "each has a hexadecimal digit");
    return (int)((0 REAL_DTYPES(BYTES_DIGIT, )) >> 4 * dtype & 0xf) * 8;
#else
    return dtype_traits(dtype).bits;
#endif
}

/* The size of COUNT elements, which is also the offset of the element of that index. */
PORTABLE int64_t array_bytes(enum dtype dtype, int64_t count)
{
    const int bits = dtype_bits(dtype);
    return bits < 8 ? ceil_div(count * bits, 8) : count * (bits / 8);
}

/* How many elements BYTES hold. */
PORTABLE int64_t array_length(enum dtype dtype, int64_t bytes)
{
    return bytes * 8 / dtype_bits(dtype);
}

/* For code that gives each element an address of its own, which u4 lacks. */
PORTABLE int dtype_bytes(enum dtype dtype)
{
    return dtype_bits(dtype) / 8;
}

PORTABLE bool dtype_is_integer(enum dtype dtype)
{
    const enum encoding encoding = dtype_traits(dtype).encoding;
    return encoding == ENCODING_SIGNED || encoding == ENCODING_UNSIGNED;
}

PORTABLE bool dtype_is_complex(enum dtype dtype)
{
    return dtype == DTYPE_C64 || dtype == DTYPE_C128;
}

/* How many real numbers an element is, and their type. */
PORTABLE int dtype_parts(enum dtype dtype)
{
    return 1 + dtype_is_complex(dtype);
}

PORTABLE enum dtype dtype_part(enum dtype dtype)
{
    return dtype == DTYPE_C64 ? DTYPE_F32 : (dtype == DTYPE_C128 ? DTYPE_F64 : dtype);
}

/* Whether a number beyond DTYPE's range becomes its largest value, and never infinity. */
PORTABLE bool dtype_saturates(enum dtype dtype)
{
    return dtype_is_integer(dtype) || dtype_bits(dtype) <= 8;
}

/* Whether DTYPE has values that f32 lacks. */
PORTABLE bool dtype_is_wide(enum dtype dtype)
{
    const struct dtype_traits type = dtype_traits(dtype);
    return (dtype_is_integer(dtype) ? type.bits : type.fraction_bits + 1) > FLT_MANT_DIG;
}

/* The narrowest complex type that holds every DTYPE. */
PORTABLE enum dtype dtype_complex_of(enum dtype dtype)
{
    return dtype_is_wide(dtype) ? DTYPE_C128 : DTYPE_C64;
}

const struct dtype_names *dtype_names(enum dtype dtype);

/* The name on the wire, such as "bf16". */
const char *dtype_name(enum dtype dtype);

/* The type that the LENGTH bytes at TEXT name, by the wire's name or NumPy's and in any letter
 * case; DTYPE_NONE if they name none. */
enum dtype dtype_parse(const char *text, size_t length);

END_C_DECLS

#endif
