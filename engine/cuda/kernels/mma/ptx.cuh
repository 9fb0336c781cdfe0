/* Ampere's asynchronous copies and warp-wide matrix instructions. */
#ifndef ENGINE_CUDA_KERNELS_MMA_PTX_CUH
#define ENGINE_CUDA_KERNELS_MMA_PTX_CUH

#include "engine/cuda/kernels/launch.cuh"

/* Fill 16 bytes of shared memory with BYTES from global memory, then zeros. */
static DEVICE void copy_async(void *to, const void *from, int bytes)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                     (uint32_t)__cvta_generic_to_shared(to)),
                 "l"(from), "r"(bytes)
                 : "memory");
}

static DEVICE void copy_commit()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int PENDING>
static DEVICE void copy_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* Load four 8x8 matrices of 16-bit elements; lane i gives row i % 8 of matrix i / 8. */
template <bool TRANSPOSE>
static DEVICE void load_matrices(uint32_t (&to)[4], const void *row)
{
#define LDMATRIX(SUFFIX)                                                                           \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" SUFFIX ".shared.b16 {%0, %1, %2, %3}, [%4];"      \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                              \
                 : "r"((uint32_t)__cvta_generic_to_shared(row))                                    \
                 : "memory")
    if constexpr (TRANSPOSE)
        LDMATRIX(".trans");
    else
        LDMATRIX("");
}

/* Add a 16 x 16 by 16 x 8 product to four SUMS. */
template <dtype DTYPE>
static DEVICE void mma_half(float *sums, const uint32_t (&a)[4], uint32_t b_low, uint32_t b_high)
{
#define MMA_HALF(TYPES)                                                                            \
    asm("mma.sync.aligned.m16n8k16.row.col.f32" TYPES ".f32"                                       \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
    static_assert(DTYPE == DTYPE_F16 || DTYPE == DTYPE_BF16);
    if constexpr (DTYPE == DTYPE_F16)
        MMA_HALF(".f16.f16");
    else
        MMA_HALF(".bf16.bf16");
}

/* Add a 16 x 4 by 4 x 8 product to four SUMS. Before Hopper that takes two instructions. */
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
