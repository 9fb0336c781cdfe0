#include "daemon/state/once.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* The tree's node, and malloc's headers. */
#define OVERHEAD_BYTES 64

struct memo {
    struct once_key key; /* first, so that a key serves as a probe */
    struct memos *memos;
    int64_t charge;
    TAILQ_HEAD(, ticket) line;

    bool answered;
    enum status status;
    struct reply reply; /* empty if there was no memory for it */
    int64_t expires_ns;
    TAILQ_ENTRY(memo) link;
};

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct once_key));
}

static int64_t charge_for(int64_t reply_bytes)
{
    return (int64_t)sizeof(struct memo) + OVERHEAD_BYTES + reply_bytes;
}

static void set_charge(struct memo *memo, int64_t charge)
{
    memo->memos->bytes += charge - memo->charge;
    *memo->memos->total_bytes += charge - memo->charge;
    memo->charge = charge;
}

static void forget(struct memos *memos, struct memo *memo)
{
    if (memo->answered)
        TAILQ_REMOVE(&memos->answered, memo, link);
    tdelete(memo, &memos->tree, compare_keys);
    set_charge(memo, 0);
    reply_fini(&memo->reply);
    free(memo);
}

void memos_expire(struct memos *memos, int64_t now_ns)
{
    for (struct memo *memo = TAILQ_FIRST(&memos->answered), *next;
         memo && memo->expires_ns <= now_ns; memo = next) {
        next = TAILQ_NEXT(memo, link);
        if (TAILQ_EMPTY(&memo->line))
            forget(memos, memo);
    }
}

void memos_init(struct memos *memos, int64_t keep_ns, int64_t *total_bytes)
{
    *memos = (struct memos){.keep_ns = keep_ns};
    memos->total_bytes = total_bytes;
    TAILQ_INIT(&memos->answered);
}

void memos_fini(struct memos *memos)
{
    memos_expire(memos, INT64_MAX);
}

static struct memo *add_memo(struct memos *memos, const struct once_key *key, int64_t charge,
                             struct error *error)
{
    if (charge > memos->max_bytes - memos->bytes) {
        error_set(error, STATUS_BUSY, "once",
                  "remembered replies fill max_once (%" PRId64
                  " bytes): send this again, with the same key, when some have expired",
                  memos->max_bytes);
        return NULL;
    }
    struct memo *memo = malloc(sizeof *memo);
    if (memo)
        *memo = (struct memo){.key = *key, .memos = memos};
    if (!memo || !tsearch(memo, &memos->tree, compare_keys)) {
        free(memo);
        error_set(error, STATUS_NO_MEMORY, "once", "the daemon has no memory for another once key");
        return NULL;
    }
    TAILQ_INIT(&memo->line);
    set_charge(memo, charge);
    return memo;
}

enum status once_join(struct memos *memos, const struct once_key *key, int64_t reply_bytes,
                      int64_t now_ns, struct ticket *ticket, struct error *error)
{
    memos_expire(memos, now_ns);
    struct memo *const *node = (struct memo *const *)tfind(key, &memos->tree, compare_keys);
    ticket->memo = node ? *node : add_memo(memos, key, charge_for(reply_bytes), error);
    if (!ticket->memo)
        return error->status;
    TAILQ_INSERT_TAIL(&ticket->memo->line, ticket, link);
    return STATUS_OK;
}

void once_leave(struct ticket *ticket)
{
    struct memo *memo = ticket->memo;
    if (!memo)
        return;
    TAILQ_REMOVE(&memo->line, ticket, link);
    ticket->memo = NULL;
    if (!memo->answered && TAILQ_EMPTY(&memo->line))
        forget(memo->memos, memo);
}

bool once_must_wait(const struct ticket *ticket)
{
    return ticket->memo && !ticket->memo->answered && TAILQ_FIRST(&ticket->memo->line) != ticket;
}

struct ticket *once_ahead(const struct ticket *ticket)
{
    return once_must_wait(ticket) ? TAILQ_FIRST(&ticket->memo->line) : NULL;
}

bool once_is_awaited(const struct ticket *ticket)
{
    return ticket->memo && TAILQ_NEXT(ticket, link);
}

bool once_is_answered(const struct ticket *ticket)
{
    return ticket->memo && ticket->memo->answered;
}

void once_record(const struct ticket *ticket, const struct reply *reply, enum status status,
                 int64_t now_ns)
{
    struct memo *memo = ticket->memo;
    if (!memo || once_must_wait(ticket))
        return;
    memo->answered = true;
    memo->status = status;
    reply_copy(&memo->reply, reply->head, reply->head_bytes);
    memo->expires_ns = now_ns + memo->memos->keep_ns;
    set_charge(memo, charge_for((int64_t)reply->head_bytes));
    TAILQ_INSERT_TAIL(&memo->memos->answered, memo, link);
}

enum status once_replay(const struct ticket *ticket, struct reply *reply)
{
    const struct memo *memo = ticket->memo;
    if (reply_copy(reply, memo->reply.head, memo->reply.head_bytes))
        return memo->status;
    /* Short of memory, say at least whether the request took effect. */
    struct error error;
    if (memo->status == STATUS_OK) {
        reply_ok(reply);
    } else {
        error_set(&error, memo->status, "once", "the first request with this once key failed");
        reply_error(reply, &error);
    }
    return memo->status;
}
