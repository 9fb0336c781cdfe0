/* The consumers' main loops. Each sums DEPTH stages' worth of K for one warpgroup's 64 rows, which
 * start A_OFFSET bytes into each tile of A. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_LOOPS_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_LOOPS_CUH

#include "engine/cuda/kernels/hopper/pipeline.cuh"
#include "engine/cuda/kernels/tile_order.cuh"

/* Fewer than any ring's stages, or the first warpgroup would wait for one that the second holds. */
constexpr int STAGGER_STEPS = 3;

template <int M_, int N_, int PIECES_>
struct LoopShape {
    static constexpr int M = M_, N = N_, PARTS = N / PART_COLS;
    static constexpr int PIECES = PIECES_; /* stages for each step along K */
    using Sums = Part[N / PART_COLS];
};

/* bf16, f16, tf32 and integers: the tensor cores keep the sums, and are never left idle, since a
 * stage's products are queued before the last stage's have ended. */
template <int M, int N>
struct DirectLoop : LoopShape<M, N, 1> {
    static constexpr std::initializer_list<dtype> READS = {DTYPE_BF16, DTYPE_F16, DTYPE_F32,
                                                           DTYPE_I8, DTYPE_U8};

    template <typename In>
    static DEVICE void run_as(Ring &ring, int a_offset, int depth, Part (&sums)[N / PART_COLS])
    {
        /* Near the end of a tile the second warpgroup lets the first go ahead, so that each has
         * the tensor cores while the other is in its epilogue. */
        const bool staggered = M > WGMMA_M && depth > ring.stages;
        const int yield_step = staggered && a_offset > 0 ? depth - STAGGER_STEPS : -1;
        int previous = 0;
        __builtin_assume(depth > 0);
#pragma unroll 1
        for (int step = 0; step < depth; step++) {
            if (step == yield_step)
                consumers_wait();
            const int stage = ring.await_full();
            wgmma_begin();
            wgmma_stage<In>(sums, ring.a_tile(stage) + a_offset, ring.b_tile(stage), step == 0);
            wgmma_commit();
            wgmma_wait<1>();
            if (step > 0)
                ring.release(previous);
            previous = stage;
        }
        if (staggered && a_offset == 0)
            consumers_signal();
        wgmma_wait<0>();
        wgmma_pin(sums);
        ring.release(previous);
    }

    static DEVICE void run(const tile_job &job, Ring &ring, int a_offset, int depth,
                           Part (&sums)[N / PART_COLS])
    {
        const auto as = [&](auto in) { run_as<decltype(in)>(ring, a_offset, depth, sums); };
        const dtype a = job.a.dtype, b = job.b.dtype;
        if (a == DTYPE_BF16)
            with_majors(job, [&](auto x, auto y) {
                as(Inputs<DTYPE_BF16, DTYPE_BF16, x.value, y.value>());
            });
        else if (a == DTYPE_F16)
            with_majors(
                job, [&](auto x, auto y) { as(Inputs<DTYPE_F16, DTYPE_F16, x.value, y.value>()); });
        else if (a == DTYPE_F32)
            as(Inputs<DTYPE_F32>());
        else if (a == DTYPE_I8)
            b == a ? as(Inputs<DTYPE_I8>()) : as(Inputs<DTYPE_I8, DTYPE_U8>());
        else
            b == a ? as(Inputs<DTYPE_U8>()) : as(Inputs<DTYPE_U8, DTYPE_I8>());
    }
};

template <int PARTS>
static DEVICE void clear(Part (&sums)[PARTS])
{
    UNROLLED (p, PARTS) {
        UNROLLED (i, PART_COLS / 2)
            sums[p][i] = 0;
    }
}

/* Add finished PARTIAL sums to SUMS in true f32. Meanwhile the other warpgroup has the tensor
 * cores. */
template <int PARTS>
static DEVICE void promote(Part (&partial)[PARTS], Part *sums)
{
    wgmma_pin(partial);
    UNROLLED (p, PARTS) {
        UNROLLED (i, PART_COLS / 2)
            sums[p][i] = f32_bits(f32_from_bits(sums[p][i]) + f32_from_bits(partial[p][i]));
    }
}

/* fp8: the tensor cores keep only 13 bits of a sum, so they get 128 products at a time, and 128
 * columns at a time to leave registers for the real sums. */
template <int M, int N>
struct Fp8Loop : LoopShape<M, N, 1> {
    static constexpr std::initializer_list<dtype> READS = {DTYPE_E4M3, DTYPE_E5M2};

    template <typename In>
    static DEVICE void run_as(Ring &ring, int a_offset, int depth, Part (&sums)[N / PART_COLS])
    {
        Part partial[2];
        clear(partial);
#pragma unroll 1
        for (int step = 0; step < depth; step++) {
            const int stage = ring.await_full();
            UNROLLED (half, N / 128) {
                wgmma_begin();
                wgmma_stage<In>(partial, ring.a_tile(stage) + a_offset,
                                ring.b_tile(stage) + half * 2 * BLOCK_BYTES, true);
                wgmma_commit();
                wgmma_wait<0>();
                if (half == N / 128 - 1)
                    ring.release(stage);
                promote(partial, &sums[2 * half]);
            }
        }
    }

    static DEVICE void run(const tile_job &job, Ring &ring, int a_offset, int depth,
                           Part (&sums)[N / PART_COLS])
    {
        clear(sums);
        if (job.a.dtype == DTYPE_E4M3)
            run_as<Inputs<DTYPE_E4M3>>(ring, a_offset, depth, sums);
        else
            run_as<Inputs<DTYPE_E5M2>>(ring, a_offset, depth, sums);
    }
};

/* f32 as three bf16 pieces, one stage for each, the last piece first. Of the nine products of
 * pieces, the six that reach f32's last place are summed, smallest first, since the tensor cores
 * truncate. */
template <int M, int N>
struct PiecesLoop : LoopShape<M, N, F32_PIECES> {
    static constexpr std::initializer_list<dtype> READS = {DTYPE_BF16};

    template <typename In>
    static DEVICE void run_as(Ring &ring, int a_offset, int depth, Part (&sums)[N / PART_COLS])
    {
        Part partial[N / PART_COLS];
        clear(partial);
#pragma unroll 1
        for (int step = 0; step < depth; step++) {
            int stages[F32_PIECES];
            UNROLLED (i, F32_PIECES)
                stages[F32_PIECES - 1 - i] = ring.await_full();
            const auto multiply = [&](int a, int b, bool fresh = false) {
                wgmma_stage<In>(partial, ring.a_tile(stages[a]) + a_offset, ring.b_tile(stages[b]),
                                fresh);
            };
            wgmma_begin();
            multiply(2, 0, true);
            multiply(0, 2);
            wgmma_commit();
            multiply(1, 1);
            multiply(1, 0);
            multiply(0, 1);
            wgmma_commit();
            multiply(0, 0);
            wgmma_commit();
            wgmma_wait<2>();
            ring.release(stages[2]);
            wgmma_wait<1>();
            ring.release(stages[1]);
            wgmma_wait<0>();
            ring.release(stages[0]);
            promote(partial, sums);
        }
    }

    static DEVICE void run(const tile_job &job, Ring &ring, int a_offset, int depth,
                           Part (&sums)[N / PART_COLS])
    {
        clear(sums);
        with_majors(job, [&](auto a, auto b) {
            run_as<Inputs<DTYPE_BF16, DTYPE_BF16, a.value, b.value>>(ring, a_offset, depth, sums);
        });
    }
};

#endif
