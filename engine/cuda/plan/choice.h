/* What the planner chooses for a product, what it sees of it, and what follows from a choice. */
#ifndef ENGINE_CUDA_PLAN_CHOICE_H
#define ENGINE_CUDA_PLAN_CHOICE_H

#include "engine/cuda/plan/stored.h"

/* How A, B or D lies in memory. */
enum {
    ARRANGED_ACROSS = 1,    /* its lines do not run along K or, in D, along N */
    ARRANGED_STRADDLED = 2, /* they start within cache lines */
    ARRANGED_UNALIGNED = 4  /* they do not start on multiples of LINE_ALIGNMENT */
};

/* All that a search sees of a product and a card, and so the key to the plans that are kept. */
struct plan_query {
    struct device device;
    enum dtype a, b, d, accumulator; /* A and B by their values */
    enum precision precision;
    unsigned a_arrangement, b_arrangement, d_arrangement;
    int64_t batch, m, n, k;
    int64_t taps; /* of a window; else 0 */
    int64_t split_k;
    struct stored_reading stored;
    /* Each matrix of the batch stands for a group. It is no bool, which would leave padding. */
    int64_t is_grouped;
};

/* Every block of D starts on a multiple of this, which keeps the alignment of every operand. */
#define BLOCK_UNIT 256

/* The most tiles whose slices one launch adds. */
#define MOST_ADDED_TILES 1024

struct plan {
    const struct tile_kernel *kernel;
    enum arithmetic arithmetic;
    enum dtype dtype; /* in which the kernel reads A, and B unless it reads that as it is stored */
    bool transposed;  /* the kernel computes D' = B' * A' */
    bool implicit;    /* the kernel reads a convolution's X through its window */
    bool by_residues; /* of f64; the rest is then the plan for multiplying those */
    /* Unless 0, K is summed in blocks this deep, a launch for each, and the schedule is one's. */
    int64_t block_k;
    struct schedule schedule;
};

static inline int64_t plan_k_blocks(const struct plan *plan, int64_t k)
{
    return plan->block_k ? ceil_div(k, plan->block_k) : 1;
}

/* The most of K that one launch sums. */
static inline int64_t plan_launch_k(const struct plan *plan, int64_t k)
{
    return plan->block_k ? plan->block_k : k;
}

/* Whether PLAN's kernel reads one operand in pieces that were split beforehand. */
static inline bool plan_reads_pieces(const struct plan *plan)
{
    return plan->arithmetic == ARITHMETIC_PIECES && plan->kernel->family == FAMILY_HOPPER;
}

/* Whether that is ROLE, which is A or B. */
static inline bool plan_splits(const struct plan *plan, enum role role)
{
    return plan_reads_pieces(plan) && (role == ROLE_A) == plan->transposed;
}

/* Whether it reads block-scaled operands as they are stored. */
static inline bool plan_reads_stored(const struct plan *plan)
{
    return plan->arithmetic <= ARITHMETIC_SCALED_FP8;
}

/* Whether it rounds the values of a block-scaled B, where its narrower kin scale their sums. */
static inline bool plan_rounds_values(const struct plan *plan)
{
    return plan->arithmetic == ARITHMETIC_SCALED && plan->kernel->n > SKINNY_ROWS;
}

/* The depth of one of its steps along K. */
static inline int64_t plan_step_k(const struct plan *plan)
{
    if (plan->arithmetic == ARITHMETIC_SCALED && !plan_rounds_values(plan))
        return SCALED_STEP;
    return array_length(plan_reads_pieces(plan) ? DTYPE_BF16 : plan->dtype, STEP_BYTES);
}

/* Share K among at most so many SLICES of whole steps. */
static inline void plan_slice(struct plan *plan, int64_t k, int64_t slices)
{
    struct schedule *schedule = &plan->schedule;
    schedule->slice_k = round_up(ceil_div(k, slices), plan_step_k(plan));
    schedule->slices = (int)ceil_div(k, schedule->slice_k);
    schedule->adds_slices &= schedule->slices > 1;
}

/* Slices of the whole's last tiles are of no use to a part of it. */
static inline void plan_drop_tail(struct plan *plan, int64_t k)
{
    if (plan->schedule.whole_tiles)
        plan_slice(plan, k, 1);
    plan->schedule.whole_tiles = 0;
}

/* Whether PLAN's kernel reads only operands whose lines run along K. */
static inline bool plan_needs_k_major(const struct plan *plan)
{
    /* wgmma and ldmatrix transpose 16-bit types only. */
    return plan->kernel->family != FAMILY_SIMT &&
           (plan->arithmetic < ARITHMETIC_HALF || plan->arithmetic == ARITHMETIC_TF32);
}

/* Each ROWS x COLS piece of D, whole or not, takes so many TILES: one for each block of a cluster.
 */
struct gpu_tiling {
    int64_t rows, cols, tiles;
};

static inline struct gpu_tiling plan_tiling(const struct plan *plan)
{
    const struct cluster cluster = plan->schedule.cluster;
    const int64_t m = (int64_t)plan->kernel->m * cluster.down;
    const int64_t n = (int64_t)plan->schedule.width * cluster.across;
    return (struct gpu_tiling){plan->transposed ? n : m, plan->transposed ? m : n,
                               (int64_t)cluster.down * cluster.across};
}

/* The tiles of one ROWS x COLS matrix of D. */
static inline int64_t tiling_count(struct gpu_tiling tiling, int64_t rows, int64_t cols)
{
    return ceil_div(rows, tiling.rows) * ceil_div(cols, tiling.cols) * tiling.tiles;
}

/* The room for all the slices' sums of one tile. A kernel may round its width up. */
static inline int64_t plan_partial_bytes(const struct plan *plan)
{
    const int64_t sums = plan->kernel->m * round_up(plan->schedule.width, 2L * WIDTH_UNIT);
    return sums * plan->schedule.slices * (plan->arithmetic == ARITHMETIC_F64 ? 8 : 4);
}

#endif
