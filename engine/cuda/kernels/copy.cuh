/* Asynchronous copies by cp.async, from Ampere on. Shared addresses are 32-bit offsets. */
#ifndef ENGINE_CUDA_KERNELS_COPY_CUH
#define ENGINE_CUDA_KERNELS_COPY_CUH

#include "engine/cuda/kernels/launch.cuh"

constexpr int CHUNK_BYTES = 16;

/* Copy a chunk from global to shared memory, if it is WANTED. */
static DEVICE void copy_async(uint32_t to, const void *from, bool wanted)
{
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0;"
                 "@p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(to),
                 "l"(from), "r"((uint32_t)wanted)
                 : "memory");
}

/* Fill a chunk with BYTES from global memory, then zeros. */
static DEVICE void copy_async_part(uint32_t to, const void *from, int bytes)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
                 : "memory");
}

/* Copy a chunk, or write zeros in their place. */
static DEVICE void copy_async_or_clear(uint32_t to, const void *from, bool clears)
{
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0;"
                 "cp.async.cg.shared.global [%0], [%1], 16, p; }" ::"r"(to),
                 "l"(from), "r"((uint32_t)clears)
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

#endif
