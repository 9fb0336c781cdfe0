#include "engine/cuda/run/blocks.h"

#include "engine/base/arith.h"
#include "engine/cuda/memory/operand.h"

/* Scores that stay in L2 are sifted sooner. */
#define SCORES_BYTES (32 << 20)
#define UNFOLDED_BYTES (64 << 20)

static bool unfolds(const struct blocks *blocks)
{
    return product_has_window(&blocks->product) && !blocks->plan.implicit;
}

static cudaError_t begin_ranking(struct lane *lane, struct blocks *blocks)
{
    const struct product *product = &blocks->product;
    struct ranking *ranking = &blocks->ranking;
    const int64_t bytes =
        ranking_init(ranking, product, blocks->partition.cols, lane->target.device);
    CUDA_TRY(lane_borrow(lane, ranking->rows * ranking->top_k * (int64_t)sizeof(int32_t),
                         &ranking->indices));
    CUDA_TRY(lane_borrow(lane, bytes, &ranking->lists));
    return cudaMemsetAsync(ranking->lists, RANKING_EMPTY_BYTE, (size_t)bytes, lane->target.stream);
}

cudaError_t blocks_begin(struct lane *lane, struct blocks *blocks)
{
    const struct product *product = &blocks->product;
    const struct matrix *matrices = product->matrices;
    if (unfolds(blocks))
        partition_bound(&blocks->partition,
                        UNFOLDED_BYTES / dtype_bytes(matrices[ROLE_A].dtype) /
                            plan_launch_k(&blocks->plan, product->k),
                        INT64_MAX);
    if (product->top_k)
        partition_bound(&blocks->partition, INT64_MAX,
                        SCORES_BYTES / dtype_bytes(product->score_dtype));
    if (blocks->plan.by_residues)
        CUDA_TRY(residues_begin(lane, product, &blocks->partition, &blocks->residues));
    if (product->top_k)
        CUDA_TRY(begin_ranking(lane, blocks));
    if (!blocks->partition.spans && partition_blocks(&blocks->partition) > 1)
        plan_drop_tail(&blocks->plan, product->k);
    blocks->slice.index = 0;
    memset(blocks->factors, 0, sizeof blocks->factors);
    for (enum role role = ROLE_A; role <= ROLE_B && product->k > 0; role++) {
        const bool is_image = role == ROLE_A && product_has_window(product);
        if (is_image ? blocks->plan.implicit
                     : partition_prepares_whole(&blocks->partition, product, role))
            CUDA_TRY(factor_prepare(lane, product, &blocks->plan, role, &blocks->factors[role]));
    }
    return cudaSuccess;
}

/* Give MATRIX, which has its dtype, BLOCK's rows and COLS columns, aligned rows in scratch. */
static cudaError_t borrow_rows(struct lane *lane, const struct product *block, int64_t cols,
                               int copies, struct matrix *matrix)
{
    const int bytes = dtype_bytes(matrix->dtype);
    const int64_t row = round_up(cols, (cols * bytes > STEP_BYTES ? STEP_BYTES : 32) / bytes);
    return matrix_borrow(lane, block, row, copies, matrix);
}

static cudaError_t begin_block(struct lane *lane, struct blocks *blocks,
                               const struct block_iter *at)
{
    struct multiplication *current = &blocks->current;
    struct product *block = &current->product;
    const struct factor *a = &blocks->factors[ROLE_A];
    blocks->mark = lane_mark(lane);
    *current = (struct multiplication){
        block_product(at, &blocks->partition, blocks->product), blocks->plan,
        .factors = {blocks->plan.implicit ? *a : factor_from(*a, at->outer, at->inner, at->row, 0),
                    factor_from(blocks->factors[ROLE_B], at->outer, at->inner, at->col, 0)}};
    if (block->top_k) {
        block->matrices[ROLE_D].dtype = block->score_dtype;
        block->options.rounding = ROUND_NEAREST; /* nothing is rounded yet, so tiles can finish */
        CUDA_TRY(borrow_rows(lane, block, block->n, 1, &block->matrices[ROLE_D]));
    }
    if (blocks->plan.by_residues) {
        blocks->slice.count = residues_slices(lane->target.device, block);
        return factors_complete(lane, block, &blocks->plan, current->factors);
    }
    blocks->slice.count = plan_k_blocks(&blocks->plan, block->k);
    if (!blocks->plan.block_k)
        return cudaSuccess;
    current->keeps_slices = true; /* they are added once, at the end */
    blocks->sums.dtype = block->accumulator;
    return borrow_rows(lane, block, block->n, blocks->plan.schedule.slices, &blocks->sums);
}

static cudaError_t compute(struct lane *lane, const struct blocks *blocks,
                           const struct block_iter *at)
{
    const struct multiplication *current = &blocks->current;
    if (current->product.k == 0)
        return launch_finish(&current->product, &(struct matrix){0}, 0, &lane->target);
    if (blocks->plan.by_residues)
        return residues_queue(lane, &blocks->residues, &current->product, current->factors, at,
                              blocks->slice);
    struct multiplication part = k_block_of(*current, blocks->slice.index, &blocks->sums);
    if (unfolds(blocks)) {
        const struct product folded = part.product;
        part.product.window = (struct window){0};
        CUDA_TRY(borrow_rows(lane, &folded, folded.k, 1, &part.product.matrices[ROLE_A]));
        CUDA_TRY(launch_unfold(&folded, &part.product.matrices[ROLE_A], &lane->target));
    }
    const int spans = blocks->partition.spans;
    return multiplication_queue(
        lane, part, (struct launch_part){.span = spans ? (int)at->index : 0, .spans = spans});
}

static cudaError_t end_block(struct lane *lane, struct blocks *blocks, const struct block_iter *at)
{
    const struct product *block = &blocks->current.product;
    if (blocks->plan.block_k)
        CUDA_TRY(launch_finish(block, &blocks->sums, blocks->plan.schedule.slices, &lane->target));
    if (block->top_k) {
        const struct transfer scores = {
            block->matrices[ROLE_D],
            block_product(at, &blocks->partition, blocks->product).matrices[ROLE_D],
            {block->batch[0], block->batch[1], block->m, block->n}};
        CUDA_TRY(launch_sift(&blocks->ranking, &scores, at->col, &lane->target));
    }
    lane_rewind(lane, blocks->mark);
    return cudaSuccess;
}

cudaError_t blocks_queue(struct lane *lane, struct blocks *blocks, const struct block_iter *at)
{
    if (blocks->slice.index == 0)
        CUDA_TRY(begin_block(lane, blocks, at));
    const struct lane_mark mark = lane_mark(lane);
    CUDA_TRY(compute(lane, blocks, at));
    lane_rewind(lane, mark);
    blocks->slice.index = (blocks->slice.index + 1) % blocks->slice.count;
    return blocks->slice.index == 0 ? end_block(lane, blocks, at) : cudaSuccess;
}

cudaError_t blocks_queue_all(struct lane *lane, struct blocks *blocks)
{
    blocks->partition = partition_whole(&blocks->product);
    CUDA_TRY(blocks_begin(lane, blocks));
    for (struct block_iter at = {0}; at.index < partition_blocks(&blocks->partition);) {
        CUDA_TRY(blocks_queue(lane, blocks, &at));
        if (blocks->slice.index == 0)
            block_iter_next(&at, &blocks->partition);
    }
    return cudaSuccess;
}

cudaError_t blocks_end(struct lane *lane, const struct blocks *blocks)
{
    return blocks->product.top_k ? launch_rank(&blocks->ranking, &lane->target) : cudaSuccess;
}
