#include "engine/cuda/plan/plan.h"

#include "engine/base/arith.h"
#include "engine/base/memo.h"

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

/* The 16-bit type that holds both A and B exactly, if there is one. Either holds any 8-bit type. */
static enum dtype half_type(enum dtype a, enum dtype b)
{
    if (dtype_bytes(a) == 1)
        a = dtype_bytes(b) == 1 ? DTYPE_F16 : b;
    return dtype_bytes(a) == 2 && (a == b || dtype_bytes(b) == 1) ? a : DTYPE_NONE;
}

/* The type in which ARITHMETIC reads A, or DTYPE_NONE if it may not compute PRODUCT. */
static enum dtype operand_type(const struct product *product, enum arithmetic arithmetic)
{
    const enum dtype a = product->matrices[ROLE_A].dtype;
    const enum dtype b = product->matrices[ROLE_B].dtype;
    const bool has_f32 = a == DTYPE_F32 || b == DTYPE_F32;
    const enum precision precision = product->options.precision;

    if (product->accumulator == DTYPE_F64)
        return arithmetic == ARITHMETIC_F64 ? DTYPE_F64 : DTYPE_NONE;
    if (product->accumulator == DTYPE_I32)
        return arithmetic == ARITHMETIC_INT8
                   ? a
                   : (arithmetic == ARITHMETIC_I32 ? DTYPE_I32 : DTYPE_NONE);
    switch (arithmetic) {
    case ARITHMETIC_FP8:
        return a == b && dtype_is_fp8(a) ? a : DTYPE_NONE;
    case ARITHMETIC_HALF:
        return half_type(a, b);
    case ARITHMETIC_TF32: /* holds every narrower type exactly */
        return !has_f32 || precision == PRECISION_TF32 ? DTYPE_F32 : DTYPE_NONE;
    case ARITHMETIC_PIECES:
        return has_f32 && precision == PRECISION_FULL ? DTYPE_BF16 : DTYPE_NONE;
    case ARITHMETIC_F32:
        return DTYPE_F32;
    default:
        return DTYPE_NONE;
    }
}

static bool kernel_serves(const struct tile_kernel *kernel, const struct device *device,
                          const struct product *product, enum arithmetic arithmetic)
{
    const int64_t largest = max_i64(max_i64(product->m, product->n), product->k);
    return kernel->arithmetics >> arithmetic & 1 && kernel_runs_on(kernel, device) &&
           operand_type(product, arithmetic) != DTYPE_NONE &&
           (kernel->family == FAMILY_SIMT || largest <= TENSOR_CORE_MOST_SIZE);
}

static int64_t step_k(const struct plan *plan)
{
    return STEP_BYTES / dtype_bytes(plan->dtype);
}

/* Cut K into at most SLICES of whole steps, none of them empty. */
static void slice(struct plan *plan, const struct product *product, int64_t slices)
{
    const int64_t allowed = product->options.split_k;
    slices = max_i64(allowed ? min_i64(slices, allowed) : slices, 1);
    plan->slice_k = round_up(ceil_div(product->k, slices), step_k(plan));
    plan->slices = (int)ceil_div(product->k, plan->slice_k);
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
    return plan->kernel->family == FAMILY_HOPPER && dtype_bytes(plan->dtype) != 2;
}

int64_t plan_tiles(const struct plan *plan, int64_t rows, int64_t cols)
{
    const int64_t down = ceil_div(plan->transposed ? cols : rows, plan->kernel->m);
    const int64_t across = ceil_div(plan->transposed ? rows : cols, plan->kernel->n);
    return round_up(down, plan->cluster) * across * plan->slices;
}

/* Three things at once take somewhat longer than the slowest of them. */
static double overlapped(double a, double b, double c)
{
    return cbrt(a * a * a + b * b * b + c * c * c);
}

static double cost(const struct plan *plan, const struct device *device,
                   const struct product *product)
{
    const struct tile_kernel *kernel = plan->kernel;
    const int64_t m = plan->transposed ? product->n : product->m;
    const int64_t n = plan->transposed ? product->m : product->n;
    const int64_t batch = product->batch[0] * product->batch[1];
    const int64_t tiles = batch * plan_tiles(plan, product->m, product->n);
    const double rounds = (double)ceil_div(tiles, device->multiprocessors);
    const double steps = (double)ceil_div(plan->slice_k, step_k(plan));
    const int pieces = plan->arithmetic == ARITHMETIC_PIECES ? F32_PIECES : 1;
    const int bytes = dtype_bytes(plan->dtype);

    /* Rows that are not even a multiple of LINE_ALIGNMENT get packed, onto whole cache lines. */
    const int64_t row_bytes = product->k * bytes;
    const bool straddles = row_bytes % STEP_BYTES && row_bytes % LINE_ALIGNMENT == 0 && pieces == 1;
    const int64_t own_lines = min_i64(m, kernel->m) + min_i64(n, kernel->n) / plan->cluster;
    const double lines = (double)(own_lines * pieces) * (straddles ? STRADDLE_FACTOR : 1);
    const int64_t taps = window_taps(&product->window);
    const double inputs =
        (double)batch * ((double)m / (double)max_i64(taps, 1) + (double)n) * (double)product->k;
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
    const struct device *device;
    const struct product *product;
    bool forced;
    struct plan best;
    double least_cost;
};

