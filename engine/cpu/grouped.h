/* A grouped product's rows: gathered in the order of their matrices, offered as one ordinary
 * product for each, and scattered to D, which nothing else writes. */
#ifndef ENGINE_CPU_GROUPED_H
#define ENGINE_CPU_GROUPED_H

#include "engine/compute/groups.h"
#include "engine/cpu/gemm/grid.h"
#include "engine/cpu/gemm/loop.h"

/* Starts zeroed, and needs grouped_fini whatever happens. */
struct cpu_grouped {
    struct groups groups;
    int64_t taken; /* so many of the groups */
    struct sorted_rows *sorted;
};

/* Sort the rows of PRODUCT, which is not empty, and give the loop that gathers them. On failure
 * that is empty, and ERROR is set. */
struct cpu_loop grouped_gather(struct cpu_grouped *grouped, const struct product *product,
                               const struct isa *isa, struct error *error);

/* Describe the next group in PART. False if none is left. */
bool grouped_take(struct cpu_grouped *grouped, struct product *part);

struct cpu_loop grouped_scatter(struct cpu_grouped *grouped);

void grouped_fini(struct cpu_grouped *grouped);

/* About the most memory that all this takes. */
int64_t grouped_bytes(const struct operation *gemm, const struct shape *shape);

#endif
