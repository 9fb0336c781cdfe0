/* The Hopper kernel for the types whose sums stay in the tensor cores. */
#include "engine/cuda/kernels/hopper/kernel.cuh"

/* Fewer than any ring's stages, or the first warpgroup would wait for one that the second holds. */
constexpr int STAGGER_STEPS = LEAST_STAGES - 1;

/* bf16, f16, tf32 and integers: the tensor cores keep the sums, and are never left idle, since a
 * stage's products are queued before the last stage's have ended. */
template <int M, int N>
struct DirectLoop : WgmmaLoop<M, N> {
    static constexpr std::initializer_list<dtype> READS = {DTYPE_BF16, DTYPE_F16, DTYPE_F32,
                                                           DTYPE_I8, DTYPE_U8};

    template <typename In, int WIDTH>
    static DEVICE void run_as(Ring &ring, int a_offset, int depth, uint32_t *sums)
    {
        /* Near the end of a tile the second warpgroup lets the first go ahead, so that each has
         * the tensor cores while the other is in its epilogue. */
        const bool staggered =
            M > WGMMA_M && WIDTH > N / 2 && (depth > ring.stages || ring.staggers);
        const int yield_step = staggered && a_offset > 0 ? max(depth - STAGGER_STEPS, 0) : -1;
        __builtin_assume(depth > 0);
#pragma unroll 1
        for (int step = 0; step < depth; step++) {
            if (step == yield_step)
                consumers_wait(1);
            const int stage = ring.await_full();
            wgmma_begin();
            wgmma_stage<In, WIDTH>(sums, ring.a_tile(stage) + a_offset, ring.b_tile(stage),
                                   step == 0);
            wgmma_commit();
            wgmma_wait<1>();
            if (step > 0)
                ring.release(ring.before(stage));
        }
        if (staggered && a_offset == 0)
            consumers_signal(1);
        wgmma_wait<0>();
    }

    static DEVICE void run(const tile_job &job, Ring &ring, const Tile &tile, int warp, int depth,
                           Part (&sums)[N / PART_COLS])
    {
        const auto as = [&](auto in) INLINED {
            with_width<N>(tile, [&](auto width) INLINED {
                run_as<decltype(in), width.value>(ring, warp / 4 * BLOCK_BYTES, depth, sums[0]);
            });
        };
        const dtype a = job.a.dtype, b = job.b.dtype;
        wgmma_forget<N>(sums[0]);
        if (a == DTYPE_BF16)
            with_majors(job, [&](auto x, auto y) INLINED {
                as(Inputs<DTYPE_BF16, DTYPE_BF16, x.value, y.value>());
            });
        else if (a == DTYPE_F16)
            with_majors(job, [&](auto x, auto y)
                                 INLINED { as(Inputs<DTYPE_F16, DTYPE_F16, x.value, y.value>()); });
        else if (a == DTYPE_F32)
            as(Inputs<DTYPE_F32>());
        else if (a == DTYPE_I8)
            b == a ? as(Inputs<DTYPE_I8>()) : as(Inputs<DTYPE_I8, DTYPE_U8>());
        else
            b == a ? as(Inputs<DTYPE_U8>()) : as(Inputs<DTYPE_U8, DTYPE_I8>());
        wgmma_pin<N>(sums[0]);
        ring.staggers = false;
        ring.release(ring.before(ring.stage));
    }
};

cudaError_t hopper_128x256(const tile_job *job, const target *target)
{
    return hopper_launch<DirectLoop<128, 256>>(job, target);
}

cudaError_t hopper_64x128(const tile_job *job, const target *target)
{
    return hopper_launch<DirectLoop<64, 128>>(job, target);
}
