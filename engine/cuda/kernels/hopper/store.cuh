/* The Hopper kernel's epilogue. Each consumer warp finishes its own 16 rows, 64 columns at a time,
 * and sends them off through shared memory as whole lines, so that it can start on its next tile
 * while they travel. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_STORE_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_STORE_CUH

#include "engine/cuda/kernels/fragment.cuh"
#include "engine/cuda/kernels/hopper/pipeline.cuh"

/* How results reach D. */
enum Route {
    ROUTE_TMA,      /* aligned rows of 16- or 32-bit elements */
    ROUTE_LINES,    /* other contiguous rows of 16-bit elements: the warp copies each line */
    ROUTE_FRAGMENTS /* anything else, straight from registers */
};

/* How much of the epilogue a product needs. The shorter forms give the same bits, in less code and
 * without waiting for memory. */
enum Form {
    FORM_PLAIN, /* the sums are D's values already, or its bits */
    FORM_LAYER, /* an activation, after perhaps a 16- or 32-bit float bias for each column */
    FORM_GENERAL
};

static Form form_of(const product &given)
{
    if (product_is_plain(&given) &&
        (given.accumulator == DTYPE_F32 || given.matrices[ROLE_D].dtype == DTYPE_I32))
        return FORM_PLAIN;
    const matrix &bias = given.matrices[ROLE_BIAS];
    product rest = given;
    rest.options.activation = ACTIVATION_NONE;
    if (bias.row_stride == 0 && is_among(bias.dtype, {DTYPE_F32, DTYPE_F16, DTYPE_BF16}))
        rest.matrices[ROLE_BIAS].data = nullptr;
    return product_is_plain(&rest) && given.accumulator == DTYPE_F32 ? FORM_LAYER : FORM_GENERAL;
}

/* A tile's bias, fetched before its main loop: each lane holds two columns of each part. */
template <int PARTS>
struct ColumnBias {
    uint32_t bits[PARTS][2] = {};

    DEVICE void fetch(const product &product, Place corner)
    {
        const matrix &bias = product.matrices[ROLE_BIAS];
        if (!bias.data)
            return;
        corner.col += unhoisted(threadIdx.x % WARP * 2);
        const Fragment<2, 1, PARTS, PART_COLS> at(corner, INT32_MAX, product.n);
        if (bias.dtype == DTYPE_F32)
            at.template gather_singly<uint32_t>(bias, bits[0]);
        else
            at.template gather_singly<uint16_t>(bias, bits[0]);
    }

    /* Turn what was fetched into f32. Adding minus zero changes no value, not even a zero. */
    DEVICE void decode(const matrix &bias)
    {
        UNROLLED (i, 2 * PARTS) {
            uint32_t &own = bits[i / 2][i % 2];
            const uint32_t half = f32_bits(__half2float(__ushort_as_half((uint16_t)own)));
            own = bias.dtype == DTYPE_F16 ? half : own << (bias.dtype == DTYPE_BF16 ? 16 : 0);
            own = bias.data ? own : f32_bits(-0.0F);
        }
    }

    DEVICE void add(int part, float *values) const
    {
        uint32_t own[2];
        select_part(bits, part, own);
        UNROLLED (group, PART_COLS / 8) {
            UNROLLED (c, 2) {
                const float term =
                    f32_from_bits(__shfl_sync(~0U, own[c], 4 * group + threadIdx.x % 4));
                values[4 * group + c] += term;
                values[4 * group + 2 + c] += term;
            }
        }
    }
};

struct Outbox {
    const product &job;
    const CUtensorMap *map;
    Route route;
    Form form;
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

    /* Send a part of 16- or 32-bit elements through shared memory. */
    DEVICE void send_part(Place corner, dtype dtype, Route by, const float *values)
    {
        if (dtype_bytes(dtype) == 4)
            return send_32_bit(corner, values);
        dtype == DTYPE_F16 ? fill_16_bit<DTYPE_F16>(values) : fill_16_bit<DTYPE_BF16>(values);
        by == ROUTE_TMA ? send(corner) : copy_lines(corner);
    }

