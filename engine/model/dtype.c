#include "engine/model/dtype.h"

#include "engine/base/arith.h"
#include "engine/base/spelling.h"

/* The wire's name, then NumPy's. */
static const char *const names[DTYPE_COUNT][3] = {
    [DTYPE_NONE] = {"none"},
    [DTYPE_F64] = {"f64", "float64", "double"},
    [DTYPE_F32] = {"f32", "float32", "single"},
    [DTYPE_F16] = {"f16", "float16", "half"},
    [DTYPE_BF16] = {"bf16", "bfloat16"},
    [DTYPE_E4M3] = {"e4m3", "float8_e4m3fn"},
    [DTYPE_E5M2] = {"e5m2", "float8_e5m2"},
    [DTYPE_I8] = {"i8", "int8"},
    [DTYPE_U8] = {"u8", "uint8"},
    [DTYPE_I32] = {"i32", "int32"},
};

const char *dtype_name(enum dtype dtype)
{
    return names[dtype][0];
}

enum dtype dtype_parse(const char *text, size_t length)
{
    for (int dtype = DTYPE_F64; dtype < DTYPE_COUNT; dtype++) {
        for (size_t i = 0; i < COUNT_OF(names[dtype]) && names[dtype][i]; i++) {
            if (spells(text, length, names[dtype][i]))
                return (enum dtype)dtype;
        }
    }
    return DTYPE_NONE;
}
