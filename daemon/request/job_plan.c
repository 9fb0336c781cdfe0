/* A job's nodes, checked in order against the store and each other, before anything is allocated.
 */
#include "daemon/request/job.h"

#include "daemon/base/defaults.h"
#include "daemon/request/lapack_steps.h"
#include "engine/base/arith.h"

/* A bound on each entry of `list`. */
#define LISTING_BYTES (MAX_NAME_BYTES + 128)

#define WORKING_BUFFERS 4

/* What the nodes so far come to. */
struct planner {
    const struct job *job;
    struct job_plan *plan;
    struct tally tally;
    int64_t working_bytes;
    struct growth growth; /* all slots, less the stored tensors that have lost their names */
};

/* The tensor that the store has under the name of NODE's ROLE. */
static const struct resident *stored_as(const struct job *job, const struct node *node,
                                        enum role role)
{
    return store_find(&job->tenant->store, node->names[role]->text);
}

/* Find what ROLE's name has before NODE. False if it has nothing. */
static bool find_bundle(const struct job *job, const struct node *node, enum role role,
                        struct bundle *bundle)
{
    const int source = node->sources[role];
    const struct resident *resident = source == FROM_STORE ? stored_as(job, node, role) : NULL;
    if (resident)
        *bundle = resident->bundle;
    else if (source >= 0)
        *bundle = request_result(job->dataflow.nodes[source].request);
    return resident || source >= 0;
}

/* A `shape` that a tensor has outgrown by appends stands for the rows that it had then. Where the
 * job also writes the name, that could drop the others, so only stated `rows` are allowed. */
static enum status bind_role(const struct job *job, const struct node *node, enum role role,
                             struct error *error)
{
    struct bundle bundle;
    if (!find_bundle(job, node, role, &bundle))
        return request_bind(node->request, role, NULL, error);
    const struct operand *operand = &node->request->operands[role];
    if (role == ROLE_D || operand->claimed.rank < 1 || node->sources[role] != FROM_STORE ||
        (node->names[role]->writes && !operand->sliced))
        return request_bind(node->request, role, &bundle, error);
    const int64_t newer_rows = bundle.view.shape[0] - operand->claimed.shape[0];
    if (newer_rows > 0 && newer_rows <= stored_as(job, node, role)->appended_rows)
        bundle.view.shape[0] -= newer_rows;
    return request_bind(node->request, role, &bundle, error);
}

static enum status check_node(struct planner *planner, const struct node *node, struct error *error)
{
    const struct limits *limits = &planner->job->service->limits;
    const struct engine_info *info = engine_info(planner->job->service->engine);
    struct request *request = node->request;
    if (!info->supports[request->operation.kind])
        return error_set(error, STATUS_UNSUPPORTED, "op", "the %s back end cannot run this %s%s",
                         info->backend, op_names[request->op],
                         request->op == OP_LAPACK ? ": it found no library; see --lapack-library"
                                                  : "");
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if ((request_reads(request, role) || (role == ROLE_D && request->append)) &&
            bind_role(planner->job, node, role, error) != STATUS_OK)
            return error->status;
    if (request_validate(request, limits, error) != STATUS_OK ||
        request_tally(request, limits, &planner->tally, error) != STATUS_OK)
        return error->status;
    if (request->lease != 0 && !lease_find(&planner->job->tenant->store, request->lease))
        return request_refuse_lease(request, error);
    return footprint_place(node->extents, request, error);
}

/* Whether A suits BYTES better than B: the smallest that is large enough, else the largest. */
static bool suits_better(const struct slot *a, const struct slot *b, int64_t bytes)
{
    return b->bytes < bytes ? a->bytes > b->bytes : a->bytes >= bytes && a->bytes < b->bytes;
}

/* A slot that the node INDEX can fill with BYTES, perhaps once it has grown; or NULL. */
static struct slot *find_idle(struct slot *slots, int index, int64_t bytes, bool exact)
{
    struct slot *best = NULL;
    for (struct slot *slot = slots; slot; slot = slot->next) {
        const bool too_small = slot->bytes < bytes && slot->exact;
        const bool too_large = slot->bytes > bytes && exact;
        if (slot->busy_until < index && !slot->host && !slot->base && !too_small && !too_large &&
            (!best || suits_better(slot, best, bytes)))
            best = slot;
    }
    return best;
}

/* Count what the name of NODE's result gives up. */
static void release_name(struct planner *planner, const struct node *node)
{
    if (!find_bundle(planner->job, node, ROLE_D, &(struct bundle){0}) ||
        !node->names[ROLE_D]->writes)
        return;
    planner->growth.tensors--;
    if (node->sources[ROLE_D] == FROM_STORE)
        planner->growth.bytes -=
            store_reclaimable_bytes(&planner->job->tenant->store, node->names[ROLE_D]->text);
}

