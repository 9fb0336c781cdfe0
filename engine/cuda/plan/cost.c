#include "engine/cuda/plan/cost.h"

#include "engine/cuda/plan/residue_blocks.h"

#define COST_VALUE(name, value) value,
const struct cost_model fitted_costs = {COST_TERMS(COST_VALUE)};

/* Work on separate resources overlaps, but less well the closer their times are. */
static double overlapped(double a, double b, double c)
{
    return sqrt(sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

/* The multiply-adds that a multiprocessor of DEVICE does in a clock, at best. */
static double rate_of(enum arithmetic arithmetic, const struct device *device)
{
    const struct rates *rates = &device->rates;
    const double all[ARITHMETIC_COUNT] = {
        [ARITHMETIC_SCALED] = rates->half,
        [ARITHMETIC_SCALED_FP8] = rates->fp8,
        [ARITHMETIC_FP8] = rates->fp8,
        [ARITHMETIC_INT8] = rates->int8,
        [ARITHMETIC_HALF] = rates->half,
        [ARITHMETIC_TF32] = rates->tf32,
        [ARITHMETIC_PIECES] = (double)rates->half / PIECE_PRODUCTS,
        [ARITHMETIC_F32] = rates->f32,
        [ARITHMETIC_F64] = rates->f64,
        [ARITHMETIC_I32] = rates->f32 / 2.0,
    };
    return all[arithmetic];
}

int64_t most_tile_k(enum arithmetic arithmetic, const struct device *device)
{
    const double clocks = 0x1p20, least_k = 8192;
    const bool is_square = arithmetic == ARITHMETIC_PIECES || arithmetic == ARITHMETIC_F64;
    return (int64_t)fmax(clocks * rate_of(arithmetic, device) / (128 * (is_square ? 128 : 256)),
                         least_k);
}

/* These two are for each of so many blocks that run TOGETHER on a multiprocessor. The clocks were
 * fitted on Hopper. A slower card is held to its own rate, which hides only most of what makes one
 * tile slower than another. */
static double step_clocks(const struct plan *plan, const struct device *device, double together)
{
    const struct tile_clocks *clocks = &plan->kernel->clocks;
    const double share = (double)plan->schedule.width / plan->kernel->n;
    const double work = (double)(plan_step_k(plan) * plan->kernel->m * plan->schedule.width);
    const double fitted =
        fmax(clocks->step * share, clocks->least_step / together + clocks->narrow_step * share);
    const double peak = work / rate_of(plan->arithmetic, device);
    return peak > fitted ? peak + fitted / 4 : fitted;
}

static double tile_clocks(const struct plan *plan, double together)
{
    const struct tile_clocks *clocks = &plan->kernel->clocks;
    return clocks->least_tile / together + clocks->tile * plan->schedule.width / plan->kernel->n;
}

/* For one tile, of some DEPTH along K, on a full multiprocessor. */
static double least_tile_clocks(const struct plan *plan, const struct device *device, int64_t depth)
{
    const double together = plan->kernel->most_resident;
    return (double)ceil_div(depth, plan_step_k(plan)) * step_clocks(plan, device, together) +
           tile_clocks(plan, together);
}

double plan_round_clocks(const struct plan *plan, const struct device *device, int64_t k)
{
    return least_tile_clocks(plan, device, plan->schedule.whole_tiles ? k : plan->schedule.slice_k);
}

/* One operand as the kernel sees it, whether or not the plan is transposed. */
struct side {
    int64_t size;
    int tile, sharers;
    unsigned arrangement;
};

static struct side side_of(const struct plan *plan, const struct plan_query *query, enum role role)
{
    const bool is_a = (role == ROLE_A) != plan->transposed;
    const unsigned given = is_a ? query->a_arrangement : query->b_arrangement;
    const struct schedule *schedule = &plan->schedule;
    return (struct side){is_a ? query->m : query->n,
                         role == ROLE_A ? plan->kernel->m : schedule->width,
                         role == ROLE_A ? schedule->cluster.across : schedule->cluster.down,
                         given & ARRANGED_ACROSS && plan_needs_k_major(plan) ? 0 : given};
}

/* Clocks for each step of one block. */
struct loads {
    double landing, fetching, fetched_lines;
};

static void add_loads(struct loads *loads, struct side side, int64_t line_length, int stages,
                      const struct cost_model *costs)
{
    const bool across = side.arrangement & ARRANGED_ACROSS;
    const bool straddles = side.arrangement & ARRANGED_STRADDLED ||
                           (across && side.tile % line_length && side.size > side.tile);
    const int64_t unit = across ? line_length : 8L * side.sharers;
    const double lines = (double)(stages * round_up(min_i64(side.size, side.tile), unit)) *
                         (straddles ? 1 + costs->straddling : 1);
    const double fetched = lines / side.sharers;
    loads->landing += lines * costs->landed_line;
    loads->fetching += fetched * costs->fetched_line + (lines - fetched) * costs->shared_line;
    loads->fetched_lines += fetched;
}

static bool is_clipped(const struct plan *plan, const struct plan_query *query)
{
    return plan->kernel->family == FAMILY_HOPPER && plan->schedule.width % 64 != 0 &&
           plan->schedule.width < side_of(plan, query, ROLE_B).size;
}

/* How much longer than the simplest a tile's stores take. */
static double store_factor(const struct plan *plan, const struct plan_query *query,
                           const struct cost_model *costs)
{
    const bool by_columns = plan->transposed != (bool)(query->d_arrangement & ARRANGED_ACROSS);
    const bool is_unaligned = query->d_arrangement & ARRANGED_UNALIGNED;
    return (1 + by_columns * costs->by_columns) *
           (1 + is_unaligned * (1 + by_columns) * costs->by_elements) *
           (1 + is_clipped(plan, query) * costs->by_clipping);
}

/* How a plan's tiles, and the parts of those that are sliced, fall into rounds. */
struct rounds {
    double tiles, parts, steps;
    double count, sliced_count;
    double depth; /* of all of them, in steps */
    double busy;  /* the fraction of the multiprocessors that a round uses */
};

static struct rounds rounds_of(const struct plan *plan, const struct plan_query *query)
{
    const struct gpu_tiling tiling = plan_tiling(plan);
    const double at_once =
        (double)(tiling.tiles * clusters_at_once(&query->device, (int)tiling.tiles));
    const double slices = plan->schedule.slices;
    struct rounds r = {.tiles =
                           (double)query->batch * (double)tiling_count(tiling, query->m, query->n),
                       .steps = (double)ceil_div(query->k, plan_step_k(plan))};
    const double whole = slices > 1 ? (double)(plan->schedule.whole_tiles * tiling.tiles) : r.tiles;
    r.parts = (r.tiles - whole) * slices;
    r.sliced_count = ceil(r.parts / at_once);
    r.count = ceil(whole / at_once) + r.sliced_count;
    r.depth = ceil(whole / at_once) * r.steps + r.sliced_count * ceil(r.steps / slices);
    r.busy = (whole + r.parts) / r.count / query->device.multiprocessors;
    return r;
}

static struct loads loads_of(const struct plan *plan, const struct plan_query *query,
                             const struct rounds *rounds, const struct cost_model *costs)
{
    const struct side a = side_of(plan, query, ROLE_A), b = side_of(plan, query, ROLE_B);
    const bool in_pieces = plan_reads_pieces(plan);
    const bool has_two_boxes = plan->kernel->family == FAMILY_HOPPER &&
                               array_bytes(plan->dtype, plan_step_k(plan)) > STEP_BYTES;
    /* A shallow operand that is one tile wide stays in the ring. */
    const bool may_stay = plan->kernel->family == FAMILY_HOPPER && a.sharers * b.sharers == 1 &&
                          rounds->parts == 0 && query->batch == 1 && !query->taps &&
                          rounds->steps <= (in_pieces ? 2 : 4) && rounds->count > 4;
    struct loads loads = {0};
    if (!may_stay || a.size > a.tile)
        add_loads(&loads, a, array_length(plan->dtype, STEP_BYTES), in_pieces ? 2 : 1, costs);
    if (!may_stay || b.size > b.tile)
        add_loads(&loads, b, plan_step_k(plan), in_pieces ? F32_PIECES : 1 + has_two_boxes, costs);
    return loads;
}

static double output_count(const struct plan_query *query)
{
    return (double)query->batch * (double)query->m * (double)query->n;
}

static double kernel_clocks(const struct plan *plan, const struct plan_query *query,
                            const struct rounds *r, const struct cost_model *costs)
{
    const struct loads loads = loads_of(plan, query, r, costs);
    const int64_t cluster = plan_tiling(plan).tiles;
    const double stores = store_factor(plan, query, costs);
    const double mean_depth = r->tiles * r->steps / query->device.multiprocessors;
    const double d_bytes = output_count(query) * dtype_bytes(query->d);
    const double d_lines = d_bytes / STEP_BYTES / query->device.multiprocessors * stores;
    const double b_share =
        plan->arithmetic == ARITHMETIC_SCALED ? dtype_bits(query->stored.dtype) / 16.0 : 1;
    const double input_bytes =
        (double)query->batch * (double)query->k * dtype_bytes(plan->dtype) *
        ((double)query->m / (double)max_i64(query->taps, 1) + (double)query->n * b_share);

    const double together =
        r->count / ceil(r->count / kernel_residents(plan->kernel, &query->device));
    const double computing =
        r->depth * overlapped(step_clocks(plan, &query->device, together), loads.landing, 0) +
        r->count * tile_clocks(plan, together) * stores;
    const double in_l2 = (mean_depth + (r->depth - mean_depth) * costs->crowding) * loads.fetching +
                         d_lines * costs->stored_line;
    const double in_memory = (input_bytes * costs->memory_read + d_bytes * costs->memory_write) *
                             (1 + (1 - r->busy) * costs->idling) /
                             query->device.memory_bytes_per_clock;
    return overlapped(computing, in_l2, in_memory) + costs->launch +
           (cluster > 1) * costs->cluster + is_clipped(plan, query) * costs->clipping +
           (cluster > 2) * r->count * costs->large_cluster +
           loads.fetched_lines * (r->busy * costs->first_line + mean_depth * costs->line_energy) +
           d_lines / r->count * costs->last_line;
}

/* Of the passes that pack or split ROLE. */
static double operand_clocks(const struct plan *plan, const struct plan_query *query,
                             enum role role, const struct cost_model *costs)
{
    const unsigned arrangement = role == ROLE_A ? query->a_arrangement : query->b_arrangement;
    const bool packs = arrangement & ARRANGED_UNALIGNED ||
                       (arrangement & ARRANGED_ACROSS && plan_needs_k_major(plan));
    const double reading = (double)query->batch * (double)(role == ROLE_A ? query->m : query->n) *
                           (double)query->k * dtype_bytes(plan->dtype) /
                           query->device.memory_bytes_per_clock;
    return packs * (costs->pass + reading * costs->packing) +
           plan_splits(plan, role) * (costs->pass + reading * costs->splitting);
}

static double preparing_clocks(const struct plan *plan, const struct plan_query *query,
                               const struct cost_model *costs)
{
    return operand_clocks(plan, query, ROLE_A, costs) + operand_clocks(plan, query, ROLE_B, costs);
}

static double adding_clocks(const struct plan *plan, const struct plan_query *query,
                            const struct rounds *rounds, const struct cost_model *costs)
{
    const double slices = plan->schedule.slices, processors = query->device.multiprocessors;
    const double sum_lines = (double)dtype_bytes(query->accumulator) / STEP_BYTES;
    if (!plan->schedule.adds_slices)
        return costs->pass + slices * (costs->pass_slice + output_count(query) * sum_lines /
                                                               processors * costs->pass_line);
    const struct side a = side_of(plan, query, ROLE_A);
    const double tile_lines = (double)min_i64(a.size, a.tile) * plan->schedule.width * sum_lines;
    return rounds->sliced_count * costs->adding +
           slices * (costs->adding_slice + tile_lines * costs->adding_line) +
           rounds->parts * tile_lines / processors * costs->partial_line;
}

double plan_clocks(const struct plan *plan, const struct plan_query *query,
                   const struct cost_model *costs)
{
    const struct rounds rounds = rounds_of(plan, query);
    return preparing_clocks(plan, query, costs) + kernel_clocks(plan, query, &rounds, costs) +
           (rounds.parts > 0 ? adding_clocks(plan, query, &rounds, costs) : 0);
}

double plan_least_clocks(const struct plan *plan, const struct plan_query *query)
{
    const struct side a = side_of(plan, query, ROLE_A), b = side_of(plan, query, ROLE_B);
    const double tiles =
        (double)query->batch * (double)ceil_div(a.size, a.tile) * (double)ceil_div(b.size, b.tile);
    return preparing_clocks(plan, query, &fitted_costs) + fitted_costs.launch +
           tiles * least_tile_clocks(plan, &query->device, query->k) /
               query->device.multiprocessors;
}

double residue_pass_clocks(const struct plan_query *query)
{
    const double launches = 8, memory_share = 0.85;
    const struct residue_blocks blocks =
        residue_blocks_of(&query->device, query->m, query->n, query->k);
    const double m = (double)query->m, n = (double)query->n;
    const double down = ceil(m / (double)blocks.lines[0]),
                 across = ceil(n / (double)blocks.lines[1]);
    const double lines =
        m * (blocks.is_whole[0] ? 1 : across) + n * (blocks.is_whole[1] ? 1 : down);
    /* Lines are read twice and their residues written, then the sums read and D written. */
    const double bytes = lines * (double)query->k * (2 * 8 + MODULI) + m * n * (4 * MODULI + 8);
    return (double)query->batch * (down * across * launches * fitted_costs.pass +
                                   bytes / memory_share / query->device.memory_bytes_per_clock);
}
