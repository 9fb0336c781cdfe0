#include "engine/compute/groups.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/model/grouping.h"

_Static_assert(sizeof(struct group_tile) == sizeof(int32_t) && MOST_GROUPS - 1 <= UINT16_MAX,
               "tiles follow the order");

#define CACHE_LINE_BYTES 128

static enum status lack_memory(struct error *error)
{
    return error_set(error, STATUS_NO_MEMORY, "select", "out of memory for sorting by select");
}

static enum status refuse_index(const struct product *product, int64_t row, int32_t index,
                                struct error *error)
{
    char place[48];
    if (product->batch[1] > 1)
        (void)snprintf(place, sizeof place, "%" PRId64 ", %" PRId64, row / product->m,
                       row % product->m);
    else
        (void)snprintf(place, sizeof place, "%" PRId64, row);
    return error_set(error, STATUS_INVALID, "select",
                     "select has %" PRId32 " at [%s], but b has %" PRId64 " matrices", index, place,
                     product->groups);
}

enum status groups_count(struct groups *groups, const struct product *product, struct error *error)
{
    const struct matrix *select = &product->matrices[ROLE_SELECT];
    groups->rows = product->batch[1] * product->m;
    int32_t *chosen = groups->chosen = malloc((size_t)groups->rows * sizeof *chosen);
    int32_t *counts = groups->next = calloc((size_t)product->groups + 1, sizeof *counts);
    groups->list = calloc((size_t)min_i64(product->groups, groups->rows) + 1, sizeof *groups->list);
    if (!chosen || !counts || !groups->list)
        return lack_memory(error);
    for (int64_t inner = 0, row = 0; inner < product->batch[1]; inner++) {
        for (int64_t i = 0; i < product->m; i++, row++) {
            int32_t index = 0;
            memcpy(&index,
                   select->data + matrix_offset(select, 0, inner, i, 0) * (int64_t)sizeof index,
                   sizeof index);
            if (index < 0 || index >= product->groups)
                return refuse_index(product, row, index, error);
            chosen[row] = index;
            counts[index]++;
        }
    }
    for (int32_t matrix = 0; matrix < product->groups; matrix++) {
        if (counts[matrix] > 0)
            groups->list[groups->count++] = (struct group){matrix, .rows = counts[matrix]};
        groups->most_rows = max_i64(groups->most_rows, counts[matrix]);
    }
    return STATUS_OK;
}

/* Share GROUP's rows, which are at the start of its PLACES, about evenly among its TILES. */
static void spread(const struct group *group, int64_t unit, int32_t *places,
                   struct group_tile *tiles)
{
    int64_t grains = ceil_div(group->rows, GROUP_GRAIN), end = group->rows;
    for (int64_t i = ceil_div(group->rows, unit) - 1; i >= 0; i--) {
        grains -= grains / (i + 1);
        const int64_t rows = end - grains * GROUP_GRAIN;
        end -= rows;
        memmove(places + i * unit, places + end, (size_t)rows * sizeof *places);
        for (int64_t place = rows; place < unit; place++)
            places[i * unit + place] = NO_ROW;
        tiles[i] = (struct group_tile){(uint16_t)group->matrix, (uint16_t)rows};
    }
}

enum status groups_sort(struct groups *groups, int64_t unit, struct error *error)
{
    for (struct group *group = groups->list; group < groups->list + groups->count; group++) {
        group->first = groups->places;
        groups->next[group->matrix] = (int32_t)group->first;
        groups->places += round_up(group->rows, unit);
    }
    const int64_t places = groups->places;
    int32_t *order = groups->order = malloc((size_t)(places + places / unit + 1) * sizeof *order);
    if (!order)
        return lack_memory(error);
    struct group_tile *tiles = (void *)(order + places);
    for (int32_t row = 0; row < groups->rows; row++)
        order[groups->next[groups->chosen[row]]++] = row;
    for (const struct group *group = groups->list; unit > 1 && group < groups->list + groups->count;
         group++)
        spread(group, unit, order + group->first, tiles + group->first / unit);
    return STATUS_OK;
}

void groups_fini(struct groups *groups)
{
    free(groups->list);
    free(groups->chosen);
    free(groups->next);
    free(groups->order);
    *groups = (struct groups){0};
}

int64_t gathered_cols(const struct product *product, enum role role)
{
    const struct matrix *matrix = &product->matrices[role];
    if (!matrix->data || role_whole(role) == ROLE_B || role == ROLE_SELECT)
        return 0;
    if (role_whole(role) == ROLE_A)
        return role == ROLE_A ? product->k
                              : ceil_div(product->k, product->scalings[ROLE_A].block[1]);
    if (role != ROLE_D && !matrix->row_stride && !matrix->batch_strides[1])
        return 0;
    return matrix->col_stride ? product->n : 1;
}

int64_t product_of_places(struct product *product, int64_t places, char *sorted)
{
    int64_t bytes = 0;
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        struct matrix *matrix = &product->matrices[role];
        const int64_t cols = gathered_cols(product, role);
        if (cols == 0)
            continue;
        const int64_t row_bytes = array_bytes(matrix->dtype, cols);
        const int64_t pitch = round_up(
            row_bytes, row_bytes > CACHE_LINE_BYTES ? CACHE_LINE_BYTES : GATHERED_ALIGNMENT);
        *matrix = (struct matrix){sorted ? sorted + bytes : matrix->data,
                                  .row_stride = array_length(matrix->dtype, pitch),
                                  .col_stride = cols > 1, .dtype = matrix->dtype};
        const int64_t rows = round_up(places, CACHE_LINE_BYTES / GATHERED_ALIGNMENT);
        bytes = saturating_add(bytes, saturating_mul(rows, pitch));
    }
    product->matrices[ROLE_SELECT] = (struct matrix){0};
    product->batch[1] = 1;
    product->m = places;
    return bytes;
}

void product_take_group(struct product *product, const struct group *group)
{
    product_select(product, 0, 1, group->matrix, 1);
    product_narrow(product, group->first, group->rows, 0, product->n);
    for (enum role role = ROLE_A; role <= ROLE_D; role++)
        product->matrices[role].batch_strides[1] = 0;
    product->groups = 0;
}
