/* The general method. For each block of K, the tile's rows of A are packed once. B is packed a
 * block at a time and stays in the L2 cache while strips of mr rows of A, each in L1, sweep it. */
#include <assert.h>
#include <stddef.h>

#include "engine/cpu/gemm/prepack.h"
#include "engine/cpu/gemm/unfold.h"

#define MAX_PANELS (NB_MAX_BYTES / 32)
#define MAX_KC (KC_BYTES / 4)

struct packed_workspace {
    char b[MAX_KC * NB_MAX_BYTES + MAX_PANELS * CACHE_LINE_BYTES];
    char a[MAX_TILE_ROWS * PACKED_ROW_BYTES];
    char sums[sizeof(double) * MAX_TILE_ROWS * MAX_TILE_COLS];
};

static_assert(sizeof(struct packed_workspace) <= WORKSPACE_BYTES, "the largest tile must fit");

/* One block of K, against one block of a tile's columns. */
struct pass {
    struct place place;
    int64_t depth;
    bool first, last;
    const char *b; /* packed */
    char *sums;    /* of PLACE */
};

/* Whether the micro-kernel may write D itself. */
static bool sums_are_results(const struct product *product)
{
    const struct matrix *d = &product->matrices[ROLE_D];
    return d->dtype == product->accumulator && d->col_stride == 1 && product_is_plain(product);
}

static void sweep(const struct cpu_plan *plan, const struct pass *pass,
                  struct packed_workspace *workspace, int64_t row_bytes)
{
    const struct kernels *kernels = plan->kernels;
    const struct block d = matrix_block(&plan->product.matrices[ROLE_D], &pass->place);
    const bool direct = pass->last && d.cols % kernels->nr == 0 && sums_are_results(&plan->product);
    struct strip strip = {
        .cols = d.cols, .k = pass->depth, .b = pass->b, .partial_row_bytes = row_bytes};
    for (int64_t row = 0; row < d.rows; row += kernels->mr) {
        /* Sums that wait for no other pass can all use the same rows. */
        char *sums = pass->sums + (pass->first && pass->last ? 0 : row * row_bytes);
        strip.rows = min_i64(kernels->mr, d.rows - row);
        strip.a = workspace->a + row * PACKED_ROW_BYTES;
        strip.partial = pass->first ? NULL : sums;

        const bool to_d = direct && strip.rows == kernels->mr;
        strip.out = to_d ? block_at(&d, row, 0) : sums;
        strip.out_row_bytes = to_d ? d.row_stride * plan->value_bytes : row_bytes;
        kernels->multiply(&strip);
        if (pass->last && !to_d) {
            struct place place = pass->place;
            place.row += row;
            place.rows = strip.rows;
            plan->isa->finish(&plan->product, &place, sums, row_bytes);
        }
    }
}

static void pack_a(const struct cpu_plan *plan, const struct place *tile, int64_t first,
                   int64_t depth, char *packed)
{
    if (product_has_window(&plan->product)) {
        unfold_rows(plan, tile, first, depth, packed, PACKED_ROW_BYTES);
        for (int64_t row = tile->rows; row % plan->kernels->mr != 0; row++)
            memset(packed + row * PACKED_ROW_BYTES, 0, (size_t)(depth * plan->value_bytes));
    } else {
        const struct block a = plan_a(plan, *tile, first, depth);
        plan->kernels->pack_a(&a, packed);
    }
}

static const char *packed_b(const struct cpu_plan *plan, const struct pass *pass, int64_t first,
                            struct packed_workspace *workspace)
{
    if (plan->prepacked)
        return prepacked_panels(plan, &pass->place, first);
    const struct block b = plan_b(plan, pass->place, first, pass->depth);
    plan->kernels->pack_b(&b, workspace->b);
    return workspace->b;
}

static bool do_pass(const struct cpu_plan *plan, const struct place *tile, struct loop_piece *piece)
{
    struct packed_workspace *workspace = (struct packed_workspace *)piece->workspace;
    const int64_t k = plan->product.k, first = piece->first, col = piece->col;
    /* Each block of columns keeps its sums together, in the order that a sweep visits them. */
    const int64_t padded_cols = round_up(tile->cols, plan->kernels->nr);
    const int64_t col_bytes = round_up(tile->rows, plan->kernels->mr) * plan->value_bytes;
    struct pass pass = {.place = *tile,
                        .depth = min_i64(plan->kc, k - first),
                        .first = first == 0,
                        .last = first + plan->kc >= k,
                        .sums = workspace->sums + col * col_bytes};
    pass.place.col += col;
    pass.place.cols = min_i64(plan->nb, tile->cols - col);
    if (col == 0 || piece->is_resumed)
        pack_a(plan, tile, first, pass.depth, workspace->a);
    pass.b = packed_b(plan, &pass, first, workspace);
    sweep(plan, &pass, workspace, min_i64(plan->nb, padded_cols - col) * plan->value_bytes);

    piece->kept_offset = offsetof(struct packed_workspace, sums);
    piece->kept_bytes = k > plan->kc ? padded_cols * col_bytes : 0;
    piece->col = col + plan->nb < tile->cols ? col + plan->nb : 0;
    piece->first += piece->col == 0 ? pass.depth : 0;
    return piece->first == k;
}

const struct method method_packed = {"packed", MAX_TILE_ROWS, MAX_TILE_COLS, .pass = do_pass};
