#include "client/blas/offload/plan.h"

#include "client/lib/base/split.h"

/* Staged tiles: about four to a side, so that copying overlaps the work and a triangle wastes
 * little, yet large enough to fill a GPU. */
#define TILES_PER_SIDE 4
#define MIN_STAGED_SIDE 512
#define MAX_STAGED_SIDE 2048
#define SIDE_MULTIPLE 128
/* The least that lets a sweep keep its panel of B: that, and two of A in turn. */
#define MIN_PANELS 3
/* Where k is split, no panel is kept, and steps are short so that they overlap. */
#define STREAMED_PANELS (INT64_C(2) * PLAN_MAX_IN_FLIGHT)
#define MAX_STREAMED_DEPTH 4096

#define ALIGNMENT 256

static struct blas_plan plan_tiles(const struct blas_product *product, int64_t side,
                                   int64_t max_depth)
{
    struct blas_plan plan = {.triangle = product->triangle, .side = side, .group = 1, .results = 1};
    plan.rows = ceil_div(product->m, side);
    plan.columns = ceil_div(product->n, side);
    plan.depth = ceil_div(product->k, ceil_div(product->k, max_i64(1, max_depth)));
    plan.steps = ceil_div(product->k, plan.depth);
    const int64_t tile_elements = min_i64(product->m, side) * min_i64(product->n, side);
    plan.result_bytes = round_up(tile_elements * product->element_bytes, ALIGNMENT);
    return plan;
}

/* For A moved A_TIMES, B moved B_TIMES and C moved C_TIMES. A triangle takes about half. */
static int64_t count_moves(const struct blas_product *product, int64_t a_times, int64_t b_times,
                           int64_t c_times)
{
    const int64_t rows =
        saturating_add(saturating_mul(product->m, a_times), saturating_mul(product->n, b_times));
    const int64_t elements = saturating_add(saturating_mul(rows, product->k),
                                            saturating_mul(product->m * product->n, c_times));
    return product->triangle == TRIANGLE_BOTH ? elements : elements / 2;
}

int64_t plan_least_elements(const struct blas_product *product)
{
    return count_moves(product, 1, 1, 1);
}

/* With tiles of about SIDE, and as much of k as leaves room for PANELS. */
static struct blas_plan fit_workspace(const struct blas_product *product, int64_t bytes,
                                      int64_t side, int64_t panels, int64_t max_depth)
{
    const int64_t element_bytes = product->element_bytes;
    side = split_side(product->m, product->n, side, bytes / 2 / PLAN_MAX_IN_FLIGHT / element_bytes);
    struct blas_plan plan = plan_tiles(product, side, product->k);
    const int64_t results = min_i64(PLAN_MAX_IN_FLIGHT, plan.rows * plan.columns);
    const int64_t room_bytes = bytes - results * plan.result_bytes;
    const int64_t column_bytes =
        max_i64(1, min_i64(max_i64(product->m, product->n), side) * element_bytes);
    plan = plan_tiles(product, side,
                      min_i64(max_depth, (room_bytes / panels - ALIGNMENT) / column_bytes));
    plan.results = results;
    plan.panel_bytes = round_up(column_bytes * plan.depth, ALIGNMENT);
    plan.panels = min_i64(room_bytes / plan.panel_bytes, PLAN_MAX_PANELS);
    return plan;
}

static struct blas_plan plan_streamed(const struct blas_product *product, int64_t bytes)
{
    struct blas_plan plan =
        fit_workspace(product, bytes, MAX_STAGED_SIDE, STREAMED_PANELS, MAX_STREAMED_DEPTH);
    plan.panels = min_i64(STREAMED_PANELS, 2 * plan.steps * plan.rows * plan.columns);
    plan.moved_elements = count_moves(product, plan.columns, plan.rows, 1);
    return plan;
}

/* A group's panels of B stay staged while those of A pass by. */
struct blas_plan plan_staged(const struct blas_product *product, int64_t bytes)
{
    const int64_t share = ceil_div(max_i64(product->m, product->n), TILES_PER_SIDE);
    const int64_t side =
        min_i64(max_i64(round_up(share, SIDE_MULTIPLE), MIN_STAGED_SIDE), MAX_STAGED_SIDE);
    struct blas_plan plan = fit_workspace(product, bytes, side, MIN_PANELS, product->k);
    if (plan.steps > 1 || plan.rows * plan.columns == 1)
        return plan_streamed(product, bytes);
    if (plan.triangle != TRIANGLE_BOTH && plan.panels >= plan.columns) {
        plan.panels = plan.group = plan.columns;
    } else if (plan.rows == 1) {
        plan.panels = min_i64(plan.panels, 1 + min_i64(plan.columns, PLAN_MAX_IN_FLIGHT));
        plan.group = plan.columns;
    } else {
        plan.group = min_i64(plan.columns, plan.panels - 2);
        plan.panels = plan.group + 2;
    }
    plan.moved_elements = count_moves(product, ceil_div(plan.columns, plan.group), 1, 1);
    return plan;
}

/* Each step after the first carries the tile's sum so far. */
struct blas_plan plan_messages(const struct blas_product *product, int64_t max_message,
                               int64_t max_reply)
{
    const struct tiling tiling = split_product(product->m, product->n, product->k,
                                               product->element_bytes, max_message, max_reply);
    struct blas_plan plan = plan_tiles(product, tiling.side, tiling.max_depth);
    const int64_t diagonal = plan.triangle == TRIANGLE_BOTH ? 0 : 1;
    plan.moved_elements = count_moves(product, plan.columns + diagonal, plan.rows + diagonal,
                                      2 * plan.steps - 1 + diagonal);
    return plan;
}

int64_t plan_workspace_bytes(const struct blas_plan *plan)
{
    return plan->results * plan->result_bytes + plan->panels * plan->panel_bytes;
}

static bool has_work(const struct blas_plan *plan, struct tile tile)
{
    return plan->triangle == TRIANGLE_BOTH ||
           (plan->triangle == TRIANGLE_UPPER ? tile.row <= tile.column : tile.row >= tile.column);
}

bool plan_advance(const struct blas_plan *plan, struct tile *tile)
{
    do {
        const int64_t first = tile->column / plan->group * plan->group;
        const int64_t end = min_i64(first + plan->group, plan->columns);
        if (tile->column + 1 < end)
            tile->column++;
        else if (tile->row + 1 < plan->rows)
            *tile = (struct tile){tile->row + 1, first};
        else if (end < plan->columns)
            *tile = (struct tile){0, end};
        else
            return false;
    } while (!has_work(plan, *tile));
    return true;
}

struct blas_product plan_block(const struct blas_plan *plan, const struct blas_product *product,
                               struct tile tile)
{
    const int64_t row = tile.row * plan->side, column = tile.column * plan->side;
    struct blas_product block = *product;
    block.triangle = row == column ? product->triangle : TRIANGLE_BOTH;
    block.m = min_i64(plan->side, product->m - row);
    block.n = min_i64(plan->side, product->n - column);
    block.a = factor_from(product->a, row, 0, product->element_bytes);
    block.b = factor_from(product->b, column, 0, product->element_bytes);
    block.c += (column * product->ldc + row) * product->element_bytes;
    return block;
}
