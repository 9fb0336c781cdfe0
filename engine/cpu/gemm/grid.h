/* A batch of matrices cut into tiles, which are numbered so that threads can share them out. */
#ifndef ENGINE_CPU_GEMM_GRID_H
#define ENGINE_CPU_GEMM_GRID_H

#include "engine/base/arith.h"
#include "engine/cpu/loops/isa.h"

struct grid {
    int64_t batch[2];
    int64_t rows, cols;
    int64_t tile_rows, tile_cols;
};

static inline int64_t grid_tiles(const struct grid *grid)
{
    return grid->batch[0] * grid->batch[1] * ceil_div(grid->rows, grid->tile_rows) *
           ceil_div(grid->cols, grid->tile_cols);
}

static inline void grid_clip(const struct grid *grid, struct place *place)
{
    place->rows = min_i64(grid->tile_rows, grid->rows - place->row);
    place->cols = min_i64(grid->tile_cols, grid->cols - place->col);
}

static inline struct place grid_place(const struct grid *grid, int64_t tile)
{
    const int64_t across = ceil_div(grid->cols, grid->tile_cols);
    const int64_t down = ceil_div(grid->rows, grid->tile_rows);
    const int64_t matrix = tile / across / down;
    struct place place = {.outer = matrix / grid->batch[1],
                          .inner = matrix % grid->batch[1],
                          .row = tile / across % down * grid->tile_rows,
                          .col = tile % across * grid->tile_cols};
    grid_clip(grid, &place);
    return place;
}

/* Move PLACE to the next tile, without the divisions that would outweigh a tiny one. */
static inline void grid_advance(const struct grid *grid, struct place *place)
{
    place->col += grid->tile_cols;
    if (place->col >= grid->cols) {
        place->col = 0;
        place->row += grid->tile_rows;
    }
    if (place->row >= grid->rows) {
        place->row = 0;
        place->inner++;
    }
    if (place->inner == grid->batch[1]) {
        place->inner = 0;
        place->outer++;
    }
    grid_clip(grid, place);
}

#endif
