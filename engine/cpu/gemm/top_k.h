/* A product with top_k. Its scores exist only a panel at a time, and have the same bits as the
 * plain product's with a row-major D of their type. B is read where it lies: no packed copy of a
 * corpus is kept. */
#ifndef ENGINE_CPU_GEMM_TOP_K_H
#define ENGINE_CPU_GEMM_TOP_K_H

#include "engine/base/thread_pool.h"
#include "engine/cpu/gemm/plan.h"
#include "engine/runtime/task.h"

/* Write STEP's values and indices. PLAN is for PRODUCT, which describes STEP and is not empty.
 * Fails, with nothing written, only for lack of memory. */
enum status cpu_search(const struct worker *worker, const struct cpu_plan *plan,
                       const struct product *product, const struct step *step, struct error *error);

/* A bound on that memory, for ROWS of N scores. */
int64_t cpu_search_bytes(int64_t rows, int64_t n, int64_t top_k);

#endif
