#include "daemon/request/resend.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memo.h"

/* No budget pays for a reply that is kept. Of a longer one, only the outcome is. */
#define MOST_KEPT_BYTES (INT64_C(256) << 10)

static bool same_id(const struct frame_id *a, const struct frame_id *b)
{
    return a->bytes == b->bytes && memcmp(a->words, b->words, a->bytes) == 0;
}

void resends_forget(struct resends *resends)
{
    if (!resends->is_queued)
        answer_free(resends->kept);
    resends->kept = NULL;
    resends->is_queued = false;
}

void resends_release(struct resends *resends, struct answer *answer)
{
    if (answer == resends->kept)
        resends->is_queued = false;
    else
        answer_free(answer);
}

bool resends_is_last_reply(const struct resends *resends, const struct answer *answer)
{
    return resends->kept && answer->resends == 0 &&
           (resends->is_queued ? answer == resends->kept
                               : same_id(&answer->id, &resends->kept->id));
}

bool resends_may_repeat(const struct resends *resends, const struct job *job,
                        const struct answer *answer)
{
    if (!job->dataflow.writes || job->body_bytes != resends->latest.body_bytes ||
        !same_id(&answer->id, &resends->latest.id))
        return false;
    const struct job *later = TAILQ_NEXT(job, link);
    while (later && !same_id(&later->answer->id, &answer->id))
        later = TAILQ_NEXT(later, link);
    return !later;
}

/* A long resend may wait for the very budget that its original holds, so only a hash is kept. */
void resends_keep(struct resends *resends, const struct job *job, const struct answer *answer)
{
    resends_forget(resends);
    resends->kept = calloc(1, sizeof *resends->kept);
    if (!resends->kept)
        return;
    resends->kept->id = answer->id;
    resends->kept_body_bytes = job->body_bytes;
    resends->kept_hash = memo_hash(buffer_data(job->body), (size_t)job->body_bytes);
    struct reply *reply = &resends->kept->reply;
    if (answer->reply.payload_bytes == 0 && answer_bytes(answer) <= MOST_KEPT_BYTES &&
        reply_copy(reply, answer->reply.head, answer->reply.head_bytes))
        return;
    if (job->error.status == STATUS_OK)
        reply_ok(reply);
    else
        reply_error(reply, &job->error);
}

/* Only the latest request with an id counts, for the sake of clients that give all the same one. */
static struct job *find_original(struct resends *resends, struct jobs *jobs,
                                 const struct frame *frame, const char *body)
{
    const uint32_t number = frame_id_number(&frame->id);
    if (number > resends->highest_id) {
        resends->highest_id = number;
        return NULL;
    }
    struct job *job = TAILQ_LAST(jobs, jobs);
    while (job && !same_id(&job->answer->id, &frame->id))
        job = TAILQ_PREV(job, jobs, link);
    const bool repeats = job && job->dataflow.node_count > 0 &&
                         job->body_bytes == frame->body_bytes &&
                         memcmp(buffer_data(job->body), body, (size_t)job->body_bytes) == 0;
    return repeats ? job : NULL;
}

bool resends_absorb(struct resends *resends, struct jobs *jobs, struct answers *answers,
                    const struct frame *frame, const char *body)
{
    struct answer *kept = resends->kept;
    if (kept && same_id(&kept->id, &frame->id) && resends->kept_body_bytes == frame->body_bytes &&
        resends->kept_hash == memo_hash(body, (size_t)frame->body_bytes)) {
        kept->resends = resends->is_queued ? kept->resends + 1 : 0;
        if (!resends->is_queued)
            STAILQ_INSERT_TAIL(answers, kept, link);
        resends->is_queued = true;
        return true;
    }
    resends_forget(resends);
    struct job *original = find_original(resends, jobs, frame, body);
    if (original)
        original->answer->resends++;
    return original != NULL;
}
