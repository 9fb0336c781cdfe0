/* Choosing the cut that a product finishes soonest with. */
#include "engine/cuda/plan/partition.h"

#include "engine/base/arith.h"
#include "engine/base/memo.h"

/* Times are in one multiprocessor's clocks, as in plan.c. */
#define TURN_CLOCKS 850e3 /* half a millisecond */
#define BLOCK_CLOCKS 8000.0
#define BUS_BYTES_PER_CLOCK 30.0
#define RUN_BYTES 128 /* what starting a run costs a copy engine */
/* A group of a batch moves about this much. */
#define GROUP_BYTES (8 << 20)
/* Where each block packs its own operands, longer turns keep that to a small share. */
#define PACKING_TURNS 4
#define PACKED_ELEMENTS_PER_CLOCK 250.0
/* Reading is mostly hidden, but breaks ties in favour of squares. */
#define READ_ELEMENTS_PER_CLOCK 16000.0

struct subject {
    const struct device *device;
    const struct product *product;
    const struct plan *plan;
    double round_clocks; /* for every multiprocessor to compute one tile */
    bool packs_a, packs_b;
};

/* Whether each block is likely to pack its part of ROLE, which is A or B. */
static bool is_packed_by_blocks(const struct partition *partition, const struct product *product,
                                const struct plan *plan, enum role role)
{
    const struct matrix given = product->matrices[role];
    const struct matrix matrix = role == ROLE_A ? given : matrix_transposed(given);
    const int bytes = dtype_bytes(matrix.dtype);
    return !plan->implicit && !partition_prepares_whole(partition, product, role) &&
           (bytes != dtype_bytes(plan->dtype) ||
            (plan_needs_k_major(plan) && matrix.col_stride != 1) ||
            max_i64(matrix.row_stride, matrix.col_stride) * bytes % LINE_ALIGNMENT != 0);
}

static int64_t rounds_of(const struct subject *subject, int64_t rows, int64_t cols)
{
    return ceil_div(plan_tiles(subject->plan, rows, cols), subject->device->multiprocessors);
}

static double block_clocks(const struct subject *subject, int64_t rows, int64_t cols)
{
    if (rows == 0 || cols == 0)
        return 0;
    const double k = (double)subject->product->k;
    const int64_t packed = (subject->packs_a ? rows : 0) + (subject->packs_b ? cols : 0);
    return BLOCK_CLOCKS + (double)rounds_of(subject, rows, cols) * subject->round_clocks +
           k * (double)packed / PACKED_ELEMENTS_PER_CLOCK +
           k * (double)(rows + cols) / READ_ELEMENTS_PER_CLOCK;
}

static double compute_clocks(const struct subject *subject, const struct partition *partition)
{
    const int64_t down = partition->m / partition->rows;
    const int64_t across = partition->n / partition->cols;
    const int64_t odd_rows = partition->m % partition->rows;
    const int64_t odd_cols = partition->n % partition->cols;
    return (double)(down * across) * block_clocks(subject, partition->rows, partition->cols) +
           (double)down * block_clocks(subject, partition->rows, odd_cols) +
           (double)across * block_clocks(subject, odd_rows, partition->cols) +
           block_clocks(subject, odd_rows, odd_cols);
}

/* The time that the first block's part of ROLE spends on the bus. */
static double bus_clocks(const struct subject *subject, const struct partition *partition,
                         enum role role)
{
    const struct copy2d copy2d =
        block_copy2d(&(struct block_iter){0}, partition, subject->product, role);
    return (double)(copy2d.height * (copy2d.width + RUN_BYTES)) / BUS_BYTES_PER_CLOCK;
}

/* The time from first upload to last download, and a little for keeping the card from others. */
static double partition_clocks(const struct subject *subject, const struct partition *partition)
{
    const double compute = compute_clocks(subject, partition);
    if (!partition->streamed)
        return compute;
    const double down = (double)partition->m / (double)partition->rows;
    const double across = (double)partition->n / (double)partition->cols;
    const double a = bus_clocks(subject, partition, ROLE_A);
    const double b = bus_clocks(subject, partition, ROLE_B);
    const double c = bus_clocks(subject, partition, ROLE_C);
    const double d = bus_clocks(subject, partition, ROLE_D);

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

static int64_t rounds_in_turn(const struct subject *subject)
{
    const double turn = TURN_CLOCKS * (subject->packs_a || subject->packs_b ? PACKING_TURNS : 1);
    return (int64_t)(turn / subject->round_clocks);
}

/* How many whole matrices take one turn, of the card or of the bus. PARTITION's block is one of
 * them. */
static int64_t matrices_in_turn(const struct subject *subject, const struct partition *partition)
{
    const int64_t tiles = rounds_in_turn(subject) * subject->device->multiprocessors;
    int64_t bytes = 1;
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        const struct copy2d copy2d =
            block_copy2d(&(struct block_iter){0}, partition, subject->product, role);
        bytes += copy2d.width * copy2d.height;
    }
    return min_i64(max_i64(tiles, subject->device->multiprocessors) /
                       plan_tiles(subject->plan, partition->m, partition->n),
                   partition->streamed ? GROUP_BYTES / bytes : INT64_MAX);
}

