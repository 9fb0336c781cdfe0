/* One step of a task, from its tensors' sources to its result, as a series of loops. */
#ifndef ENGINE_CPU_STEP_H
#define ENGINE_CPU_STEP_H

#include "engine/cpu/copy.h"
#include "engine/cpu/gemm/top_k.h"
#include "engine/cpu/grouped.h"
#include "engine/cpu/processor.h"
#include "engine/runtime/info.h"

/* A step under way. */
struct cpu_work {
    const struct processor *processor;
    int threads;
    const struct isa *isa;
    struct step *step;
    struct error *error;
    /* Gives the next loop, which may be empty, and sets itself. NULL once nothing follows. */
    struct cpu_loop (*next)(struct cpu_work *work);

    enum role located; /* the roles before it have their addresses */
    char *addresses[ROLE_COUNT];
    char fills[ROLE_COUNT][sizeof(struct scalar)];
    char *generated[ROLE_COUNT], *flat_filters; /* owned */
    struct packed_copy *packed_b;
    struct top_k_search search;
    struct cpu_grouped grouped;

    /* Not zeroed. */
    struct cpu_copy copy;
    struct product product;
    struct cpu_plan plan;
};

/* Fill in INFO's supports and working_bytes. */
void cpu_describe_operations(struct engine_info *info);

/* Make WORK, which must not move, ready for STEP's first loop. */
void cpu_step_begin(struct cpu_work *work, const struct processor *processor, int threads,
                    struct step *step, struct error *error);

/* Once the last loop is done, give the next. It is empty when the step has ended: with its kernel
 * named, or with its error set and nothing written. A device buffer's storage comes from
 * storage_new. */
struct cpu_loop cpu_step_next(struct cpu_work *work);

/* Free what WORK holds, whether or not the step has ended. */
void cpu_step_end(struct cpu_work *work);

/* Roughly how long STEP takes, in multiply-adds of the micro-kernel. */
int64_t cpu_step_cost(const struct step *step);

#endif
