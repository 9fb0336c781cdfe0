/* A job's parts, checked in order against the store and each other, before anything is allocated.
 */
#include "daemon/job.h"

#include "daemon/defaults.h"
#include "engine/model/arith.h"
#include "engine/model/conv.h"

/* A bound on each entry of `list`. */
#define LISTING_BYTES (MAX_NAME_BYTES + 128)
/* Bounds on the CPU's search for top_k. */
#define PANEL_SCORES (1 << 20)
#define SCORE_BYTES 8
#define CANDIDATE_BYTES 16

/* What the parts so far come to. */
struct planner {
    const struct job *job;
    struct plan *plan;
    struct tally tally;
    struct growth growth; /* all cells, less the stored tensors that have lost their names */
};

/* The tensor that ROLE's name has before PART; NULL if it has none. */
static const struct view *find_view(const struct job *job, const struct part *part, enum role role)
{
    const int source = part->sources[role];
    if (source >= 0)
        return &job->script.parts[source].request->gemm.tensors[ROLE_D].view;
    const struct resident *resident =
        source == FROM_STORE ? store_find(&job->tenant->store, part->names[role]->text) : NULL;
    return resident ? &resident->view : NULL;
}

static enum status check_part(struct planner *planner, const struct part *part, struct error *error)
{
    const struct limits *limits = &planner->job->service->limits;
    struct request *request = part->request;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (request_reads(request, role) &&
            request_bind(request, role, find_view(planner->job, part, role), error) != STATUS_OK)
            return error->status;
    if (request_validate(request, limits, error) != STATUS_OK ||
        request_tally(request, limits, &planner->tally, error) != STATUS_OK)
        return error->status;
    if (request->lease != 0 && !lease_find(&planner->job->tenant->store, request->lease))
        return request_refuse_lease(request, error);
    return footprint_place(part->extents, request, error);
}

/* Whether A suits BYTES better than B: the smallest that is large enough, else the largest. */
static bool suits_better(const struct cell *a, const struct cell *b, int64_t bytes)
{
    return b->bytes < bytes ? a->bytes > b->bytes : a->bytes >= bytes && a->bytes < b->bytes;
}

/* A cell that the part INDEX can fill with BYTES, perhaps once it has grown; or NULL. */
static struct cell *find_idle(struct cell *cells, int index, int64_t bytes, bool exact)
{
    struct cell *best = NULL;
    for (struct cell *cell = cells; cell; cell = cell->next) {
        const bool too_small = cell->bytes < bytes && cell->exact;
        const bool too_large = cell->bytes > bytes && exact;
        if (cell->busy_until < index && !too_small && !too_large &&
            (!best || suits_better(cell, best, bytes)))
            best = cell;
    }
    return best;
}

/* Whether PART finds under ROLE's name, which has one, a stored tensor that other names share. */
static bool is_shared(const struct job *job, const struct part *part, enum role role)
{
    return part->sources[role] == FROM_STORE &&
           store_find(&job->tenant->store, part->names[role]->text)->names > 1;
}

/* Count what the name of PART's result gives up. */
static void release_name(struct planner *planner, const struct part *part)
{
    const struct view *old = find_view(planner->job, part, ROLE_D);
    if (!old || !part->names[ROLE_D]->writes)
        return;
    planner->growth.tensors--;
    if (part->sources[ROLE_D] == FROM_STORE && !is_shared(planner->job, part, ROLE_D))
        planner->growth.bytes -= view_span_bytes(old);
}

/* Add MORE for the sake of BYTES under NAME, within the quota. */
static enum status grow(struct planner *planner, const struct name *name, int64_t bytes,
                        struct growth more, struct error *error)
{
    struct plan *plan = planner->plan;
    const struct store *store = &planner->job->tenant->store;
    struct growth *growth = &planner->growth;
    growth->bytes =
        growth->bytes < 0 ? growth->bytes + more.bytes : saturating_add(growth->bytes, more.bytes);
    growth->tensors += more.tensors;
    if (store_check(store, name->text, bytes, *growth, error) != STATUS_OK) {
        plan->over_quota = true;
        plan->crowded_out =
            error->status == STATUS_NO_MEMORY && store_could_fit(store, growth->bytes);
        return error->status;
    }
    plan->takes_memory = true;
    plan->tensor_bytes = saturating_add(plan->tensor_bytes, more.bytes);
    plan->growth.bytes = max_i64(plan->growth.bytes, growth->bytes);
    plan->growth.tensors = max_i64(plan->growth.tensors, growth->tensors);
    return STATUS_OK;
}

static enum status find_cell(struct planner *planner, struct part *part, struct error *error)
{
    struct plan *plan = planner->plan;
    const struct name *name = part->names[ROLE_D];
    const int64_t bytes = part_result_bytes(part);
    struct cell *cell = find_idle(plan->cells, plan->part_count, bytes, name->writes);
    const struct growth more = {max_i64(bytes - (cell ? cell->bytes : 0), 0), name->writes};
    if (grow(planner, name, bytes, more, error) != STATUS_OK)
        return error->status;
    if (!cell) {
        part->fresh = (struct cell){.next = plan->cells};
        cell = plan->cells = &part->fresh;
    }
    cell->bytes = max_i64(cell->bytes, bytes);
    cell->busy_until = part->last_use;
    cell->exact |= name->writes;
    part->cell = cell;
    return STATUS_OK;
}