/* Add MORE for the sake of BYTES under NAME, within the quota. */
static enum status grow(struct planner *planner, const struct name *name, int64_t bytes,
                        struct growth more, struct error *error)
{
    struct job_plan *plan = planner->plan;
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

static struct slot *add_slot(struct job_plan *plan, struct node *node, const struct name *host)
{
    node->fresh = (struct slot){.host = host, .next = plan->slots};
    plan->slots = &node->fresh;
    return plan->slots;
}

/* The bytes for NODE's result. */
static int64_t slot_bytes(const struct planner *planner, const struct node *node)
{
    const int64_t bytes = node_result_bytes(node);
    if (!node_extends(node) || !node->names[ROLE_D]->writes)
        return bytes;
    const int64_t room = store_free_bytes(&planner->job->tenant->store) - planner->growth.bytes;
    return bytes + (room > bytes ? store_spare_bytes(bytes, room - bytes) : 0);
}

static enum status find_slot(struct planner *planner, struct node *node, struct error *error)
{
    struct job_plan *plan = planner->plan;
    const struct name *name = node->names[ROLE_D];
    const int64_t bytes = slot_bytes(planner, node);
    struct slot *slot = find_idle(plan->slots, plan->node_count, bytes, name->writes);
    const struct growth more = {max_i64(bytes - (slot ? slot->bytes : 0), 0), name->writes};
    if (grow(planner, name, bytes, more, error) != STATUS_OK)
        return error->status;
    if (!slot)
        slot = add_slot(plan, node, NULL);
    slot->bytes = max_i64(slot->bytes, bytes);
    slot->busy_until = node->last_use;
    slot->exact |= name->writes;
    node->slot = slot;
    return STATUS_OK;
}

/* The stored tensor to which only NODE and earlier appends to its name add rows, if there is one.
 */
static const struct resident *find_ancestor(const struct job *job, const struct node *node)
{
    const int source = node->sources[ROLE_D];
    if (!node_extends(node) || node->names[ROLE_D]->is_patched)
        return NULL;
    if (source >= 0)
        return job->dataflow.nodes[source].ancestor;
    const struct resident *stored = stored_as(job, node, ROLE_D);
    for (const struct node *earlier = job->dataflow.nodes; earlier < node; earlier++)
        if (earlier->ancestor && earlier->ancestor->allocation == stored->allocation)
            return NULL;
    return resident_is_latest(stored) ? stored : NULL;
}

/* The slot to which an earlier append moved NODE's tensor, if that has room for NODE's rows. */
static struct slot *find_base(const struct job *job, const struct node *node)
{
    if (!node_extends(node) || !node->names[ROLE_D]->writes || node->sources[ROLE_D] < 0)
        return NULL;
    const struct node *source = &job->dataflow.nodes[node->sources[ROLE_D]];
    struct slot *slot = source->slot->base ? source->slot->base : source->slot;
    return node_extends(source) && !slot->host && node_result_bytes(node) <= slot->bytes ? slot
                                                                                         : NULL;
}

/* Count the resident memory that NODE's result takes. */
static enum status house_result(struct planner *planner, struct node *node, struct error *error)
{
    const struct name *name = node->names[ROLE_D];
    node->slot = NULL;
    node->ancestor = find_ancestor(planner->job, node);
    if (node->ancestor && view_is_packed(&node->ancestor->bundle.view, LAYOUT_ROW) &&
        node_result_bytes(node) <= node->ancestor->allocation->bytes) {
        node->slot = add_slot(planner->plan, node, name);
        return STATUS_OK;
    }
    struct slot *base = find_base(planner->job, node);
    if (base) {
        base->busy_until = node->last_use;
        node->slot = add_slot(planner->plan, node, NULL);
        node->slot->base = base;
        return STATUS_OK;
    }
    if (node_rebinds(node))
        release_name(planner, node);
    if (node->aliases) {
        const struct resident *source = stored_as(planner->job, node, ROLE_A);
        const int64_t bytes = node->request->lease ? 0 : resident_stale_bytes(source);
        planner->plan->awaits_writer = source->allocation->claims > 0;
        if (node->request->operation.tensors[ROLE_A].view.shape[0] < source->bundle.view.shape[0])
            node->slot = add_slot(planner->plan, node, node->names[ROLE_A]);
        return grow(planner, name, bytes, (struct growth){bytes, 1}, error);
    }
    if (node_delivers(node, DELIVER_RESIDENT))
        return find_slot(planner, node, error);
    if (!node->first_rows || stored_as(planner->job, node, ROLE_D)->allocation->names == 1)
        return STATUS_OK;
    const int64_t bytes = bundle_bytes(&stored_as(planner->job, node, ROLE_D)->bundle);
    planner->growth.bytes -= store_reclaimable_bytes(&planner->job->tenant->store, name->text);
    return grow(planner, name, bytes, (struct growth){.bytes = bytes}, error);
}

/* What NODE adds to the answer, and to the host memory that making it takes. */
static int64_t answer_share(const struct job *job, const struct node *node)
{
    const struct request *request = node->request;
    const bool is_last = node == &job->dataflow.nodes[job->dataflow.node_count - 1];
    int64_t bytes = reply_result_bytes(request) + request_reply_bytes(request);
    if (is_last && node_delivers(node, DELIVER_BYTES))
        bytes -= node_result_bytes(node); /* it is sent from where the engine wrote it */
    const struct engine_info *info = engine_info(job->service->engine);
    if (computes_on_host(info))
        bytes += request_random_bytes(request);
    return bytes;
}

/* What NODE adds to the memory that the engine works in. Steps reuse that, in a few buffers whose
 * peaks may come from different ones. */
static int64_t working_growth(struct planner *planner, const struct node *node)
{
    const struct engine_info *info = engine_info(planner->job->service->engine);
    if (!info->working_bytes)
        return 0;
    const int64_t bytes =
        info->working_bytes(info, &node->request->operation, &node->request->shape);
    const int64_t room = saturating_mul(bytes, WORKING_BUFFERS) - planner->working_bytes;
    const int64_t growth = max_i64(min_i64(bytes, room), 0);
    planner->working_bytes += growth;
    return growth;
}

/* Whether the validated REQUEST only gives a whole resident tensor, as it is, another name. */
static bool is_alias(const struct request *request)
{
    const struct operand *source = &request->operands[ROLE_A];
    const struct tensor *tensors = request->operation.tensors;
    return (request->op == OP_PUT ||
            (request->op == OP_GET && !tensor_is_scaled(&tensors[ROLE_A]))) &&
           !source->picks && !source->has_own_parts && request->delivery == DELIVER_RESIDENT &&
           source->name.bytes > 0 && !source->sliced && !source->transpose &&
           !tensors[ROLE_A].conjugate && !request->append && request->layout == LAYOUT_ROW &&
           tensors[ROLE_D].view.dtype == tensors[ROLE_A].view.dtype;
}

/* False if the job ends before NODE. */
static bool plan_node(struct planner *planner, struct node *node)
{
    struct job_plan *plan = planner->plan;
    if (check_node(planner, node, &plan->halt) != STATUS_OK)
        return false;
    node->aliases = is_alias(&planner->job->request);
    if (house_result(planner, node, &plan->halt) != STATUS_OK)
        return false;
    if (node_copies_within(node))
        plan->scratch_bytes = max_i64(plan->scratch_bytes, max_i64(node_result_bytes(node), 1));
    const struct request *request = node->request;
    if (request->op == OP_LAPACK)
        plan->scratch_bytes = max_i64(plan->scratch_bytes,
                                      lapack_scratch_bytes(&request->operation, &request->shape));
    plan->takes_memory |= plan->scratch_bytes > 0;
    plan->answer_bytes += answer_share(planner->job, node) + working_growth(planner, node);
    return true;
}

static void plan_nodes(struct job *job, struct job_plan *plan)
{
    struct planner planner = {.job = job, .plan = plan};
    for (; plan->node_count < job->node_count; plan->node_count++)
        if (!plan_node(&planner, &job->dataflow.nodes[plan->node_count]))
            return;
    plan->halt = job->halt;
}

/* Compare every `if_version` with the store. A tensor that must exist and does not fails later. */
static enum status check_versions(const struct job *job, struct error *error)
{
    for (int i = 0; i < job->node_count; i++) {
        const struct node *node = &job->dataflow.nodes[i];
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            if (!node->request->operands[role].conditional)
                continue;
            const struct resident *stored = stored_as(job, node, role);
            const bool is_missing =
                !stored && node->sources[role] == FROM_STORE && request_reads(node->request, role);
            if (!is_missing &&
                request_check_version(node->request, role, stored ? stored->version : 0, error))
                return error->status;
        }
    }
    return STATUS_OK;
}

