/* The end of a job: its effect on names, and its reply. */
#include "daemon/job.h"

#include <stdlib.h>

#include "daemon/log.h"
#include "engine/model/arith.h"
#include "engine/model/clock.h"

int64_t answer_bytes(const struct answer *answer)
{
    return (int64_t)(sizeof *answer + answer->reply.head_bytes + answer->reply.payload_bytes);
}

void answer_free(struct answer *answer)
{
    if (!answer)
        return;
    reply_fini(&answer->reply);
    buffer_unref(answer->result);
    free(answer);
}

static void encode_result(struct job *job)
{
    struct answer *answer = job->answer;
    const struct buffer *indices = job->steps[0].indices.buffer;
    const struct outcome outcome = {.indices = indices ? buffer_data(indices) : NULL,
                                    .data = answer->result ? buffer_data(answer->result) : NULL,
                                    .kernel = job->steps[0].kernel,
                                    .queue_ns = job->task.queue_ns,
                                    .compute_ns = job->task.compute_ns,
                                    .total_ns = clock_ns() - job->arrived_ns};
    reply_result(&answer->reply, &job->request, &outcome);
}

static void succeed(struct job *job)
{
    struct service *service = job->service;
    struct reply *reply = &job->answer->reply;
    if (job->claim)
        store_bind(&job->tenant->store, job->claim, job->residents[ROLE_D]);
    job->claim = NULL;
    switch (job->request.op) {
    case OP_HELLO:
        service_hello(service, job->tenant, job->regions->supported, reply);
        break;
    case OP_STATS:
        service_stats(service, job->tenant, job->charge, job->answer->charge, reply);
        break;
    case OP_LIST:
        if (!service_list(job->tenant, reply))
            job_fail_for_memory(job);
        break;
    case OP_ATTACH:
        reply_attached(reply, job->request.region);
        break;
    case OP_DETACH:
    case OP_FREE:
        reply_ok(reply);
        break;
    case OP_GEMM:
    case OP_CONV2D:
        service->totals.gemms++;
        service->totals.flops =
            saturating_add(service->totals.flops, gemm_flops(&job->request.shape));
        encode_result(job);
        break;
    default:
        encode_result(job);
    }
}

static void make_reply(struct job *job)
{
    struct reply *reply = &job->answer->reply;
    if (job->task.error.status != STATUS_OK)
        job->error = job->task.error;
    if (job->error.status == STATUS_OK)
        succeed(job);
    if (job->error.status != STATUS_OK)
        reply_error(reply, &job->error);
    if (job->error.status == STATUS_DEVICE_LOST)
        job->service->device_error = job->error;
    /* A failure that nobody hears of has changed nothing, so a repeat may still run. */
    if (job->error.status == STATUS_OK || !job->orphaned)
        once_record(&job->ticket, reply, job->error.status, clock_ns());
}

struct answer *job_conclude(struct job *job)
{
    struct answer *answer = job->answer;
    if (once_is_answered(&job->ticket)) {
        job->error.status = once_replay(&job->ticket, &answer->reply);
        job->service->totals.repeats++;
    } else {
        make_reply(job);
    }
    job->service->totals.errors += job->error.status != STATUS_OK;
    metrics_record(&job->service->metrics, job);
    /* The message stays out, as it may quote a tenant's names and values. */
    if (job->error.status != STATUS_OK)
        log_repeatable(LEVEL_DEBUG, "a request failed with %s%s%s", status_name(job->error.status),
                       job->error.field[0] ? " at " : "", job->error.field);
    if (answer->reply.payload_bytes == 0) {
        buffer_unref(answer->result);
        answer->result = NULL;
    }
    job->answer = NULL;
    return answer;
}
