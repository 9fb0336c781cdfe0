#include "engine/cuda/plan/plan.h"

#include <stdlib.h>

#include "engine/base/memo.h"
#include "engine/cuda/kernels/residues/residues.h"
#include "engine/cuda/plan/cost.h"
#include "engine/runtime/task.h"

/* The depth of one instruction on pieces. */
#define PIECES_LEAST_K 16
/* A skinny product sums as would suit one of so many rows. */
#define TYPICAL_ROWS 32
#define LEAST_SLICE_STEPS 2
/* Skinny products often share the card, where slices take multiprocessors from the others. */
#define SKINNY_SLICE_MARGIN 1.1
/* The guard may find that its work was in vain. */
#define RESIDUES_MARGIN 1.1
/* The sums of the slices that a kernel adds leave room in a lane's scratch. */
#define MOST_PARTIAL_BYTES (28 << 20)
/* A tile with a side this short is at least so many times as quick as the largest. */
#define NARROW_SIDE 32
#define NARROW_SPEED 3
/* TMA's coordinates are 32 bits. */
#define TENSOR_CORE_MOST_SIZE (INT32_MAX - (1 << 20))
#define IM2COL_MOST_OFFSET 127
#define IM2COL_MOST_STRIDE 8

/* The arithmetic that is made for DTYPE. */
static enum arithmetic own_arithmetic(enum dtype dtype)
{
    switch (dtype) {
    case DTYPE_E4M3:
    case DTYPE_E5M2:
        return ARITHMETIC_FP8;
    case DTYPE_I8:
    case DTYPE_U8:
        return ARITHMETIC_INT8;
    case DTYPE_F16:
    case DTYPE_BF16:
        return ARITHMETIC_HALF;
    case DTYPE_F32:
        return ARITHMETIC_F32;
    case DTYPE_F64:
        return ARITHMETIC_F64;
    case DTYPE_I32:
        return ARITHMETIC_I32;
    case DTYPE_C64:
    case DTYPE_C128:
    case DTYPE_U4:
    case DTYPE_NONE:
    case DTYPE_COUNT:
        break;
    }
    return ARITHMETIC_COUNT;
}

/* The 16-bit type that holds both A and B exactly, if there is one. Either holds any type whose
 * own arithmetic comes earlier. */
static enum dtype half_type(enum dtype a, enum dtype b)
{
    const bool narrow_b = own_arithmetic(b) < ARITHMETIC_HALF;
    if (own_arithmetic(a) < ARITHMETIC_HALF)
        a = narrow_b ? DTYPE_F16 : b;
    return own_arithmetic(a) == ARITHMETIC_HALF && (a == b || narrow_b) ? a : DTYPE_NONE;
}

/* The type in which ARITHMETIC reads A, or DTYPE_NONE if it may not compute the product. */
static enum dtype operand_type(const struct plan_query *query, enum arithmetic arithmetic)
{
    const enum dtype a = query->a;
    const enum dtype b = query->b;
    const bool has_f32 = a == DTYPE_F32 || b == DTYPE_F32;

    if (arithmetic == own_arithmetic(query->accumulator))
        return query->accumulator;
    if (arithmetic == ARITHMETIC_INT8)
        return own_arithmetic(a) == arithmetic && own_arithmetic(b) == arithmetic ? a : DTYPE_NONE;
    if (query->accumulator != DTYPE_F32)
        return DTYPE_NONE;
    switch (arithmetic) {
    case ARITHMETIC_SCALED:
        return query->stored.families && !has_f32 ? a : DTYPE_NONE;
    case ARITHMETIC_SCALED_FP8:
        return has_f32 ? query->stored.dtype : DTYPE_NONE;
    case ARITHMETIC_FP8:
        return a == b && own_arithmetic(a) == arithmetic ? a : DTYPE_NONE;
    case ARITHMETIC_HALF:
        return half_type(a, b);
    case ARITHMETIC_TF32: /* holds every narrower type exactly */
        return !has_f32 || query->precision == PRECISION_TF32 ? DTYPE_F32 : DTYPE_NONE;
    case ARITHMETIC_PIECES:
        return has_f32 && query->precision == PRECISION_FULL ? DTYPE_F32 : DTYPE_NONE;
    default:
        return DTYPE_NONE;
    }
}

static bool fits_tensor_cores(const struct plan_query *query)
{
    return max_i64(max_i64(query->m, query->n), query->k) <= TENSOR_CORE_MOST_SIZE;
}

