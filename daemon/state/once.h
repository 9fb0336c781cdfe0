/* One tenant's `once` keys, and the replies that they stand for. Loop thread only.
 *
 * Requests with the same key stand in line in the order of arrival. The first runs, and its reply,
 * good or bad, answers the rest. If it leaves without one, it has not run, and the next is first.
 * So a request only ever waits for one that arrived earlier. */
#ifndef DAEMON_STATE_ONCE_H
#define DAEMON_STATE_ONCE_H

#include <sys/queue.h>

#include "proto/reply.h"

/* A key, with its line or its reply. */
struct memo;

struct memos {
    int64_t keep_ns, max_bytes;
    int64_t bytes;
    int64_t *total_bytes;        /* of which BYTES are a part */
    void *tree;                  /* of tsearch */
    TAILQ_HEAD(, memo) answered; /* oldest first */
};

/* A request's place in a line. Zeroed, it is in none, and every function here accepts that. */
struct ticket {
    struct memo *memo;
    TAILQ_ENTRY(ticket) link;
};

/* The caller then sets max_bytes. */
void memos_init(struct memos *memos, int64_t keep_ns, int64_t *total_bytes);
/* Every ticket must have left. */
void memos_fini(struct memos *memos);
/* Forget the replies that are due at NOW_NS, as once_join does too. */
void memos_expire(struct memos *memos, int64_t now_ns);

/* Put TICKET in the line of KEY. A new key sets REPLY_BYTES aside, and is STATUS_BUSY if they do
 * not fit: nothing is forgotten early. */
enum status once_join(struct memos *memos, const struct once_key *key, int64_t reply_bytes,
                      int64_t now_ns, struct ticket *ticket, struct error *error);
void once_leave(struct ticket *ticket);

/* Whether an earlier request with the key has yet to be answered. */
bool once_must_wait(const struct ticket *ticket);
/* That request's ticket, of the first if there are several; NULL if there is none. */
struct ticket *once_ahead(const struct ticket *ticket);
/* Whether a later request waits for TICKET's reply. */
bool once_is_awaited(const struct ticket *ticket);
bool once_is_answered(const struct ticket *ticket);

/* Keep a copy of REPLY, which has no payload and says STATUS, if TICKET is first in line. */
void once_record(const struct ticket *ticket, const struct reply *reply, enum status status,
                 int64_t now_ns);
/* Fill REPLY from an answered key, and return what it says. */
enum status once_replay(const struct ticket *ticket, struct reply *reply);

#endif
