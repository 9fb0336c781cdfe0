/* Resident tensors by name, within a quota. Loop thread only.
 *
 * A name changes in two moves: a writer claims it, and settles the claim when its work has ended.
 * Until then everyone finds the old tensor. A tensor outlives its name while a job refers to it.
 *
 * A tenant's store is part of a whole, which has no names of its own but counts those of all its
 * parts. A tensor must fit both quotas. */
#ifndef DAEMON_STORE_H
#define DAEMON_STORE_H

#include "engine/engine.h"
#include "proto/reply.h"

struct store {
    struct engine *engine;
    struct store *whole; /* NULL unless this is a part; set it while the store is empty */
    int64_t max_bytes, max_tensors;
    void *slots; /* a tsearch tree */
    int64_t bound_bytes, bound_tensors;
    int64_t promised_bytes, promised_tensors; /* what open claims may add to those */
    int64_t live_bytes; /* in all tensors, named or not; only a whole counts */
};

struct resident {
    struct store *store;
    struct view view;
    struct buffer *buffer;
    int refs;         /* one for its name, and one for each use by a job */
    bool overwriting; /* a put by rows has begun, so new readers must wait */
};

/* A name that is bound, claimed or both. */
struct slot;

void store_init(struct store *store, struct engine *engine, int64_t max_bytes, int64_t max_tensors);
/* No claim may be open. */
void store_fini(struct store *store);

/* The tensor called NAME, without a new reference; NULL if there is none. */
struct resident *store_find(const struct store *store, const char *name);
bool store_is_claimed(const struct store *store, const char *name);

/* Whether the quota lets NAME hold BYTES in place of what it holds now. If not, the answer is
 * STATUS_TOO_LARGE for what can never fit or for one name too many, else STATUS_NO_MEMORY. */
enum status store_check(const struct store *store, const char *name, int64_t bytes,
                        struct error *error);

/* Whether replaced and freed tensors that jobs still use take the total past the quota. New
 * tensors wait while they do, which bounds the excess to one tensor. */
bool store_is_overdrawn(const struct store *store);

/* Claim NAME, which is unclaimed and has passed store_check. NULL when memory has run out. */
struct slot *store_claim(struct store *store, const char *name, int64_t bytes);

/* End the claim, and bind the name to RESIDENT with a new reference. NULL frees the name. */
void store_bind(struct store *store, struct slot *slot, struct resident *resident);
/* End the claim, and leave the name as it was. */
void store_unclaim(struct store *store, struct slot *slot);

/* Fill TENSORS, which has room for bound_tensors, in the order of their names. The names last
 * until the store next changes. */
void store_list(const struct store *store, struct listing *tensors);

/* A tensor with no name, arbitrary contents and one reference. NULL when memory has run out. */
struct resident *resident_new(struct store *store, const struct view *view);
/* Returns RESIDENT. */
struct resident *resident_ref(struct resident *resident);
/* NULL does nothing. */
void resident_unref(struct resident *resident);

#endif
