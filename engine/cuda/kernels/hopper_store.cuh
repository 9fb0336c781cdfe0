/* The Hopper kernel's epilogue. Each consumer warp finishes its own 16 rows, 64 columns at a time,
 * and sends them off through shared memory as whole lines, so that it can start on its next tile
 * while they travel. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_STORE_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_STORE_CUH

#include "engine/cuda/kernels/fragment.cuh"
#include "engine/cuda/kernels/hopper_pipeline.cuh"

/* How results reach D. */
enum Route {
    ROUTE_TMA,      /* aligned rows of 16- or 32-bit elements */
    ROUTE_LINES,    /* other contiguous rows of 16-bit elements: the warp copies each line */
    ROUTE_FRAGMENTS /* anything else, straight from registers */
};

struct Outbox {
    const product &job;
    const CUtensorMap *map;
    Route route;
    uint32_t boxes;
    int turn = 0;

    /* The address of 16-byte CHUNK of ROW in the box being filled. */
    DEVICE uint32_t chunk_at(int row, int chunk) const
    {
        return boxes + turn * OUTBOX_BYTES + row * SWIZZLE_BYTES + (chunk ^ row % 8) * 16;
    }

    DEVICE void open() const
    {
        tma_await_stores<OUTBOXES - 1>();
        __syncwarp();
    }

    DEVICE void copy_lines(Place corner) const
    {
        const matrix &d = job.matrices[ROLE_D];
        const int lane = (int)unhoisted(threadIdx.x % WARP),
                  rows = (int)min_i64(job.m - corner.row, 16);
        const int cols = (int)min_i64(job.n - corner.col, PART_COLS);
        uint16_t *to = (uint16_t *)d.data + offset_of(d, corner) + lane;
        __syncwarp();
#pragma unroll 8
        for (int row = 0; row < 16; row++, to += d.row_stride) {
            UNROLLED (half, 2) {
                const uint32_t from = chunk_at(row, half * 4 + lane / 8) + lane % 8 * 2;
                const uint16_t bits = *(const uint16_t *)__cvta_shared_to_generic(from);
                if (row < rows && half * WARP + lane < cols)
                    to[half * WARP] = bits;
            }
        }
    }

    DEVICE void send(Place corner)
    {
        tma_fence();
        __syncwarp();
        if (elect_one())
            tma_store(map, {(int)corner.col, (int)corner.row, (int)corner.inner, (int)corner.outer},
                      chunk_at(0, 0));
        turn = (turn + 1) % OUTBOXES;
    }

    template <dtype DTYPE>
    DEVICE void fill_16_bit(const float *values) const
    {
        const int lane = (int)unhoisted(threadIdx.x % WARP);
        open();
        UNROLLED (j, PART_COLS / 16) {
            uint32_t pairs[4];
            UNROLLED (i, 4)
                pairs[i] = encode_pair<DTYPE>(values[8 * j + 2 * i], values[8 * j + 2 * i + 1]);
            store_matrices(chunk_at(lane % 16, 2 * j + lane / 16), pairs);
        }
    }

    DEVICE void send_32_bit(Place corner, const float *values)
    {
        const int lane = (int)unhoisted(threadIdx.x % WARP);
        UNROLLED (half, 2) {
            open();
            UNROLLED (pair, 8) {
                const uint32_t to = chunk_at(lane / 4 + pair % 2 * 8, pair / 2 * 2 + lane % 4 / 2);
                const float *from = &values[16 * half + 2 * pair];
                *(float2 *)__cvta_shared_to_generic(to + lane % 2 * 8) = {from[0], from[1]};
            }
            send(corner);
            corner.col += PART_COLS / 2;
        }
    }

    /* Bring the warp's share of column vectors into L1 while the main loop runs. */
    template <int N>
    DEVICE void warm_terms(Place corner) const
    {
        corner.col += threadIdx.x % WARP * (N / WARP);
#pragma unroll 1
        for (int role = ROLE_SCALE_A; role <= ROLE_BIAS; role++) {
            const matrix &term = job.matrices[role];
            if (role != ROLE_C && term.data && term.row_stride == 0 && corner.col < job.n)
                asm volatile("prefetch.global.L1 [%0];" ::"l"(
                    term.data + offset_of(term, corner) * dtype_bytes(term.dtype)));
        }
    }

    /* The commonest case, in a straight line: sums that only need rounding to 16 bits. */
    template <dtype DTYPE, int PARTS>
    DEVICE void finish_plain(Place corner, const Part (&sums)[PARTS])
    {
        UNROLLED (p, PARTS) {
            float values[PART_COLS / 2];
            UNROLLED (i, PART_COLS / 2)
                values[i] = f32_from_bits(sums[p][i]);
            fill_16_bit<DTYPE>(values);
            send(corner);
            corner.col += PART_COLS;
        }
    }

    template <int PARTS>
    DEVICE void finish(Place corner, const Part (&sums)[PARTS], bool plain)
    {
        const matrix &d = job.matrices[ROLE_D];
        if (corner.row >= job.m)
            return;
        if (plain && route == ROUTE_TMA && d.dtype == DTYPE_BF16)
            return finish_plain<DTYPE_BF16>(corner, sums);
        if (plain && route == ROUTE_TMA && d.dtype == DTYPE_F16)
            return finish_plain<DTYPE_F16>(corner, sums);
#pragma unroll 1
        for (int p = 0; p < PARTS && corner.col < job.n; p++, corner.col += PART_COLS) {
            const MmaFragment<PART_COLS> at(mma_lane_place(corner), job.m, job.n);
            Part bits;
            float values[PART_COLS / 2];
            select_part(sums, p, bits);
            UNROLLED (i, PART_COLS / 2)
                values[i] = f32_from_bits(bits[i]);
            if (!plain) {
                if (job.accumulator == DTYPE_I32)
                    decode_all<DTYPE_I32, PART_COLS / 2>(bits, values);
                epilogue_apply_f32(&job, &at, values);
            }

            if (route == ROUTE_FRAGMENTS) {
                fragment_store(at, d, values);
            } else if (dtype_bytes(d.dtype) == 4) {
                send_32_bit(corner, values);
            } else {
                d.dtype == DTYPE_F16 ? fill_16_bit<DTYPE_F16>(values)
                                     : fill_16_bit<DTYPE_BF16>(values);
                route == ROUTE_TMA ? send(corner) : copy_lines(corner);
            }
        }
    }
};

#endif
