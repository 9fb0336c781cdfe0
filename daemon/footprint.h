/* The shared memory that one request reads and writes. It keeps those regions mapped from the
 * request's arrival on, so a later `detach` cannot take them away. Loop thread only. */
#ifndef DAEMON_FOOTPRINT_H
#define DAEMON_FOOTPRINT_H

#include "daemon/region.h"

/* Starts zeroed. */
struct footprint {
    unsigned roles; /* a bit for each role that lies in a region */
    struct extent {
        struct region *region;
        int64_t begin, end; /* bytes */
    } extents[ROLE_COUNT];
};

/* Refer to those of REGIONS that the decoded REQUEST names. As the result's shape may depend on
 * names that are yet to be bound, it counts as reaching to the end of its region. */
enum status footprint_init(struct footprint *footprint, const struct request *request,
                           const struct regions *regions, struct error *error);
/* Needed after a failure too. */
void footprint_fini(struct footprint *footprint);

/* Apply request_place to the validated REQUEST. */
enum status footprint_check(const struct footprint *footprint, const struct request *request,
                            struct error *error);

/* Narrow the result's extent to what REQUEST, which has passed that check, writes. */
void footprint_settle(struct footprint *footprint, const struct request *request);

/* Whether either writes within the extent of something that the other reads or writes. */
bool footprints_conflict(const struct footprint *a, const struct footprint *b);

#endif
