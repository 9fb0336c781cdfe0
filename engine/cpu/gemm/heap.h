/* The best values of one row so far. Ties go to the lower index, and NaN ranks last. */
#ifndef ENGINE_CPU_GEMM_HEAP_H
#define ENGINE_CPU_GEMM_HEAP_H

#include <stdint.h>

struct candidate {
    double value;
    int32_t index;
};

/* Offer COUNT VALUES, whose indices start at FIRST, to the TOP_K candidates at BEST. A row's values
 * come in order from index 0; BEST needs no preparation. */
void best_offer(struct candidate *best, int64_t top_k, const double *values, int64_t first,
                int64_t count);

/* Remove the worst of the COUNT that are left in BEST, once it has been offered TOP_K values or
 * more.
 */
struct candidate best_pop(struct candidate *best, int64_t count);

#endif
