/* The end of a job: its effect on names, and its reply. */
#include "daemon/request/job.h"

#include <stdlib.h>

#include "daemon/base/log.h"
#include "engine/base/arith.h"
#include "engine/base/clock.h"
#include "engine/model/gemm.h"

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

/* Whether one of the first COUNT nodes has changed a stored tensor, which cannot be undone. */
static bool has_overwritten(const struct job *job, int count)
{
    for (const struct node *node = job->dataflow.nodes; node < job->dataflow.nodes + count; node++)
        if (node->first_rows && node->names[ROLE_D]->overwrites)
            return true;
    return false;
}

/* Give a new version to each stored tensor that the engine may have written, finished or not. */
static void touch_overwritten(struct job *job)
{
    const enum status status = job->task.error.status;
    const int begun = job->task.steps_done + (status != STATUS_OK && status != STATUS_CANCELLED);
    for (int i = 0; i < job->node_count && begun > 0; i++) {
        const struct node *node = &job->dataflow.nodes[i];
        if (node->first_rows && node->names[ROLE_D]->overwrites && node->steps_end <= begun)
            resident_touch(node->names[ROLE_D]->stored);
    }
}

/* How many nodes have finished. A failure of the engine's becomes the halt, or the job's error if
 * all of its work is lost or dropped. */
static int count_finished(struct job *job)
{
    const struct task *task = &job->task;
    if (task->error.status == STATUS_DEVICE_LOST)
        job->error = task->error;
    if (job->error.status != STATUS_OK)
        return 0;
    if (task->error.status == STATUS_OK)
        return job->node_count;
    job->halt = task->error;
    int count = 0;
    while (count < job->node_count && job->dataflow.nodes[count].steps_end <= task->steps_done)
        count++;
    if (task->error.status != STATUS_CANCELLED)
        return count;
    const bool halts = has_overwritten(job, count);
    job_explain_stop(job->stop, halts ? &job->halt : &job->error);
    return halts ? count : 0;
}

/* The tensor that the finished NODE leaves under its result's name; NULL if it freed that. */
static struct resident *result_of(const struct dataflow *dataflow, const struct node *node)
{
    if (node->aliases && !node->slot)
        return node->names[ROLE_A]->stored;
    const int source = node->sources[ROLE_D];
    if (node_rebinds(node) && node->slot)
        node->slot->resident->bundle = request_result(node->request);
    if (node_rebinds(node))
        return node->slot ? node->slot->resident : NULL;
    return source >= 0 ? dataflow->nodes[source].slot->resident : node->names[ROLE_D]->stored;
}

/* Do to the store what the finished NODE did. Returns the version that it made, or 0. */
static int64_t commit(struct job *job, const struct node *node)
{
    struct store *store = &job->tenant->store;
    const struct name *name = node->names[ROLE_D];
    if (!name || !name->writes)
        return 0;
    struct resident *resident = result_of(&job->dataflow, node);
    if (node->request->lease != 0)
        store_tie(name->claim, lease_find(store, node->request->lease));
    store_bind(store, name->claim, resident);
    if (!resident)
        return 0;
    if (node->aliases && !node->slot)
        return resident->version;
    resident_touch(resident);
    const int source = node->sources[ROLE_D];
    if (node_extends(node))
        resident_descend(resident,
                         source >= 0 ? job->dataflow.nodes[source].slot->resident : name->stored,
                         node->ancestor != NULL);
    else if (node->aliases)
        resident_descend(resident, node->names[ROLE_A]->stored, true);
    else if (node_rebinds(node))
        resident->appended_rows = 0;
    return resident->version;
}

static const char *data_of(const struct buffer *buffer)
{
    return buffer ? buffer_data(buffer) : NULL;
}