static bool kernel_serves(const struct tile_kernel *kernel, const struct plan_query *query,
                          enum arithmetic arithmetic)
{
    return kernel->arithmetics >> arithmetic & 1 && kernel_runs_on(kernel, &query->device) &&
           (arithmetic > ARITHMETIC_SCALED_FP8 || query->stored.families >> kernel->family & 1) &&
           (kernel->family == FAMILY_SIMT || fits_tensor_cores(query));
}

static bool is_skinny(const struct plan_query *query)
{
    return query->batch == 1 && query->m <= SKINNY_ROWS;
}

struct plan_search {
    const struct plan_query *query;
    const char *force;       /* NULL when kernels compete */
    const struct plan *like; /* unless NULL, plans must sum in its order */
    plan_visitor *visit;     /* unless NULL, it gets each plan and none is chosen */
    void *context;
    int64_t count;
    struct plan best;
    double least_clocks;
};

static void offer(struct plan_search *search, const struct plan *plan)
{
    search->count++;
    if (search->visit) {
        search->visit(search->context, plan);
        return;
    }
    const bool is_wary = is_skinny(search->query) && plan->schedule.slices > 1;
    const double clocks =
        plan_clocks(plan, search->query, &fitted_costs) * (is_wary ? SKINNY_SLICE_MARGIN : 1);
    if (search->count == 1 || clocks < search->least_clocks) {
        search->best = *plan;
        search->least_clocks = clocks;
    }
}

static bool can_add_slices(const struct plan *plan)
{
    return plan->kernel->family != FAMILY_SIMT;
}

/* Share the K of PLAN's tiles from WHOLE on, of TILES in all, among at most SLICES of whole steps,
 * and offer each way to add those, unless they are no more than the DONE already offered. Returns
 * the most slices offered so far. */
static int offer_slices(struct plan_search *search, struct plan plan, int64_t tiles, int64_t whole,
                        int64_t slices, int done)
{
    const struct plan_query *query = search->query;
    struct schedule *schedule = &plan.schedule;
    slices = max_i64(query->split_k ? min_i64(slices, query->split_k) : slices, 1);
    plan_slice(&plan, query->k, slices);
    schedule->whole_tiles = whole;
    if (schedule->slices <= done)
        return done;
    if (whole == 0)
        offer(search, &plan);
    const int64_t added = (tiles - whole) * plan_tiling(&plan).tiles;
    schedule->adds_slices = true;
    if (schedule->slices > 1 && can_add_slices(&plan) && added <= MOST_ADDED_TILES &&
        added * plan_partial_bytes(&plan) <= MOST_PARTIAL_BYTES)
        offer(search, &plan);
    return schedule->slices;
}

static void consider_tiles(struct plan_search *search, const struct plan *plan)
{
    const struct plan_query *query = search->query;
    const struct gpu_tiling tiling = plan_tiling(plan);
    const int64_t at_once = clusters_at_once(&query->device, (int)tiling.tiles);
    const int64_t tiles = query->batch * tiling_count(tiling, query->m, query->n) / tiling.tiles;
    if (search->like || (search->force && query->split_k)) {
        offer_slices(search, *plan, tiles, 0,
                     search->like ? search->like->schedule.slices : at_once, 0);
        return;
    }
    /* More slices pay only where they fill the last round of multiprocessors, or a few rounds. */
    const int64_t whole = can_add_slices(plan) && !is_skinny(query) ? tiles / at_once * at_once : 0;
    const int64_t most = query->k / (LEAST_SLICE_STEPS * plan_step_k(plan));
    /* Large clusters leave multiprocessors idle, which pays only in a round or two. */
    const bool is_large = tiling.tiles > 2;
    if (is_large && tiles > 2 * at_once)
        return;
    const int64_t most_rounds =
        is_large ? whole == 0 : max_i64(kernel_residents(plan->kernel, &query->device), 3);
    int done = offer_slices(search, *plan, tiles, 0, 1, 0);
    for (int64_t rounds = 1; rounds <= most_rounds && whole < tiles; rounds++)
        done = offer_slices(search, *plan, tiles, whole,
                            min_i64(rounds * at_once / (tiles - whole), most), done);
}

static const struct cluster clusters[] = {{1, 1}, {2, 1}, {1, 2}, {2, 2},
                                          {4, 1}, {1, 4}, {4, 2}, {2, 4}};

/* Whether PLAN's kernel, which is Hopper's, has tiles of that WIDTH that are of use for N columns.
 */
