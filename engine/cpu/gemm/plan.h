/* How a product is computed: a method, and the tiles of D that threads take. A tile's sums go
 * through K in order, and no method's order of summation depends on the tiles, so the bits depend
 * on neither the number of threads nor their timing. */
#ifndef ENGINE_CPU_GEMM_PLAN_H
#define ENGINE_CPU_GEMM_PLAN_H

#include "engine/cpu/gemm/grid.h"
#include "engine/cpu/gemm/loop.h"

/* The largest tile: a multiple of every mr, and of every nr. */
#define MAX_TILE_ROWS 1032
#define MAX_TILE_COLS 1024

/* The most rows for which B is read where it lies instead of being packed; and the most for a
 * B of which no packed copy is kept. */
#define FEW_ROWS 4
#define MOST_STREAMED_ROWS 24

/* Packing an element of A or B, or writing one of D, takes as long as this many multiply-adds. */
#define ELEMENT_COST 24

struct cpu_plan;

struct method {
    const char *name;
    int64_t max_rows, max_cols; /* of a tile */
    int64_t max_depth;          /* of a pass, if that is not the plan's kc */
    /* Do PIECE's next pass over TILE. Returns whether it was the last, which writes D. */
    bool (*pass)(const struct cpu_plan *plan, const struct place *tile, struct loop_piece *piece);
};

extern const struct method method_packed;
/* For few rows: add up B's rows, or take dot products with its columns. */
extern const struct method method_rows, method_dots;

struct cpu_plan {
    struct product product;
    struct scaled_matrix scaled[2]; /* its A and B, where they have block scales */
    bool transposed;                /* PRODUCT's B is the A that was given */
    const struct method *method;
    const struct isa *isa;
    const struct kernels *kernels;
    int64_t value_bytes; /* of the accumulator */
    int64_t kc, nb;      /* the block of packed B that stays in the L2 cache */
    struct grid grid;
    int64_t grain;   /* tiles that a thread takes at once */
    int64_t passes;  /* in a slice */
    char *prepacked; /* all of B, if prepack_b has it */
};

/* Plan PRODUCT, which is not empty. */
void plan_init(struct cpu_plan *plan, const struct product *product, const struct isa *isa,
               int64_t l2_bytes, int threads);

/* Turn PLAN to PART of the product that it was made for. The order of summation stays. */
void plan_aim(struct cpu_plan *plan, const struct product *part, int threads);

/* The loop over PLAN's tiles. */
struct cpu_loop plan_loop(const struct cpu_plan *plan);

/* About the most memory for the sums that so many THREADS keep of the tiles that they leave
 * unfinished. */
int64_t plan_kept_bytes(const struct shape *shape, int threads);

/* Whether B's elements are not values already. No copy is kept of such a B, which would be wider.
 */
PORTABLE bool plan_converts_b(const struct cpu_plan *plan)
{
    return plan->product.matrices[ROLE_B].dtype != plan->product.accumulator;
}

PORTABLE struct block plan_operand(const struct cpu_plan *plan, enum role role, struct place place)
{
    return product_scales(&plan->product, role)
               ? scaled_block(&plan->scaled[role], place)
               : matrix_block(&plan->product.matrices[role], &place);
}

/* The rows of A and the columns of B that TILE needs, over DEPTH elements of K from FIRST. With a
 * window, A's come from unfold.h instead. */
PORTABLE struct block plan_a(const struct cpu_plan *plan, struct place tile, int64_t first,
                             int64_t depth)
{
    tile.col = first;
    tile.cols = depth;
    return plan_operand(plan, ROLE_A, tile);
}

PORTABLE struct block plan_b(const struct cpu_plan *plan, struct place tile, int64_t first,
                             int64_t depth)
{
    tile.row = first;
    tile.rows = depth;
    return plan_operand(plan, ROLE_B, tile);
}

#endif
