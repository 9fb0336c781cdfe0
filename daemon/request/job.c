#include "daemon/request/job.h"

#include <stdlib.h>

#include "daemon/request/routes.h"
#include "engine/base/arith.h"
#include "engine/base/clock.h"

/* A bound on the reply of a step whose result stays resident. */
#define KEPT_STEP_BYTES (MAX_NAME_BYTES + 256)

struct job *job_new(struct service *service, struct regions *regions, const struct frame_id *id)
{
    struct job *job = calloc(1, sizeof *job);
    struct answer *answer = calloc(1, sizeof *answer);
    if (!job || !answer) {
        free(job);
        free(answer);
        return NULL;
    }
    answer->id = *id;
    job->answer = answer;
    job->service = service;
    job->regions = regions;
    job->relayed = id_is_relayed(id);
    job->arrived_ns = clock_ns();
    job->deadline_ns = job->lingers_until_ns = NEVER;
    return job;
}

void job_free(struct job *job)
{
    job_release(job);
    footprint_fini(&job->footprint);
    dataflow_fini(&job->dataflow);
    request_fini(&job->request);
    buffer_unref(job->body);
    answer_free(job->answer);
    once_leave(&job->ticket);
    tenant_unref(job->tenant);
    free(job);
}

void job_decode(struct job *job, struct decode_cache *decode_cache, struct buffer *body,
                int64_t bytes)
{
    struct request *request = &job->request;
    job->body = body;
    job->body_bytes = bytes;
    if (decode_cache_decode(decode_cache, request, buffer_data(body), (size_t)bytes,
                            &job->service->limits, &job->error) != STATUS_OK)
        request_fini(request);
}

void job_drop_body(struct job *job)
{
    buffer_unref(job->body);
    job->body = NULL;
    job->body_bytes = 0;
}

void job_adopt(struct job *job, struct tenant *tenant)
{
    struct request *request = &job->request;
    job->tenant = tenant_ref(tenant);
    const int64_t steps = request->batch ? request->batch->count : 0;
    if (job->error.status == STATUS_OK && request->once.bytes > 0)
        once_join(&tenant->memos, &request->once, PLAIN_ANSWER_BYTES + steps * KEPT_STEP_BYTES,
                  job->arrived_ns, &job->ticket, &job->error);
    if (job->error.status != STATUS_OK || once_is_answered(&job->ticket))
        return;
    if (!dataflow_init(&job->dataflow, request))
        job_fail_for_memory(job);
    job->node_count = job->dataflow.node_count;
    job->footprint.extents = job->dataflow.extents;
    if (request->batch)
        job->halt = request->batch->error;
    job->surveys = request->op == OP_LIST || request->op == OP_STATS || request->op == OP_SAVE;
    if (request->op == OP_SAVE && !job->service->saver)
        error_set(&job->error, STATUS_UNSUPPORTED, "op",
                  "this daemon saves nothing; see --state-dir");
    if (!op_runs_on_arrival(request->op))
        job->deadline_ns =
            saturating_add(job->arrived_ns, saturating_mul(request->deadline_ms, NS_PER_MS));
}

static void find_regions(struct job *job)
{
    for (int i = 0; i < job->node_count; i++) {
        struct node *node = &job->dataflow.nodes[i];
        if (footprint_add(&job->footprint, node->request, job->regions, node->extents,
                          &job->halt) != STATUS_OK)
            job->node_count = i;
    }
}

static bool needs_own_connection(const struct job *job)
{
    for (int i = 0; i < job->node_count; i++)
        for (enum role role = 0; role < ROLE_COUNT; role++)
            if (job->dataflow.nodes[i].request->operands[role].shared)
                return true;
    const enum op op = job->request.op;
    return op == OP_ATTACH || op == OP_DETACH || op == OP_LEASE;
}

void job_use_regions(struct job *job, const struct fd_list *fd_list)
{
    struct request *request = &job->request;
    struct error *error = &job->error;
    if (error->status != STATUS_OK)
        return;
    if (job->relayed && needs_own_connection(job)) {
        error_set(error, STATUS_UNSUPPORTED, NULL,
                  "regions and leases belong to a connection, and this request was relayed: "
                  "connect to the daemon itself");
    } else if (request->op == OP_ATTACH) {
        regions_attach(job->regions, fd_list, &request->region, error);
    } else if (fd_list->count > 0) {
        error_set(error, STATUS_INVALID, NULL, "%s came with a descriptor, which only attach takes",
                  op_names[request->op]);
    } else if (request->op == OP_DETACH) {
        struct region *region = regions_find(job->regions, request->region, NULL, error);
        if (region)
            regions_detach(job->regions, region);
    } else {
        find_regions(job);
    }
}

int64_t job_trim(struct job *job)
{
    if (job->dataflow.node_count == 0)
        request_fini(&job->request);
    return request_owned_bytes(&job->request) + job->dataflow.bytes;
}

bool job_is_contended(const struct job *job)
{
    for (int i = 0; i < job->dataflow.name_count; i++) {
        const struct store *store = &job->tenant->store;
        const struct name *name = &job->dataflow.names[i];
        const struct resident *resident = name->reads ? store_find(store, name->text) : NULL;
        if ((resident && resident->allocation->overwriting) ||
            (name->writes && store_is_claimed(store, name->text)))
            return true;
        if (name->writes_rows && (store->awaits_save || (resident && resident->allocation->saving)))
            return true;
    }
    return false;
}

void job_fail_for_memory(struct job *job)
{
    error_set(&job->error, STATUS_NO_MEMORY, NULL, "the daemon is out of host memory");
}

void job_explain_stop(enum status cause, struct error *error)
{
    if (cause == STATUS_DEADLINE)
        error_set(error, cause, "deadline_ms", "deadline_ms passed before the work was done");
    else if (cause == STATUS_UNAUTHENTICATED)
        error_set(error, cause, "token", "the token was revoked before the work was done");
    else
        error_set(error, cause, NULL, "the request was cancelled");
}
