#include "client/lib/base/abi.h"

#include <string.h>

#include "engine/model/bundle.h"

/* The public constants are passed to the model unchanged. */
#define SAME(public, own) _Static_assert((int)(public) == (int)(own), #public)

SAME(GEMMD_EINVALID, STATUS_INVALID);
SAME(GEMMD_EUNSUPPORTED, STATUS_UNSUPPORTED);
SAME(GEMMD_ENOT_FOUND, STATUS_NOT_FOUND);
SAME(GEMMD_ETOO_LARGE, STATUS_TOO_LARGE);
SAME(GEMMD_ENO_MEMORY, STATUS_NO_MEMORY);
SAME(GEMMD_EBUSY, STATUS_BUSY);
SAME(GEMMD_EDEADLINE, STATUS_DEADLINE);
SAME(GEMMD_EUNAUTHENTICATED, STATUS_UNAUTHENTICATED);
SAME(GEMMD_EDEVICE_LOST, STATUS_DEVICE_LOST);
SAME(GEMMD_EINTERNAL, STATUS_INTERNAL);
SAME(GEMMD_ECONFLICT, STATUS_CONFLICT);
SAME(GEMMD_ECANCELLED, STATUS_CANCELLED);
SAME(GEMMD_F64, DTYPE_F64);
SAME(GEMMD_F32, DTYPE_F32);
SAME(GEMMD_F16, DTYPE_F16);
SAME(GEMMD_BF16, DTYPE_BF16);
SAME(GEMMD_E4M3, DTYPE_E4M3);
SAME(GEMMD_E5M2, DTYPE_E5M2);
SAME(GEMMD_I8, DTYPE_I8);
SAME(GEMMD_U8, DTYPE_U8);
SAME(GEMMD_I32, DTYPE_I32);
SAME(GEMMD_C64, DTYPE_C64);
SAME(GEMMD_C128, DTYPE_C128);
SAME(GEMMD_U4, DTYPE_U4);
SAME(GEMMD_LAYOUT_ROW, LAYOUT_ROW);
SAME(GEMMD_LAYOUT_COL, LAYOUT_COL);
SAME(GEMMD_LAYOUT_NHWC, LAYOUT_NHWC);
SAME(GEMMD_DIST_UNIFORM, DIST_UNIFORM);
SAME(GEMMD_DIST_GAUSSIAN, DIST_GAUSSIAN);
SAME(GEMMD_ACTIVATION_NONE, ACTIVATION_NONE);
SAME(GEMMD_ACTIVATION_RELU, ACTIVATION_RELU);
SAME(GEMMD_ACTIVATION_GELU, ACTIVATION_GELU);
SAME(GEMMD_ACTIVATION_GELU_TANH, ACTIVATION_GELU_TANH);
SAME(GEMMD_ACTIVATION_SILU, ACTIVATION_SILU);
SAME(GEMMD_ROUND_NEAREST, ROUND_NEAREST);
SAME(GEMMD_ROUND_ZERO, ROUND_ZERO);
SAME(GEMMD_ROUND_UP, ROUND_UP);
SAME(GEMMD_ROUND_DOWN, ROUND_DOWN);
SAME(GEMMD_PRECISION_FULL, PRECISION_FULL);
SAME(GEMMD_PRECISION_IEEE, PRECISION_IEEE);
SAME(GEMMD_PRECISION_TF32, PRECISION_TF32);
SAME(GEMMD_PART_STORED, 1 + PART_STORED);
SAME(GEMMD_PART_SCALES, 1 + PART_SCALES);
SAME(GEMMD_PART_ZEROS, 1 + PART_ZEROS);
SAME(GEMMD_MAX_RANK, MAX_RANK);

/* No struct of any release is larger, so a size past this was never set. */
#define MAX_STRUCT_BYTES 1024

int abi_import(void *own, size_t own_bytes, const void *given, const char *field,
               struct error *error)
{
    if (!given) {
        memset(own, 0, own_bytes);
        return GEMMD_OK;
    }
    uint32_t size;
    memcpy(&size, given, sizeof size);
    if (size == own_bytes) {
        memcpy(own, given, own_bytes);
        return GEMMD_OK;
    }
    memset(own, 0, own_bytes);
    if (size == 0 || size % sizeof size != 0 || size > MAX_STRUCT_BYTES)
        return FAIL(error, GEMMD_EINVALID, field,
                    "the struct for %s has size %u: start from GEMMD_INIT", field, size);
    for (size_t i = own_bytes; i < size; i++) {
        if (((const char *)given)[i] != 0)
            return FAIL(error, GEMMD_EUNSUPPORTED, field,
                        "the struct for %s sets a field that libgemmd %s does not have", field,
                        gemmd_version());
    }
    memcpy(own, given, size < own_bytes ? size : own_bytes);
    return GEMMD_OK;
}

const char *gemmd_version(void)
{
    return PACKAGE_VERSION;
}
