/* One connection's requests, without its socket: bodies go in and answers come out.
 *
 * Jobs see names and regions as if they ran in the order received, and otherwise start as early as
 * they can. A job waits only for earlier jobs of its session or its `once` key, for jobs that have
 * started, for uploads that have begun, or for answers to be sent, and it starts by taking all that
 * it needs at once. So no wait is circular. Loop thread only. */
#ifndef DAEMON_REQUEST_SESSION_H
#define DAEMON_REQUEST_SESSION_H

#include "daemon/request/access.h"
#include "daemon/request/resend.h"

/* Requests that a session may have unanswered. As many more may be cancels. */
#define SESSION_WINDOW 256

struct session {
    struct service *service;
    LIST_ENTRY(session) link;

    struct access access;
    struct lease lease;
    struct tenant *lessor; /* a reference to its tenant, while it is open */

    struct jobs jobs; /* in the order received */
    int job_count;
    int early_count;  /* of answers that are early, and not yet sent */
    int64_t alarm_ns; /* when the owner is to call session_advance or session_abandon; or NEVER */
    struct answers answers; /* for the owner to take, send and pass to session_release */
    struct tenant *payer;   /* a reference to the tenant on whose shares the accounts draw */
    struct account input, output;
    struct waiter upload, start;  /* for memory, to read a request and to start a job */
    struct passed_fds passed_fds; /* for the owner to fill */
    struct regions regions;       /* the owner says whether they are supported */
    struct decode_cache decode_cache;
    struct resends resends; /* the owner says which request is the latest */
    bool abandoned;
    bool contending;
    TAILQ_ENTRY(session) contender_link;

    /* Asks the owner to call session_advance soon, then look for answers and for room for more
     * requests. Must not call back into any session. */
    void (*wake)(void *context);
    /* If the owner sets it: whether bytes of a further request have arrived, read or not. */
    bool (*has_input)(void *context);
    void *context;
};

void session_init(struct session *session, struct service *service, void (*wake)(void *context),
                  void *context);

/* The client has gone: end the lease and the jobs, and drop the regions and the answers. Call it
 * again when woken. */
void session_abandon(struct session *session);
/* Whether no job and no answer is left. Only then may session_fini be called. */
bool session_is_idle(const struct session *session);
void session_fini(struct session *session);

/* Make room for a request of BYTES, or return false and wake the owner later. An admission ends
 * in session_receive, session_refuse or session_retract. */
bool session_admit(struct session *session, int64_t bytes);
/* The same for the request of BYTES at BODY, which that has refused, if it is a `cancel`. */
bool session_admit_cancel(struct session *session, const char *body, int64_t bytes);
/* Take over BODY and its request. False, like the next, if there is no memory even to answer. */
bool session_receive(struct session *session, const struct frame_id *id, struct buffer *body,
                     int64_t bytes);
/* Answer with ERROR a request whose body is not kept. */
bool session_refuse(struct session *session, const struct frame_id *id, int64_t bytes,
                    const struct error *error);
void session_retract(struct session *session, int64_t bytes);

/* Whether waiting could ever make room for a request of BYTES. If not, it is to be refused. */
bool session_could_admit(const struct session *session, int64_t bytes);
/* Give up the wait that a refused session_admit has begun. */
void session_withdraw(struct session *session);

/* End the jobs whose token is gone. */
void session_end_revoked(struct session *session);
/* Call it when SESSION's access has lost a binding or a route. */
void session_find_payer(struct session *session);

/* Free the names that are tied to SESSION's lease, if it has one. */
void session_end_lease(struct session *session);

/* Start the jobs that no longer have to wait, and end those whose time is up. */
void session_advance(struct session *session);

/* Give back an answer that was taken from the session and sent. */
void session_release(struct session *session, struct answer *answer);

/* Answer the jobs of all sessions that the engine has finished. */
void session_collect(struct service *service);

/* Wake the sessions with a job that waits for the store to change, or to be saved. */
void session_wake_contenders(struct service *service);

/* The rest is for session.c, and for session_ending.c, which ends jobs early. */

/* End the jobs that CANCEL, which is not yet in SESSION, names. Returns how many there are. */
int session_end_cancelled(struct session *session, const struct job *cancel);
/* A running one with a `once` key lingers, so that a retry finds it. */
void session_end_orphans(struct session *session);
/* If the alarm is due, end the jobs whose time is up, and set it again. */
void session_end_expired(struct session *session);
/* End a waiting JOB that has been told to stop, or have its session woken. May free it. */
void session_end_waiting(struct job *job);

/* Have session_wake_contenders wake SESSION. */
void session_contend(struct session *session);
/* Each frees JOB, which the engine does not have. The first answers it without waiting for room. */
void session_answer_now(struct job *job);
void session_drop(struct job *job);

#endif
