#include "engine/cuda/plan/partition.h"

#include "engine/base/arith.h"

/* A packed form of more than this might not fit beside the operand. */
#define MOST_WHOLE_ELEMENTS (INT64_C(1) << 29)
#define PASS_ELEMENTS (INT64_C(1) << 27)

bool partition_streams(const struct partition *partition, enum role role)
{
    return partition->streamed >> role & 1;
}

bool partition_prepares_whole(const struct partition *partition, const struct product *product,
                              enum role role)
{
    int64_t elements = saturating_mul(product_rows(product, role), product_cols(product, role));
    for (int axis = 0; axis < 2; axis++) {
        if (product_varies(product, role, axis))
            elements = saturating_mul(elements, product->batch[axis]);
    }
    return !partition_streams(partition, role) &&
           (elements <= MOST_WHOLE_ELEMENTS || product->groups);
}

/* Whether ROLE's matrices have no gaps and follow each other, so that a group is one run. */
static bool is_one_run(const struct product *product, enum role role)
{
    const struct matrix *matrix = &product->matrices[role];
    const int64_t rows = product_rows(product, role);
    const int64_t cols = product_cols(product, role);
    return copy2d_of_block(matrix, 0, rows, 0, cols).height == 1 &&
           (product->batch[1] == 1 || matrix->batch_strides[1] == rows * cols) &&
           (product->batch[0] == 1 || matrix->batch_strides[0] == product->batch[1] * rows * cols);
}

bool partition_can_stream(const struct product *product, enum role role)
{
    const bool is_large = role == ROLE_A || role == ROLE_B || role == ROLE_C || role == ROLE_D;
    const bool is_stored =
        role == ROLE_A ? !product_has_window(product) : role != ROLE_D || !product->top_k;
    return is_large && is_stored && !product_scales(product, role) &&
           matrix_is_2d_copyable(&product->matrices[role], product_rows(product, role),
                                 product_cols(product, role)) &&
           (product->batch[0] * product->batch[1] == 1 || is_one_run(product, role));
}

static int64_t blocks_in_group(const struct partition *partition)
{
    return ceil_div(partition->m, partition->rows) * ceil_div(partition->n, partition->cols);
}

int64_t partition_blocks(const struct partition *partition)
{
    if (partition->spans)
        return partition->spans;
    return ceil_div(partition->batch[0], partition->group[0]) *
           ceil_div(partition->batch[1], partition->group[1]) * blocks_in_group(partition);
}

/* Whether the next strip should be a row of blocks, which needs a new panel of A. */
static bool grows_down(const struct block_iter *at, const struct partition *partition)
{
    const int64_t rows = at->last_row + partition->rows;
    const int64_t cols = at->last_col + partition->cols;
    if (rows >= partition->m || cols >= partition->n)
        return rows < partition->m;
    if (partition_streams(partition, ROLE_A) != partition_streams(partition, ROLE_B))
        return partition_streams(partition, ROLE_B); /* use up the operand that is already there */
    return rows <= cols;
}

void block_iter_next(struct block_iter *at, const struct partition *partition)
{
    if (partition->spans) {
        at->index++;
    } else if (++at->index % blocks_in_group(partition) == 0) {
        const bool wraps = at->inner + partition->group[1] >= partition->batch[1];
        *at = (struct block_iter){.index = at->index,
                                  .outer = at->outer + (wraps ? partition->group[0] : 0),
                                  .inner = wraps ? 0 : at->inner + partition->group[1]};
    } else if (at->row < at->last_row) {
        at->row += partition->rows;
    } else if (at->col < at->last_col) {
        at->col += partition->cols;
    } else if (grows_down(at, partition)) {
        at->row = at->last_row += partition->rows;
        at->col = 0;
    } else {
        at->col = at->last_col += partition->cols;
        at->row = 0;
    }
}

struct block_extent {
    int64_t outers, inners, rows, cols;
};

static struct block_extent extent_at(const struct block_iter *at, const struct partition *partition)
{
    return (struct block_extent){min_i64(partition->group[0], partition->batch[0] - at->outer),
                                 min_i64(partition->group[1], partition->batch[1] - at->inner),
                                 min_i64(partition->rows, partition->m - at->row),
                                 min_i64(partition->cols, partition->n - at->col)};
}

struct product block_product(const struct block_iter *at, const struct partition *partition,
                             struct product product)
{
    const struct block_extent block = extent_at(at, partition);
    product_select(&product, at->outer, block.outers, at->inner, block.inners);
    product_narrow(&product, at->row, block.rows, at->col, block.cols);
    return product;
}

struct copy2d block_copy2d(const struct block_iter *at, const struct partition *partition,
                           const struct product *product, enum role role)
{
    if (!partition_streams(partition, role) || (role == ROLE_A && at->col > 0) ||
        (role == ROLE_B && at->row > 0))
        return (struct copy2d){0};
    const struct matrix *matrix = &product->matrices[role];
    const struct block_extent block = extent_at(at, partition);
    struct copy2d copy = copy2d_of_block(matrix, at->row, role == ROLE_B ? product->k : block.rows,
                                         at->col, role == ROLE_A ? product->k : block.cols);
    copy.offset += array_bytes(matrix->dtype, matrix_offset(matrix, at->outer, at->inner, 0, 0));
    copy.width *= block.outers * block.inners;
    return copy;
}

struct partition partition_whole(const struct product *product)
{
    const int64_t *batch = product->batch;
    return (struct partition){product->m,           product->n,           product->m,   product->n,
                              {batch[0], batch[1]}, {batch[0], batch[1]}, .streamed = 0};
}

void partition_set_group(struct partition *partition, int64_t matrices)
{
    partition->group[0] = max_i64(matrices / partition->batch[1], 1);
    partition->group[1] = min_i64(max_i64(matrices, 1), partition->batch[1]);
}

/* SIDE, or else the most whole units that MOST holds. */
static int64_t bounded_side(int64_t side, int64_t most)
{
    return side <= most ? side : min_i64(side, max_i64(most / BLOCK_UNIT, 1) * BLOCK_UNIT);
}

void partition_bound(struct partition *partition, int64_t most_rows, int64_t most_elements)
{
    /* Rather than grow very flat, a block gets narrower. */
    most_rows = min_i64(most_rows, max_i64(most_elements / partition->cols, 4L * BLOCK_UNIT));
    partition->rows = bounded_side(partition->rows, most_rows);
    partition->cols = bounded_side(partition->cols, most_elements / partition->rows);
    const int64_t matrices = min_i64(most_rows, most_elements / partition->n) / partition->m;
    partition_set_group(partition, min_i64(matrices, partition->group[0] * partition->group[1]));
}

struct partition partition_pass(const struct product *product)
{
    struct partition partition = partition_whole(product);
    partition_bound(&partition, INT64_MAX, PASS_ELEMENTS);
    return partition;
}

void partition_bound_sides(struct partition *partition, int64_t rows, int64_t cols)
{
    partition->rows = min_i64(partition->rows, rows);
    partition->cols = min_i64(partition->cols, cols);
    if (blocks_in_group(partition) > 1)
        partition_set_group(partition, 1);
}
