/* The nodes of a request, and how tensors pass between them by name. A batch has a node for each
 * step; a product, `put`, `get`, `free` or `describe` is one node; other ops have none. Loop thread
 * only. */
#ifndef DAEMON_REQUEST_DATAFLOW_H
#define DAEMON_REQUEST_DATAFLOW_H

#include "daemon/request/footprint.h"
#include "daemon/state/store.h"

/* Where a name's tensor comes from, if not from the node of that index. */
enum {
    FROM_STORE = -1,
    FROM_NOWHERE = -2
};

struct name {
    const char *text; /* the dataflow's own copy */
    bool reads;       /* the tensor that the store has */
    bool writes;      /* binds, overwrites or frees the store's name; a temporary does neither */
    bool writes_rows; /* of the tensor that the store has */
    bool is_patched;  /* rows of that or of a later one are overwritten */
    int latest;       /* where its tensor comes from, while the nodes are gone through */

    /* Held from job_start on. */
    struct resident *stored;
    bool overwrites;         /* rows of STORED, in place */
    struct resident *shared; /* what STORED is a copy of, as other names must not see the rows */
    struct store_entry *claim;
};

/* Device memory that named results use one after another. */
struct slot {
    int64_t bytes;
    int busy_until;          /* the last node that needs what it holds */
    bool exact;              /* it may end in the store, so its size is that of a tensor */
    const struct name *host; /* unless NULL, it is the allocation of this name's stored tensor */
    struct slot *base;       /* unless NULL, it is the allocation of that slot, with more rows */
    struct slot *next;
    struct resident *resident; /* held from job_start on */
};

struct node {
    struct request *request;
    struct name *names[ROLE_COUNT]; /* NULL where a role has none */
    int sources[ROLE_COUNT];        /* of each of those names, before this node */
    bool first_rows;                /* the first to put rows into the tensor that the store has */
    int last_use;                   /* of the tensor that it binds */
    struct extent *extents[ROLE_COUNT]; /* NULL where a role lies in no region */

    /* Set by job_plan. */
    bool aliases; /* it copies nothing, but gives a resident tensor a second name */
    /* Of an append: the stored tensor whose lineage it continues, or NULL. */
    const struct resident *ancestor;
    struct slot *slot; /* of the tensor that it binds: FRESH, or an earlier node's */
    struct slot fresh;

    /* Held from job_start on. */
    struct buffer *buffers[ROLE_COUNT]; /* inputs that came as numbers, and outputs to send */
    const struct step *step;            /* the one that computes */
    int steps_end;                      /* it is finished once the engine has done so many steps */
};

/* Starts zeroed. */
struct dataflow {
    struct node *nodes;
    int node_count;
    struct name *names; /* each once, in the order of strcmp */
    int name_count;
    bool writes; /* one of its names does */

    /* Room for the job to fill; not zeroed. */
    struct step *steps;
    struct outcome *outcomes;
    struct extent *extents;
    int64_t bytes; /* of all these arrays */
};

/* Lay out the decoded REQUEST, which must outlive DATAFLOW. False when memory has run out. */
bool dataflow_init(struct dataflow *dataflow, struct request *request);
/* Frees the arrays, but nothing that they hold. */
void dataflow_fini(struct dataflow *dataflow);

/* Whether LATER must wait for EARLIER. A reader that HAS_STARTED holds its tensors, so their names
 * may move on without it. */
bool dataflow_must_follow(const struct dataflow *later, const struct dataflow *earlier,
                          bool has_started);

static inline bool node_delivers(const struct node *node, enum delivery delivery)
{
    return op_has_result(node->request->op) && node->request->delivery == delivery;
}

/* Whether NODE gives its name another tensor, or none. */
static inline bool node_rebinds(const struct node *node)
{
    return node->names[ROLE_D] && !node_delivers(node, DELIVER_ROWS);
}

/* Whether NODE adds rows to a tensor that exists. Known once it is planned. */
static inline bool node_extends(const struct node *node)
{
    return node->request->append && node->request->operands[ROLE_D].claimed.rank >= 0;
}

/* Source and destination of such a copy may overlap, so it goes by way of a scratch tensor. */
static inline bool node_copies_within(const struct node *node)
{
    return node_delivers(node, DELIVER_ROWS) && node->names[ROLE_A] == node->names[ROLE_D];
}

static inline int64_t node_result_bytes(const struct node *node)
{
    const struct bundle result = request_result(node->request);
    return bundle_bytes(&result);
}

#endif
