#include "engine/cuda/plan/stored.h"

static bool is_fp8(enum dtype dtype)
{
    return dtype == DTYPE_E4M3 || dtype == DTYPE_E5M2;
}

/* For a 16-bit A. Subtracting the zeros must be exact in its type. */
static unsigned widening_families(const struct product *product)
{
    const struct scaled_matrix b = product_scaled(product, ROLE_B);
    const enum dtype stored = b.stored.dtype, zeros = b.zeros.dtype;
    const bool has_own_zeros =
        !is_fp8(stored) && zeros == (stored == DTYPE_I8 ? DTYPE_I8 : DTYPE_U8);
    if ((stored == DTYPE_U4 && b.stored.row_stride != 1) || (zeros != DTYPE_NONE && !has_own_zeros))
        return 0;
    const int64_t depth = b.scaling.block[0], width = b.scaling.block[1];
    const bool is_whole = depth >= product->k;
    /* With more rows, writing B's values out first is faster than mma.sync. */
    const bool suits_mma =
        !is_fp8(stored) && product->m <= SKINNY_ROWS && (is_whole || depth % SCALED_RUN == 0);
    const bool suits_hopper =
        (is_whole || (depth >= SCALED_STEP && IS_POWER_OF_TWO(depth))) &&
        (width >= product->n || width == 1 || (width >= 16 && IS_POWER_OF_TWO(width)));
    return (unsigned)suits_mma << FAMILY_MMA | (unsigned)suits_hopper << FAMILY_HOPPER;
}

static bool is_fp8_by_fp8(const struct product *product)
{
    const struct scaled_matrix a = product_scaled(product, ROLE_A),
                               b = product_scaled(product, ROLE_B);
    return is_fp8(a.stored.dtype) && a.stored.dtype == b.stored.dtype &&
           a.zeros.dtype == DTYPE_NONE && b.zeros.dtype == DTYPE_NONE && a.scaling.block[0] == 1 &&
           a.scaling.block[1] == SCALED_STEP && b.scaling.block[0] == SCALED_STEP &&
           b.scaling.block[1] == SCALED_STEP && product->options.precision != PRECISION_IEEE;
}

struct stored_reading stored_reading_of(const struct device *device, const struct product *product)
{
    if (!product_scales(product, ROLE_B))
        return (struct stored_reading){0};
    unsigned families = product->scalings[ROLE_B].dtype == DTYPE_F32
                            ? (unsigned)is_fp8_by_fp8(product) << FAMILY_HOPPER
                            : widening_families(product);
    for (enum family family = FAMILY_MMA; family <= FAMILY_HOPPER; family++)
        families &= ~((unsigned)!family_runs_on(family, device) << family);
    return (struct stored_reading){families ? product->matrices[ROLE_B].dtype : DTYPE_NONE,
                                   families};
}
