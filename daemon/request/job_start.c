/* What a started job holds, and the engine's steps that it makes of that. */
#include "daemon/request/job.h"

#include <string.h>

#include "daemon/request/lapack_steps.h"
#include "daemon/storage/saver.h"

/* Get NAME's stored tensor ready for new rows: in place, or in a copy if other names share it. */
static bool begin_rows(struct job *job, struct name *name)
{
    if (name->stored->allocation->names == 1) {
        name->overwrites = name->stored->allocation->overwriting = true;
        job->tenant->store.overwriters++;
        return true;
    }
    name->shared = name->stored;
    name->stored = resident_new(&job->tenant->store, &name->shared->bundle.view);
    if (!name->stored)
        return false;
    name->stored->appended_rows = name->shared->appended_rows;
    job->task.steps[job->task.step_count++] = step_of_copy(
        resident_tensor(name->shared, PART_STORED), resident_tensor(name->stored, PART_STORED));
    return true;
}

static bool hold_names(struct job *job, const struct node *node)
{
    struct store *store = &job->tenant->store;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        struct name *name = node->names[role];
        if (name && node->sources[role] == FROM_STORE && !name->stored &&
            (role != ROLE_D || !node_rebinds(node) || node_extends(node)))
            name->stored = resident_ref(store_find(store, name->text));
    }
    struct name *name = node->names[ROLE_D];
    if (!name || !name->writes)
        return true;
    if (node->first_rows && !begin_rows(job, name))
        return false;
    if (!name->claim)
        name->claim = store_claim(store, name->text);
    return name->claim != NULL;
}

/* The tensor that ROLE's name has before NODE. */
static struct buffer *named_buffer(const struct job *job, const struct node *node, enum role role)
{
    const int source = node->sources[role];
    return source >= 0 ? job->dataflow.nodes[source].slot->resident->allocation->buffer
                       : node->names[role]->stored->allocation->buffer;
}

/* Point ROLE's entry of TENSORS at its elements if it is named, shared or inline. */
static bool hold_input(struct job *job, struct node *node, enum role role, struct tensor *tensors)
{
    struct tensor *tensor = &tensors[role];
    const struct operand *operand = &node->request->operands[role];
    if (node->names[role]) {
        tensor->buffer = named_buffer(job, node, role);
    } else if (operand->shared) {
        tensor->buffer = node->extents[role]->region->buffer;
    } else if (operand->converted) {
        const int64_t bytes = view_span_bytes(&tensor->view);
        tensor->buffer = node->buffers[role] = buffer_new_host(job->service->engine, bytes);
        if (!tensor->buffer)
            return false;
        memcpy(buffer_data(tensor->buffer), operand->converted, (size_t)bytes);
    } else if (tensor->source == SOURCE_BUFFER && request_implies(node->request, role)) {
        tensor->buffer = tensors[role_whole(role)].buffer;
    } else if (tensor->source == SOURCE_BUFFER) {
        tensor->buffer = job->body;
        tensor->offset = operand->data ? operand->data - buffer_data(job->body) : 0;
    }
    return true;
}

/* Results in replies are packed, so the engine writes every byte of a recycled buffer that is ever
 * sent. NULL when memory has run out. */
static struct buffer *hold_output(struct job *job, struct node *node, enum role role)
{
    const struct view *view = &node->request->operation.tensors[role].view;
    switch (role == ROLE_D ? node->request->delivery : DELIVER_BYTES) {
    case DELIVER_REGION:
        return node->extents[ROLE_D]->region->buffer;
    case DELIVER_ROWS:
        return named_buffer(job, node, ROLE_D);
    case DELIVER_RESIDENT:
        return node->slot->resident->allocation->buffer;
    default:
        node->buffers[role] = buffer_new_host(job->service->engine, view_span_bytes(view));
        return node->buffers[role];
    }
}

