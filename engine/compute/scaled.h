/* A block-scaled matrix as kernels see it. */
#ifndef ENGINE_COMPUTE_SCALED_H
#define ENGINE_COMPUTE_SCALED_H

#include "engine/compute/product.h"

BEGIN_C_DECLS

/* Its element (row, col) is at (first[0] + row, first[1] + col) of STORED. */
struct scaled_matrix {
    struct matrix stored, scales, zeros; /* ZEROS may have no data */
    struct scaling scaling;
};

/* PRODUCT's ROLE, which is A or B and has block scales. */
PORTABLE struct scaled_matrix product_scaled(const struct product *product, enum role role)
{
    const struct scaled_matrix scaled = {
        product->matrices[role], product->matrices[role_scales(role)],
        product->matrices[role_zeros(role)], product->scalings[role]};
    return scaled;
}

/* The block-scaled source of COPY, as matrix_of_view gives a plain one. */
struct scaled_matrix scaled_of_copy(const struct operation *copy, char *const addresses[ROLE_COUNT],
                                    int64_t extent[MAX_RANK]);

PORTABLE struct scaled_matrix scaled_transposed(struct scaled_matrix scaled)
{
    const struct scaled_matrix transposed = {
        matrix_transposed(scaled.stored), matrix_transposed(scaled.scales),
        matrix_transposed(scaled.zeros), scaling_transposed(scaled.scaling)};
    return transposed;
}

/* The element at OFFSET of a part, or of what is stored. */
PORTABLE float part_value(const struct matrix *part, int64_t offset)
{
    if (part->dtype == DTYPE_U4)
        return (float)((uint8_t)part->data[offset >> 1] >> (offset & 1) * 4 & 15);
    float value = 0;
    uint64_t bits = 0;
    WITH_CONSTANT_DTYPE(part->dtype,
                        memcpy(&bits, part->data + array_bytes(DTYPE, offset), dtype_bytes(DTYPE)),
                        value = decode_f32(DTYPE, bits))
    return value;
}

/* The definition, in f32. */
PORTABLE float scaled_value(const struct scaled_matrix *scaled, int64_t outer, int64_t inner,
                            int64_t row, int64_t col)
{
    const struct matrix *stored = &scaled->stored, *scales = &scaled->scales,
                        *zeros = &scaled->zeros;
    row += scaled->scaling.first[0];
    col += scaled->scaling.first[1];
    const int64_t down = row / scaled->scaling.block[0], across = col / scaled->scaling.block[1];
    const float zero =
        zeros->data ? part_value(zeros, matrix_offset(zeros, outer, inner, down, across)) : 0;
    return (part_value(stored, matrix_offset(stored, outer, inner, row, col)) - zero) *
           part_value(scales, matrix_offset(scales, outer, inner, down, across));
}

END_C_DECLS

#endif
