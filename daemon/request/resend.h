/* A stock REQ socket sends a request again while its reply is late. One with the id and the bytes
 * of an unanswered request of its connection does not run, but gets that one's reply. So does each
 * further copy that begins to arrive before the last of those replies leaves. A client that awaits
 * each reply thus never seems to resend, even if it has only one id. Loop thread only. */
#ifndef DAEMON_REQUEST_RESEND_H
#define DAEMON_REQUEST_RESEND_H

#include "daemon/request/job.h"

/* One connection's. Starts zeroed. */
struct resends {
    uint32_t highest_id; /* most clients count upwards, so they need no search */
    struct frame latest; /* the last whose prefix was read */
    /* The reply for the next requests, as long as they repeat one that has ended. */
    struct answer *kept;
    bool is_queued; /* KEPT is on its way out */
    int64_t kept_body_bytes;
    uint64_t kept_hash;
};

/* Whether JOB, which has ended with ANSWER, must not run again and is like the latest request. */
bool resends_may_repeat(const struct resends *resends, const struct job *job,
                        const struct answer *answer);
/* Absorb the copies of such a JOB that come next. */
void resends_keep(struct resends *resends, const struct job *job, const struct answer *answer);
/* Whether ANSWER is the last that is owed to those copies. */
bool resends_is_last_reply(const struct resends *resends, const struct answer *answer);
void resends_forget(struct resends *resends);

/* Free ANSWER, which has been sent, unless it is the kept one. */
void resends_release(struct resends *resends, struct answer *answer);

/* Whether the request that has come whole in FRAME and BODY is a resend. If so, its reply will go
 * with that of one of JOBS, or has been added to ANSWERS. */
bool resends_absorb(struct resends *resends, struct jobs *jobs, struct answers *answers,
                    const struct frame *frame, const char *body);

#endif
