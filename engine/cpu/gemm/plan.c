#include "engine/cpu/gemm/plan.h"

/* Costs count multiply-adds in the micro-kernel. */
#define TILE_COST 2000      /* starting a tile */
#define THREAD_COST 1500000 /* the least work that is worth waking a thread for */

/* So much need not be counted, since few tasks are under way at once. */
#define FEW_KEPT_BYTES (512 << 10)

/* Below these, the calls of a few-rows method cost more than packing does. */
#define MIN_ROW_LENGTH 32
#define MIN_DOT_LENGTH 64
#define MIN_STREAMED_LENGTH 256 /* either, beyond FEW_ROWS */

static const struct method *few_rows_method(const struct cpu_plan *plan)
{
    const struct product *product = &plan->product;
    const struct matrix *b = &product->matrices[ROLE_B];
    const bool dots = is_column_major(b->row_stride, b->col_stride);
    const int64_t length = dots ? product->k : product->n;
    const bool streams = plan_converts_b(plan) && (dots || dtype_bits(b->dtype) == 16) &&
                         length >= MIN_STREAMED_LENGTH;
    if (product->m > (streams ? MOST_STREAMED_ROWS : FEW_ROWS) ||
        length < (dots ? MIN_DOT_LENGTH : MIN_ROW_LENGTH))
        return NULL;
    return dots ? &method_dots : &method_rows;
}

static bool is_better_transposed(const struct product *product)
{
    const struct matrix *d = &product->matrices[ROLE_D];
    const bool thin = min_i64(product->m, product->n) <= FEW_ROWS &&
                      max_i64(product->m, product->n) >= MIN_ROW_LENGTH;
    if (product_has_window(product))
        return false;
    if (thin)
        return product->n < product->m;
    return !product->top_k && is_column_major(d->row_stride, d->col_stride);
}

static const struct method *choose_method(const struct cpu_plan *plan)
{
    const struct method *method = few_rows_method(plan);
    if (method)
        return method;
    /* With no sums, method_rows leaves just the epilogue. */
    return plan->product.k == 0 ? &method_rows : &method_packed;
}

static double tile_cost(const struct cpu_plan *plan, const struct grid *grid)
{
    const double rows = (double)grid->tile_rows;
    const double cols = (double)grid->tile_cols;
    const double k = (double)plan->product.k;
    return rows * cols * k + ELEMENT_COST * ((rows + cols) * k + rows * cols) + TILE_COST;
}

/* The grid of at most DOWN x ACROSS tiles in a matrix, each of whole register tiles. */
static struct grid grid_of(const struct cpu_plan *plan, int64_t down, int64_t across)
{
    const struct product *product = &plan->product;
    const int64_t rows = round_up(ceil_div(product->m, down), plan->kernels->mr);
    const int64_t cols = round_up(ceil_div(product->n, across), plan->kernels->nr);
    return (struct grid){{product->batch[0], product->batch[1]},
                         product->m,
                         product->n,
                         min_i64(min_i64(rows, product->m), plan->method->max_rows),
                         min_i64(cols, product->n)};
}

/* Large tiles pack least, but every thread needs one: take the grid that should finish first. */
static struct grid choose_grid(const struct cpu_plan *plan, int64_t threads)
{
    const int64_t least_down = ceil_div(plan->product.m, plan->method->max_rows);
    const int64_t least_across = ceil_div(plan->product.n, plan->method->max_cols);
    struct grid best = grid_of(plan, least_down, least_across);
    const double work = (double)grid_tiles(&best) * tile_cost(plan, &best);
    threads = (int64_t)fmin((double)threads, work / THREAD_COST);
    if (threads <= 1)
        return best;

    const int64_t most = least_down * least_across + 2 * threads;
    double best_time = INFINITY;
    for (int64_t down = least_down; down * least_across <= most; down++) {
        for (int64_t across = least_across; down * across <= most; across++) {
            const struct grid grid = grid_of(plan, down, across);
            const double time =
                (double)ceil_div(grid_tiles(&grid), threads) * tile_cost(plan, &grid);
            if (time < best_time) {
                best_time = time;
                best = grid;
            }
        }
    }
    return best;
}

static void share_out(struct cpu_plan *plan, int threads)
{
    plan->grid = choose_grid(plan, threads);
    const double tiles = THREAD_COST / tile_cost(plan, &plan->grid);
    const int64_t depth = plan->method->max_depth ? plan->method->max_depth : plan->kc;
    plan->grain = (int64_t)ceil(tiles);
    plan->passes = (int64_t)ceil(tiles * (double)ceil_div(max_i64(plan->product.k, 1), depth));
}

static void take_product(struct cpu_plan *plan, const struct product *product)
{
    plan->product = *product;
    plan->prepacked = NULL;
    if (plan->transposed)
        product_transpose(&plan->product);
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        if (product_scales(&plan->product, role))
            plan->scaled[role] = product_scaled(&plan->product, role);
    }
}

void plan_init(struct cpu_plan *plan, const struct product *product, const struct isa *isa,
               int64_t l2_bytes, int threads)
{
    plan->transposed = is_better_transposed(product);
    take_product(plan, product);
    plan->method = choose_method(plan);
    plan->isa = isa;
    plan->kernels = isa->kernels[product->accumulator];
    plan->value_bytes = dtype_bytes(product->accumulator);

    /* Even blocks of K, so that the last is no sliver. Packed B takes half of the cache. */
    const int64_t k = max_i64(product->k, 1);
    plan->kc = ceil_div(k, ceil_div(k, KC_BYTES / plan->value_bytes));
    const int64_t nb = min_i64(l2_bytes / 2 / plan->kc, NB_MAX_BYTES) / plan->value_bytes;
    plan->nb = max_i64(1, nb / plan->kernels->nr) * plan->kernels->nr;
    share_out(plan, threads);
}

void plan_aim(struct cpu_plan *plan, const struct product *part, int threads)
{
    take_product(plan, part);
    share_out(plan, threads);
}

static void compute_slice(const void *context, struct loop_piece *piece)
{
    const struct cpu_plan *plan = context;
    struct place tile = grid_place(&plan->grid, piece->begin);
    for (int64_t i = 0; i < plan->passes && piece->begin < piece->end; i++) {
        if (plan->method->pass(plan, &tile, piece)) {
            piece_end_item(piece);
            grid_advance(&plan->grid, &tile);
        }
        piece->is_resumed = false;
    }
}

struct cpu_loop plan_loop(const struct cpu_plan *plan)
{
    return (struct cpu_loop){compute_slice, plan, grid_tiles(&plan->grid), plan->grain};
}

int64_t plan_kept_bytes(const struct shape *shape, int threads)
{
    const int64_t value_bytes = dtype_bytes(shape->accumulator);
    const int64_t bytes = value_bytes * min_i64(saturating_mul(shape_rows(shape), shape->n),
                                                (int64_t)threads * MAX_TILE_ROWS * MAX_TILE_COLS);
    return shape->k * value_bytes > KC_BYTES && bytes > FEW_KEPT_BYTES ? bytes : 0;
}
