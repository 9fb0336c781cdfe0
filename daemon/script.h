/* The parts of a request, and how tensors pass between them by name. A batch has a part for each
 * step; a product, `put`, `get`, `free` or `describe` is one part; other ops have none. Loop thread
 * only. */
#ifndef DAEMON_SCRIPT_H
#define DAEMON_SCRIPT_H

#include "daemon/footprint.h"
#include "daemon/store.h"

/* Where a name's tensor comes from, if not from the part of that index. */
enum {
    FROM_STORE = -1,
    FROM_NOWHERE = -2
};

struct name {
    const char *text; /* the script's own copy */
    bool reads;       /* the tensor that the store has */
    bool writes;      /* binds, overwrites or frees the store's name; a temporary does neither */
    bool writes_rows; /* of the tensor that the store has */
    int latest;       /* where its tensor comes from, while the parts are gone through */

    /* Held from job_start on. */
    struct resident *stored;
    bool overwrites;         /* rows of STORED, in place */
    struct resident *shared; /* what STORED is a copy of, as other names must not see the rows */
    struct slot *claim;
};

/* Device memory that named results use one after another. */
struct cell {
    int64_t bytes;
    int busy_until; /* the last part that needs what it holds */
    bool exact;     /* it may end in the store, so its size is that of a tensor */
    struct cell *next;
    struct resident *resident; /* held from job_start on */
};

struct part {
    struct request *request;
    struct name *names[ROLE_COUNT]; /* NULL where a role has none */
    int sources[ROLE_COUNT];        /* of each of those names, before this part */
    bool first_rows;                /* the first to put rows into the tensor that the store has */
    int last_use;                   /* of the tensor that it binds */
    struct extent *extents[ROLE_COUNT]; /* NULL where a role lies in no region */

    /* Set by job_plan. */
    bool aliases;      /* it copies nothing, but gives a resident tensor a second name */
    struct cell *cell; /* of the tensor that it binds: FRESH, or an earlier part's */
    struct cell fresh;

    /* Held from job_start on. */
    struct buffer *buffers[ROLE_COUNT]; /* inputs that came as numbers, and a result to send */
    struct buffer *indices;
    int steps_end; /* it is finished once the engine has done so many steps */
};

/* Starts zeroed. */
struct script {
    struct part *parts;
    int part_count;
    struct name *names; /* each once, in the order of strcmp */
    int name_count;
    bool writes; /* one of its names does */

    /* Room for the job to fill; not zeroed. */
    struct step *steps;
    struct outcome *outcomes;
    struct extent *extents;
    int64_t bytes; /* of all these arrays */
};

/* Lay out the decoded REQUEST, which must outlive SCRIPT. False when memory has run out. */
bool script_init(struct script *script, struct request *request);
/* Frees the arrays, but nothing that they hold. */
void script_fini(struct script *script);

/* Whether LATER must wait for EARLIER. A reader that HAS_STARTED holds its tensors, so their names
 * may move on without it. */
bool script_must_follow(const struct script *later, const struct script *earlier, bool has_started);

static inline bool part_delivers(const struct part *part, enum delivery delivery)
{
    return op_has_result(part->request->op) && part->request->delivery == delivery;
}

/* Whether PART gives its name another tensor, or none. */
static inline bool part_rebinds(const struct part *part)
{
    return part->names[ROLE_D] && !part_delivers(part, DELIVER_ROWS);
}

/* Source and destination of such a copy may overlap, so it goes by way of a scratch tensor. */
static inline bool part_copies_within(const struct part *part)
{
    return part_delivers(part, DELIVER_ROWS) && part->names[ROLE_A] == part->names[ROLE_D];
}

static inline int64_t part_result_bytes(const struct part *part)
{
    return view_span_bytes(&part->request->gemm.tensors[ROLE_D].view);
}

#endif