/* Turn the one copy in STEPS into two. */
static void copy_through(struct buffer *scratch, struct step steps[2])
{
    struct tensor between = {.view = steps[0].operation.tensors[ROLE_D].view,
                             .source = SOURCE_BUFFER,
                             .buffer = scratch};
    view_pack(&between.view, LAYOUT_ROW);
    steps[1] = steps[0];
    steps[0].operation.tensors[ROLE_D] = between;
    steps[1].operation.tensors[ROLE_A] = between;
}

/* Aim NODE's STEP behind the old rows. Unless those are in their place
 * already, a second copy brings them. */
static void copy_behind(struct job *job, const struct node *node, struct step *step)
{
    const struct tensor old = {.view = node->request->operands[ROLE_D].claimed,
                               .source = SOURCE_BUFFER,
                               .buffer = named_buffer(job, node, ROLE_D)};
    struct tensor *added = &step->operation.tensors[ROLE_D];
    struct tensor moved = *added;
    moved.view.shape[0] = old.view.shape[0];
    added->view.shape[0] -= old.view.shape[0];
    added->offset = view_span_bytes(&moved.view);
    if (old.buffer != moved.buffer)
        job->task.steps[job->task.step_count++] = step_of_copy(old, moved);
}

/* Replace TASK's last step, which puts the block-scaled RESULT, with a copy of each part. */
static void copy_parts(struct task *task, const struct bundle *result)
{
    struct operation whole = task->steps[--task->step_count].operation;
    memset(whole.tensors[ROLE_A].block, 0, sizeof whole.tensors[ROLE_A].block);
    for (enum bundle_part part = 0; part < PART_COUNT; part++) {
        const enum role role = role_of_part(ROLE_A, part);
        if (operation_has(&whole, role))
            task->steps[task->step_count++] = step_of_copy(
                whole.tensors[role], bundle_part(result, part, whole.tensors[ROLE_D].buffer));
    }
}

/* Back ends see u4 only as a block-scaled operand in a buffer. */
static void lower_u4(struct step *step)
{
    struct tensor *tensors = step->operation.tensors;
    if (tensors[ROLE_D].view.dtype == DTYPE_U4) {
        tensors[ROLE_A] = tensor_in_bytes(tensors[ROLE_A]);
        tensors[ROLE_D] = tensor_in_bytes(tensors[ROLE_D]);
        step->shape.result = tensors[ROLE_D].view;
    }
    for (enum role role = ROLE_A; role <= ROLE_B; role++)
        if (tensors[role].view.dtype == DTYPE_U4 && tensors[role].source == SOURCE_FILL)
            tensors[role].view.dtype = DTYPE_U8;
}

static bool add_steps(struct job *job, struct node *node)
{
    const struct request *request = node->request;
    struct step *step = &job->task.steps[job->task.step_count++];
    struct tensor *tensors = step->operation.tensors;
    *step = (struct step){.operation = request->operation, .shape = request->shape};
    for (enum role role = 0; role < ROLE_D; role++)
        if (!hold_input(job, node, role, tensors))
            return false;
    for (enum role role = ROLE_D; role < ROLE_COUNT && operation_has(&step->operation, role);
         role++) {
        tensors[role].buffer = hold_output(job, node, role);
        if (!tensors[role].buffer)
            return false;
    }
    node->step = request->op == OP_LAPACK
                     ? lapack_expand(&job->task, job->scratch->allocation->buffer)
                     : step;
    const struct bundle result = request_result(request);
    if (bundle_is_scaled(&result))
        copy_parts(&job->task, &result);
    if (node_copies_within(node)) {
        copy_through(job->scratch->allocation->buffer, step);
        job->task.step_count++;
    }
    /* Half of the rows would be neither the old value nor the new. */
    job->task.steps[job->task.step_count - 1].runs_whole = node_delivers(node, DELIVER_ROWS);
    if (node_extends(node))
        copy_behind(job, node, step);
    return true;
}

static bool borrows(const struct job *job)
{
    return job->request.op == OP_BATCH && job->promised.bytes > 0;
}

