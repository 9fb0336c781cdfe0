#include "engine/cuda/cut.h"

#include "engine/model/arith.h"

/* Times are in one multiprocessor's clocks, as in plan.c. */
#define TURN_CLOCKS 850e3 /* half a millisecond */
#define BLOCK_CLOCKS 8000.0
#define BUS_BYTES_PER_CLOCK 30.0
#define RUN_BYTES 128 /* what starting a run costs a copy engine */
/* Each block packs its own operands. Longer turns keep that to a small share. */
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

bool cut_streams(const struct cut *cut, enum role role)
{
    return cut->streamed >> role & 1;
}

bool cut_can_stream(const struct product *product, enum role role)
{
    const bool is_large = role == ROLE_A || role == ROLE_B || role == ROLE_C || role == ROLE_D;
    return is_large && product->batch[0] * product->batch[1] == 1 &&
           matrix_has_patches(&product->matrices[role], role == ROLE_B ? product->k : product->m,
                              role == ROLE_A ? product->k : product->n);
}

int64_t cut_blocks(const struct cut *cut)
{
    if (cut->group[0])
        return ceil_div(cut->batch[0], cut->group[0]) * ceil_div(cut->batch[1], cut->group[1]);
    return ceil_div(cut->m, cut->rows) * ceil_div(cut->n, cut->cols);
}

/* Whether the next strip should be a row of blocks, which needs a new panel of A. */
static bool grows_down(const struct walk *walk, const struct cut *cut)
{
    const int64_t rows = walk->last_row + cut->rows;
    const int64_t cols = walk->last_col + cut->cols;
    if (rows >= cut->m || cols >= cut->n)
        return rows < cut->m;
    if (cut_streams(cut, ROLE_A) != cut_streams(cut, ROLE_B))
        return cut_streams(cut, ROLE_B); /* use up the operand that is already there */
    return rows <= cols;
}

void walk_next(struct walk *walk, const struct cut *cut)
{
    walk->index++;
    if (walk->row < walk->last_row) {
        walk->row += cut->rows;
    } else if (walk->col < walk->last_col) {
        walk->col += cut->cols;
    } else if (grows_down(walk, cut)) {
        walk->row = walk->last_row += cut->rows;
        walk->col = 0;
    } else {
        walk->col = walk->last_col += cut->cols;
        walk->row = 0;
    }
}

static struct product group_of(const struct cut *cut, int64_t index, struct product product)
{
    const int64_t across = ceil_div(cut->batch[1], cut->group[1]);
    const int64_t first[] = {index / across * cut->group[0], index % across * cut->group[1]};
    for (int axis = 0; axis < 2; axis++)
        product.batch[axis] = min_i64(cut->group[axis], cut->batch[axis] - first[axis]);
    for (struct matrix *matrix = product.matrices; matrix < product.matrices + ROLE_COUNT;
         matrix++) {
        if (matrix->data)
            matrix->data +=
                matrix_offset(matrix, first[0], first[1], 0, 0) * dtype_bytes(matrix->dtype);
    }
    return product;
}

struct product walk_block(const struct walk *walk, const struct cut *cut, struct product product)
{
    if (cut->group[0])
        return group_of(cut, walk->index, product);
    product_narrow(&product, walk->row, min_i64(cut->rows, cut->m - walk->row), walk->col,
                   min_i64(cut->cols, cut->n - walk->col));
    return product;
}

struct patch walk_patch(const struct walk *walk, const struct cut *cut,
                        const struct product *product, enum role role)
{
    if (!cut_streams(cut, role) || (role == ROLE_A && walk->col > 0) ||
        (role == ROLE_B && walk->row > 0))
        return (struct patch){0};
    const struct matrix *matrix = &product->matrices[role];
    const int64_t rows = min_i64(cut->rows, cut->m - walk->row);
    const int64_t cols = min_i64(cut->cols, cut->n - walk->col);
    if (role == ROLE_A)
        return patch_of_block(matrix, walk->row, rows, 0, product->k);
    if (role == ROLE_B)
        return patch_of_block(matrix, 0, product->k, walk->col, cols);
    return patch_of_block(matrix, walk->row, rows, walk->col, cols);
}

/* Whether multiply is likely to pack MATRIX, which is A or the transpose of B. */
static bool is_packed_first(const struct plan *plan, struct matrix matrix)
{
    const int bytes = dtype_bytes(matrix.dtype);
    const bool k_major_only = plan->kernel->family == FAMILY_HOPPER && bytes != 2;
    return bytes != dtype_bytes(plan->dtype) || (k_major_only && matrix.col_stride != 1) ||
           max_i64(matrix.row_stride, matrix.col_stride) * bytes % LINE_ALIGNMENT != 0;
}

