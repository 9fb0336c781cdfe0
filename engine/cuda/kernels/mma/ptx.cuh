/* Ampere's matrix loads and products. Shared addresses are 32-bit offsets. */
#ifndef ENGINE_CUDA_KERNELS_MMA_PTX_CUH
#define ENGINE_CUDA_KERNELS_MMA_PTX_CUH

#include "engine/cuda/kernels/copy.cuh"

/* Load four 8x8 matrices of 16-bit elements; lane i gives row i % 8 of matrix i / 8. */
template <bool TRANSPOSE>
static DEVICE void load_matrices(uint32_t *to, uint32_t row)
{
#define LDMATRIX(SUFFIX)                                                                           \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" SUFFIX ".shared.b16 {%0, %1, %2, %3}, [%4];"      \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                              \
                 : "r"(row)                                                                        \
                 : "memory")
    if constexpr (TRANSPOSE)
        LDMATRIX(".trans");
    else
        LDMATRIX("");
}

/* Add the product of 16 rows of A and 8 columns of B, 32 bytes deep, to four SUMS. DTYPE_F32 is
 * read as tf32. */
template <dtype A, dtype B = A>
static DEVICE void mma(uint32_t *sums, const uint32_t *a, const uint32_t *b)
{
#define MMA(DEPTH, SUM, TYPES)                                                                     \
    asm("mma.sync.aligned.m16n8" DEPTH ".row.col" SUM TYPES SUM                                    \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (A == DTYPE_BF16)
        MMA("k16", ".f32", ".bf16.bf16");
    else if constexpr (A == DTYPE_F16)
        MMA("k16", ".f32", ".f16.f16");
    else if constexpr (A == DTYPE_F32)
        MMA("k8", ".f32", ".tf32.tf32");
    else if constexpr (A == DTYPE_E4M3)
        MMA("k32", ".f32", ".e4m3.e4m3");
    else if constexpr (A == DTYPE_E5M2)
        MMA("k32", ".f32", ".e5m2.e5m2");
    else if constexpr (A == DTYPE_I8 && B == DTYPE_I8)
        MMA("k32", ".s32", ".s8.s8");
    else if constexpr (A == DTYPE_I8 && B == DTYPE_U8)
        MMA("k32", ".s32", ".s8.u8");
    else if constexpr (A == DTYPE_U8 && B == DTYPE_I8)
        MMA("k32", ".s32", ".u8.s8");
    else if constexpr (A == DTYPE_U8 && B == DTYPE_U8)
        MMA("k32", ".s32", ".u8.u8");
    else
        static_assert(A == DTYPE_NONE, "no instruction is listed for these types");
}

/* The same in f64. Before Hopper that takes two instructions. */
static DEVICE void mma_f64(double *sums, const double (&a)[2], double b)
{
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(a[0]), "d"(a[1]), "d"(b));
#else
    UNROLLED (i, 2)
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(sums[2 * i]), "+d"(sums[2 * i + 1])
            : "d"(a[i]), "d"(b));
#endif
}

#endif