/* Count the resident memory that PART's result takes. */
static enum status house_result(struct planner *planner, struct part *part, struct error *error)
{
    const struct name *name = part->names[ROLE_D];
    if (part->aliases)
        return grow(planner, name, 0, (struct growth){.tensors = 1}, error);
    if (part_delivers(part, DELIVER_RESIDENT))
        return find_cell(planner, part, error);
    if (!part->first_rows || !is_shared(planner->job, part, ROLE_D))
        return STATUS_OK;
    const int64_t bytes = view_span_bytes(find_view(planner->job, part, ROLE_D));
    return grow(planner, name, bytes, (struct growth){.bytes = bytes}, error);
}

/* What the CPU works in for REQUEST beyond its threads' workspaces, at most: a packed copy of
 * filters that are not flat, and a panel of top_k's scores with the candidates of its rows. */
static int64_t working_bytes(const struct request *request)
{
    const struct view *w = &request->gemm.tensors[ROLE_B].view;
    const int64_t top_k = request->gemm.options.top_k;
    int64_t bytes = 0;
    if (request->gemm.convolves && !conv_filters_are_flat(w))
        bytes += view_elements(w) * dtype_bytes(w->dtype);
    if (top_k > 0) {
        const int64_t kept = view_elements(&request->gemm.tensors[ROLE_D].view);
        const int64_t scores =
            min_i64(saturating_mul(kept / top_k, request->shape.n), PANEL_SCORES);
        bytes +=
            scores * SCORE_BYTES + min_i64(kept, max_i64(top_k, PANEL_SCORES)) * CANDIDATE_BYTES;
    }
    return bytes;
}

/* What PART adds to the answer, and to the host memory that making it takes. */
static int64_t answer_share(const struct job *job, const struct part *part)
{
    const struct request *request = part->request;
    const bool is_last = part == &job->script.parts[job->script.part_count - 1];
    int64_t bytes = reply_result_bytes(request) + request_reply_bytes(request);
    if (is_last && part_delivers(part, DELIVER_BYTES))
        bytes -= part_result_bytes(part); /* it is sent from where the engine wrote it */
    if (computes_on_host(engine_info(job->service->engine)))
        bytes += request_random_bytes(request) + working_bytes(request);
    return bytes;
}

/* Whether the validated REQUEST only gives a whole resident tensor, as it is, another name. */
static bool is_alias(const struct request *request)
{
    const struct operand *source = &request->operands[ROLE_A];
    const struct tensor *tensors = request->gemm.tensors;
    return (request->op == OP_PUT || request->op == OP_GET) &&
           request->delivery == DELIVER_RESIDENT && source->name.bytes > 0 && !source->sliced &&
           !source->transpose && request->layout == LAYOUT_ROW &&
           tensors[ROLE_D].view.dtype == tensors[ROLE_A].view.dtype;
}

/* False if the job ends before PART. */
static bool plan_part(struct planner *planner, struct part *part)
{
    struct plan *plan = planner->plan;
    if (check_part(planner, part, &plan->halt) != STATUS_OK)
        return false;
    part->aliases = is_alias(&planner->job->request);
    if (part_rebinds(part))
        release_name(planner, part);
    if (house_result(planner, part, &plan->halt) != STATUS_OK)
        return false;
    if (part_copies_within(part))
        plan->scratch_bytes = max_i64(plan->scratch_bytes, max_i64(part_result_bytes(part), 1));
    plan->takes_memory |= plan->scratch_bytes > 0;
    plan->answer_bytes += answer_share(planner->job, part);
    return true;
}

static void plan_parts(struct job *job, struct plan *plan)
{
    struct planner planner = {.job = job, .plan = plan};
    for (; plan->part_count < job->part_count; plan->part_count++)
        if (!plan_part(&planner, &job->script.parts[plan->part_count]))
            return;
    plan->halt = job->halt;
}

/* Compare every `if_version` with the store. A tensor that must exist and does not fails later. */
static enum status check_versions(const struct job *job, struct error *error)
{
    for (int i = 0; i < job->part_count; i++) {
        const struct part *part = &job->script.parts[i];
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            if (!part->request->operands[role].conditional)
                continue;
            const struct resident *stored =
                store_find(&job->tenant->store, part->names[role]->text);
            const bool is_missing =
                !stored && part->sources[role] == FROM_STORE && request_reads(part->request, role);
            if (!is_missing &&
                request_check_version(part->request, role, stored ? stored->version : 0, error))
                return error->status;
        }
    }
    return STATUS_OK;
}

void plan_refuse(struct plan *plan)
{
    *plan = (struct plan){.error = plan->error, .answer_bytes = PLAIN_ANSWER_BYTES};
}

void job_plan(struct job *job, struct plan *plan)
{
    *plan = (struct plan){.error = job->error, .answer_bytes = PLAIN_ANSWER_BYTES};
    if (plan->error.status != STATUS_OK || once_is_answered(&job->ticket) ||
        check_versions(job, &plan->error) != STATUS_OK)
        return;
    plan_parts(job, plan);
    plan->tensor_bytes = saturating_add(plan->tensor_bytes, plan->scratch_bytes);
    const bool is_faulty = plan->halt.status != STATUS_OK && !plan->over_quota;
    if (is_faulty && plan->halt.status == STATUS_TOO_LARGE && job->request.op == OP_BATCH)
        error_set(&plan->error, STATUS_TOO_LARGE, "requests", "no step has run, as at step %d %s",
                  plan->part_count, plan->halt.message);
    else if (plan->part_count > 0 || !is_faulty)
        task_check_deadline(&job->task, &plan->error);
    if (plan->error.status != STATUS_OK)
        plan_refuse(plan);
    else if (job->request.op == OP_LIST)
        plan->answer_bytes += job->tenant->store.bound_tensors * LISTING_BYTES;
}
