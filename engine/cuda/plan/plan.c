#include "engine/cuda/plan/plan.h"

#include "engine/base/arith.h"
#include "engine/base/memo.h"
#include "engine/runtime/task.h"

/* The cost model counts one multiprocessor's clocks. Its figures, like the catalog's, were fitted
 * so that it picks the fastest plan for a hundred shapes on an H200; they are weights, not peak
 * rates. */
#define L2_BYTES_PER_CLOCK 11300.0 /* to all multiprocessors together */
#define DRAM_BYTES_PER_CLOCK 3150.0
#define LINE_CLOCKS 1.31       /* for one multiprocessor to load one line of one step */
#define IM2COL_LINE_CLOCKS 4.6 /* likewise through a window, alongside B's lines */
#define STRADDLE_FACTOR 2.29   /* when each such line lies across two cache lines */
#define LAUNCH_CLOCKS 2760.0   /* what one more kernel in the stream costs */
#define CLUSTER_CLOCKS 530.0

/* Below this depth SGEMM's own error is too small for sums of pieces to match. */
#define PIECES_LEAST_K 256
/* TMA's coordinates are 32 bits. */
#define TENSOR_CORE_MOST_SIZE (INT32_MAX - 1024)
#define IM2COL_MOST_OFFSET 127
#define IM2COL_MOST_STRIDE 8

/* All that a search sees of a product and a card, and so the key to the plans that are kept. */
struct plan_query {
    struct device device;
    enum dtype a, b, accumulator;
    enum precision precision;
    int transposed; /* no bool, which would leave padding */
    int64_t batch, m, n, k;
    int64_t taps; /* of a window; else 0 */
    int64_t split_k;
};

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
    case ARITHMETIC_FP8:
        return a == b && own_arithmetic(a) == arithmetic ? a : DTYPE_NONE;
    case ARITHMETIC_HALF:
        return half_type(a, b);
    case ARITHMETIC_TF32: /* holds every narrower type exactly */
        return !has_f32 || query->precision == PRECISION_TF32 ? DTYPE_F32 : DTYPE_NONE;
    case ARITHMETIC_PIECES:
        return has_f32 && query->precision == PRECISION_FULL ? DTYPE_BF16 : DTYPE_NONE;
    default:
        return DTYPE_NONE;
    }
}

static bool kernel_serves(const struct tile_kernel *kernel, const struct plan_query *query,
                          enum arithmetic arithmetic)
{
    const int64_t largest = max_i64(max_i64(query->m, query->n), query->k);
    return kernel->arithmetics >> arithmetic & 1 && kernel_runs_on(kernel, &query->device) &&
           operand_type(query, arithmetic) != DTYPE_NONE &&
           (kernel->family == FAMILY_SIMT || largest <= TENSOR_CORE_MOST_SIZE);
}

static int64_t step_k(const struct plan *plan)
{
    return array_length(plan->dtype, STEP_BYTES);
}

/* Divide K into at most SLICES of whole steps, none of them empty. */
static void slice(struct plan *plan, const struct plan_query *query, int64_t slices)
{
    const int64_t allowed = query->split_k;
    slices = max_i64(allowed ? min_i64(slices, allowed) : slices, 1);
    plan->slice_k = round_up(ceil_div(query->k, slices), step_k(plan));
    plan->slices = (int)ceil_div(query->k, plan->slice_k);
}

/* Enough slices for every multiprocessor to stream a part of B, each a few steps deep at least. */
static int64_t skinny_slices(const struct plan *plan, const struct device *device, int64_t n,
                             int64_t k)
{
    /* Half the multiprocessors can draw all of memory's bandwidth through TMA, and then a second
     * pass costs more than it gains. */
    const bool by_tma = device->capability == 90 && plan->arithmetic < ARITHMETIC_F32;
    const int64_t strips = ceil_div(n, plan->arithmetic == ARITHMETIC_FP8 ? 128 : 64);
    const int64_t blocks =
        by_tma ? device->multiprocessors / 2
               : device->multiprocessors * (plan->arithmetic == ARITHMETIC_F32 ? 8L : 2L);
    const int64_t slices = min_i64(blocks / strips, k / (8 * step_k(plan)));
    return by_tma && k < 32 * step_k(plan) ? 1 : slices;
}

bool plan_needs_k_major(const struct plan *plan)
{
    /* wgmma transposes 16-bit types only. */
    return plan->kernel->family == FAMILY_HOPPER && dtype_bits(plan->dtype) != 16;
}

