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
    answer_free(resends->overtaken);
    resends->overtaken = NULL;
    resends->incoming.id.bytes = 0;
}

/* A long resend may wait for the very budget that its original holds, so the original cannot be
 * kept for it. Only a request that writes does harm by running again. */
void resends_note_end(struct resends *resends, const struct job *job, const struct answer *answer)
{
    if (!job->dataflow.writes || job->body_bytes != resends->incoming.body_bytes ||
        !same_id(&answer->id, &resends->incoming.id))
        return;
    answer_free(resends->overtaken);
    resends->overtaken = calloc(1, sizeof *resends->overtaken);
    if (!resends->overtaken)
        return;
    resends->overtaken->id = answer->id;
    resends->overtaken_hash = memo_hash(buffer_data(job->body), (size_t)job->body_bytes);
    struct reply *reply = &resends->overtaken->reply;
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
    const bool was_overtaken =
        resends->overtaken && resends->overtaken_hash == memo_hash(body, (size_t)frame->body_bytes);
    if (was_overtaken) {
        STAILQ_INSERT_TAIL(answers, resends->overtaken, link);
        resends->overtaken = NULL;
    }
    resends_forget(resends);
    struct job *original = was_overtaken ? NULL : find_original(resends, jobs, frame, body);
    if (original)
        original->answer->resends++;
    return was_overtaken || original;
}
