/* The shared memory that one request reads and writes. It keeps those regions mapped from the
 * request's arrival on, so a later `detach` cannot take them away. Loop thread only. */
#ifndef DAEMON_REQUEST_FOOTPRINT_H
#define DAEMON_REQUEST_FOOTPRINT_H

#include "daemon/state/region.h"

struct extent {
    struct region *region;
    int64_t begin, end; /* bytes */
    bool written;
};

/* Starts zeroed, but for EXTENTS, where the caller gives room for each tensor in a region. */
struct footprint {
    struct extent *extents;
    int count;
    /* A result's shape may depend on names that are yet to be bound. So until the request starts,
     * each counts as reaching to the end of its region. */
    bool settled;
};

/* Refer to those of REGIONS that the decoded STEP names, and give each such role its entry of
 * EXTENTS. In a long batch, one extent covers many tensors and the gaps between them. */
enum status footprint_add(struct footprint *footprint, const struct request *step,
                          const struct regions *regions, struct extent *extents[ROLE_COUNT],
                          struct error *error);
void footprint_fini(struct footprint *footprint);

/* Apply request_place to the validated STEP, and stretch the result's extent over what it writes.
 */
enum status footprint_place(struct extent *const extents[ROLE_COUNT], const struct request *step,
                            struct error *error);

/* Whether either writes within the extent of something that the other reads or writes. The steps
 * of PLACED have just been through footprint_place. */
bool footprints_conflict(const struct footprint *placed, const struct footprint *other);

#endif
