/* The mma.sync kernel's Math for the types that one instruction multiplies. */
#ifndef ENGINE_CUDA_KERNELS_MMA_DIRECT_CUH
#define ENGINE_CUDA_KERNELS_MMA_DIRECT_CUH

#include "engine/cuda/kernels/mma/kernel.cuh"

template <dtype A, dtype B = A>
struct Direct {
    static constexpr bool IS_FP8 = A == DTYPE_E4M3 || A == DTYPE_E5M2;
    static constexpr bool ROUNDS = A == DTYPE_F32;
    using Element = std::conditional_t<
        A == DTYPE_F32, uint32_t,
        std::conditional_t<A == DTYPE_F16 || A == DTYPE_BF16, uint16_t, uint8_t>>;
    using Slab = uint32_t[4];
    static constexpr int STEP = 2 * CHUNK_BYTES / sizeof(Element);

    template <typename Panel, bool IS_A>
    static DEVICE void read(Slab &slab, uint32_t at, int first, int position, int k)
    {
        Panel::template read_chunks<IS_A>(slab, at, first, position, k);
    }

    /* The tensor cores truncate. Adding the mean of what they drop, which is always less than a
     * last place, rounds without bias. The instruction that rounds to nearest would slow them by a
     * fifth. */
    static DEVICE void round(Slab &slab)
    {
        UNROLLED (i, 4)
            slab[i] = f32_bits(f32_from_bits(slab[i]) * (1 + 0.72F * 0x1p-11F));
    }

    /* Every other row goes backwards, so that each instruction shares an operand with the last. */
    template <int DOWN, int ACROSS, typename Used>
    static DEVICE void multiply(uint32_t (&sums)[DOWN][8 * ACROSS], Slab (&a)[DOWN],
                                Slab (&b)[ACROSS], Used used)
    {
        UNROLLED (i, DOWN) {
            UNROLLED (turn, 2 * ACROSS) {
                const int j = i % 2 ? 2 * ACROSS - 1 - turn : turn;
                /* In fp8 the tensor cores keep only 13 bits of a sum. */
                uint32_t partial[4] = {};
                mma<A, B>(IS_FP8 ? partial : &sums[i][4 * j], a[i], &b[j / 2][j % 2 * 2]);
                if constexpr (IS_FP8)
                    add_as_f32<4>(&sums[i][4 * j], partial);
            }
            used(i);
        }
    }
};

#endif
