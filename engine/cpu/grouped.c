#include "engine/cpu/grouped.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdlib.h>

#include "engine/cpu/gemm/storage.h"

#define SLICE_ELEMENTS (1 << 17)
#define ROW_ELEMENTS 64 /* finding a row takes as long as moving so many */

struct sorted_rows {
    struct product given, of_places;
    const struct isa *isa;
    const int32_t *order;
    int64_t cols[ROLE_D + 1]; /* that the current loop moves, of each role */
    struct grid grid;         /* over the places, and the most of those */
    alignas(CACHE_LINE_BYTES) char data[];
};

static struct run run_at(const struct matrix *matrix, int64_t offset, int64_t cols)
{
    return (struct run){matrix->data + array_bytes(matrix->dtype, offset), matrix->col_stride, cols,
                        .dtype = matrix->dtype};
}

static void move_rows(const struct sorted_rows *sorted, enum role role, const struct place *tile)
{
    const struct matrix *given = &sorted->given.matrices[role];
    const struct matrix *placed = &sorted->of_places.matrices[role];
    for (int64_t place = tile->row; place < tile->row + tile->rows; place++) {
        const int64_t offset =
            gathered_offset(given, (uint32_t)sorted->given.m, (uint32_t)sorted->order[place]);
        const struct run runs[] = {
            run_part(run_at(given, offset, sorted->cols[role]), tile->col, tile->cols),
            run_part(run_at(placed, place * placed->row_stride, sorted->cols[role]), tile->col,
                     tile->cols)};
        sorted->isa->copy(&runs[role == ROLE_D], &runs[role != ROLE_D], ROUND_NEAREST);
    }
}

static void move_tile(const void *context, struct loop_piece *piece)
{
    const struct sorted_rows *sorted = context;
    const struct place tile = grid_place(&sorted->grid, piece->begin++);
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        if (tile.col < sorted->cols[role])
            move_rows(sorted, role, &tile);
    }
}

/* The loop that moves D, or else the inputs. */
static struct cpu_loop move(struct sorted_rows *sorted, bool moves_d)
{
    struct grid *grid = &sorted->grid;
    *grid = (struct grid){{1, 1}, .rows = sorted->of_places.m, .cols = 1};
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        sorted->cols[role] = (role == ROLE_D) == moves_d ? gathered_cols(&sorted->given, role) : 0;
        grid->cols = max_i64(grid->cols, sorted->cols[role]);
    }
    grid->tile_cols = min_i64(grid->cols, SLICE_ELEMENTS);
    grid->tile_rows = ceil_div(SLICE_ELEMENTS, grid->tile_cols + ROW_ELEMENTS);
    return (struct cpu_loop){move_tile, sorted, grid_tiles(grid), 1};
}

static int64_t sorted_bytes(struct product product)
{
    return saturating_add(sizeof(struct sorted_rows),
                          product_of_places(&product, product.batch[1] * product.m, NULL));
}

struct cpu_loop grouped_gather(struct cpu_grouped *grouped, const struct product *product,
                               const struct isa *isa, struct error *error)
{
    struct groups *groups = &grouped->groups;
    if (groups_count(groups, product, error) || groups_sort(groups, 1, error))
        return (struct cpu_loop){0};
    const int64_t bytes = sorted_bytes(*product);
    struct sorted_rows *sorted = grouped->sorted = (void *)storage_new(bytes);
    if (!sorted) {
        error_set(error, STATUS_NO_MEMORY, "select",
                  "out of memory for %" PRId64 " bytes of rows sorted by select", bytes);
        return (struct cpu_loop){0};
    }
    *sorted = (struct sorted_rows){*product, *product, isa, .order = groups->order};
    product_of_places(&sorted->of_places, groups->places, sorted->data);
    return move(sorted, false);
}

bool grouped_take(struct cpu_grouped *grouped, struct product *part)
{
    if (grouped->taken == grouped->groups.count)
        return false;
    *part = grouped->sorted->of_places;
    product_take_group(part, &grouped->groups.list[grouped->taken++]);
    return true;
}

struct cpu_loop grouped_scatter(struct cpu_grouped *grouped)
{
    return move(grouped->sorted, true);
}

void grouped_fini(struct cpu_grouped *grouped)
{
    groups_fini(&grouped->groups);
    free(grouped->sorted);
}

int64_t grouped_bytes(const struct operation *gemm, const struct shape *shape)
{
    if (view_elements(&shape->result) == 0)
        return 0;
    char somewhere, *addresses[ROLE_COUNT];
    for (enum role role = ROLE_A; role < ROLE_COUNT; role++)
        addresses[role] = role == ROLE_D || gemm_needs(gemm, shape, role) ? &somewhere : NULL;
    struct product product;
    product_init(&product, gemm, shape, addresses);
    const int64_t lists = shape_rows(shape) * 3 * (int64_t)sizeof(int32_t) +
                          shape->groups * (int64_t)(sizeof(struct group) + sizeof(int32_t));
    return saturating_add(sorted_bytes(product), lists);
}