struct gpu_tiling plan_tiling(const struct plan *plan)
{
    const int64_t m = (int64_t)plan->kernel->m * plan->cluster;
    const int64_t n = plan->kernel->n;
    return (struct gpu_tiling){plan->transposed ? n : m, plan->transposed ? m : n,
                               (int64_t)plan->cluster * plan->slices};
}

/* Three things at once take somewhat longer than the slowest of them. */
static double overlapped(double a, double b, double c)
{
    return cbrt(a * a * a + b * b * b + c * c * c);
}

static double cost(const struct plan *plan, const struct plan_query *query)
{
    const struct tile_kernel *kernel = plan->kernel;
    const int64_t m = plan->transposed ? query->n : query->m;
    const int64_t n = plan->transposed ? query->m : query->n;
    const int64_t batch = query->batch;
    const int64_t tiles = batch * tiling_count(plan_tiling(plan), query->m, query->n);
    const double rounds = (double)ceil_div(tiles, query->device.multiprocessors);
    const double steps = (double)ceil_div(plan->slice_k, step_k(plan));
    const int pieces = plan->arithmetic == ARITHMETIC_PIECES ? F32_PIECES : 1;
    const double bytes = dtype_bits(plan->dtype) / 8.0;

    /* Rows that are not even a multiple of LINE_ALIGNMENT get packed, onto whole cache lines. */
    const int64_t row_bytes = array_bytes(plan->dtype, query->k);
    const bool straddles = row_bytes % STEP_BYTES && row_bytes % LINE_ALIGNMENT == 0 && pieces == 1;
    const int64_t own_lines = min_i64(m, kernel->m) + min_i64(n, kernel->n) / plan->cluster;
    const double lines = (double)(own_lines * pieces) * (straddles ? STRADDLE_FACTOR : 1);
    const int64_t taps = query->taps;
    const double inputs =
        (double)batch * ((double)m / (double)max_i64(taps, 1) + (double)n) * (double)query->k;
    /* In im2col mode TMA pays for each pixel, so convolutions favour short, wide tiles. */
    const double loading =
        fmax(lines * LINE_CLOCKS, taps ? (double)min_i64(m, kernel->m) * IM2COL_LINE_CLOCKS : 0);
    const double outputs = (double)batch * (double)m * (double)n;

    double clocks = overlapped(rounds * steps * fmax(kernel->step_clocks, loading),
                               (double)tiles * steps * lines * STEP_BYTES / L2_BYTES_PER_CLOCK,
                               (inputs + outputs) * bytes / DRAM_BYTES_PER_CLOCK);
    clocks += rounds * kernel->tile_clocks + (plan->cluster > 1 ? CLUSTER_CLOCKS : 0);
    if (plan->slices > 1) /* each partial sum is written and read */
        clocks += LAUNCH_CLOCKS + 8 * plan->slices * outputs / DRAM_BYTES_PER_CLOCK;
    if (pieces > 1) /* each input is read, and its pieces are written */
        clocks += 4 * LAUNCH_CLOCKS + 10 * inputs / DRAM_BYTES_PER_CLOCK;
    return clocks;
}

struct plan_search {
    const struct plan_query *query;
    const char *force; /* NULL when kernels compete */
    struct plan best;
    double least_cost;
};

static void consider(struct plan_search *search, struct plan plan, int64_t slices)
{
    slice(&plan, search->query, slices);
    /* A cluster shares only B, and it is A that keeps a convolution waiting. */
    const bool may_cluster =
        plan.kernel->family == FAMILY_HOPPER && (search->force || !search->query->taps);
    const bool must_cluster = search->force && strstr(search->force, FORCE_CLUSTER);
    for (plan.cluster = 1; plan.cluster <= 1 + may_cluster; plan.cluster++) {
        const double clocks = cost(&plan, search->query);
        if (!search->best.kernel || clocks < search->least_cost ||
            (must_cluster && plan.cluster > 1)) {
            search->best = plan;
            search->least_cost = clocks;
        }
    }
}

static void consider_kernel(struct plan_search *search, const struct tile_kernel *kernel,
                            enum arithmetic arithmetic)
{
    const struct plan_query *query = search->query;
    const int64_t multiprocessors = query->device.multiprocessors;
    const struct plan plan = {.kernel = kernel,
                              .arithmetic = arithmetic,
                              .dtype = operand_type(query, arithmetic),
                              .transposed = query->transposed};

