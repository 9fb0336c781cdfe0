/* wgmma: a warpgroup multiplies 64 rows of A by N columns of B, 32 bytes of K at a time, from
 * shared memory and asynchronously. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_WGMMA_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_WGMMA_CUH

#include "engine/cuda/kernels/hopper/ptx.cuh"

constexpr int WGMMA_M = 64;
constexpr int WGMMA_STEPS = SWIZZLE_BYTES / 32; /* instructions that one stage feeds */

/* Accumulators come in parts of 64 columns. A register holds the bits of an f32 or an i32. */
constexpr int PART_COLS = 64;
using Part = uint32_t[PART_COLS / 2];

/* 64 rows of A, or 64 columns of B, fill this much of a stage in either major. */
constexpr int BLOCK_BYTES = 64 * SWIZZLE_BYTES;

/* What one instruction multiplies. DTYPE_F32 is read as tf32. Only 16-bit types may be MN-major. */
template <dtype A_, dtype B_ = A_, bool A_K_MAJOR_ = true, bool B_K_MAJOR_ = true>
struct Inputs {
    static constexpr dtype A = A_, B = B_;
    static constexpr bool A_K_MAJOR = A_K_MAJOR_, B_K_MAJOR = B_K_MAJOR_;
};

/* Describe STEP of the swizzled tile at ADDRESS. Groups of eight lines are 1024 bytes apart. */
template <bool K_MAJOR>
static DEVICE uint64_t wgmma_descriptor(uint32_t address, int step)
{
    constexpr uint32_t SWIZZLE_128 = 1U << 30, GROUP_STRIDE = 8 * SWIZZLE_BYTES / 16;
    constexpr uint32_t BLOCK_STRIDE = K_MAJOR ? 1 : BLOCK_BYTES / 16;
    constexpr uint32_t STEP_STRIDE = (K_MAJOR ? 32 : 16 * SWIZZLE_BYTES) / 16;
    const uint32_t low = (address & 0x3ffff) / 16 + (BLOCK_STRIDE << 16) + step * STEP_STRIDE;
    return (uint64_t)(SWIZZLE_128 | GROUP_STRIDE) << 32 | low;
}

static DEVICE void wgmma_begin()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

static DEVICE void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING>
static DEVICE void wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* Keep the compiler from moving uses of SUMS across this point. */
template <int PARTS>
static DEVICE void wgmma_pin(Part (&sums)[PARTS])
{
    UNROLLED (p, PARTS) {
        UNROLLED (i, PART_COLS / 2)
            asm volatile("" : "+r"(sums[p][i])::"memory");
    }
}

/* The instruction names every accumulator, so its text is put together from these. Operands 0 to 2
 * are the two descriptors and whether to accumulate. */
// clang-format off
#define NAMES_64 "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
    "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34"
#define NAMES_128 NAMES_64 ", " \
    "%35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, " \
    "%51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66"
#define NAMES_192 NAMES_128 ", " \
    "%67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, " \
    "%83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98"
#define NAMES_256 NAMES_192 ", " \
    "%99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, " \
    "%115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129, %130"
#define FOUR(p, i) "+r"(sums[p][i]), "+r"(sums[p][i + 1]), "+r"(sums[p][i + 2]), "+r"(sums[p][i + 3])
#define PART(p) FOUR(p, 0), FOUR(p, 4), FOUR(p, 8), FOUR(p, 12), \
    FOUR(p, 16), FOUR(p, 20), FOUR(p, 24), FOUR(p, 28)
#define SUMS_64 PART(0)
#define SUMS_128 SUMS_64, PART(1)
#define SUMS_192 SUMS_128, PART(2)
#define SUMS_256 SUMS_192, PART(3)
#define WGMMA_OF(N, TYPES, FLAGS) \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0;" \
                 "wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" NAMES_##N "}, %0, %1, p" FLAGS "; }" \
                 : "+l"(a), "+l"(b), "+r"(accumulate), SUMS_##N)
#define WGMMA(TYPES, FLAGS) do { \
        if constexpr (PARTS == 1) WGMMA_OF(64, TYPES, FLAGS); \
        else if constexpr (PARTS == 2) WGMMA_OF(128, TYPES, FLAGS); \
        else if constexpr (PARTS == 3) WGMMA_OF(192, TYPES, FLAGS); \
        else WGMMA_OF(256, TYPES, FLAGS); \
    } while (0)
#define WGMMA_ANY_MAJOR(TYPES) do { \
        if constexpr (In::A_K_MAJOR && In::B_K_MAJOR) WGMMA(TYPES, ", 1, 1, 0, 0"); \
        else if constexpr (In::A_K_MAJOR) WGMMA(TYPES, ", 1, 1, 0, 1"); \
        else if constexpr (In::B_K_MAJOR) WGMMA(TYPES, ", 1, 1, 1, 0"); \
        else WGMMA(TYPES, ", 1, 1, 1, 1"); \
    } while (0)
// clang-format on

/* Queue the product of the tiles at A_TILE and B_TILE, for a stage's whole depth. It is added to
 * SUMS, or replaces them when FRESH. */
template <typename In, int PARTS>
static DEVICE void wgmma_stage(Part (&sums)[PARTS], uint32_t a_tile, uint32_t b_tile, bool fresh)
{
    UNROLLED (step, WGMMA_STEPS) {
        uint64_t a = wgmma_descriptor<In::A_K_MAJOR>(a_tile, step);
        uint64_t b = wgmma_descriptor<In::B_K_MAJOR>(b_tile, step);
        uint32_t accumulate = step > 0 || !fresh;
        if constexpr (In::A == DTYPE_BF16)
            WGMMA_ANY_MAJOR("k16.f32.bf16.bf16");
        else if constexpr (In::A == DTYPE_F16)
            WGMMA_ANY_MAJOR("k16.f32.f16.f16");
        else if constexpr (In::A == DTYPE_F32)
            WGMMA("k8.f32.tf32.tf32", ", 1, 1");
        else if constexpr (In::A == DTYPE_E4M3)
            WGMMA("k32.f32.e4m3.e4m3", ", 1, 1");
        else if constexpr (In::A == DTYPE_E5M2)
            WGMMA("k32.f32.e5m2.e5m2", ", 1, 1");
        else if constexpr (In::A == DTYPE_I8 && In::B == DTYPE_I8)
            WGMMA("k32.s32.s8.s8", "");
        else if constexpr (In::A == DTYPE_I8 && In::B == DTYPE_U8)
            WGMMA("k32.s32.s8.u8", "");
        else if constexpr (In::A == DTYPE_U8 && In::B == DTYPE_I8)
            WGMMA("k32.s32.u8.s8", "");
        else if constexpr (In::A == DTYPE_U8 && In::B == DTYPE_U8)
            WGMMA("k32.s32.u8.u8", "");
        else
            static_assert(In::A == DTYPE_NONE, "no instruction is listed for these types");
    }
}

#endif
