#include "client/blas/offload/plan.h"

#include "client/blas/offload/diagonal.h"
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

/* A sweep's blocks are few enough for their requests to be long, and small enough that the host
 * soon inverts those on the diagonal. */
#define BLOCKS_PER_SWEEP 32
#define MIN_BLOCK_ROWS 128

/* The daemon holds a strip whole. */
#define MAX_STRIP_BYTES (INT64_C(1) << 30)
/* As many elements as move in the time that any request of a sweep takes. */
#define REQUEST_ELEMENTS (INT64_C(1) << 19)
/* A request's text names a resident or a temporary at most so often. */
#define REQUEST_NAMES 8

#define ALIGNMENT 256

static struct blas_plan plan_tiles(const struct blas_product *product, int64_t side,
                                   int64_t max_depth)
{
    struct blas_plan plan = {.triangle = product->triangle, .side = side, .group = 1, .results = 1};
    plan.rows = ceil_div(product->m, side);
    plan.columns = ceil_div(product->n, side);
    plan.depth = ceil_div(product->k, ceil_div(product->k, max_i64(1, max_depth)));
    plan.steps = ceil_div(product->k, plan.depth) * product_terms(product);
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
    const int64_t elements =
        saturating_add(saturating_mul(rows, product->k * product_terms(product)),
                       saturating_mul(product->m * product->n, c_times));
    return product->triangle == TRIANGLE_BOTH ? elements : elements / 2;
}

/* The square moves for each of the STRIPS, and the vectors go and come back. */
static int64_t count_sweep_moves(const struct blas_product *product, int64_t strips)
{
    const int64_t square = product->k * product->k / (product->family == FAMILY_SYMM ? 1 : 2);
    return saturating_add(saturating_mul(square, strips), 2 * product->m * product->n);
}

int64_t plan_least_elements(const struct blas_product *product)
{
    if (product_has_square(product))
        return count_sweep_moves(product, 1);
    return count_moves(product, 1, 1, 1);
}

/* With at most so many BYTES for a request, and RESULT_BYTES for its result. */
static struct blas_plan plan_sweep(const struct blas_product *product, int64_t bytes,
                                   int64_t result_bytes)
{
    const int64_t k = product->k, each = product->element_bytes;
    const int64_t share = round_up(ceil_div(k, BLOCKS_PER_SWEEP), MIN_BLOCK_ROWS);
    const int64_t vectors = square_vector_count(product);
    int64_t side = min_i64(k, min_i64(share, DIAGONAL_MAX_ROWS));
    int64_t width = ceil_div(vectors, ceil_div(vectors, max_i64(1, MAX_STRIP_BYTES / each / k)));
    /* A request has the block's rows, the inverse of their diagonal block, and the tile. */
    while (side * (k + side + width) * each > bytes || side * width * each > result_bytes) {
        if (width > k || (side == 1 && width > 1))
            width = ceil_div(width, 2);
        else if ((side /= 2) == 0)
            return (struct blas_plan){.moved_elements = INT64_MAX};
    }
    struct blas_plan plan = {.side = side, .depth = k, .width = width, .steps = 1, .group = 1};
    plan.rows = ceil_div(k, side);
    plan.columns = ceil_div(vectors, width);
    plan.results = PLAN_MAX_IN_FLIGHT;
    plan.result_bytes = round_up(side * (k + side + width) * each, ALIGNMENT);
    plan.moved_elements =
        saturating_add(count_sweep_moves(product, plan.columns),
                       saturating_mul(plan.rows * plan.columns - 1, REQUEST_ELEMENTS));
    return plan;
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
    if (product_has_square(product))
        return plan_sweep(product, bytes / PLAN_MAX_IN_FLIGHT - ALIGNMENT, INT64_MAX);
    const int64_t terms = product_terms(product);
    const int64_t share = ceil_div(max_i64(product->m, product->n), TILES_PER_SIDE);
    const int64_t side =
        min_i64(max_i64(round_up(share, SIDE_MULTIPLE), MIN_STAGED_SIDE), MAX_STAGED_SIDE);
    struct blas_plan plan = fit_workspace(product, bytes, side, MIN_PANELS * terms, product->k);
    if (plan.steps > terms || plan.rows * plan.columns == 1)
        return plan_streamed(product, bytes);
    plan.panels /= terms;
    if (plan.triangle != TRIANGLE_BOTH && plan.panels >= plan.columns) {
        plan.panels = plan.group = plan.columns;
    } else if (plan.rows == 1) {
        plan.panels = min_i64(plan.panels, 1 + min_i64(plan.columns, PLAN_MAX_IN_FLIGHT));
        plan.group = plan.columns;
    } else {
        plan.group = min_i64(plan.columns, plan.panels - 2);
        plan.panels = plan.group + 2;
    }
    plan.panels *= terms;
    plan.moved_elements = count_moves(product, ceil_div(plan.columns, plan.group), 1, 1);
    return plan;
}

