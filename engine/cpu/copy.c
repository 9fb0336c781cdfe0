#include "engine/cpu/copy.h"

#define SHARE_ELEMENTS (1 << 17) /* the least that is worth waking a thread for */
#define TRANSPOSE_COLS 64        /* few enough that the lines read stay cached for the next row */

static void copy_tiles(const void *context, struct loop_piece *piece)
{
    const struct cpu_copy *copy = context;
    struct place tile = grid_place(&copy->grid, piece->begin);
    for (; piece->begin < piece->end; piece->begin++) {
        const struct block from = copy->from.scales.data ? scaled_block(&copy->from, tile)
                                                         : matrix_block(&copy->from.stored, &tile);
        const struct block to = matrix_block(&copy->to, &tile);
        for (int64_t row = 0; row < tile.rows; row++) {
            const struct run source = block_row(&from, row);
            const struct run target = block_row(&to, row);
            copy->isa->copy(&source, &target, copy->rounding);
        }
        grid_advance(&copy->grid, &tile);
    }
}

/* Make two views that are packed alike into one long row each. */
static void flatten(struct view *from, struct view *to)
{
    for (enum layout layout = LAYOUT_ROW; layout <= LAYOUT_COL; layout++) {
        if (view_is_packed(from, layout) && view_is_packed(to, layout)) {
            const int64_t count = view_elements(to);
            *from = (struct view){from->dtype, 1, {count}, {1}};
            *to = (struct view){to->dtype, 1, {count}, {1}};
            return;
        }
    }
}

static struct cpu_loop share_out(struct cpu_copy *copy, const int64_t extent[MAX_RANK])
{
    const bool turn = is_column_major(copy->to.row_stride, copy->to.col_stride);
    if (turn) {
        copy->from = scaled_transposed(copy->from);
        copy->to = matrix_transposed(copy->to);
    }

    struct grid *grid = &copy->grid;
    *grid = (struct grid){.batch = {extent[0], extent[1]},
                          .rows = extent[turn ? 3 : 2],
                          .cols = extent[turn ? 2 : 3]};
    const struct matrix *from = &copy->from.stored;
    const bool crossed = is_column_major(from->row_stride, from->col_stride);
    grid->tile_cols = min_i64(grid->cols, crossed ? TRANSPOSE_COLS : SHARE_ELEMENTS);
    grid->tile_rows = min_i64(grid->rows, SHARE_ELEMENTS / grid->tile_cols);
    const int64_t grain = SHARE_ELEMENTS / (grid->tile_rows * grid->tile_cols);
    return (struct cpu_loop){copy_tiles, copy, grid_tiles(grid), grain};
}

struct cpu_loop cpu_copy_loop(struct cpu_copy *copy, const struct isa *isa, struct view from,
                              char *from_data, struct view to, char *to_data,
                              enum rounding rounding)
{
    flatten(&from, &to);

    int64_t extent[MAX_RANK];
    *copy = (struct cpu_copy){.isa = isa, .rounding = rounding};
    copy->from.stored = matrix_of_view(&from, from_data, extent);
    copy->to = matrix_of_view(&to, to_data, extent);
    return share_out(copy, extent);
}

struct cpu_loop cpu_scaled_copy_loop(struct cpu_copy *copy, const struct isa *isa,
                                     const struct operation *operation,
                                     char *const addresses[ROLE_COUNT])
{
    int64_t extent[MAX_RANK];
    *copy = (struct cpu_copy){.isa = isa, .rounding = operation->parameters.copy_rounding};
    copy->from = scaled_of_copy(operation, addresses, extent);
    copy->to = matrix_of_view(&operation->tensors[ROLE_D].view, addresses[ROLE_D], extent);
    return share_out(copy, extent);
}
