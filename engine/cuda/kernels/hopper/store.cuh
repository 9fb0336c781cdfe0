/* The Hopper kernel's epilogue. Each consumer warp finishes its own 16 rows, 64 columns at a time,
 * and sends them off through shared memory as whole lines, so that it can start on its next tile
 * while they travel. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_STORE_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_STORE_CUH

#include "engine/cuda/kernels/fragment.cuh"
#include "engine/cuda/kernels/hopper/pipeline.cuh"
#include "engine/cuda/kernels/tile_order.cuh"

/* How results reach D. */
enum Route {
    ROUTE_TMA,         /* aligned rows of 16- or 32-bit elements */
    ROUTE_TMA_COLUMNS, /* likewise columns */
    ROUTE_ORDER,       /* such columns, which the warp copies to where the product's order says */
    ROUTE_LINES,       /* other contiguous rows of 16-bit elements: the warp copies each line */
    ROUTE_FRAGMENTS    /* anything else, straight from registers */
};

/* How much of the epilogue a product needs. The shorter forms give the same bits, in less code and
 * without waiting for memory. */
enum Form {
    FORM_PLAIN, /* see sums_are_results() */
    FORM_LAYER, /* an activation, after perhaps a 16- or 32-bit float bias for each column or row */
    FORM_GENERAL
};

static Form form_of(const product &given)
{
    if (sums_are_results(given))
        return FORM_PLAIN;
    const matrix &bias = given.matrices[ROLE_BIAS];
    product rest = given;
    rest.options.activation = ACTIVATION_NONE;
    if ((bias.row_stride == 0 || bias.col_stride == 0) &&
        is_among(bias.dtype, {DTYPE_F32, DTYPE_F16, DTYPE_BF16}))
        rest.matrices[ROLE_BIAS].data = nullptr;
    return product_is_plain(&rest) && given.accumulator == DTYPE_F32 ? FORM_LAYER : FORM_GENERAL;
}

struct Delivery {
    /* The second ends with each tile, for those whose last box would reach into the next. */
    CUtensorMap map, tile_map;
    int maps; /* how many of those are in use */
    Route route;
    Form form;
    Divisor given_m;
};

/* Where the given ROW starts in MATRIX, which is the B or D of a product with an order, and so
 * transposed. */
static DEVICE int64_t given_offset(const Delivery &delivery, const matrix &matrix, uint32_t row)
{
    const uint32_t within = delivery.given_m.take_from(row);
    return offset_of(matrix, {0, row, 0, within});
}

/* A tile's bias, fetched before its main loop: each lane holds two columns of each part, or else
 * its two rows. */
template <int PARTS>
struct Bias {
    uint32_t bits[PARTS][2] = {};

