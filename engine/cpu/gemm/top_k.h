/* A product with top_k. Its scores exist only a panel at a time, and have the same bits as the
 * plain product's with a row-major D of their type. B is read where it lies: no packed copy of a
 * corpus is kept. */
#ifndef ENGINE_CPU_GEMM_TOP_K_H
#define ENGINE_CPU_GEMM_TOP_K_H

#include "engine/cpu/gemm/heap.h"
#include "engine/cpu/gemm/plan.h"
#include "engine/runtime/task.h"

struct top_k_search {
    struct cpu_plan *plan;
    const struct product *product;
    const struct step *step;
    struct grid panels;
    int64_t group; /* the most matrices in a panel */
    int64_t loops_begun;
    /* The current panel is PLACE in each of INNERS matrices. Its rows are numbered through them. */
    struct place place;
    int64_t inners;
    char *scores;           /* packed, in the product's score_dtype */
    struct candidate *best; /* top_k for each row. The caller frees it, and with it the scores */
};

/* Begin to write STEP's values and indices. PLAN is for PRODUCT, which describes STEP and is not
 * empty. Fails only for lack of memory. */
enum status search_begin(struct top_k_search *search, struct cpu_plan *plan,
                         const struct product *product, const struct step *step,
                         struct error *error);

/* The next loop, which is empty after the last. */
struct cpu_loop search_next(struct top_k_search *search, int threads);

/* A bound on that memory, for ROWS of N scores. */
int64_t cpu_search_bytes(int64_t rows, int64_t n, int64_t top_k);

#endif