/* Each step after the first carries the tile's sum so far. */
struct blas_plan plan_messages(const struct blas_product *product, int64_t max_message,
                               int64_t max_reply)
{
    if (product_has_square(product))
        return plan_sweep(product, split_room(max_message, REQUEST_NAMES), max_reply);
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

/* The INDEX-th of the pieces of SIZE that TOTAL is cut into. */
static struct range piece(int64_t index, int64_t size, int64_t total)
{
    return (struct range){index * size, min_i64(size, total - index * size)};
}

struct blas_product plan_block(const struct blas_plan *plan, const struct blas_product *product,
                               struct tile tile)
{
    struct blas_product block =
        product_part(product, piece(tile.row, plan->side, product->m),
                     piece(tile.column, plan->side, product->n), (struct range){0, product->k});
    if (tile.row == tile.column) {
        block.family = product->family;
        block.triangle = product->triangle;
    }
    return block;
}

struct range plan_rows(const struct blas_plan *plan, const struct blas_product *product,
                       struct tile tile)
{
    const int64_t block = square_runs_backward(product) ? plan->rows - 1 - tile.row : tile.row;
    return piece(block, plan->side, product->k);
}

struct range plan_strip(const struct blas_plan *plan, const struct blas_product *product,
                        struct tile tile)
{
    return piece(tile.column, plan->width, square_vector_count(product));
}

/* What is left of a strip is the same routine on the rest of the diagonal, after a gemm with the
 * columns that are behind. In trmm's order those are zero. */
static int finish_strip(const struct blas_plan *plan, const struct blas_product *product,
                        struct tile tile, struct blas_product parts[PLAN_MAX_PARTS])
{
    const bool backward = square_runs_backward(product);
    const struct range rows = plan_rows(plan, product, tile);
    const struct range strip = plan_strip(plan, product, tile);
    const struct range rest = backward ? (struct range){0, rows.begin + rows.count}
                                       : (struct range){rows.begin, product->k - rows.begin};
    const struct range behind = square_flank(product, rest, !backward);
    parts[0] = parts[1] = square_on_diagonal(product, rest, strip);
    if (behind.count == 0)
        return 1;
    parts[0] = square_off_diagonal(product, rest, behind, strip);
    if (product->family == FAMILY_TRSM) {
        parts[0].beta = product->alpha;
        parts[0].alpha = (struct scalar){-1, 0};
        parts[1].alpha = (struct scalar){1, 0};
    } else {
        parts[1].beta = (struct scalar){1, 0};
    }
    return 2;
}

int plan_remainder(const struct blas_plan *plan, const struct blas_product *product,
                   struct tile *tile, struct blas_product parts[PLAN_MAX_PARTS])
{
    if (product_has_square(product)) {
        const int count = finish_strip(plan, product, *tile, parts);
        tile->row = plan->rows - 1;
        return count;
    }
    const int count = tile->row == tile->column ? 1 : (int)product_terms(product);
    for (int i = 0; i < count; i++) {
        const struct blas_product term = product_term(product, i);
        parts[i] = plan_block(plan, &term, *tile);
    }
    return count;
}
