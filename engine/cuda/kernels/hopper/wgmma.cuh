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

/* Describe the swizzled tile at ADDRESS. Groups of eight lines are 1024 bytes apart. */
template <bool K_MAJOR>
static DEVICE uint64_t wgmma_descriptor(uint32_t address)
{
    constexpr uint32_t SWIZZLE_128 = 1U << 30, GROUP_STRIDE = 8 * SWIZZLE_BYTES / 16;
    constexpr uint32_t BLOCK_STRIDE = K_MAJOR ? 1 : BLOCK_BYTES / 16;
    const uint32_t low = (address & 0x3ffff) / 16 + (BLOCK_STRIDE << 16);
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

/* Keep the compiler from moving uses of the SUMS of N columns across this point. */
template <int N>
static DEVICE void wgmma_pin(uint32_t *sums)
{
    UNROLLED (i, N / 2)
        asm volatile("" : "+r"(sums[i])::"memory");
}

/* Tell it that they hold nothing yet, at no cost. Before CUDA 12.9, ptxas serialises a loop of
 * wgmma whose sums start undefined. */
template <int N>
static DEVICE void wgmma_forget(uint32_t *sums)
{
    UNROLLED (i, N / 2) {
#if CUDART_VERSION >= 12090
        asm volatile("" : "=r"(sums[i]));
#else
        asm volatile("mov.b32 %0, 0;" : "=r"(sums[i]));
#endif
    }
}

/* An instruction names every accumulator, so its text is put together from these. One statement has
 * a stage's four, since the compiler's time goes with the operands. Those from 0 to 2 are the two
 * descriptors and whether to accumulate. A step moves a descriptor on by 32 bytes, or else by 16
 * lines, in units of 16 bytes. */
// clang-format off
#define NAMES_16 "%3, %4, %5, %6, %7, %8, %9, %10"
#define NAMES_32 NAMES_16 ", %11, %12, %13, %14, %15, %16, %17, %18"
#define NAMES_48 NAMES_32 ", %19, %20, %21, %22, %23, %24, %25, %26"
#define NAMES_64 NAMES_48 ", %27, %28, %29, %30, %31, %32, %33, %34"
#define NAMES_72 NAMES_64 ", %35, %36, %37, %38"
#define NAMES_80 NAMES_64 ", %35, %36, %37, %38, %39, %40, %41, %42"
#define NAMES_88 NAMES_80 ", %43, %44, %45, %46"
#define NAMES_96 NAMES_80 ", %43, %44, %45, %46, %47, %48, %49, %50"
#define NAMES_104 NAMES_96 ", %51, %52, %53, %54"
#define NAMES_112 NAMES_96 ", %51, %52, %53, %54, %55, %56, %57, %58"
#define NAMES_120 NAMES_112 ", %59, %60, %61, %62"
#define NAMES_128 NAMES_112 ", %59, %60, %61, %62, %63, %64, %65, %66"
#define NAMES_144 NAMES_128 ", %67, %68, %69, %70, %71, %72, %73, %74"
#define NAMES_160 NAMES_144 ", %75, %76, %77, %78, %79, %80, %81, %82"
#define NAMES_176 NAMES_160 ", %83, %84, %85, %86, %87, %88, %89, %90"
#define NAMES_192 NAMES_176 ", %91, %92, %93, %94, %95, %96, %97, %98"
#define NAMES_208 NAMES_192 ", %99, %100, %101, %102, %103, %104, %105, %106"
#define NAMES_224 NAMES_208 ", %107, %108, %109, %110, %111, %112, %113, %114"
#define NAMES_240 NAMES_224 ", %115, %116, %117, %118, %119, %120, %121, %122"
#define NAMES_256 NAMES_240 ", %123, %124, %125, %126, %127, %128, %129, %130"
#define FOUR(as, array, i) as(array[i]), as(array[i + 1]), as(array[i + 2]), as(array[i + 3])
#define EIGHT(i) FOUR("+r", sums, i), FOUR("+r", sums, i + 4)
#define SUMS_16 EIGHT(0)
#define SUMS_32 SUMS_16, EIGHT(8)
#define SUMS_48 SUMS_32, EIGHT(16)
#define SUMS_64 SUMS_48, EIGHT(24)
#define SUMS_72 SUMS_64, FOUR("+r", sums, 32)
#define SUMS_80 SUMS_64, EIGHT(32)
#define SUMS_88 SUMS_80, FOUR("+r", sums, 40)
#define SUMS_96 SUMS_80, EIGHT(40)
#define SUMS_104 SUMS_96, FOUR("+r", sums, 48)
#define SUMS_112 SUMS_96, EIGHT(48)
#define SUMS_120 SUMS_112, FOUR("+r", sums, 56)
#define SUMS_128 SUMS_112, EIGHT(56)
#define SUMS_144 SUMS_128, EIGHT(64)
#define SUMS_160 SUMS_144, EIGHT(72)
#define SUMS_176 SUMS_160, EIGHT(80)
#define SUMS_192 SUMS_176, EIGHT(88)
#define SUMS_208 SUMS_192, EIGHT(96)
#define SUMS_224 SUMS_208, EIGHT(104)
#define SUMS_240 SUMS_224, EIGHT(112)
#define SUMS_256 SUMS_240, EIGHT(120)
#define EACH_WIDTH(DO, ...) DO(16, __VA_ARGS__) DO(32, __VA_ARGS__) DO(48, __VA_ARGS__) \
    DO(64, __VA_ARGS__) DO(80, __VA_ARGS__) DO(96, __VA_ARGS__) DO(112, __VA_ARGS__) \
    DO(128, __VA_ARGS__) DO(144, __VA_ARGS__) DO(160, __VA_ARGS__) \
    DO(176, __VA_ARGS__) DO(192, __VA_ARGS__) DO(208, __VA_ARGS__) DO(224, __VA_ARGS__) \
    DO(240, __VA_ARGS__) DO(256, __VA_ARGS__) /* and halves of those: */ \
    DO(72, __VA_ARGS__) DO(88, __VA_ARGS__) DO(104, __VA_ARGS__) DO(120, __VA_ARGS__)

#define ONE_STEP(WIDTH, TYPES, A, ADDS, FLAGS) \
    "wgmma.mma_async.sync.aligned.m64n" #WIDTH TYPES " {" NAMES_##WIDTH "}, " A ", b, " ADDS FLAGS ";"
#define MOVE(A_STEP, B_STEP) "mov.b64 {a_low, high}, a; add.u32 a_low, a_low, " #A_STEP "; mov.b64 a, {a_low, high};" \
    "mov.b64 {b_low, high}, b; add.u32 b_low, b_low, " #B_STEP "; mov.b64 b, {b_low, high};"
#define FOUR_STEPS(WIDTH, TYPES, FLAGS, NEXT, A0, A1, A2, A3) \
    "{ .reg .pred p; .reg .b64 a, b; .reg .b32 a_low, b_low, high;" \
    "setp.ne.u32 p, %2, 0; mov.b64 a, %0; mov.b64 b, %1;" \
    ONE_STEP(WIDTH, TYPES, A0, "p", FLAGS) NEXT ONE_STEP(WIDTH, TYPES, A1, "1", FLAGS) NEXT \
    ONE_STEP(WIDTH, TYPES, A2, "1", FLAGS) NEXT ONE_STEP(WIDTH, TYPES, A3, "1", FLAGS) "}"
#define FROM_SHARED(WIDTH, TYPES, FLAGS, NEXT) \
    if constexpr (N == WIDTH) \
        asm volatile(FOUR_STEPS(WIDTH, TYPES, FLAGS, NEXT, "a", "a", "a", "a") \
                     : "+l"(a), "+l"(b), "+r"(accumulate), SUMS_##WIDTH);
#define HELD FOUR("r", held[0], 0), FOUR("r", held[1], 0), FOUR("r", held[2], 0), FOUR("r", held[3], 0)
#define FROM_REGISTERS(WIDTH, TYPES, FLAGS, NEXT) \
    if constexpr (N == WIDTH && N <= 128) \
        asm volatile(FOUR_STEPS(WIDTH, TYPES, FLAGS, NEXT, "{%67, %68, %69, %70}", \
                                "{%71, %72, %73, %74}", "{%75, %76, %77, %78}", "{%79, %80, %81, %82}") \
                     : "+l"(a), "+l"(b), "+r"(accumulate), SUMS_128 : HELD); \
    else if constexpr (N == WIDTH) \
        asm volatile(FOUR_STEPS(WIDTH, TYPES, FLAGS, NEXT, "{%131, %132, %133, %134}", "{%135, %136, %137, %138}", \
                                "{%139, %140, %141, %142}", "{%143, %144, %145, %146}") \
                     : "+l"(a), "+l"(b), "+r"(accumulate), SUMS_256 : HELD);
#define WGMMA_MOVING(TYPES, FLAGS, NEXT) do { EACH_WIDTH(FROM_SHARED, TYPES, FLAGS, NEXT) } while (0)
#define WGMMA(TYPES, FLAGS) WGMMA_MOVING(TYPES, FLAGS, MOVE(2, 2))
#define WGMMA_ANY_MAJOR(TYPES) do { \
        if constexpr (In::A_K_MAJOR && In::B_K_MAJOR) WGMMA(TYPES, ", 1, 1, 0, 0"); \
        else if constexpr (In::A_K_MAJOR) WGMMA_MOVING(TYPES, ", 1, 1, 0, 1", MOVE(2, 128)); \
        else if constexpr (In::B_K_MAJOR) WGMMA_MOVING(TYPES, ", 1, 1, 1, 0", MOVE(128, 2)); \
        else WGMMA_MOVING(TYPES, ", 1, 1, 1, 1", MOVE(128, 128)); \
    } while (0)
// clang-format on

/* Queue the product of the tiles at A_TILE and B_TILE, for a stage's whole depth and N columns. It
 * is added to SUMS, or replaces them when FRESH. */
template <typename In, int N>
static DEVICE void wgmma_stage(uint32_t *sums, uint32_t a_tile, uint32_t b_tile, bool fresh)
{
    uint64_t a = wgmma_descriptor<In::A_K_MAJOR>(a_tile),
             b = wgmma_descriptor<In::B_K_MAJOR>(b_tile);
    uint32_t accumulate = !fresh;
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

/* A lane's share of its warp's 16 rows of a 16-bit A, for a stage's depth. Register i of a step has
 * two adjacent k, from 8 * (i / 2) + 2 * (lane % 4), of row 8 * (i % 2) + lane / 4. */
using HeldA = uint32_t[WGMMA_STEPS][4];

/* The same for a 16-bit A in registers, which must not change until the product has ended. SUMS has
 * room for 128 columns, or if N is more for 256. */
template <dtype HALF, bool B_K_MAJOR, int N>
static DEVICE void wgmma_stage_held(uint32_t *sums, const HeldA &held, uint32_t b_tile, bool fresh)
{
    uint64_t a = 0, b = wgmma_descriptor<B_K_MAJOR>(b_tile);
    uint32_t accumulate = !fresh;
    static_assert(HALF == DTYPE_BF16 || B_K_MAJOR);
    if constexpr (HALF == DTYPE_F16) {
        EACH_WIDTH(FROM_REGISTERS, "k16.f32.f16.f16", ", 1, 1, 0", MOVE(0, 2))
    } else if constexpr (B_K_MAJOR) {
        EACH_WIDTH(FROM_REGISTERS, "k16.f32.bf16.bf16", ", 1, 1, 0", MOVE(0, 2))
    } else {
        EACH_WIDTH(FROM_REGISTERS, "k16.f32.bf16.bf16", ", 1, 1, 1", MOVE(0, 128))
    }
}

#endif