static bool takes_width(const struct plan *plan, int width, int64_t n)
{
    if (plan->arithmetic == ARITHMETIC_SCALED_FP8)
        return IS_POWER_OF_TWO(width);
    if (plan_rounds_values(plan))
        return width % ROUNDED_WIDTH_UNIT == 0;
    return width == WIDTH_UNIT || width % 64 == 0 ||
           ceil_div(n, width) < ceil_div(n, width - WIDTH_UNIT);
}

/* Gathered rows cannot be multicast, and kernels that are bound by their own instructions gain
 * little or nothing. */
static int most_in_cluster(const struct plan_query *query, const struct plan *plan)
{
    if (query->is_grouped)
        return 1;
    if (plan->arithmetic == ARITHMETIC_SCALED)
        return plan_rounds_values(plan) ? 2 : 1;
    return plan->arithmetic < ARITHMETIC_PIECES ? 8 : 2;
}

/* Each width and cluster of PLAN's kernel that could be of use. */
static void consider_shapes(struct plan_search *search, struct plan plan)
{
    const struct plan_query *query = search->query;
    const struct tile_kernel *kernel = plan.kernel;
    struct schedule *schedule = &plan.schedule;
    if (kernel->family != FAMILY_HOPPER) {
        *schedule = (struct schedule){kernel->n, .cluster = {1, 1}};
        consider_tiles(search, &plan);
        return;
    }
    const int64_t m = plan.transposed ? query->n : query->m;
    const int64_t n = plan.transposed ? query->m : query->n;
    for (int width = kernel->n; width > 0; width -= WIDTH_UNIT) {
        if (!takes_width(&plan, width, n))
            continue;
        /* A group's tiles are only as wide as they must be, so more of them would gain nothing. */
        if (query->is_grouped && plan.transposed && ceil_div(n, width) > ceil_div(n, kernel->n))
            return;
        schedule->width = width;
        if (!search->visit && search->count > 0 &&
            plan_least_clocks(&plan, query) >= search->least_clocks)
            continue;
        for (size_t i = 0; i < COUNT_OF(clusters) && width < n + 64; i++) {
            const struct cluster cluster = schedule->cluster = clusters[i];
            const int blocks = cluster.down * cluster.across;
            if (m > cluster.down * 5 / 8 * kernel->m && n > cluster.across * 5 / 8 * width &&
                (cluster.across == 1 || !query->taps) && blocks <= most_in_cluster(query, &plan) &&
                clusters_at_once(&query->device, blocks) > 0)
                consider_tiles(search, &plan);
        }
    }
}

static bool is_forced(const char *force, const char *name)
{
    const size_t length = strcspn(force, FORCE_NUMBER);
    return strncmp(force, name, length) == 0 && !name[length];
}

/* Scales go with their side of the kernel. A group's rows are best the side that has any width. */
static bool has_orientation(const struct plan_query *query, const struct plan *plan)
{
    if (query->taps || plan_reads_stored(plan))
        return plan->transposed == (plan->arithmetic == ARITHMETIC_SCALED);
    if (plan->kernel->family == FAMILY_HOPPER)
        return plan->transposed || !query->is_grouped;
    return plan->transposed == (!is_skinny(query) && query->d_arrangement & ARRANGED_ACROSS);
}

/* Whether PLAN, of which the kernel, arithmetic and orientation are set, is in the running. */
static bool competes(const struct plan_search *search, const struct plan *plan)
{
    const struct plan_query *query = search->query;
    const bool is_hopper = plan->kernel->family == FAMILY_HOPPER;
    /* Past k, a zero times its scale might round to infinity. */
    if (!has_orientation(query, plan) || (plan_rounds_values(plan) && query->k % plan_step_k(plan)))
        return false;
    if (search->force)
        return is_forced(search->force, plan->kernel->name);
    if (is_skinny(query) && plan_rounds_values(plan))
        return false;
    if (search->like && (plan->arithmetic != search->like->arithmetic ||
                         plan->kernel->family != search->like->kernel->family))
        return false;
    /* Which operand is split in registers decides the bits. */
    if (plan->arithmetic == ARITHMETIC_PIECES)
        return query->k >= PIECES_LEAST_K &&
               (!search->like || plan->transposed == search->like->transposed);
    /* Only Hopper's kernels read through a window, and costs do not count unfolding one. */
    return is_hopper || !query->taps || query->device.capability != 90 ||
           plan->arithmetic == ARITHMETIC_F32 || plan->arithmetic == ARITHMETIC_I32 ||
           !fits_tensor_cores(query);
}