    /* Finish by TMA in a straight line: STEP(p, values) on each part, then rounding to DTYPE. */
    template <dtype DTYPE, int PARTS, typename Step>
    DEVICE void finish_straight(Place corner, const Part (&sums)[PARTS], Step step)
    {
        UNROLLED (p, PARTS) {
            float values[PART_COLS / 2];
            decode_all<DTYPE_F32, PART_COLS / 2>(sums[p], values);
            step(p, values);
            send_part(corner, DTYPE, ROUTE_TMA, values);
            corner.col += PART_COLS;
        }
    }

    /* A layer to 16 bits, with a straight line of code for each activation. */
    template <int ACTIVATION = ACTIVATION_NONE, int PARTS>
    DEVICE void finish_layer(Place corner, const Part (&sums)[PARTS], const ColumnBias<PARTS> &bias)
    {
        if constexpr (ACTIVATION + 1 < ACTIVATION_COUNT) {
            if (job.options.activation != ACTIVATION)
                return finish_layer<ACTIVATION + 1>(corner, sums, bias);
        }
        gemm_options options = job.options;
        options.activation = (activation)ACTIVATION;
        const MmaFragment<PART_COLS> at(corner, job.m, job.n);
        const auto step = [&](int p, float *values) INLINED {
            bias.add(p, values);
            epilogue_activate_f32(&options, &at, values);
        };
        job.matrices[ROLE_D].dtype == DTYPE_F16 ? finish_straight<DTYPE_F16>(corner, sums, step)
                                                : finish_straight<DTYPE_BF16>(corner, sums, step);
    }

    /* Each form has a loop of its own, which keeps the code that it runs close together. */
    template <Form FORM, int PARTS>
    DEVICE void finish_as(Place corner, const Part (&sums)[PARTS], const ColumnBias<PARTS> &bias)
    {
        const matrix &d = job.matrices[ROLE_D];
#pragma unroll 1
        for (int p = 0; p < PARTS && corner.col < job.n; p++, corner.col += PART_COLS) {
            const MmaFragment<PART_COLS> at(mma_lane_place(corner), job.m, job.n);
            Part bits;
            float values[PART_COLS / 2];
            select_part(sums, p, bits);
            decode_all<DTYPE_F32, PART_COLS / 2>(bits, values);
            if constexpr (FORM == FORM_LAYER) {
                bias.add(p, values);
                epilogue_activate_f32(&job.options, &at, values);
            } else if (form != FORM_PLAIN) {
                if (job.accumulator == DTYPE_I32)
                    decode_all<DTYPE_I32, PART_COLS / 2>(bits, values);
                epilogue_apply_f32(&job, &at, values);
            }
            if (FORM == FORM_GENERAL && route == ROUTE_FRAGMENTS)
                fragment_store(at, d, values);
            else
                send_part(corner, d.dtype, route, values);
        }
    }

    /* Straight-line code is the fastest but the largest, so only the widest tile, which large
     * products get, has it for layers. */
    template <bool WIDEST, int PARTS>
    DEVICE void finish(Place corner, const Part (&sums)[PARTS], ColumnBias<PARTS> &bias)
    {
        const dtype dtype = job.matrices[ROLE_D].dtype;
        const auto nothing = [](int, float *) {};
        if (corner.row >= job.m)
            return;
        if (form == FORM_PLAIN && route == ROUTE_TMA) {
            if (dtype == DTYPE_BF16)
                return finish_straight<DTYPE_BF16>(corner, sums, nothing);
            if (dtype == DTYPE_F16)
                return finish_straight<DTYPE_F16>(corner, sums, nothing);
            return finish_straight<DTYPE_F32>(corner, sums, nothing);
        }
        if (form == FORM_GENERAL || route == ROUTE_FRAGMENTS)
            return finish_as<FORM_GENERAL>(corner, sums, bias);
        bias.decode(job.matrices[ROLE_BIAS]);
        if constexpr (WIDEST) {
            if (route == ROUTE_TMA && dtype_bytes(dtype) == 2)
                return finish_layer(corner, sums, bias);
        }
        finish_as<FORM_LAYER>(corner, sums, bias);
    }
};

#endif
