/* A grouped product on the card: see compute/groups.h. The host sorts. Where a kernel can read B in
 * place, each group is padded to whole tiles and all are one product; otherwise each is its own.
 * Everything is queued on the lane, and lasts until lane_recycle. */
#ifndef ENGINE_CUDA_RUN_GROUPED_H
#define ENGINE_CUDA_RUN_GROUPED_H

#include "engine/cuda/run/multiply.h"
#include "engine/runtime/task.h"

/* Starts zeroed. */
struct grouped {
    struct groups groups;
    struct product given; /* without the data of what the kernel gathers or scatters itself */
    struct product sorted;
    struct plan plan; /* for all groups at once, if it has a kernel */
    const char *force;
    int32_t *order; /* on the device */
    int64_t done;   /* groups */
    struct lane_mark mark;
    char fetched[]; /* the owner's room for the indices */
};

/* Roughly how much longer STEP takes than its tensors and arithmetic do, if its rows are spread. */
double grouped_overhead_ns(const struct device *device, const struct step *step);

/* Sort and gather the rows of STEP, whose ROLE_SELECT alone has its address on the host. */
cudaError_t grouped_begin(struct lane *lane, struct grouped *grouped, const struct step *step,
                          char *const addresses[ROLE_COUNT], struct error *error);

/* Once the last has been queued, give the next PRODUCT and its PLAN. False if there is none. One
 * that still has groups has their tiles as its ROLE_SELECT. */
bool grouped_next(struct lane *lane, struct grouped *grouped, struct product *product,
                  struct plan *plan);

/* Then write D. */
cudaError_t grouped_end(struct lane *lane, const struct grouped *grouped);

/* NULL does nothing. */
void grouped_free(struct grouped *grouped);

#endif
