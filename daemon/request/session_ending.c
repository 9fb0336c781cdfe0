/* Jobs that end early: cancelled, past their deadline, without a token or without a client.
 *
 * One that has not begun to run is answered at once. One that has is answered when the engine lets
 * go of it, as usual if it has finished by then. */
#include "daemon/request/session.h"

#include "daemon/base/container.h"
#include "engine/base/arith.h"

/* Whether JOB has not begun to run, in which case the engine no longer has it. */
static bool take_back(struct job *job)
{
    return job->state != JOB_RUNNING || engine_withdraw(job->service->engine, &job->task);
}

/* May free JOB, but no other. */
static void stop(struct job *job, enum status cause)
{
    if (job->stop != STATUS_OK)
        return;
    job->stop = cause;
    if (!take_back(job))
        engine_stop(job->service->engine, &job->task);
    else if (job->state == JOB_WAITING)
        session_end_waiting(job);
    else
        session_answer_now(job);
}

/* A repeat stands for the work of a lingering original, so it ends that and awaits the outcome. */
void session_end_waiting(struct job *job)
{
    struct ticket *ahead = once_ahead(&job->ticket);
    struct job *original = ahead ? CONTAINER_OF(ahead, struct job, ticket) : NULL;
    if (!original || !original->orphaned) {
        session_answer_now(job);
        return;
    }
    if (original->stop == STATUS_OK) {
        original->stop = STATUS_CANCELLED;
        engine_stop(job->service->engine, &original->task);
    }
    session_contend(job->session);
}

/* Whether JOB's outcome is known, and only waits for room. */
static bool is_settled(const struct job *job)
{
    return job->error.status != STATUS_OK || once_is_answered(&job->ticket) ||
           op_runs_on_arrival(job->request.op);
}

int session_end_cancelled(struct session *session, const struct job *cancel)
{
    const uint32_t number = (uint32_t)cancel->request.id & INT32_MAX;
    int count = 0;
    for (struct job *job = TAILQ_FIRST(&session->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        const struct frame_id *id = &job->answer->id;
        if (frame_id_number(id) == number && ids_share_path(id, &cancel->answer->id) &&
            job->tenant == cancel->tenant && !is_settled(job)) {
            count++;
            stop(job, STATUS_CANCELLED);
        }
    }
    return count;
}

void session_end_revoked(struct session *session)
{
    const struct tokens *tokens = &session->service->tenants.tokens;
    for (struct job *job = TAILQ_FIRST(&session->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (!job->tenant || tokens_have(tokens, job->grant))
            continue;
        if (job->state == JOB_WAITING)
            once_leave(&job->ticket);
        stop(job, STATUS_UNAUTHENTICATED);
    }
    session_wake_contenders(session->service);
}

void session_end_orphans(struct session *session)
{
    for (struct job *job = TAILQ_FIRST(&session->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (job->orphaned)
            continue;
        job->orphaned = true;
        job->lingers_until_ns = job->ticket.memo ? clock_ns() + session->service->linger_ns : 0;
        session->alarm_ns = 0;
        if (take_back(job))
            session_drop(job);
    }
    session_end_expired(session);
}

void session_end_expired(struct session *session)
{
    const int64_t now_ns = session->alarm_ns == NEVER ? 0 : clock_ns();
    if (now_ns < session->alarm_ns)
        return;
    session->alarm_ns = NEVER;
    for (struct job *job = TAILQ_FIRST(&session->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (job->stop != STATUS_OK || is_settled(job))
            continue;
        if (job->lingers_until_ns <= now_ns && once_is_awaited(&job->ticket))
            job->lingers_until_ns = now_ns + LINGER_NS;
        const int64_t end_ns = min_i64(job->deadline_ns, job->lingers_until_ns);
        if (end_ns > now_ns)
            session->alarm_ns = min_i64(session->alarm_ns, end_ns);
        else
            stop(job, end_ns == job->deadline_ns ? STATUS_DEADLINE : STATUS_CANCELLED);
    }
}
