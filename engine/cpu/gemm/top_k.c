#include "engine/cpu/gemm/top_k.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

#include "engine/cpu/gemm/storage.h"

/* The most scores in a panel, and the most candidates unless one row alone has more. */
#define PANEL_SCORES (1 << 20)
/* The rows to which a panel is narrowed before its columns are: enough to repay packing B. */
#define PANEL_ROWS 512
#define SHARE_SCORES 32768 /* the least that is worth waking a thread for */
#define RUN_SCORES 2048    /* converted at once */

static_assert(RUN_SCORES * sizeof(double) <= WORKSPACE_BYTES, "a run must fit");

/* The offset in VIEW of the row that has this row-major NUMBER. */
static int64_t row_offset(const struct view *view, int64_t number)
{
    int64_t offset = 0;
    for (int axis = view->rank - 2; axis >= 0; axis--) {
        offset += number % view->shape[axis] * view->strides[axis];
        number /= view->shape[axis];
    }
    return offset;
}

/* Write the worst COUNT of the LEFT candidates of ROW. */
static void write_worst(const struct top_k_search *search, int64_t row, int64_t left, int64_t count)
{
    const struct place *place = &search->place;
    const int64_t top_k = search->product->top_k;
    const struct matrix *d = &search->product->matrices[ROLE_D];
    const struct view *view = &search->step->operation.tensors[ROLE_D].view;
    const struct tensor *indices = &search->step->operation.tensors[ROLE_INDICES];
    const int64_t first = matrix_offset(d, place->outer, place->inner + row / place->rows,
                                        place->row + row % place->rows, 0);
    const int64_t start = row_offset(view, first / top_k);
    char *index_at = buffer_data(indices->buffer) + indices->offset;
    for (int64_t i = left - 1; i >= left - count; i--) {
        const struct candidate worst = best_pop(search->best + row * top_k, i + 1);
        element_set(d->dtype, d->data, start + i * view->strides[view->rank - 1],
                    search->product->options.rounding, (struct scalar){worst.value, 0});
        element_write(DTYPE_I32, index_at + (first + i) * dtype_bytes(DTYPE_I32),
                      (uint64_t)(worst.value == -INFINITY ? -1 : worst.index));
    }
}

/* The items are the panel's rows. COL counts the scores offered and, in a row that ends in the
 * panel, FIRST the candidates written. */
static void rank_rows(const void *context, struct loop_piece *piece)
{
    const struct top_k_search *search = context;
    const struct place *place = &search->place;
    const enum dtype dtype = search->product->score_dtype;
    const int64_t top_k = search->product->top_k;
    const int64_t due = place->col + place->cols == search->product->n ? top_k : 0;
    for (int64_t done = 0, count; done < SHARE_SCORES && piece->begin < piece->end; done += count) {
        const int64_t row = piece->begin, col = piece->col;
        count = min_i64(RUN_SCORES, col < place->cols ? place->cols - col : due - piece->first);
        if (col < place->cols) {
            const struct run run = {search->scores + (row * place->cols + col) * dtype_bytes(dtype),
                                    1, count, .dtype = dtype};
            search->plan->isa->kernels[DTYPE_F64]->load(&run, piece->workspace);
            best_offer(search->best + row * top_k, top_k, (const double *)piece->workspace,
                       place->col + col, count);
            piece->col += count;
        } else if (count > 0) {
            write_worst(search, row, top_k - piece->first, count);
            piece->first += count;
        } else {
            piece_end_item(piece);
        }
    }
}

static struct cpu_loop score_panel(struct top_k_search *search, int64_t number, int threads)
{
    struct place *place = &search->place;
    *place = grid_place(&search->panels, number);
    place->inner *= search->group;
    search->inners = min_i64(search->group, search->product->batch[1] - place->inner);
    struct product panel = *search->product;
    product_select(&panel, place->outer, 1, place->inner, search->inners);
    product_narrow(&panel, place->row, place->rows, place->col, place->cols);
    panel.matrices[ROLE_D] = (struct matrix){.data = search->scores,
                                             .batch_strides = {0, place->rows * place->cols},
                                             .row_stride = place->cols,
                                             .col_stride = 1,
                                             .dtype = panel.score_dtype};
    plan_aim(search->plan, &panel, threads);
    return plan_loop(search->plan);
}

struct cpu_loop search_next(struct top_k_search *search, int threads)
{
    const int64_t number = search->loops_begun / 2;
    if (number == grid_tiles(&search->panels))
        return (struct cpu_loop){0};
    if (search->loops_begun++ % 2 == 0)
        return score_panel(search, number, threads);
    return (struct cpu_loop){rank_rows, search, search->inners * search->place.rows,
                             ceil_div(SHARE_SCORES, search->place.cols)};
}

/* Panels as tiles, over a batch whose inner axis counts groups of *GROUP matrices. A row's panels
 * follow one another. */
static struct grid panel_grid(const struct product *product, int64_t *group)
{
    const int64_t least_cols =
        max_i64(product->top_k, min_i64(product->n, PANEL_SCORES / PANEL_ROWS));
    const int64_t rows = min_i64(product->m, max_i64(1, PANEL_SCORES / least_cols));
    const int64_t cols = min_i64(product->n, PANEL_SCORES / rows);
    *group = min_i64(product->batch[1], PANEL_SCORES / (rows * cols));
    return (struct grid){{product->batch[0], ceil_div(product->batch[1], *group)},
                         product->m,
                         product->n,
                         rows,
                         cols};
}

int64_t cpu_search_bytes(int64_t rows, int64_t n, int64_t top_k)
{
    const int64_t scores = top_k ? min_i64(saturating_mul(rows, n), PANEL_SCORES) : 0;
    const int64_t candidates = min_i64(saturating_mul(rows, top_k), max_i64(top_k, PANEL_SCORES));
    return scores * (int64_t)sizeof(double) + candidates * (int64_t)sizeof(struct candidate);
}

enum status search_begin(struct top_k_search *search, struct cpu_plan *plan,
                         const struct product *product, const struct step *step,
                         struct error *error)
{
    int64_t group;
    const struct grid panels = panel_grid(product, &group);
    const int64_t rows = group * panels.tile_rows;
    const int64_t best_bytes = rows * product->top_k * (int64_t)sizeof(struct candidate);
    const int64_t bytes = best_bytes + rows * panels.tile_cols * dtype_bytes(product->score_dtype);
    char *memory = storage_new(bytes);
    if (!memory)
        return error_set(error, STATUS_NO_MEMORY, "top_k",
                         "out of memory for the %" PRId64 " bytes that top_k works in", bytes);

    *search = (struct top_k_search){plan,
                                    product,
                                    step,
                                    panels,
                                    group,
                                    .scores = memory + best_bytes,
                                    .best = (struct candidate *)memory};
    return STATUS_OK;
}
