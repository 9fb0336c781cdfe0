/* Shared memory that clients have attached. A region stays mapped while its connection has it
 * attached or a job refers to it. Loop thread only. */
#ifndef DAEMON_STATE_REGION_H
#define DAEMON_STATE_REGION_H

#include <sys/queue.h>

#include "daemon/state/memory.h"
#include "daemon/state/passed_fds.h"
#include "engine/engine.h"
#include "proto/request.h"

/* A quarter of the mappings that Linux allows a process by default. */
#define MAX_MAPPED_REGIONS 16384

/* The regions of all connections, or of one tenant's, within a quota. */
struct sharing {
    struct engine *engine;
    struct memory *memory; /* of the whole */
    struct sharing *whole; /* of which a tenant's is a part; else NULL */
    int64_t max_bytes, max_count, max_per_connection;
    int64_t bytes, count; /* mapped, whether or not still attached */
    int64_t last_id;
};

struct region {
    struct sharing *sharing;
    int64_t id;
    struct region_info info;
    struct buffer *buffer;
    int refs; /* one while it is attached, and one for each use by a job */
    LIST_ENTRY(region) link;
};

/* What one connection has attached. */
struct regions {
    struct sharing *sharing;
    bool supported; /* the transport carries descriptors */
    int64_t count;
    LIST_HEAD(, region) attached;
};

/* Map the one memfd in FD_LIST, which stays the caller's, and set ID to the new region's. */
enum status regions_attach(struct regions *regions, const struct fd_list *fd_list, int64_t *id,
                           struct error *error);

/* The attached region ID, without a new reference. If there is none, NULL, and ERROR blames the
 * key `region` of the tensor OWNER, or of the request itself if that is NULL. */
struct region *regions_find(const struct regions *regions, int64_t id, const char *owner,
                            struct error *error);

void regions_detach(struct regions *regions, struct region *region);
void regions_detach_all(struct regions *regions);

/* Returns REGION. */
struct region *region_ref(struct region *region);
/* NULL does nothing. */
void region_unref(struct region *region);

#endif