static int64_t tiles_of(const struct plan *plan, int64_t rows, int64_t cols)
{
    const int64_t down = ceil_div(plan->transposed ? cols : rows, plan->kernel->m);
    const int64_t across = ceil_div(plan->transposed ? rows : cols, plan->kernel->n);
    return round_up(down, plan->cluster) * across * plan->slices;
}

static int64_t rounds_of(const struct subject *subject, int64_t rows, int64_t cols)
{
    return ceil_div(tiles_of(subject->plan, rows, cols), subject->device->multiprocessors);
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

static double compute_clocks(const struct subject *subject, const struct cut *cut)
{
    const int64_t down = cut->m / cut->rows;
    const int64_t across = cut->n / cut->cols;
    const int64_t odd_rows = cut->m % cut->rows;
    const int64_t odd_cols = cut->n % cut->cols;
    return (double)(down * across) * block_clocks(subject, cut->rows, cut->cols) +
           (double)down * block_clocks(subject, cut->rows, odd_cols) +
           (double)across * block_clocks(subject, odd_rows, cut->cols) +
           block_clocks(subject, odd_rows, odd_cols);
}

/* The time that the first block's part of ROLE spends on the bus. */
static double bus_clocks(const struct subject *subject, const struct cut *cut, enum role role)
{
    const struct patch patch = walk_patch(&(struct walk){0}, cut, subject->product, role);
    return (double)(patch.height * (patch.width + RUN_BYTES)) / BUS_BYTES_PER_CLOCK;
}

/* The time from first upload to last download, and a little for keeping the card from others. */
static double cut_clocks(const struct subject *subject, const struct cut *cut)
{
    const double compute = compute_clocks(subject, cut);
    if (!cut->streamed)
        return compute;
    const double down = (double)cut->m / (double)cut->rows;
    const double across = (double)cut->n / (double)cut->cols;
    const double a = bus_clocks(subject, cut, ROLE_A);
    const double b = bus_clocks(subject, cut, ROLE_B);
    const double c = bus_clocks(subject, cut, ROLE_C);
    const double d = bus_clocks(subject, cut, ROLE_D);

    const double one_block = compute / (down * across);
    const double pace = fmax(one_block, d);
    const double last_strip = fmax(a > 0 ? across : 1, b > 0 ? down : 1);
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

/* As many whole matrices as take one turn, and at least one. */
static struct cut cut_batch(const struct subject *subject, struct cut cut)
{
    const struct product *product = subject->product;
    const int64_t tiles = max_i64(rounds_in_turn(subject), 1) * subject->device->multiprocessors;
    const int64_t matrices = max_i64(tiles / tiles_of(subject->plan, cut.m, cut.n), 1);
    cut.batch[0] = product->batch[0];
    cut.batch[1] = product->batch[1];
    cut.group[0] = max_i64(matrices / cut.batch[1], 1);
    cut.group[1] = min_i64(matrices, cut.batch[1]);
    return cut;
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

struct cut cut_product(const struct device *device, const struct product *product,
                       const struct plan *plan, unsigned streamed)
{
    struct cut best = {.m = product->m,
                       .n = product->n,
                       .rows = product->m,
                       .cols = product->n,
                       .streamed = streamed};
    const int64_t steps = ceil_div(plan->slice_k * dtype_bytes(plan->dtype), STEP_BYTES);
    const struct subject subject = {
        .device = device,
        .product = product,
        .plan = plan,
        .round_clocks = (double)steps * plan->kernel->step_clocks + plan->kernel->tile_clocks,
        .packs_a = is_packed_first(plan, product->matrices[ROLE_A]),
        .packs_b = is_packed_first(plan, matrix_transposed(product->matrices[ROLE_B]))};
    if (product->batch[0] * product->batch[1] > 1)
        return cut_batch(&subject, best);
    const int64_t rounds = most_rounds(&subject);
    if (!streamed && rounds_of(&subject, best.m, best.n) <= rounds)
        return best;

    double least_clocks = INFINITY;
    struct cut cut = best;
    for (cut.rows = next_side(0, cut.m); cut.rows; cut.rows = next_side(cut.rows, cut.m)) {
        for (cut.cols = next_side(0, cut.n);
             cut.cols && rounds_of(&subject, cut.rows, cut.cols) <= rounds;
             cut.cols = next_side(cut.cols, cut.n)) {
            const double clocks = cut_clocks(&subject, &cut);
            if (clocks < least_clocks) {
                least_clocks = clocks;
                best = cut;
            }
        }
    }
    return best;
}
