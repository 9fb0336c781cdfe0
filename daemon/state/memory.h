/* The one account of host memory, over the quotas and budgets that each bound a part of it.
 *
 * Memory is lasting (named tensors on the CPU, regions, `once` replies), held by requests that wait
 * to start, or in flight: uploads, started jobs and unsent answers, none of which needs more memory
 * to end. A job waits for memory in flight. If that would not be enough, it lets other jobs go
 * first while any can, and is then refused. An upload also waits for jobs, which never wait for one
 * that has not begun. So no wait is circular. Each keeps its order only among its own tenant's.
 * Repacked copies get what is left. Loop thread only. */
#ifndef DAEMON_STATE_MEMORY_H
#define DAEMON_STATE_MEMORY_H

#include "daemon/state/budget.h"
#include "daemon/state/store.h"

TAILQ_HEAD(waiters, waiter);

struct memory {
    int64_t limit;
    int64_t headroom;   /* above that, for small requests and replies alone */
    bool holds_tensors; /* the engine computes on the host */
    const struct store *store;
    const int64_t *region_bytes;
    const struct budget *input, *output;
    int64_t once_bytes; /* kept by once.c */
    /* Kept by session.c. */
    int64_t padding_bytes; /* the memory_padding of each request and answer in the budgets */
    int64_t waiting_bytes; /* of the requests that have not started, with their padding */

    int64_t copy_room; /* as the engine was last told */
    struct waiters jobs, uploads;
};

/* A connection's place in one of those two lines. */
struct waiter {
    /* Says that asking again is worth it. Must not call back into the account. */
    void (*wake)(void *context);
    void *context;
    uint64_t tenant;
    struct waiters *line; /* NULL while it is in none */
    bool yields;          /* to those behind it, as it needs what waiting requests hold */
    TAILQ_ENTRY(waiter) link;
};

enum room {
    ROOM_NOW,   /* take it, then call memory_update */
    ROOM_LATER, /* the waiter is in line, and once woken must ask again or withdraw */
    ROOM_NONE
};

/* MEMORY has its limits and its parts, and is otherwise zero. */
void memory_init(struct memory *memory);

/* The most by which the engine rounds up a host buffer of BYTES. */
int64_t memory_padding(int64_t bytes);

/* Room for a job's new tensors and for its answer. */
enum room memory_ask_for_job(struct memory *memory, struct waiter *waiter, int64_t tensor_bytes,
                             int64_t answer_bytes);
/* Whether a request of BYTES may be read now. If not, as with ROOM_LATER. One that could never
 * fit does not wait, so refuse it first. */
bool memory_ask_for_upload(struct memory *memory, struct waiter *waiter, int64_t bytes);
bool memory_could_fit_upload(const struct memory *memory, int64_t bytes);
/* Whether BYTES that cannot wait, such as a region's, fit now. */
bool memory_make_room(struct memory *memory, int64_t bytes);

/* Whether a tenant other than TENANT waits. */
bool memory_is_awaited(const struct memory *memory, uint64_t tenant);

void memory_withdraw(struct memory *memory, struct waiter *waiter);

/* Call it after a part has grown or shrunk. Wakes the waiters, and resizes the copies' room. */
void memory_update(struct memory *memory);

/* Fill ERROR with the answer to WHAT, such as "the memfd", which finds no room. */
enum status memory_refuse(const struct memory *memory, const char *what, struct error *error);

#endif