/* The plan has no kernel if the one that FORCE names cannot serve. */
static struct plan search_plans(struct plan_search *search)
{
    const struct plan_query *query = search->query;
    for (enum arithmetic arithmetic = 0; arithmetic < ARITHMETIC_COUNT; arithmetic++) {
        struct plan plan = {.arithmetic = arithmetic, .dtype = operand_type(query, arithmetic)};
        for (int i = 0; i < 2 * TILE_KERNEL_COUNT && plan.dtype != DTYPE_NONE; i++) {
            plan.kernel = &tile_kernels[i / 2];
            plan.transposed = i % 2;
            if (kernel_serves(plan.kernel, query, arithmetic) && competes(search, &plan))
                consider_shapes(search, plan);
        }
        /* The first arithmetic that serves wins, except that pieces must beat plain f32. */
        if (search->count > 0 && arithmetic != ARITHMETIC_PIECES)
            break;
    }
    return search->best;
}

void plan_each(const struct plan_query *query, plan_visitor *visit, void *context)
{
    search_plans(&(struct plan_search){query, .visit = visit, .context = context});
}

struct numbered_plan {
    int64_t to_skip;
    struct plan plan;
};

static void pick(void *context, const struct plan *plan)
{
    struct numbered_plan *numbered = context;
    if (numbered->to_skip-- == 0)
        numbered->plan = *plan;
}

static struct plan search_forced(const struct plan_query *query, const char *force)
{
    struct plan_search search = {query, .force = force};
    const struct plan cheapest = search_plans(&search);
    const char *number = strpbrk(force, FORCE_NUMBER);
    if (!number || search.count == 0)
        return cheapest;
    struct numbered_plan numbered = {.to_skip = strtol(number + 1, NULL, 10) % search.count};
    search_plans(&(struct plan_search){query, force, .visit = pick, .context = &numbered});
    return numbered.plan;
}

/* A search takes longer than launching a kernel, so each thread keeps its latest ones. LIKE must
 * follow from QUERY. */
static struct plan recall_or_search(const struct plan_query *query, const struct plan *like)
{
    static _Thread_local struct {
        struct plan_query query;
        struct plan plan;
    } kept[2][MEMO_SLOTS];
    const size_t slot = memo_slot(query, sizeof *query);
    if (memo_claim(&kept[!like][slot].query, query, sizeof *query))
        kept[!like][slot].plan = search_plans(&(struct plan_search){query, .like = like});
    return kept[!like][slot].plan;
}

static struct plan choose(const struct plan_query *query)
{
    if (!is_skinny(query))
        return recall_or_search(query, NULL);
    struct plan_query typical = *query;
    typical.m = TYPICAL_ROWS;
    typical.d = query->accumulator;
    typical.a_arrangement = typical.b_arrangement = typical.d_arrangement = 0;
    const struct plan like = recall_or_search(&typical, NULL);
    return recall_or_search(query, &like);
}

/* The product of QUERY's residues, for one matrix of its batch. */
static struct plan_query residues_query(struct plan_query query)
{
    query.a = query.b = DTYPE_I8;
    query.d = query.accumulator = DTYPE_I32;
    query.a_arrangement = query.b_arrangement = query.d_arrangement = 0;
    query.batch = MODULI;
    return query;
}

/* PLAN, or one by residues if that is clearly faster, or is FORCED. Their guard looks at all rows
 * together, so products of few rows keep to the f64 units. */
static struct plan consider_residues(const struct plan_query *query, struct plan plan, bool forced)
{
    if (query->a != DTYPE_F64 || query->b != DTYPE_F64 || query->precision == PRECISION_IEEE ||
        query->taps || query->k > RESIDUES_MOST_K || !query->device.rates.int8)
        return plan;
    const double budget = forced ? INFINITY
                                 : plan_clocks(&plan, query, &fitted_costs) / RESIDUES_MARGIN -
                                       residue_pass_clocks(query);
    if (!forced && (query->m <= SKINNY_ROWS || budget < 0))
        return plan;
    const struct plan_query bytes = residues_query(*query);
    struct plan residues = choose(&bytes);
    residues.by_residues = true;
    return (double)query->batch * plan_clocks(&residues, &bytes, &fitted_costs) < budget ? residues
                                                                                         : plan;
}

/* Of MATRIX, which has rows along M (for B, N) and columns along K (for D, N). */
static unsigned arrangement_of(struct matrix matrix)
{
    const bool across = matrix.col_stride > 1 && matrix.row_stride <= 1;
    const int64_t bytes = array_bytes(matrix.dtype, across ? matrix.col_stride : matrix.row_stride);
    return (across ? ARRANGED_ACROSS : 0) |
           (bytes % LINE_ALIGNMENT ? ARRANGED_UNALIGNED
                                   : (bytes % STEP_BYTES ? ARRANGED_STRADDLED : 0));
}

