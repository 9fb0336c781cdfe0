/* Choosing the partition that a product finishes soonest with. */
#include "engine/cuda/plan/partition.h"

#include "engine/base/arith.h"
#include "engine/base/memo.h"
#include "engine/cuda/kernels/residues/residues.h"
#include "engine/cuda/plan/cost.h"

/* Times are in one multiprocessor's clocks, as in cost.c. */
#define TURN_CLOCKS 850e3 /* a slice: half a millisecond */
#define BLOCK_CLOCKS 8000.0
#define BUS_BYTES_PER_CLOCK 30.0
#define RUN_BYTES 128 /* what starting a run costs a copy engine */
/* A group of a batch moves about this much. */
#define GROUP_BYTES (8 << 20)
/* Where each block packs its own operands, longer blocks keep that to a small share. */
#define PACKING_TURNS 4
#define PACKED_ELEMENTS_PER_CLOCK 250.0
/* Reading is mostly hidden, but breaks ties in favour of squares. */
#define READ_ELEMENTS_PER_CLOCK 16000.0

/* How an operand that crosses the bus is laid out. */
struct bus_form {
    int64_t dtype; /* DTYPE_NONE if it does not cross; no enum, which would leave padding */
    int64_t row_stride, col_stride;
};

/* All that a search sees of one matrix of a product, and so the key to the results that are kept.
 */
struct partition_query {
    int64_t multiprocessors;
    int64_t m, n, k;
    struct gpu_tiling tiling;
    double round_clocks; /* for every multiprocessor to compute one tile, over a block of K */
    int64_t k_blocks;
    int packs_a, packs_b;
    struct bus_form a, b, c, d;
};

struct block_size {
    int64_t rows, cols;
};

/* Whether each block is likely to pack its part of ROLE, which is A or B. */
static bool is_packed_by_blocks(const struct partition *partition, const struct product *product,
                                const struct plan *plan, enum role role)
{
    const struct matrix given = product->matrices[role];
    const struct matrix matrix = role == ROLE_A ? given : matrix_transposed(given);
    const int64_t line_stride = max_i64(matrix.row_stride, matrix.col_stride);
    /* Residues, too, are best in large, square blocks. */
    if (plan->by_residues)
        return true;
    return !plan->implicit && !plan_reads_stored(plan) &&
           !partition_prepares_whole(partition, product, role) &&
           (dtype_bits(matrix.dtype) != dtype_bits(plan->dtype) || plan_splits(plan, role) ||
            (plan_needs_k_major(plan) && matrix.col_stride != 1) ||
            array_bytes(matrix.dtype, line_stride) % LINE_ALIGNMENT != 0);
}

static bool streams(const struct partition_query *query)
{
    return query->a.dtype || query->b.dtype || query->c.dtype || query->d.dtype;
}

static int64_t rounds_of(const struct partition_query *query, int64_t rows, int64_t cols)
{
    return ceil_div(tiling_count(query->tiling, rows, cols), query->multiprocessors);
}

static double block_clocks(const struct partition_query *query, int64_t rows, int64_t cols)
{
    if (rows == 0 || cols == 0)
        return 0;
    const double k = (double)query->k;
    const int64_t packed = (query->packs_a ? rows : 0) + (query->packs_b ? cols : 0);
    return (double)query->k_blocks *
               (BLOCK_CLOCKS + (double)rounds_of(query, rows, cols) * query->round_clocks) +
           k * (double)packed / PACKED_ELEMENTS_PER_CLOCK +
           k * (double)(rows + cols) / READ_ELEMENTS_PER_CLOCK;
}

static double compute_clocks(const struct partition_query *query, int64_t rows, int64_t cols)
{
    const int64_t down = query->m / rows;
    const int64_t across = query->n / cols;
    const int64_t odd_rows = query->m % rows;
    const int64_t odd_cols = query->n % cols;
    return (double)(down * across) * block_clocks(query, rows, cols) +
           (double)down * block_clocks(query, rows, odd_cols) +
           (double)across * block_clocks(query, odd_rows, cols) +
           block_clocks(query, odd_rows, odd_cols);
}