    DEVICE void fetch(const product &product, Place corner)
    {
        const matrix &bias = product.matrices[ROLE_BIAS];
        if (!bias.data)
            return;
        const auto gather = [&](auto at) INLINED {
            if (bias.dtype == DTYPE_F32)
                at.template gather_singly<uint32_t>(bias, bits[0]);
            else
                at.template gather_singly<uint16_t>(bias, bits[0]);
        };
        const int64_t lane = unhoisted(threadIdx.x % WARP);
        if (bias.row_stride) {
            corner.row += lane / 4;
            return gather(Fragment<1, 2>(corner, product.m, INT64_MAX));
        }
        corner.col += lane * 2;
        gather(Fragment<2, 1, PARTS, PART_COLS>(corner, INT64_MAX, product.n));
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

    DEVICE void add(const matrix &bias, int part, float *values) const
    {
        if (bias.row_stride) {
            UNROLLED (i, PART_COLS / 2)
                values[i] += f32_from_bits(bits[0][i / 2 % 2]);
            return;
        }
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

template <int PARTS, bool SCATTERS>
struct Outbox {
    using Sums = Part[PARTS];

    const product &job;
    const Delivery &delivery;
    uint32_t boxes;
    int turn = 0;
    Bias<PARTS> bias;
    /* Of the tile that is being finished. */
    int cols;
    const CUtensorMap *map;
    Box origin;

    DEVICE Outbox(const product &job, const Delivery &delivery, uint32_t boxes, int)
        : job(job), delivery(delivery), boxes(boxes)
    {
    }

    /* The address of byte OFFSET in the box being filled. */
    template <int LINE_BYTES = SWIZZLE_BYTES>
    DEVICE uint32_t at(uint32_t offset) const
    {
        return boxes + turn * OUTBOX_BYTES + swizzled<LINE_BYTES>(offset);
    }

    DEVICE void open() const
    {
        tma_await_stores<OUTBOXES - 1>();
        __syncwarp();
    }

    DEVICE void copy_lines(Place corner, int col) const
    {
        const matrix &d = job.matrices[ROLE_D];
        const int lane = (int)unhoisted(threadIdx.x % WARP),
                  rows = (int)min_i64(job.m - corner.row, 16);
        uint16_t *to = (uint16_t *)d.data + offset_of(d, corner) + col + lane;
        __syncwarp();
#pragma unroll 8
        for (int row = 0; row < 16; row++, to += d.row_stride) {
            UNROLLED (half, 2) {
                const uint16_t bits =
                    shared_at<uint16_t>(at(row * SWIZZLE_BYTES + (half * WARP + lane) * 2));
                if (row < rows && col + half * WARP + lane < cols)
                    to[half * WARP] = bits;
            }
        }
    }

    /* Copy the columns of a box, of BYTES to an element, to where the order says. */
    template <int BYTES>
    DEVICE void scatter(int col) const
    {
        constexpr int LINE_BYTES = 16 * BYTES, SHARERS = LINE_BYTES / sizeof(uint4);
        const matrix &d = job.matrices[ROLE_D];
        const int lane = (int)unhoisted(threadIdx.x % WARP);
        const int row = origin.along + lane % SHARERS * sizeof(uint4) / BYTES;
        int given[OUTBOX_BYTES / sizeof(uint4) / WARP];
        UNROLLED (i, (int)COUNT_OF(given)) {
            const int own = col + (i * WARP + lane) / SHARERS;
            given[i] = own < cols && row < job.m ? job.order[origin.line + own] : NO_ROW;
        }
        __syncwarp();
        UNROLLED (i, (int)COUNT_OF(given)) {
            if (given[i] != NO_ROW)
                *(uint4 *)(d.data + (given_offset(delivery, d, given[i]) + row) * BYTES) =
                    shared_at<uint4>(at<LINE_BYTES>((i * WARP + lane) * sizeof(uint4)));
        }
    }

    /* Send the box that starts COL into the tile. The code for ROUTE_ORDER serves other columns
     * too. */
    template <Route WAY, int BYTES>
    DEVICE void send(int col)
    {
        if (SCATTERS && WAY == ROUTE_ORDER && delivery.route == ROUTE_ORDER)
            return scatter<BYTES>(col);
        Box box = origin;
        (WAY == ROUTE_TMA ? box.along : box.line) += col;
        tma_fence();
        __syncwarp();
        if (elect_one())
            tma_store(map, box, at(0));
        turn = (turn + 1) % OUTBOXES;
    }

    template <dtype DTYPE, bool BY_COLUMNS>
    DEVICE void fill_16_bit(const float *values) const
    {
        const int lane = (int)unhoisted(threadIdx.x % WARP);
        open();
        UNROLLED (j, PART_COLS / 16) {
            uint32_t pairs[4];
            UNROLLED (i, 4)
                pairs[i] = encode_pair<DTYPE>(values[8 * j + 2 * i], values[8 * j + 2 * i + 1]);
            const int col = 16 * j + lane / 16 * 8;
            store_matrices<BY_COLUMNS>(BY_COLUMNS
                                           ? at<32>((col + lane % 8) * 32 + lane / 8 % 2 * 16)
                                           : at(lane % 16 * SWIZZLE_BYTES + col * 2),
                                       pairs);
        }
    }

    template <Route WAY>
    DEVICE void send_32_bit(int first_col, const float *values)
    {
        const int lane = (int)unhoisted(threadIdx.x % WARP);
        UNROLLED (half, 2) {
            if (half > 0 && first_col + PART_COLS / 2 >= cols)
                break;
            open();
            UNROLLED (pair, 8) {
                const int row = lane / 4 + pair % 2 * 8, col = pair / 2 * 8 + lane % 4 * 2;
                const float *from = &values[16 * half + 2 * pair];
                if constexpr (WAY != ROUTE_TMA) {
                    UNROLLED (i, 2)
                        shared_at<float>(at<64>(col * 64 + row * 4) + i * 64) = from[i];
                } else {
                    shared_at<float2>(at(row * SWIZZLE_BYTES + col * 4)) = {from[0], from[1]};
                }
            }
            send<WAY, 4>(first_col + half * PART_COLS / 2);
        }
    }

    /* Send the part of 16- or 32-bit elements that starts at COL through shared memory. */
    template <Route WAY>
    DEVICE void send_part(Place corner, int col, dtype dtype, Route route, const float *values)
    {
        constexpr bool BY_COLUMNS = WAY != ROUTE_TMA;
        if (dtype_bytes(dtype) == 4)
            return send_32_bit<WAY>(col, values);
        dtype == DTYPE_F16 ? fill_16_bit<DTYPE_F16, BY_COLUMNS>(values)
                           : fill_16_bit<DTYPE_BF16, BY_COLUMNS>(values);
        BY_COLUMNS || route == ROUTE_TMA ? send<WAY, 2>(col) : copy_lines(corner, col);
    }

    /* Finish by TMA in a straight line: STEP(p, values) on each part, then rounding to DTYPE. */
    template <dtype DTYPE, Route WAY = ROUTE_TMA, typename Step>
    DEVICE void finish_straight(const Sums &sums, Step step)
    {
        UNROLLED (p, PARTS) {
            if (p * PART_COLS >= cols)
                break;
            float values[PART_COLS / 2];
            decode_all<DTYPE_F32, PART_COLS / 2>(sums[p], values);
            step(p, values);
            send_part<WAY>({}, p * PART_COLS, DTYPE, ROUTE_TMA, values);
        }
    }

    template <Route WAY>
    DEVICE void finish_plain(const Sums &sums)
    {
        const dtype dtype = job.matrices[ROLE_D].dtype;
        const auto nothing = [](int, float *) {};
        if (dtype == DTYPE_BF16)
            finish_straight<DTYPE_BF16, WAY>(sums, nothing);
        else if (dtype == DTYPE_F16)
            finish_straight<DTYPE_F16, WAY>(sums, nothing);
        else
            finish_straight<DTYPE_F32, WAY>(sums, nothing);
    }

    /* A layer to 16 bits, with a straight line of code for each activation. */
    template <int ACTIVATION = ACTIVATION_NONE>
    DEVICE void finish_layer(Place corner, const Sums &sums)
    {
        if constexpr (ACTIVATION + 1 < ACTIVATION_COUNT) {
            if (job.options.activation != ACTIVATION)
                return finish_layer<ACTIVATION + 1>(corner, sums);
        }
        gemm_options options = job.options;
        options.activation = (activation)ACTIVATION;
        const MmaFragment<PART_COLS> at(corner, job.m, job.n);
        const auto step = [&](int p, float *values) INLINED {
            bias.add(matrix{}, p, values);
            epilogue_activate_f32(&options, &at, values);
        };
        job.matrices[ROLE_D].dtype == DTYPE_F16 ? finish_straight<DTYPE_F16>(sums, step)
                                                : finish_straight<DTYPE_BF16>(sums, step);
    }

    /* Each form has a loop of its own, which keeps the code that it runs close together. */
    template <Form FORM>
    DEVICE void finish_as(Place corner, const Sums &sums)
    {
        const matrix &d = job.matrices[ROLE_D];
#pragma unroll 1
        for (int p = 0; p * PART_COLS < cols; p++) {
            Place first = mma_lane_place(corner);
            first.col += p * PART_COLS;
            const MmaFragment<PART_COLS> at(first, job.m, corner.col + cols);
            Part bits;
            float values[PART_COLS / 2];
            select_part(sums, p, bits);
            results_of(at, job, FORM == FORM_LAYER || delivery.form == FORM_PLAIN, bits, values);
            if constexpr (FORM == FORM_LAYER) {
                bias.add(job.matrices[ROLE_BIAS], p, values);
                epilogue_activate_f32(&job.options, &at, values);
            }
            if (FORM == FORM_GENERAL && delivery.route == ROUTE_FRAGMENTS)
                fragment_store(at, d, values);
            else if (delivery.route == ROUTE_TMA_COLUMNS || delivery.route == ROUTE_ORDER)
                send_part<ROUTE_ORDER>(corner, p * PART_COLS, d.dtype, delivery.route, values);
            else
                send_part<ROUTE_TMA>(corner, p * PART_COLS, d.dtype, delivery.route, values);
        }
    }

    /* Before the main loop of the tile in which the warp's rows start at CORNER. */
    DEVICE void begin(Place corner)
    {
        bias = {};
        if (delivery.form == FORM_LAYER)
            bias.fetch(job, corner);
    }

    /* The tile has that WIDTH, and so many before it in its row. */
    DEVICE void finish(Place corner, int width, int column, const Sums &sums)
    {
        const Route route = delivery.route;
        const bool is_clipped =
            width % PART_COLS && corner.col + width < job.n && route != ROUTE_ORDER;
        const int row = (int)corner.row, col = is_clipped ? 0 : (int)corner.col;
        cols = (int)min_i64(job.n - corner.col, width);
        map = is_clipped ? &delivery.tile_map : &delivery.map;
        origin = {route == ROUTE_TMA ? col : row, route == ROUTE_TMA ? row : col, (int)corner.inner,
                  (int)corner.outer, is_clipped ? column : 0};

        if (delivery.form == FORM_PLAIN && route <= ROUTE_TMA_COLUMNS)
            return route == ROUTE_TMA ? finish_plain<ROUTE_TMA>(sums)
                                      : finish_plain<ROUTE_TMA_COLUMNS>(sums);
        if (SCATTERS && delivery.form == FORM_PLAIN && route == ROUTE_ORDER)
            return finish_plain<ROUTE_ORDER>(sums);
        if (delivery.form == FORM_GENERAL || route == ROUTE_FRAGMENTS)
            return finish_as<FORM_GENERAL>(corner, sums);
        bias.decode(job.matrices[ROLE_BIAS]);
        /* Straight-line code is the fastest but the largest, so only the widest tiles, which large
         * products get, have it for layers. */
        if constexpr (PARTS == 4) {
            if (route == ROUTE_TMA && dtype_bytes(job.matrices[ROLE_D].dtype) == 2 &&
                !job.matrices[ROLE_BIAS].row_stride)
                return finish_layer(corner, sums);
        }
        finish_as<FORM_LAYER>(corner, sums);
    }
};

#endif
