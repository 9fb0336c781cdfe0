/* Reading a convolution's A, which is never stored, straight from X. Any thread may do so. */
#ifndef ENGINE_CPU_GEMM_UNFOLD_H
#define ENGINE_CPU_GEMM_UNFOLD_H

#include "engine/cpu/gemm/plan.h"

/* Write TILE's rows of A, over DEPTH elements of K from FIRST, as values at OUT. The rows are
 * ROW_BYTES apart. PLAN's product has a window. */
void unfold_rows(const struct cpu_plan *plan, const struct place *tile, int64_t first,
                 int64_t depth, char *out, int64_t row_bytes);

#endif