static int64_t most_rounds(const struct subject *subject)
{
    const struct product *product = subject->product;
    const int64_t in_turn = rounds_in_turn(subject);
    const int64_t in_whole = rounds_of(subject, product->m, product->n);
    if (in_whole <= 2 * in_turn)
        return in_whole;
    return max_i64(in_turn, rounds_of(subject, next_side(0, product->m), next_side(0, product->n)));
}

static struct partition search_partitions(const struct subject *subject, struct partition partition)
{
    const int64_t rounds = most_rounds(subject);
    struct partition best = partition;
    if (!partition.streamed && rounds_of(subject, partition.m, partition.n) <= rounds)
        return best;
    double least_clocks = INFINITY;
    for (partition.rows = next_side(0, partition.m); partition.rows;
         partition.rows = next_side(partition.rows, partition.m)) {
        for (partition.cols = next_side(0, partition.n);
             partition.cols && rounds_of(subject, partition.rows, partition.cols) <= rounds;
             partition.cols = next_side(partition.cols, partition.n)) {
            const double clocks = partition_clocks(subject, &partition);
            if (clocks < least_clocks) {
                least_clocks = clocks;
                best = partition;
            }
        }
    }
    return best;
}

/* Whether and how ROLE crosses the bus, as one number. */
static int64_t bus_form(const struct partition *partition, const struct product *product,
                        enum role role)
{
    if (!partition_streams(partition, role))
        return 0;
    const struct matrix *matrix = &product->matrices[role];
    const bool has_gaps =
        copy2d_of_block(matrix, 0, product_rows(product, role), 0, product_cols(product, role))
            .height > 1;
    return 4 * matrix->dtype + 2 * (matrix->col_stride == 1) + has_gaps;
}

/* The bus waits for a search, which takes a tenth of a millisecond, so each thread keeps its latest
 * ones. WHOLE is one matrix, uncut. */
static struct partition recall_or_search(const struct subject *subject, struct partition whole)
{
    const struct product *product = subject->product;
    const struct plan *plan = subject->plan;
    const int64_t key[] = {subject->device->multiprocessors,
                           subject->packs_a,
                           subject->packs_b,
                           plan->kernel - tile_kernels,
                           plan->slices,
                           plan->cluster,
                           plan->transposed,
                           (int64_t)subject->round_clocks,
                           whole.m,
                           whole.n,
                           product->k,
                           bus_form(&whole, product, ROLE_A),
                           bus_form(&whole, product, ROLE_B),
                           bus_form(&whole, product, ROLE_C),
                           bus_form(&whole, product, ROLE_D)};
    static _Thread_local struct {
        int64_t key[COUNT_OF(key)];
        int64_t rows, cols;
    } kept[MEMO_SLOTS];
    const size_t slot = memo_slot(key, sizeof key);
    if (memo_claim(kept[slot].key, key, sizeof key)) {
        const struct partition found = search_partitions(subject, whole);
        kept[slot].rows = found.rows;
        kept[slot].cols = found.cols;
    }
    whole.rows = kept[slot].rows;
    whole.cols = kept[slot].cols;
    return whole;
}

struct partition partition_product(const struct device *device, const struct product *product,
                                   const struct plan *plan, unsigned streamed)
{
    struct partition best = partition_whole(product);
    if (product->k == 0)
        return best;
    best.streamed = streamed;
    partition_set_group(&best, 1);
    const int64_t steps = ceil_div(plan->slice_k * dtype_bytes(plan->dtype), STEP_BYTES);
    const struct subject subject = {.device = device,
                                    .product = product,
                                    .plan = plan,
                                    .round_clocks = (double)steps * plan->kernel->step_clocks +
                                                    plan->kernel->tile_clocks,
                                    .packs_a = is_packed_by_blocks(&best, product, plan, ROLE_A),
                                    .packs_b = is_packed_by_blocks(&best, product, plan, ROLE_B)};
    const int64_t matrices = matrices_in_turn(&subject, &best);
    if (matrices > 0 && best.batch[0] * best.batch[1] > 1) {
        partition_set_group(&best, matrices);
        return best;
    }
    return recall_or_search(&subject, best);
}
