/* A device buffer as B of the packed method, packed whole and kept for later steps. The panels hold
 * the values that each tile would have packed for itself, so the result's bits are the same. */
#ifndef ENGINE_CPU_GEMM_PREPACK_H
#define ENGINE_CPU_GEMM_PREPACK_H

#include "engine/cpu/gemm/plan.h"
#include "engine/runtime/pack_cache.h"

/* Find or reserve the copy of PLAN's B, which lies in SOURCE, and point PLAN at it. A new one is
 * filled by *FILLING, and then the caller publishes it. The caller unrefs it after computing. NULL,
 * with PLAN unchanged, when tiles are to pack for themselves. */
struct packed_copy *prepack_b(struct cpu_plan *plan, struct buffer *source,
                              struct cpu_loop *filling);

/* In PLAN's copy, the panels from PLACE's first column on, for the block of K from FIRST. */
char *prepacked_panels(const struct cpu_plan *plan, const struct place *place, int64_t first);

#endif
