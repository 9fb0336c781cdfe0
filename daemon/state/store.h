/* Resident tensors by name, within a quota. Loop thread only.
 *
 * A name changes in two moves: a writer claims it, and settles the claim when its work has ended.
 * Until then everyone finds the old tensor. A tensor outlives its name while a job refers to it.
 *
 * Several names may share an allocation, whose bytes then count once. Their tensors all start at
 * its first byte, and are never overwritten in place, though the longest may grow into spare room.
 *
 * Once its last unleased name has moved on, it is stale: only readers keep it. So that they make no
 * writer fail, stale tensors have a quota of their own, as large again.
 *
 * A tenant's store is part of a whole, which has no names of its own but counts those of all its
 * parts. A tensor must fit both quotas. */
#ifndef DAEMON_STATE_STORE_H
#define DAEMON_STATE_STORE_H

#include <sys/queue.h>

#include "engine/engine.h"
#include "proto/reply.h"

struct store {
    struct engine *engine;
    struct store *whole; /* NULL unless this is a part; set it while the store is empty */
    int64_t max_bytes, max_tensors;
    void *entries; /* a tsearch tree */
    int64_t bound_bytes, bound_tensors;
    int64_t promised_bytes, promised_tensors; /* what started jobs may add to those */
    int64_t stale_bytes;                      /* of the bound ones */
    int64_t live_bytes;                       /* in all tensors, named or not */
    int64_t last_number;                      /* of the whole: its latest version or lease */
    LIST_HEAD(, lease) leases;
    int64_t changes;  /* grows whenever an unleased name changes */
    int overwriters;  /* allocations that are overwriting */
    bool awaits_save; /* a save waits for those, so no put by rows may begin */
};

struct allocation {
    struct store *store;
    struct buffer *buffer;
    int64_t bytes;
    int64_t filled_bytes;      /* by its longest tensor; INT64_MAX once that has grown out of it */
    int names, owners, claims; /* all its names, the unleased ones, and the claimed ones */
    bool was_owned;
    int refs;         /* the sum of its tensors' */
    bool overwriting; /* a put by rows has begun, so new readers must wait */
    bool saving;      /* a save reads it, so a put by rows must wait */
};

struct resident {
    struct allocation *allocation;
    struct bundle bundle;
    int64_t version; /* of its contents */
    int64_t lineage; /* of two tensors that have the same, one is the first rows of the other */
    int64_t appended_rows; /* how many of its rows came by appending */
    int refs;              /* one for each name, and one for each use by a job */
};

/* What a job adds to a store. Either may be negative. */
struct growth {
    int64_t bytes, tensors;
};

/* A name that is bound, claimed or both. */
struct store_entry;

/* Names that are freed together, when their holder has gone. Zeroed, it is not open. */
struct lease {
    int64_t id;
    struct store *store;
    LIST_HEAD(, store_entry) entries;
    LIST_ENTRY(lease) link;
};

void store_init(struct store *store, struct engine *engine, int64_t max_bytes, int64_t max_tensors);
/* No claim or lease may be open. */
void store_fini(struct store *store);

/* The tensor called NAME, without a new reference; NULL if there is none. */
struct resident *store_find(const struct store *store, const char *name);
bool store_is_claimed(const struct store *store, const char *name);
/* NAME is bound. */
bool store_is_leased(const struct store *store, const char *name);

/* The bytes of quota that come free when NAME, which is bound, gives up its tensor. */
int64_t store_reclaimable_bytes(const struct store *store, const char *name);

/* Whether the quota allows GROWTH, which includes BYTES for NAME. If not, the answer is
 * STATUS_TOO_LARGE for what can never fit or for one name too many, else STATUS_NO_MEMORY. */
enum status store_check(const struct store *store, const char *name, int64_t bytes,
                        struct growth growth, struct error *error);

/* How many bytes are neither taken nor promised. May be negative. */
int64_t store_free_bytes(const struct store *store);

/* The spare room for a growing tensor of BYTES, beside which the quota has LEFT: at most half. */
int64_t store_spare_bytes(int64_t bytes, int64_t left);

/* Whether BYTES more would fit if nothing were promised. */
bool store_could_fit(const struct store *store, int64_t bytes);

/* Set aside GROWTH, which has passed store_check. Its negative takes the promise back. */
void store_promise(struct store *store, struct growth growth);

/* Whether tensors of this store that have no name, but that jobs use, take it or its whole past
 * the quota. Its new tensors wait while they do, which bounds the excess to one job's. */
bool store_is_overdrawn(const struct store *store);

/* Claim NAME, which is unclaimed. NULL when memory has run out. */
struct store_entry *store_claim(struct store *store, const char *name);

/* Bind a claimed name to RESIDENT, with a new reference. NULL frees it, and unties it. */
void store_bind(struct store *store, struct store_entry *entry, struct resident *resident);
/* Make a claimed name end with LEASE, before binding it. NULL stands for a lease that has ended
 * since it was found. */
void store_tie(struct store_entry *entry, struct lease *lease);
void store_unclaim(struct store *store, struct store_entry *entry);

/* LEASE must not move until it ends. */
void lease_open(struct lease *lease, struct store *store);
/* Free the names of an open LEASE. One that is claimed goes when its claim ends. */
void lease_end(struct lease *lease);
/* NULL if STORE has no open lease with that ID. */
struct lease *lease_find(const struct store *store, int64_t id);

/* Fill TENSORS, which has room for bound_tensors, in the order of their names. The names last
 * until the store next changes. */
void store_list(const struct store *store, struct listing *tensors);

/* A tensor with no name, arbitrary contents and one reference. NULL when memory has run out. */
struct resident *resident_new(struct store *store, const struct view *view);
/* The same, as plain BYTES that may take another bundle later. */
struct resident *resident_of_bytes(struct store *store, int64_t bytes);
/* The same, but in the allocation of BASE, whose bundle it starts with. */
struct resident *resident_share(const struct resident *base);
/* Whether rows added to RESIDENT now would be the only ones that ever follow its own. */
bool resident_is_latest(const struct resident *resident);
/* Note that RESIDENT, which has just been touched, is BASE with more rows or fewer. If it CONTINUES
 * it, which more rows may only where resident_is_latest held, the two have one lineage. */
void resident_descend(struct resident *resident, const struct resident *base, bool continues);
/* Give RESIDENT, whose contents change, a version that nothing has had, and return that. */
int64_t resident_touch(struct resident *resident);
/* The size of RESIDENT's allocation if that is stale, and otherwise 0. */
int64_t resident_stale_bytes(const struct resident *resident);
/* Returns RESIDENT. */
struct resident *resident_ref(struct resident *resident);
/* NULL does nothing. */
void resident_unref(struct resident *resident);

static inline struct step step_of_copy(struct tensor from, struct tensor to)
{
    return (struct step){.operation.kind = OPERATION_COPY,
                         .operation.tensors = {[ROLE_A] = from, [ROLE_D] = to}};
}

/* A PART of RESIDENT for a step. A plain one has only PART_STORED. */
static inline struct tensor resident_tensor(const struct resident *resident, enum bundle_part part)
{
    return bundle_part(&resident->bundle, part, resident->allocation->buffer);
}

#endif