/* The time that a ROWS x COLS block of an operand spends on the bus. */
static double bus_clocks(const struct bus_form *form, int64_t rows, int64_t cols)
{
    if (form->dtype == DTYPE_NONE)
        return 0;
    const struct matrix matrix = {.row_stride = form->row_stride,
                                  .col_stride = form->col_stride,
                                  .dtype = (enum dtype)form->dtype};
    const struct copy2d copy = copy2d_of_block(&matrix, 0, rows, 0, cols);
    return (double)(copy.height * (copy.width + RUN_BYTES)) / BUS_BYTES_PER_CLOCK;
}

/* The time from first upload to last download, and a little for keeping the card from others. */
static double partition_clocks(const struct partition_query *query, int64_t rows, int64_t cols)
{
    const double compute = compute_clocks(query, rows, cols);
    if (!streams(query))
        return compute;
    const double down = (double)query->m / (double)rows;
    const double across = (double)query->n / (double)cols;
    const double a = bus_clocks(&query->a, rows, query->k);
    const double b = bus_clocks(&query->b, query->k, cols);
    const double c = bus_clocks(&query->c, rows, cols);
    const double d = bus_clocks(&query->d, rows, cols);

    const double one_block = compute / (down * across);
    const double pace = fmax(one_block, d);
    /* An operand in one panel is there from the start. */
    const double last_strip = fmax(a > 0 && down > 1 ? across : 1, b > 0 && across > 1 ? down : 1);
    const double all_blocks = a + b + c + down * across * pace;
    const double all_uploads = a * down + b * across + c * down * across + last_strip * pace;
    return fmax(all_blocks, all_uploads) + fmin(one_block, d) + compute / 8;
}

/* The next side to try after SIDE, or 0 after WHOLE. */
static int64_t next_side(int64_t side, int64_t whole)
{
    const int64_t units = side / BLOCK_UNIT;
    return side == whole ? 0 : min_i64((units + (units < 32 ? 1 : units / 8)) * BLOCK_UNIT, whole);
}

static int64_t rounds_in_turn(const struct partition_query *query)
{
    const double turn = TURN_CLOCKS * (query->packs_a || query->packs_b ? PACKING_TURNS : 1);
    return (int64_t)(turn / query->round_clocks);
}

/* How many whole matrices take one turn, of the card or of the bus. */
static int64_t matrices_in_turn(const struct partition_query *query)
{
    const int64_t tiles = max_i64(rounds_in_turn(query), 1) * query->multiprocessors;
    const int64_t bytes = 1 + array_bytes(query->a.dtype, query->m * query->k) +
                          array_bytes(query->b.dtype, query->k * query->n) +
                          array_bytes(query->c.dtype, query->m * query->n) +
                          array_bytes(query->d.dtype, query->m * query->n);
    return min_i64(tiles / tiling_count(query->tiling, query->m, query->n),
                   streams(query) ? GROUP_BYTES / bytes : INT64_MAX);
}

static int64_t most_rounds(const struct partition_query *query)
{
    const int64_t in_turn = rounds_in_turn(query);
    const int64_t in_whole = rounds_of(query, query->m, query->n);
    if (in_whole <= 2 * in_turn)
        return in_whole;
    return max_i64(in_turn, rounds_of(query, next_side(0, query->m), next_side(0, query->n)));
}

static struct block_size search_blocks(const struct partition_query *query)
{
    const int64_t rounds = most_rounds(query);
    struct block_size best = {query->m, query->n};
    if (!streams(query) && rounds_of(query, query->m, query->n) <= rounds)
        return best;
    double least_clocks = INFINITY;
    for (int64_t rows = next_side(0, query->m); rows; rows = next_side(rows, query->m)) {
        for (int64_t cols = next_side(0, query->n); cols && rounds_of(query, rows, cols) <= rounds;
             cols = next_side(cols, query->n)) {
            const double clocks = partition_clocks(query, rows, cols);
            if (clocks < least_clocks) {
                least_clocks = clocks;
                best = (struct block_size){rows, cols};
            }
        }
    }
    return best;
}

/* The bus waits for a search, which takes a tenth of a millisecond, so each thread keeps its latest
 * ones. */
