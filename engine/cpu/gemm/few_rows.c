/* Methods for a few rows against a large B, where reading B is the whole cost. They read it once,
 * in its own order, a few runs at a time, and convert only those runs that need it. */
#include <assert.h>
#include <stddef.h>

#include "engine/cpu/gemm/unfold.h"

struct few_rows_workspace {
    char a[MOST_STREAMED_ROWS][RUN_BYTES];
    char b[ROW_GROUP][RUN_BYTES];
    char sums[MOST_STREAMED_ROWS][RUN_BYTES];
};

static_assert(sizeof(struct few_rows_workspace) <= WORKSPACE_BYTES, "the largest tile must fit");

/* The values of TILE's rows of A, over DEPTH elements of K from FIRST. */
static void load_a(const struct cpu_plan *plan, const struct place *tile, int64_t first,
                   int64_t depth, char rows[][RUN_BYTES])
{
    const size_t bytes = (size_t)(depth * plan->value_bytes);
    if (product_has_window(&plan->product)) {
        unfold_rows(plan, tile, first, depth, (char *)rows, RUN_BYTES);
    } else {
        const struct block a = plan_a(plan, *tile, first, depth);
        for (int64_t row = 0; row < tile->rows; row++) {
            const struct run run = block_row(&a, row);
            plan->kernels->load(&run, rows[row]);
        }
    }
    for (int64_t row = 0; row < tile->rows; row++)
        memset(rows[row] + bytes, 0, CACHE_LINE_BYTES);
}

static bool do_pass(const struct cpu_plan *plan, const struct place *tile, struct loop_piece *piece,
                    void (*add)(const struct stream *stream))
{
    struct few_rows_workspace *workspace = (struct few_rows_workspace *)piece->workspace;
    const int64_t k = plan->product.k, first = piece->first;
    const int64_t row_bytes = round_up(tile->cols, plan->kernels->nr) * plan->value_bytes;
    for (int64_t row = 0; row < tile->rows && first == 0; row++)
        memset(workspace->sums[row], 0, (size_t)row_bytes);

    if (k > 0) {
        const int64_t depth = min_i64(MAX_RUN, k - first);
        load_a(plan, tile, first, depth, workspace->a);
        add(&(struct stream){tile->rows, (char *)workspace->a, plan_b(plan, *tile, first, depth),
                             (char *)workspace->sums, (char *)workspace->b});
        piece->first += depth;
    }
    piece->kept_offset = offsetof(struct few_rows_workspace, sums);
    piece->kept_bytes = (tile->rows - 1) * (int64_t)RUN_BYTES + row_bytes;
    if (piece->first == k)
        plan->isa->finish(&plan->product, tile, (char *)workspace->sums, RUN_BYTES);
    return piece->first == k;
}

static bool pass_by_rows(const struct cpu_plan *plan, const struct place *tile,
                         struct loop_piece *piece)
{
    return do_pass(plan, tile, piece, plan->kernels->add_rows);
}

static bool pass_by_dots(const struct cpu_plan *plan, const struct place *tile,
                         struct loop_piece *piece)
{
    return do_pass(plan, tile, piece, plan->kernels->add_dots);
}

const struct method method_rows = {"rows", MOST_STREAMED_ROWS, MAX_RUN, MAX_RUN, pass_by_rows};
const struct method method_dots = {"dots", MOST_STREAMED_ROWS, MAX_RUN, MAX_RUN, pass_by_dots};