    if (search->force && query->split_k) {
        consider(search, plan, multiprocessors);
    } else if (query->m <= SKINNY_ROWS) {
        consider(search, plan, skinny_slices(&plan, &query->device, query->n, query->k));
    } else {
        /* More slices pay only where they fill a round of multiprocessors, or a few rounds. */
        const int64_t tiles =
            query->batch * ceil_div(query->m, kernel->m) * ceil_div(query->n, kernel->n);
        consider(search, plan, 1);
        for (int64_t rounds = 1; rounds <= 4 && tiles * 2 <= 4 * multiprocessors; rounds++)
            consider(search, plan, rounds * multiprocessors / tiles);
    }
}

/* Whether KERNEL is in the running. All that compete for a skinny product sum alike. */
static bool competes(const struct plan_search *search, const struct tile_kernel *kernel,
                     enum arithmetic arithmetic)
{
    const struct plan_query *query = search->query;
    if (search->force) {
        const size_t length = strlen(kernel->name);
        return strncmp(search->force, kernel->name, length) == 0 &&
               (!search->force[length] || strcmp(search->force + length, FORCE_CLUSTER) == 0);
    }
    if (arithmetic == ARITHMETIC_PIECES)
        return query->m > SKINNY_ROWS && query->k >= PIECES_LEAST_K;
    const bool outclassed = kernel->family == FAMILY_MMA && arithmetic == ARITHMETIC_HALF &&
                            query->device.capability == 90;
    return !outclassed;
}

/* The plan has no kernel if the one that FORCE names cannot serve. */
static struct plan search_plans(const struct plan_query *query, const char *force)
{
    struct plan_search search = {.query = query, .force = force};
    for (enum arithmetic arithmetic = 0; arithmetic < ARITHMETIC_COUNT; arithmetic++) {
        for (const struct tile_kernel *kernel = tile_kernels;
             kernel < tile_kernels + TILE_KERNEL_COUNT; kernel++) {
            if (kernel_serves(kernel, query, arithmetic) && competes(&search, kernel, arithmetic))
                consider_kernel(&search, kernel, arithmetic);
        }
        /* The first arithmetic that serves wins, except that pieces must beat plain f32. */
        if (search.best.kernel && arithmetic != ARITHMETIC_PIECES)
            break;
    }
    return search.best;
}

/* A search takes as long as launching a kernel, so each thread keeps its latest ones. */
static struct plan recall_or_search(const struct plan_query *query)
{
    static _Thread_local struct {
        struct plan_query query;
        struct plan plan;
    } kept[MEMO_SLOTS];
    const size_t slot = memo_slot(query, sizeof *query);
    if (memo_claim(&kept[slot].query, query, sizeof *query))
        kept[slot].plan = search_plans(query, NULL);
    return kept[slot].plan;
}

static bool is_better_transposed(const struct product *product)
{
    const struct matrix *d = &product->matrices[ROLE_D];
    return product->m > SKINNY_ROWS && d->row_stride == 1 && d->col_stride > 1 &&
           !product_has_window(product);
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
    return window->shape[3] * 4 >= step_k(plan);
}

struct plan plan_product(const struct device *device, const struct product *product,
                         const char *force)
{
    struct plan_query query = {.device = *device,
                               .a = product->matrices[ROLE_A].dtype,
                               .b = product->matrices[ROLE_B].dtype,
                               .accumulator = product->accumulator,
                               .precision = product->options.precision,
                               .transposed = is_better_transposed(product),
                               .batch = product->batch[0] * product->batch[1],
                               .m = product->m,
                               .n = product->n,
                               .k = product->k,
                               .taps = window_taps(&product->window),
                               .split_k = product->options.split_k};
    struct plan plan = force ? search_plans(&query, force) : (struct plan){0};
    if (!plan.kernel)
        plan = recall_or_search(&query);
    plan.implicit = is_implicit(&plan, product);
    if (plan.arithmetic == ARITHMETIC_PIECES) {
        query.precision = PRECISION_IEEE;
        const struct plan fallback = recall_or_search(&query);
        plan.fallback_kernel = fallback.kernel;
        plan.fallback_slices = fallback.slices;
        plan.fallback_slice_k = fallback.slice_k;
    }
    return plan;
}

struct plan plan_fallback(const struct plan *plan)
{
    return (struct plan){.kernel = plan->fallback_kernel,
                         .arithmetic = ARITHMETIC_F32,
                         .dtype = DTYPE_F32,
                         .transposed = plan->transposed,
                         .cluster = 1,
                         .slices = plan->fallback_slices,
                         .slice_k = plan->fallback_slice_k};
}
