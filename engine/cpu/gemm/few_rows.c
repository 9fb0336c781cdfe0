/* Methods for a few rows against a large B, where reading B is the whole cost. They read it once,
 * in its own order, a few runs at a time, and convert only those runs that need it. */
#include <assert.h>
#include <stddef.h>

#include "engine/cpu/gemm/unfold.h"

#define MAX_RUN 4096 /* values */
#define RUN_BYTES (MAX_RUN * sizeof(double) + CACHE_LINE_BYTES)

struct few_rows_workspace {
    char a[FEW_ROWS][RUN_BYTES];
    char b[RUN_GROUP][RUN_BYTES];
    char sums[FEW_ROWS][RUN_BYTES];
    char zeros[RUN_BYTES];
};

static_assert(sizeof(struct few_rows_workspace) <= WORKSPACE_BYTES, "the largest tile must fit");
static_assert(MAX_RUN % RUN_GROUP == 0, "only the last group of runs may be short");

/* Adds the product of the rows at A and the block B to the workspace's sums. */
typedef void (*block_adder)(const struct cpu_plan *plan, const char *const *a, int64_t rows,
                            const struct block *b, struct few_rows_workspace *workspace);

static void add_rows(const struct cpu_plan *plan, const char *const *a, int64_t rows,
                     const struct block *b, struct few_rows_workspace *workspace)
{
    for (int64_t first = 0; first < b->rows; first += RUN_GROUP) {
        const int64_t count = min_i64(RUN_GROUP, b->rows - first);
        const char *runs[RUN_GROUP];
        for (int64_t i = 0; i < count; i++) {
            const struct run run = block_row(b, first + i);
            runs[i] = plan->kernels->fetch(&run, workspace->b[i]);
        }
        for (int64_t i = count; i < RUN_GROUP; i++)
            runs[i] = workspace->zeros;
        for (int64_t row = 0; row < rows; row++) {
            const char *weights = a[row] + first * plan->value_bytes;
            char padded[RUN_GROUP * sizeof(double)] = {0};
            if (count < RUN_GROUP)
                weights = memcpy(padded, weights, (size_t)(count * plan->value_bytes));
            plan->kernels->add_rows(weights, runs, b->cols, workspace->sums[row]);
        }
    }
}

static void add_dots(const struct cpu_plan *plan, const char *const *a, int64_t rows,
                     const struct block *b, struct few_rows_workspace *workspace)
{
    for (int64_t first = 0; first < b->cols; first += RUN_GROUP) {
        const int64_t count = min_i64(RUN_GROUP, b->cols - first);
        const char *runs[RUN_GROUP];
        for (int64_t j = 0; j < count; j++) {
            const struct run run = block_col(b, first + j);
            runs[j] = plan->kernels->fetch(&run, workspace->b[j]);
        }
        for (int64_t j = count; j < RUN_GROUP; j++)
            runs[j] = workspace->zeros;
        for (int64_t row = 0; row < rows; row++)
            plan->kernels->add_dots(a[row], runs, b->rows,
                                    workspace->sums[row] + first * plan->value_bytes);
    }
}

/* Point ROWS at the values of TILE's rows of A, over DEPTH elements of K from FIRST. */
static void fetch_a(const struct cpu_plan *plan, const struct place *tile, int64_t first,
                    int64_t depth, struct few_rows_workspace *workspace, const char **rows)
{
    if (product_has_window(&plan->product)) {
        unfold_rows(plan, tile, first, depth, (char *)workspace->a, RUN_BYTES);
        for (int64_t row = 0; row < tile->rows; row++)
            rows[row] = workspace->a[row];
        return;
    }
    const struct block a = plan_a(plan, *tile, first, depth);
    for (int64_t row = 0; row < tile->rows; row++) {
        const struct run run = block_row(&a, row);
        rows[row] = plan->kernels->fetch(&run, workspace->a[row]);
    }
}

static bool do_pass(const struct cpu_plan *plan, const struct place *tile, struct loop_piece *piece,
                    block_adder add)
{
    struct few_rows_workspace *workspace = (struct few_rows_workspace *)piece->workspace;
    const int64_t k = plan->product.k, first = piece->first;
    const int64_t row_bytes = round_up(tile->cols, RUN_GROUP) * plan->value_bytes;
    if (first == 0 || piece->is_resumed)
        memset(workspace->zeros, 0,
               (size_t)(min_i64(MAX_RUN, max_i64(k, tile->cols)) * plan->value_bytes));
    for (int64_t row = 0; row < tile->rows && first == 0; row++)
        memset(workspace->sums[row], 0, (size_t)row_bytes);

    if (k > 0) {
        const int64_t depth = min_i64(MAX_RUN, k - first);
        const struct block b = plan_b(plan, *tile, first, depth);
        const char *rows[FEW_ROWS];
        fetch_a(plan, tile, first, depth, workspace, rows);
        add(plan, rows, tile->rows, &b, workspace);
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
    return do_pass(plan, tile, piece, add_rows);
}

static bool pass_by_dots(const struct cpu_plan *plan, const struct place *tile,
                         struct loop_piece *piece)
{
    return do_pass(plan, tile, piece, add_dots);
}

const struct method method_rows = {"rows", FEW_ROWS, MAX_RUN, MAX_RUN, pass_by_rows};
const struct method method_dots = {"dots", FEW_ROWS, MAX_RUN, MAX_RUN, pass_by_dots};