static struct block_size recall_or_search(const struct partition_query *query)
{
    static _Thread_local struct {
        struct partition_query query;
        struct block_size size;
    } kept[MEMO_SLOTS];
    const size_t slot = memo_slot(query, sizeof *query);
    if (memo_claim(&kept[slot].query, query, sizeof *query))
        kept[slot].size = search_blocks(query);
    return kept[slot].size;
}

static struct bus_form bus_form_of(const struct partition *partition, const struct product *product,
                                   enum role role)
{
    const struct matrix *matrix = &product->matrices[role];
    return partition_streams(partition, role)
               ? (struct bus_form){matrix->dtype, matrix->row_stride, matrix->col_stride}
               : (struct bus_form){DTYPE_NONE, 0, 0};
}

/* Whether a block would be just one launch of the tile kernel, which any run of tiles can be. */
static bool needs_no_scratch(const struct partition *partition, const struct product *product,
                             const struct plan *plan)
{
    return tiles_can_finish(product) && !plan->by_residues && !plan->block_k && !product->top_k &&
           (!product_has_window(product) || plan->implicit) &&
           partition_prepares_whole(partition, product, ROLE_A) &&
           partition_prepares_whole(partition, product, ROLE_B);
}

static bool slices_all(const struct plan *plan)
{
    return plan->schedule.slices > 1 && plan->schedule.whole_tiles == 0;
}

static int64_t tiles_of(const struct product *product, const struct plan *plan)
{
    return product->batch[0] * product->batch[1] *
           tiling_count(plan_tiling(plan), product->m, product->n);
}

int plan_spans(const struct device *device, const struct product *product, const struct plan *plan)
{
    const int64_t rounds = tiles_of(product, plan) / device->multiprocessors;
    if (rounds < 2 || slices_all(plan))
        return 1;
    const double in_turn =
        fmax(floor(TURN_CLOCKS / plan_round_clocks(plan, device, product->k)), 1);
    return (double)rounds * plan_round_clocks(plan, device, product->k) <= 2 * TURN_CLOCKS
               ? 1
               : (int)ceil((double)rounds / in_turn);
}

struct partition partition_product(const struct device *device, const struct product *product,
                                   const struct plan *plan, unsigned streamed)
{
    struct partition best = partition_whole(product);
    if (product->k == 0)
        return partition_pass(product);
    /* Residues have bounds and turns of their own. */
    if (plan->by_residues && !streamed && best.batch[0] * best.batch[1] == 1)
        return best;
    /* Groups know their tiles by number, and so cannot be cut into blocks. */
    if (product->groups) {
        best.spans = plan_spans(device, product, plan);
        return best;
    }
    best.streamed = streamed;
    struct gpu_tiling tiling = plan_tiling(plan);
    tiling.tiles *=
        (slices_all(plan) ? plan->schedule.slices : 1L) * (plan->by_residues ? MODULI : 1);
    const struct partition_query query = {
        .multiprocessors = device->multiprocessors,
        .m = product->m,
        .n = product->n,
        .k = product->k,
        .tiling = tiling,
        .round_clocks = plan_round_clocks(plan, device, product->k),
        .k_blocks = plan_k_blocks(plan, product->k),
        .packs_a = is_packed_by_blocks(&best, product, plan, ROLE_A),
        .packs_b = is_packed_by_blocks(&best, product, plan, ROLE_B),
        .a = bus_form_of(&best, product, ROLE_A),
        .b = bus_form_of(&best, product, ROLE_B),
        .c = bus_form_of(&best, product, ROLE_C),
        .d = bus_form_of(&best, product, ROLE_D)};
    /* Kernels number all of a product's tiles, and their slices, in 31 bits. */
    if (!streamed && !slices_all(plan) && tiles_of(product, plan) <= INT32_MAX / 2 &&
        needs_no_scratch(&best, product, plan)) {
        best.spans = plan_spans(device, product, plan);
        return best;
    }
    const int64_t matrices = best.batch[0] * best.batch[1] > 1 ? matrices_in_turn(&query) : 0;
    partition_set_group(&best, matrices);
    if (matrices == 0) {
        const struct block_size size = recall_or_search(&query);
        best.rows = size.rows;
        best.cols = size.cols;
    }
    return best;
}