static void consider(struct plan_search *search, struct plan plan, int64_t slices)
{
    slice(&plan, search->product, slices);
    /* A cluster shares only B, and it is A that keeps a convolution waiting. */
    const bool may_cluster = plan.kernel->family == FAMILY_HOPPER &&
                             (search->forced || !product_has_window(search->product));
    for (plan.cluster = 1; plan.cluster <= 1 + may_cluster; plan.cluster++) {
        const double clocks = cost(&plan, search->device, search->product);
        /* Tests force kernels on small products; those of even k then try clusters too. */
        const bool insist = search->forced && plan.cluster > 1 && search->product->k % 2 == 0;
        if (!search->best.kernel || clocks < search->least_cost || insist) {
            search->best = plan;
            search->least_cost = clocks;
        }
    }
}

static bool is_better_transposed(const struct product *product)
{
    const struct matrix *d = &product->matrices[ROLE_D];
    return product->m > SKINNY_ROWS && d->row_stride == 1 && d->col_stride > 1 &&
           !product_has_window(product);
}

static void consider_kernel(struct plan_search *search, const struct tile_kernel *kernel,
                            enum arithmetic arithmetic)
{
    const struct product *product = search->product;
    struct plan plan = {.kernel = kernel, .arithmetic = arithmetic};
    plan.dtype = operand_type(product, arithmetic);
    plan.transposed = is_better_transposed(product);

    if (search->forced && product->options.split_k) {
        consider(search, plan, search->device->multiprocessors);
    } else if (product->m <= SKINNY_ROWS) {
        consider(search, plan, skinny_slices(&plan, search->device, product->n, product->k));
    } else {
        /* More slices pay only where they fill a round of multiprocessors, or a few rounds. */
        const int64_t tiles = product->batch[0] * product->batch[1] *
                              ceil_div(product->m, kernel->m) * ceil_div(product->n, kernel->n);
        consider(search, plan, 1);
        for (int64_t rounds = 1; rounds <= 4 && tiles * 2 <= 4L * search->device->multiprocessors;
             rounds++)
            consider(search, plan, rounds * search->device->multiprocessors / tiles);
    }
}

/* Whether KERNEL competes when none is forced. All that compete for a skinny product sum alike. */
static bool competes(const struct plan_search *search, const struct tile_kernel *kernel,
                     enum arithmetic arithmetic)
{
    if (arithmetic == ARITHMETIC_PIECES)
        return search->product->m > SKINNY_ROWS && search->product->k >= PIECES_LEAST_K;
    const bool outclassed = kernel->family == FAMILY_MMA && arithmetic == ARITHMETIC_HALF &&
                            search->device->capability == 90;
    return !outclassed;
}

static struct plan search_plans(const struct device *device, const struct product *product,
                                const char *force)
{
    struct plan_search search = {.device = device, .product = product};
    for (int pass = force ? 0 : 1; !search.best.kernel; pass++) {
        search.forced = pass == 0;
        for (enum arithmetic arithmetic = 0; arithmetic < ARITHMETIC_COUNT; arithmetic++) {
            for (const struct tile_kernel *kernel = tile_kernels;
                 kernel < tile_kernels + TILE_KERNEL_COUNT; kernel++) {
                if (kernel_serves(kernel, device, product, arithmetic) &&
                    (force && search.forced ? strcmp(kernel->name, force) == 0
                                            : competes(&search, kernel, arithmetic)))
                    consider_kernel(&search, kernel, arithmetic);
            }
            /* The first arithmetic that serves wins, except that pieces must beat plain f32. */
            if (search.best.kernel && arithmetic != ARITHMETIC_PIECES)
                break;
        }
    }
    return search.best;
}

/* A search takes as long as launching a kernel, so each thread keeps its latest ones. The key has
 * all that a search looks at. */
static struct plan recall_or_search(const struct device *device, const struct product *product)
{
    const int64_t key[] = {device->capability,
                           device->multiprocessors,
                           device->shared_bytes,
                           product->batch[0] * product->batch[1],
                           product->m,
                           product->n,
                           product->k,
                           product->matrices[ROLE_A].dtype,
                           product->matrices[ROLE_B].dtype,
                           product->accumulator,
                           product->options.precision,
                           product->options.split_k,
                           is_better_transposed(product),
                           window_taps(&product->window)};
    static _Thread_local struct {
        int64_t key[COUNT_OF(key)];
        struct plan plan;
    } kept[MEMO_SLOTS];
    const size_t slot = memo_slot(key, sizeof key);
    if (memo_claim(kept[slot].key, key, sizeof key))
        kept[slot].plan = search_plans(device, product, NULL);
    return kept[slot].plan;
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
    struct plan plan =
        force ? search_plans(device, product, force) : recall_or_search(device, product);
    plan.implicit = is_implicit(&plan, product);
    if (plan.arithmetic == ARITHMETIC_PIECES) {
        struct product exact = *product;
        exact.options.precision = PRECISION_IEEE;
        const struct plan fallback = recall_or_search(device, &exact);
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