void plan_refuse(struct job_plan *plan)
{
    *plan = (struct job_plan){.error = plan->error, .answer_bytes = PLAIN_ANSWER_BYTES};
}

void job_plan(struct job *job, struct job_plan *plan)
{
    *plan = (struct job_plan){.error = job->error, .answer_bytes = PLAIN_ANSWER_BYTES};
    if (plan->error.status != STATUS_OK || once_is_answered(&job->ticket) ||
        check_versions(job, &plan->error) != STATUS_OK)
        return;
    plan_nodes(job, plan);
    plan->tensor_bytes = saturating_add(plan->tensor_bytes, plan->scratch_bytes);
    const bool is_faulty = plan->halt.status != STATUS_OK && !plan->over_quota;
    if (is_faulty && plan->halt.status == STATUS_TOO_LARGE && job->request.op == OP_BATCH)
        error_set(&plan->error, STATUS_TOO_LARGE, "requests", "no step has run, as at step %d %s",
                  plan->node_count, plan->halt.message);
    else if ((plan->node_count > 0 || !is_faulty) && job->deadline_ns != NEVER &&
             job->deadline_ns <= clock_ns())
        job_explain_stop(STATUS_DEADLINE, &plan->error);
    if (plan->error.status != STATUS_OK)
        plan_refuse(plan);
    else if (job->request.op == OP_LIST)
        plan->answer_bytes += job->tenant->store.bound_tensors * LISTING_BYTES;
}
