#include "daemon/job.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/defaults.h"
#include "engine/model/arith.h"
#include "engine/model/clock.h"

/* Bounds on an answer apart from its tensors, and on each entry of `list`. */
#define PLAIN_ANSWER_BYTES 2048
#define LISTING_BYTES (MAX_NAME_BYTES + 128)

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
    job->arrived_ns = clock_ns();
    job->task.steps = job->steps;
    return job;
}

static bool has_result(const struct request *request)
{
    return op_has_result(request->op);
}

static bool delivers(const struct request *request, enum delivery delivery)
{
    return has_result(request) && request->delivery == delivery;
}

/* The tensor that a started put by rows writes into; otherwise NULL. */
static struct resident *overwritten(const struct job *job)
{
    return delivers(&job->request, DELIVER_ROWS) ? job->residents[ROLE_D] : NULL;
}

void job_free(struct job *job)
{
    struct resident *target = overwritten(job);
    if (target)
        target->overwriting = false;
    if (job->claim)
        store_unclaim(&job->tenant->store, job->claim);
    for (int role = 0; role < ROLE_COUNT; role++) {
        resident_unref(job->residents[role]);
        buffer_unref(job->lists[role]);
    }
    resident_unref(job->scratch);
    buffer_unref(job->steps[0].indices.buffer);
    footprint_fini(&job->footprint);
    request_fini(&job->request);
    buffer_unref(job->body);
    answer_free(job->answer);
    once_leave(&job->ticket);
    tenant_unref(job->tenant);
    free(job);
}

void job_decode(struct job *job, struct buffer *body, int64_t bytes)
{
    struct request *request = &job->request;
    job->body = body;
    if (request_decode(request, buffer_data(body), (size_t)bytes, &job->service->limits,
                       &job->error) != STATUS_OK)
        request_fini(request);
}

void job_adopt(struct job *job, struct tenant *tenant)
{
    struct request *request = &job->request;
    job->tenant = tenant_ref(tenant);
    if (job->error.status == STATUS_OK && request->once.bytes > 0)
        once_join(&tenant->memos, &request->once, PLAIN_ANSWER_BYTES, job->arrived_ns, &job->ticket,
                  &job->error);
    if (job->error.status != STATUS_OK || once_is_answered(&job->ticket))
        return;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        job->reads |= (unsigned)request_reads(request, role) << role;
    if (request->operands[ROLE_D].name[0] != '\0')
        job->writes = request->operands[ROLE_D].name;
    job->surveys = request->op == OP_LIST || request->op == OP_STATS;
    /* The other two ops have run by the time that a deadline could pass. */
    if (request->op != OP_ATTACH && request->op != OP_DETACH && request->deadline_ms != INT64_MAX)
        job->task.deadline_ns =
            saturating_add(job->arrived_ns, saturating_mul(request->deadline_ms, NS_PER_MS));
}

void job_use_regions(struct job *job, const struct parcel *parcel)
{
    struct request *request = &job->request;
    struct error *error = &job->error;
    if (error->status != STATUS_OK)
        return;
    if (request->op == OP_ATTACH) {
        regions_attach(job->regions, parcel, &request->region, error);
    } else if (parcel->count > 0) {
        error_set(error, STATUS_INVALID, NULL, "%s came with a descriptor, which only attach takes",
                  op_names[request->op]);
    } else if (request->op == OP_DETACH) {
        struct region *region = regions_find(job->regions, request->region, NULL, error);
        if (region)
            regions_detach(job->regions, region);
    } else {
        footprint_init(&job->footprint, request, job->regions, error);
    }
}

int64_t job_decoded_bytes(const struct job *job)
{
    int64_t bytes = 0;
    for (int role = 0; role < ROLE_COUNT; role++)
        if (job->request.operands[role].converted)
            bytes += view_span_bytes(&job->request.gemm.tensors[role].view);
    return bytes;
}

/* The tensor that ROLE reads by name, if it does and there is one. */
static struct resident *find_input(const struct job *job, enum role role)
{
    if (!(job->reads >> role & 1))
        return NULL;
    return store_find(&job->tenant->store, job->request.operands[role].name);
}

bool job_is_contended(const struct job *job)
{
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const struct resident *resident = find_input(job, role);
        if (resident && resident->overwriting)
            return true;
    }
    return job->writes && store_is_claimed(&job->tenant->store, job->writes);
}

static int64_t result_bytes(const struct request *request)
{
    return view_span_bytes(&request->gemm.tensors[ROLE_D].view);
}

/* Source and destination of such a copy may overlap, so it goes by way of a scratch tensor. */
static bool copies_within(const struct request *request)
{
    return delivers(request, DELIVER_ROWS) &&
           strcmp(request->operands[ROLE_A].name, request->operands[ROLE_D].name) == 0;
}

static enum status check(const struct job *job, struct plan *plan)
{
    const struct service *service = job->service;
    struct request *request = &plan->request;
    struct error *error = &plan->error;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const struct resident *resident = find_input(job, role);
        if ((job->reads >> role & 1) &&
            request_bind(request, role, resident ? &resident->view : NULL, error) != STATUS_OK)
            return error->status;
    }
    if (request_validate(request, &service->limits, error) != STATUS_OK ||
        footprint_check(&job->footprint, request, error) != STATUS_OK ||
        task_check_deadline(&job->task, error) != STATUS_OK)
        return error->status;
    footprint_settle(&plan->footprint, request);
    if (!delivers(request, DELIVER_RESIDENT))
        return STATUS_OK;
    plan->over_quota =
        store_check(&job->tenant->store, job->writes, result_bytes(request), error) != STATUS_OK;
    return error->status;
}