/* Whether PRODUCT's window is within the limits of TMA's im2col mode, and worth it. */
static bool is_implicit(const struct plan *plan, const struct product *product)
{
    const struct window *window = &product->window;
    if (!product_has_window(product) || plan->kernel->family != FAMILY_HOPPER ||
        plan->arithmetic == ARITHMETIC_PIECES || product->matrices[ROLE_B].row_stride == 0)
        return false;
    const int64_t pixels = product->batch[0] * product->batch[1] * product->m;
    for (int axis = 0; axis < 2; axis++) {
        const int64_t padding = window->conv.padding[axis];
        const int64_t reach = (window->taps[axis] - 1) * window->conv.dilation[axis];
        const bool broadcast = window->shape[axis] > 1 && window->strides[axis] == 0;
        if (broadcast || max_i64(padding, reach) > IM2COL_MOST_OFFSET ||
            window->conv.stride[axis] > IM2COL_MOST_STRIDE ||
            max_i64(pixels, window->shape[1 + axis]) > TENSOR_CORE_MOST_SIZE)
            return false;
    }
    /* Each tap takes whole steps. */
    return window->shape[3] * 4 >= plan_step_k(plan);
}

/* Cut K if a tile would keep its multiprocessor for long. Like the slices, this does not depend on
 * a skinny product's rows. Integer sums are never very deep, and tiles could not add to them. */
static void block_along_k(struct plan *plan, const struct plan_query *query)
{
    const int64_t k = query->k;
    const bool is_narrow =
        query->n <= NARROW_SIDE || (query->m <= NARROW_SIDE && !is_skinny(query));
    const int64_t most =
        most_tile_k(plan->arithmetic, &query->device) * (is_narrow ? NARROW_SPEED : 1);
    if (plan->by_residues || query->accumulator == DTYPE_I32 ||
        (plan->schedule.whole_tiles ? k : plan->schedule.slice_k) <= most)
        return;
    plan_drop_tail(plan, k);
    plan->block_k = round_up(ceil_div(k, ceil_div(plan->schedule.slice_k, most)), BLOCK_UNIT);
    plan_slice(plan, plan->block_k, plan->schedule.slices);
}

struct plan_query plan_query_of(const struct device *device, const struct product *product)
{
    const struct matrix *matrices = product->matrices;
    return (struct plan_query){
        .device = *device,
        .a = product_value_dtype(product, ROLE_A),
        .b = product_value_dtype(product, ROLE_B),
        .stored = stored_reading_of(device, product),
        .is_grouped = product->groups != 0,
        .d = product->top_k ? product->score_dtype : matrices[ROLE_D].dtype,
        .accumulator = product->accumulator,
        .precision = product->options.precision,
        .a_arrangement = product_has_window(product) ? 0 : arrangement_of(matrices[ROLE_A]),
        .b_arrangement = arrangement_of(matrix_transposed(matrices[ROLE_B])),
        .d_arrangement = product->top_k ? 0 : arrangement_of(matrices[ROLE_D]),
        .batch = product->batch[0] * product->batch[1],
        .m = round_up(product->m, WIDTH_UNIT), /* which has the same tiles, and spares searches */
        .n = product->n,
        .k = product->k,
        .taps = window_taps(&product->window),
        .split_k = product->options.split_k};
}

struct plan plan_product(const struct device *device, const struct product *product,
                         const char *force)
{
    const struct plan_query query = plan_query_of(device, product);
    struct plan plan = force ? search_forced(&query, force) : (struct plan){0};
    if (!plan.kernel)
        plan =
            consider_residues(&query, choose(&query), force && is_forced(force, RESIDUES_KERNEL));
    block_along_k(&plan, &query);
    plan.implicit = !plan.block_k && is_implicit(&plan, product);
    return plan;
}

struct plan plan_groups(const struct device *device, struct product sorted,
                        const struct groups *groups, const char *force)
{
    /* One large group must not widen the tiles of many small ones. */
    sorted.m = min_i64(groups->most_rows, 2 * ceil_div(groups->rows, groups->count));
    sorted.batch[1] = groups->count;
    struct plan plan = plan_product(device, &sorted, force);
    plan_drop_tail(&plan, sorted.k);
    const struct gpu_tiling tiling = plan_tiling(&plan);
    const int64_t tiles =
        tiling_count(tiling, groups->rows + groups->count * (tiling.rows - 1), sorted.n);
    plan.schedule.adds_slices &= tiles <= MOST_ADDED_TILES;
    return plan;
}
