/* Adding the slices of a tile within the kernel. Each warp leaves its sums in global memory and
 * counts itself, and whichever comes last adds them all, in the order of the slices. So no block
 * ever waits for another, which might not be running while other kernels share the card. */
#ifndef ENGINE_CUDA_KERNELS_SLICES_CUH
#define ENGINE_CUDA_KERNELS_SLICES_CUH

#include "engine/cuda/kernels/fragment.cuh"
#include "engine/cuda/kernels/tile_order.cuh"

/* Count the warp, and say whether it is the last of SLICES. That one sets the counter back to 0. */
static DEVICE bool arrives_last(unsigned *arrivals, int slices)
{
    unsigned earlier = 0;
    __syncwarp();
    if (threadIdx.x % WARP == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(earlier)
                     : "l"(arrivals), "r"(slices - 1)
                     : "memory");
    __syncwarp();
    return __shfl_sync(~0U, earlier, 0) == slices - 1;
}

/* Add the first IN_USE of a lane's SUMS of one slice, which lie at FROM, to its own. */
template <int COUNT, typename T, typename Add>
static DEVICE void add_slice(T *sums, int in_use, const uint4 *from, Add add)
{
    constexpr int RUN = sizeof(uint4) / sizeof(T), RUNS = COUNT / RUN;
    constexpr int TOGETHER = RUNS < 8 ? RUNS : 8;
    static_assert(RUNS % TOGETHER == 0);
    UNROLLED (group, RUNS / TOGETHER) {
        if (group * TOGETHER * RUN >= in_use)
            break;
        Vector<T, RUN> runs[TOGETHER];
        UNROLLED (i, TOGETHER) {
            const int run = group * TOGETHER + i;
            const uint4 bits = run * RUN < in_use ? __ldcg(from + run * WARP) : uint4{};
            memcpy(&runs[i], &bits, sizeof bits);
        }
        UNROLLED (i, TOGETHER * RUN)
            sums[group * TOGETHER * RUN + i] =
                add(sums[group * TOGETHER * RUN + i], runs[i / RUN].at[i % RUN]);
    }
}

/* For the warp of that SLOT among all that have a part in sliced tiles. Returns whether it now has
 * the whole SUMS, of which COUNT exist and IN_USE matter. */
template <int COUNT, typename T>
static DEVICE bool add_slices(const tile_job &job, const Tile &tile, int slot, int in_use, T *sums)
{
    constexpr int RUN = sizeof(uint4) / sizeof(T);
    const int stride = in_use / RUN * WARP;
    uint4 *partials =
        (uint4 *)job.partials + (int64_t)slot * tile.slices * stride + threadIdx.x % WARP;
    UNROLLED (run, COUNT / RUN) {
        uint4 bits;
        memcpy(&bits, &sums[run * RUN], sizeof bits);
        if (run * RUN < in_use)
            __stcg(partials + tile.slice * stride + run * WARP, bits);
    }
    if (!arrives_last(job.arrivals + slot, tile.slices))
        return false;

    /* The first two commute, so either may stay in its registers. */
    const int kept = tile.slice < 2 ? tile.slice : -1;
#pragma unroll 1
    for (int slice = 0; slice < tile.slices; slice++) {
        const uint4 *from = partials + slice * stride;
        in_use = (int)unhoisted(in_use);
        if (slice == kept)
            continue;
        if (slice == 0 && kept < 0)
            add_slice<COUNT>(sums, in_use, from, [](T, T term) { return term; });
        else if (std::is_same_v<T, double> || job.product.accumulator == DTYPE_I32)
            add_slice<COUNT>(sums, in_use, from, [](T sum, T term) { return sum + term; });
        else if constexpr (!std::is_same_v<T, double>)
            add_slice<COUNT>(sums, in_use, from, [](T sum, T term) {
                return f32_bits(f32_from_bits(sum) + f32_from_bits(term));
            });
    }
    return true;
}

#endif
