/* Element types. */
#ifndef ENGINE_MODEL_DTYPE_H
#define ENGINE_MODEL_DTYPE_H

#include <stdbool.h>
#include <stddef.h>

#include "engine/base/portable.h"

BEGIN_C_DECLS

enum dtype {
    DTYPE_NONE,
    DTYPE_F64,
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_E4M3,
    DTYPE_E5M2,
    DTYPE_I8,
    DTYPE_U8,
    DTYPE_I32,
    DTYPE_COUNT
};

PORTABLE int dtype_bytes(enum dtype dtype)
{
    if (dtype == DTYPE_F64)
        return 8;
    if (dtype == DTYPE_F32 || dtype == DTYPE_I32)
        return 4;
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16 ? 2 : 1;
}

PORTABLE bool dtype_is_integer(enum dtype dtype)
{
    return dtype == DTYPE_I8 || dtype == DTYPE_U8 || dtype == DTYPE_I32;
}

PORTABLE bool dtype_is_fp8(enum dtype dtype)
{
    return dtype == DTYPE_E4M3 || dtype == DTYPE_E5M2;
}

/* The name on the wire, such as "bf16". */
const char *dtype_name(enum dtype dtype);

/* The type that the LENGTH bytes at TEXT name, by the wire's name or NumPy's and in any letter
 * case; DTYPE_NONE if they name none. */
enum dtype dtype_parse(const char *text, size_t length);

END_C_DECLS

#endif
