/* A stock REQ socket sends a request again while its reply is late. One with the id and the bytes
 * of an unanswered request of its connection does not run, but gets that one's reply. Loop thread
 * only. */
#ifndef DAEMON_REQUEST_RESEND_H
#define DAEMON_REQUEST_RESEND_H

#include "daemon/request/job.h"

/* One connection's. Starts zeroed. */
struct resends {
    uint32_t highest_id;   /* most clients count upwards, so they need no search */
    struct frame incoming; /* the request that is being read; without an id if there is none */
    /* A reply for INCOMING, if that turns out to repeat a request that ended meanwhile. */
    struct answer *overtaken;
    uint64_t overtaken_hash;
};

/* No request is being read any more. */
void resends_forget(struct resends *resends);

/* Note that JOB has ended with ANSWER. */
void resends_note_end(struct resends *resends, const struct job *job, const struct answer *answer);

/* Whether the request that has come whole in FRAME and BODY is a resend. If so, its reply will go
 * with that of one of JOBS, or has been added to ANSWERS. */
bool resends_absorb(struct resends *resends, struct jobs *jobs, struct answers *answers,
                    const struct frame *frame, const char *body);

#endif