static bool hold_slot(struct job *job, struct slot *slot)
{
    if (slot->host)
        slot->resident = resident_share(store_find(&job->tenant->store, slot->host->text));
    else if (slot->base)
        slot->resident = resident_share(slot->base->resident);
    else
        slot->resident = resident_of_bytes(&job->tenant->store, slot->bytes);
    return slot->resident != NULL;
}

static bool hold_all(struct job *job, const struct job_plan *plan)
{
    job->slots = plan->slots;
    for (struct slot *slot = job->slots; slot; slot = slot->next)
        if (!slot->base && !hold_slot(job, slot))
            return false;
    for (struct slot *slot = job->slots; slot; slot = slot->next)
        if (slot->base && !hold_slot(job, slot))
            return false;
    if (plan->scratch_bytes > 0) {
        job->scratch = resident_of_bytes(&job->tenant->store, plan->scratch_bytes);
        if (!job->scratch)
            return false;
    }
    job->task.steps = job->dataflow.steps;
    for (int i = 0; i < job->node_count; i++) {
        struct node *node = &job->dataflow.nodes[i];
        const bool computes = op_has_result(node->request->op) && !node->aliases;
        if (!hold_names(job, node) || (computes && !add_steps(job, node)))
            return false;
        node->steps_end = job->task.step_count;
        request_drop_lists(node->request);
    }
    for (int i = 0; i < job->task.step_count; i++)
        lower_u4(&job->task.steps[i]);
    return true;
}

/* It counts as a change, so that no earlier failure answers it. */
static void ask_for_save(struct job *job)
{
    struct tenant *tenant = job->tenant;
    if (tenant->saved_changes == tenant->store.changes)
        return;
    job->changes = ++tenant->store.changes;
    saver_ask(job->service->saver, tenant);
}

bool job_awaits_save(const struct job *job)
{
    return job->changes > 0 && job->changes > job->tenant->saved_changes &&
           job->changes > job->tenant->failed_changes;
}

void job_start(struct job *job, const struct job_plan *plan)
{
    job->error = plan->error;
    job->halt = plan->halt;
    job->node_count = plan->node_count;
    job->footprint.settled = true;
    if (job->request.op == OP_SAVE && job->error.status == STATUS_OK)
        ask_for_save(job);
    if (job->node_count == 0)
        return;
    job->promised = plan->growth;
    store_promise(&job->tenant->store, job->promised);
    job->tenant->borrowers += borrows(job);
    if (!hold_all(job, plan)) {
        job->task.step_count = 0;
        job_fail_for_memory(job);
    }
}

bool job_awaits_readers(const struct job *job)
{
    const int name_and_own_use = 2;
    for (int i = 0; i < job->dataflow.name_count; i++) {
        const struct name *name = &job->dataflow.names[i];
        if (name->overwrites && name->stored->allocation->refs > name_and_own_use)
            return true;
    }
    return false;
}

void job_release(struct job *job)
{
    for (int i = 0; i < job->dataflow.name_count; i++) {
        const struct name *name = &job->dataflow.names[i];
        if (name->overwrites) {
            name->stored->allocation->overwriting = false;
            job->tenant->store.overwriters--;
        }
        if (name->claim)
            store_unclaim(&job->tenant->store, name->claim);
        resident_unref(name->stored);
        resident_unref(name->shared);
    }
    for (int i = 0; i < job->node_count; i++) {
        for (enum role role = 0; role < ROLE_COUNT; role++)
            buffer_unref(job->dataflow.nodes[i].buffers[role]);
    }
    for (const struct slot *slot = job->slots; slot; slot = slot->next)
        resident_unref(slot->resident);
    resident_unref(job->scratch);
    if (!job->tenant)
        return;
    job->tenant->borrowers -= borrows(job);
    store_promise(&job->tenant->store,
                  (struct growth){-job->promised.bytes, -job->promised.tensors});
}