/* Commit the COUNT finished nodes, count their products, and fill the dataflow's outcomes. */
static void gather_outcomes(struct job *job, int count)
{
    struct totals *totals = &job->service->totals;
    const int64_t total_ns = clock_ns() - job->arrived_ns;
    for (int i = 0; i < count; i++) {
        const struct node *node = &job->dataflow.nodes[i];
        struct outcome *outcome = &job->dataflow.outcomes[i];
        *outcome = (struct outcome){.version = commit(job, node),
                                    .queue_ns = job->task.queue_ns,
                                    .compute_ns = job->task.compute_ns,
                                    .total_ns = total_ns};
        for (enum role role = ROLE_D; role < ROLE_COUNT; role++)
            outcome->outputs[role - ROLE_D] = data_of(node->buffers[role]);
        if (!op_computes(node->request->op))
            continue;
        outcome->kernel = node->step->kernel;
        outcome->info = node->step->info;
        if (node->request->op == OP_LAPACK)
            continue;
        job->multiplied = true;
        totals->gemms++;
        totals->flops = saturating_add(totals->flops, gemm_flops(&node->request->shape));
    }
}

/* Answer a job that was not refused as a whole, and of which COUNT nodes have finished. */
static void encode(struct job *job, int count)
{
    struct service *service = job->service;
    const struct dataflow *dataflow = &job->dataflow;
    struct reply *reply = &job->answer->reply;
    switch (job->request.op) {
    case OP_HELLO:
        service_hello(service, job->tenant,
                      job->relayed ? OP_LEASE : (job->regions->supported ? OP_COUNT : OP_ATTACH),
                      reply);
        break;
    case OP_STATS:
        service_stats(service, job->tenant, job->charge, job->answer->charge, reply);
        break;
    case OP_LIST:
        if (!service_list(job->tenant, reply))
            job_fail_for_memory(job);
        break;
    case OP_ATTACH:
        reply_counters(reply, &(struct counter){"region", job->request.region}, 1);
        break;
    case OP_LEASE:
        reply_counters(reply, &(struct counter){"lease", job->request.lease}, 1);
        break;
    case OP_CANCEL:
        reply_counters(reply, &(struct counter){"cancelled", job->request.id}, 1);
        break;
    case OP_SAVE:
        if (job->changes > job->tenant->saved_changes)
            job->error = job->tenant->save_error;
        else
            reply_ok(reply);
        break;
    case OP_DETACH:
        reply_ok(reply);
        break;
    case OP_BATCH:
        reply_batch(reply, count > 0 ? dataflow->nodes->request : NULL, dataflow->outcomes, count,
                    &job->halt);
        break;
    default:
        if (count == 0)
            job->error = job->halt;
        else if (job->request.op == OP_DESCRIBE)
            reply_description(
                reply, &(struct listing){dataflow->names->text, dataflow->names->stored->bundle},
                dataflow->names->stored->version);
        else
            reply_result(reply, &job->request, dataflow->outcomes);
    }
    if (reply->payload_bytes > 0) {
        job->answer->result = dataflow->nodes[count - 1].buffers[ROLE_D];
        dataflow->nodes[count - 1].buffers[ROLE_D] = NULL;
    }
}

static void make_reply(struct job *job)
{
    struct reply *reply = &job->answer->reply;
    touch_overwritten(job);
    const int finished = count_finished(job);
    gather_outcomes(job, finished);
    if (job->error.status == STATUS_OK)
        encode(job, finished);
    if (job->error.status != STATUS_OK)
        reply_error(reply, &job->error);
    else
        job->error = job->halt;
    if (job->error.status == STATUS_DEVICE_LOST)
        job->service->device_error = job->error;
    /* A repeat may still run after these failures, if they changed nothing. */
    const enum status status = job->error.status;
    const bool leaves_key = job->orphaned || status == STATUS_CONFLICT ||
                            status == STATUS_CANCELLED || status == STATUS_UNAUTHENTICATED;
    if (status == STATUS_OK || finished > 0 || !leaves_key)
        once_record(&job->ticket, reply, status, clock_ns());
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
    totals_count_answer(&job->service->totals, job->request.op, job->error.status,
                        job->multiplied ? &job->task : NULL);
    /* The message stays out, as it may quote a tenant's names and values. */
    if (job->error.status != STATUS_OK)
        log_repeatable(LEVEL_DEBUG, "a request failed with %s%s%s", status_name(job->error.status),
                       job->error.field[0] ? " at " : "", job->error.field);
    job->answer = NULL;
    return answer;
}
