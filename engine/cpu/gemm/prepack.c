/* A copy holds each distinct matrix of B's batch; a matrix, each block of K; and a block, the
 * panels of all n columns. Nothing in that depends on m or on the tiles. */
#include "engine/cpu/gemm/prepack.h"

#include "engine/cpu/gemm/storage.h"

/* Elements that a thread packs at once. */
#define GRAIN 65536

struct prepack_key {
    const struct kernels *kernels;
    const char *data;
    int64_t dtype;
    int64_t extent[MAX_RANK], strides[MAX_RANK];
};

/* The blocks that pack_b takes one at a time. What the batch broadcasts is packed once. */
static struct grid blocks_of(const struct cpu_plan *plan)
{
    const struct product *product = &plan->product;
    const int64_t *strides = product->matrices[ROLE_B].batch_strides;
    return (struct grid){{strides[0] ? product->batch[0] : 1, strides[1] ? product->batch[1] : 1},
                         product->k,
                         product->n,
                         plan->kc,
                         plan->nb};
}

/* The bytes of the panels that hold COLS columns over DEPTH elements of K. */
static int64_t panels_bytes(const struct cpu_plan *plan, int64_t depth, int64_t cols)
{
    const int nr = plan->kernels->nr;
    return saturating_mul(ceil_div(cols, nr), panel_bytes(depth, nr * plan->value_bytes));
}

static int64_t matrix_bytes(const struct cpu_plan *plan)
{
    return saturating_mul(ceil_div(plan->product.k, plan->kc),
                          panels_bytes(plan, plan->kc, plan->product.n));
}

char *prepacked_panels(const struct cpu_plan *plan, const struct place *place, int64_t first)
{
    const struct grid blocks = blocks_of(plan);
    const int64_t matrix =
        place->outer % blocks.batch[0] * blocks.batch[1] + place->inner % blocks.batch[1];
    return plan->prepacked + matrix * matrix_bytes(plan) +
           first / plan->kc * panels_bytes(plan, plan->kc, blocks.cols) +
           panels_bytes(plan, min_i64(plan->kc, blocks.rows - first), place->col);
}

static void pack_blocks(const void *context, struct loop_piece *piece)
{
    const struct cpu_plan *plan = context;
    const struct grid blocks = blocks_of(plan);
    for (; piece->begin < piece->end; piece->begin++) {
        const struct place place = grid_place(&blocks, piece->begin);
        const struct block b = matrix_block(&plan->product.matrices[ROLE_B], &place);
        plan->kernels->pack_b(&b, prepacked_panels(plan, &place, place.row));
    }
}

static struct packed_copy *reserve(struct cpu_plan *plan, struct buffer *source,
                                   const struct prepack_key *key, struct cpu_loop *filling)
{
    const struct grid blocks = blocks_of(plan);
    const int64_t bytes = saturating_mul(blocks.batch[0] * blocks.batch[1], matrix_bytes(plan));
    struct packed_copy *copy = pack_cache_reserve(source, key, sizeof *key, bytes);
    plan->prepacked = copy ? storage_obtain(packed_copy_buffer(copy)) : NULL;
    if (!plan->prepacked) {
        packed_copy_unref(copy);
        return NULL;
    }
    const int64_t block_elements = plan->kc * min_i64(plan->nb, blocks.cols);
    *filling =
        (struct cpu_loop){pack_blocks, plan, grid_tiles(&blocks), ceil_div(GRAIN, block_elements)};
    return copy;
}

struct packed_copy *prepack_b(struct cpu_plan *plan, struct buffer *source,
                              struct cpu_loop *filling)
{
    /* The copy of a B that is narrower than a panel would be mostly padding. */
    if (plan->method != &method_packed || plan->product.n < plan->kernels->nr ||
        buffer_is_host(source) || plan_converts_b(plan))
        return NULL;
    const struct matrix *b = &plan->product.matrices[ROLE_B];
    const struct grid blocks = blocks_of(plan);
    const struct prepack_key key = {
        .kernels = plan->kernels,
        .data = b->data,
        .dtype = b->dtype,
        .extent = {blocks.batch[0], blocks.batch[1], blocks.rows, blocks.cols},
        .strides = {b->batch_strides[0], b->batch_strides[1], b->row_stride, b->col_stride}};
    struct packed_copy *copy = pack_cache_find(source, &key, sizeof key);
    if (!copy)
        return reserve(plan, source, &key, filling);
    plan->prepacked = buffer_storage(packed_copy_buffer(copy));
    return copy;
}