void job_plan(const struct job *job, struct plan *plan)
{
    const struct request *request = &plan->request;
    *plan = (struct plan){.request = job->request,
                          .footprint = job->footprint,
                          .error = job->error,
                          .answer_bytes = PLAIN_ANSWER_BYTES};
    if (plan->error.status != STATUS_OK || once_is_answered(&job->ticket) ||
        check(job, plan) != STATUS_OK)
        return;
    plan->makes_resident = delivers(request, DELIVER_RESIDENT) || copies_within(request);
    if (has_result(request))
        plan->answer_bytes += reply_result_bytes(request);
    if (delivers(request, DELIVER_LIST))
        plan->answer_bytes += result_bytes(request);
    if (computes_on_host(engine_info(job->service->engine)))
        plan->answer_bytes += request_random_bytes(request);
    if (request->op == OP_LIST)
        plan->answer_bytes += job->tenant->store.bound_tensors * LISTING_BYTES;
}

void job_fail_for_memory(struct job *job)
{
    error_set(&job->error, STATUS_NO_MEMORY, NULL, "the daemon is out of host memory");
}

/* Point the tensor of ROLE at its elements, if it is named, shared or inline. */
static bool hold_input(struct job *job, enum role role)
{
    const struct operand *operand = &job->request.operands[role];
    struct tensor *tensor = &job->request.gemm.tensors[role];
    struct resident *resident = find_input(job, role);
    if (resident) {
        job->residents[role] = resident_ref(resident);
        tensor->buffer = resident->buffer;
    } else if (operand->shared) {
        tensor->buffer = job->footprint.extents[role].region->buffer;
    } else if (operand->converted) {
        const int64_t bytes = view_span_bytes(&tensor->view);
        tensor->buffer = job->lists[role] = buffer_new_host(job->service->engine, bytes);
        if (!tensor->buffer)
            return false;
        memcpy(buffer_data(tensor->buffer), operand->converted, (size_t)bytes);
    } else if (tensor->source == SOURCE_BUFFER) {
        tensor->buffer = job->body;
        tensor->offset = operand->data ? operand->data - buffer_data(job->body) : 0;
    }
    return true;
}

/* Results in replies are packed, so the engine writes every byte of a recycled buffer that is ever
 * sent. */
static bool hold_result(struct job *job)
{
    struct tensor *result = &job->request.gemm.tensors[ROLE_D];
    struct resident **resident = &job->residents[ROLE_D];
    result->source = SOURCE_BUFFER;
    if (job->request.delivery == DELIVER_REGION) {
        result->buffer = job->footprint.extents[ROLE_D].region->buffer;
        return true;
    }
    if (!job->writes) {
        job->answer->result = buffer_new_host(job->service->engine, result_bytes(&job->request));
        result->buffer = job->answer->result;
        return result->buffer != NULL;
    }
    if (job->request.delivery == DELIVER_ROWS) {
        *resident = resident_ref(find_input(job, ROLE_D));
        (*resident)->overwriting = true;
    } else {
        *resident = resident_new(&job->tenant->store, &result->view);
    }
    result->buffer = *resident ? (*resident)->buffer : NULL;
    return result->buffer != NULL;
}

static bool claim_name(struct job *job)
{
    const struct request *request = &job->request;
    const int64_t bytes = delivers(request, DELIVER_RESIDENT) ? result_bytes(request) : 0;
    job->claim = store_claim(&job->tenant->store, job->writes, bytes);
    return job->claim != NULL;
}

/* Turn the one copy in the steps into two. */
static bool copy_through_scratch(struct job *job)
{
    struct tensor between = {.view = job->request.gemm.tensors[ROLE_D].view,
                             .source = SOURCE_BUFFER};
    view_pack(&between.view, LAYOUT_ROW);
    job->scratch = resident_new(&job->tenant->store, &between.view);
    if (!job->scratch)
        return false;
    between.buffer = job->scratch->buffer;
    job->steps[1] = job->steps[0];
    job->steps[0].gemm.tensors[ROLE_D] = between;
    job->steps[1].gemm.tensors[ROLE_A] = between;
    return true;
}

static bool make_steps(struct job *job)
{
    const struct request *request = &job->request;
    for (enum role role = 0; role < ROLE_D; role++)
        if (!hold_input(job, role))
            return false;
    if (!hold_result(job))
        return false;
    job->steps[0].kind = op_multiplies(request->op) ? STEP_GEMM : STEP_COPY;
    job->steps[0].gemm = request->gemm;
    job->steps[0].shape = request->shape;
    if (request->gemm.options.top_k) {
        struct tensor *indices = &job->steps[0].indices;
        *indices = (struct tensor){.view = request_indices(request), .source = SOURCE_BUFFER};
        indices->buffer = buffer_new_host(job->service->engine, view_span_bytes(&indices->view));
        if (!indices->buffer)
            return false;
    }
    if (copies_within(request) && !copy_through_scratch(job))
        return false;
    job->task.step_count = job->scratch ? 2 : 1;
    return true;
}

void job_start(struct job *job, const struct plan *plan)
{
    job->error = plan->error;
    if (job->error.status != STATUS_OK || once_is_answered(&job->ticket))
        return;
    job->request = plan->request;
    job->footprint = plan->footprint;
    if ((job->writes && !claim_name(job)) || (has_result(&job->request) && !make_steps(job)))
        job_fail_for_memory(job);
    request_fini(&job->request);
}

bool job_awaits_readers(const struct job *job)
{
    const struct resident *target = overwritten(job);
    if (!target)
        return false;
    const int name_and_own_uses = 2 + (job->residents[ROLE_A] == target);
    return target->refs > name_and_own_uses;
}
