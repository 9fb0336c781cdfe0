/* A product's matrices as libgemmd takes them. */
#ifndef CLIENT_BLAS_OFFLOAD_OPERAND_H
#define CLIENT_BLAS_OFFLOAD_OPERAND_H

#include "client/blas/offload/product.h"
#include "client/gemmd.h"

static inline uint32_t operand_dtype(const struct blas_product *product)
{
    if (part_bytes(product) == sizeof(float))
        return product->is_complex ? GEMMD_C64 : GEMMD_F32;
    return product->is_complex ? GEMMD_C128 : GEMMD_F64;
}

static inline struct blas_factor operand_transposed(struct blas_factor factor)
{
    factor.row_major = !factor.row_major;
    return factor;
}

/* ROWS by COLUMNS of FACTOR. The tensor points to STRIDES. */
static inline struct gemmd_tensor operand_of(const struct blas_product *product,
                                             struct blas_factor factor, int64_t rows,
                                             int64_t columns, int64_t strides[2])
{
    struct gemmd_tensor tensor = gemmd_matrix(operand_dtype(product), rows, columns, factor.data);
    strides[0] = factor.row_major ? factor.ld : 1;
    strides[1] = factor.row_major ? 1 : factor.ld;
    tensor.strides = strides;
    tensor.conjugate = factor.conjugate;
    return tensor;
}

#endif
