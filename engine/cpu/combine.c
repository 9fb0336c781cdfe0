#include "engine/cpu/combine.h"

#include "engine/compute/combine.h"
#include "engine/cpu/gemm/grid.h"

#define SHARE_ELEMENTS (1 << 15)
#define TILE_SIDE 64 /* the lines of a transposed input stay cached for the next row */

static struct grid grid_of(const struct product *product)
{
    return (struct grid){{product->batch[0], product->batch[1]},
                         product->m,
                         product->n,
                         min_i64(product->m, TILE_SIDE),
                         min_i64(product->n, TILE_SIDE)};
}

static void combine_tiles(const void *context, struct loop_piece *piece)
{
    const struct grid grid = grid_of(context);
    for (struct place tile = grid_place(&grid, piece->begin); piece->begin < piece->end;
         piece->begin++) {
        for (int64_t row = tile.row; row < tile.row + tile.rows; row++) {
            for (int64_t col = tile.col; col < tile.col + tile.cols; col++)
                combine_element(context, (int64_t[]){tile.outer, tile.inner, row, col});
        }
        grid_advance(&grid, &tile);
    }
}

struct cpu_loop cpu_combine_loop(const struct product *product)
{
    const struct grid grid = grid_of(product);
    return (struct cpu_loop){combine_tiles, product, grid_tiles(&grid),
                             SHARE_ELEMENTS / (grid.tile_rows * grid.tile_cols)};
}
