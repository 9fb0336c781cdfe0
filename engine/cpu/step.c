#include "engine/cpu/step.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/cpu/copy.h"
#include "engine/cpu/gemm/prepack.h"
#include "engine/cpu/gemm/storage.h"
#include "engine/cpu/gemm/top_k.h"
#include "engine/cpu/philox.h"

#define RANDOM_GRAIN 16384

/* In multiply-adds. */
#define RANDOM_COST 256 /* generating an element */
#define TAP_COST 128    /* finding a run of a window's channels */
#define SCORE_COST 64   /* writing a score and passing it over */
#define RANK_COST 4096  /* keeping one, and sorting it into its place */

/* Where a step's tensors are in memory. */
struct operands {
    char *addresses[ROLE_COUNT];
    char *generated[ROLE_COUNT]; /* owned */
    char fills[ROLE_COUNT][sizeof(struct scalar)];
};

struct generation {
    const struct tensor *tensor;
    char *data;
};

static enum status out_of_memory(const char *name, int64_t bytes, struct error *error)
{
    return error_set(error, STATUS_NO_MEMORY, name, "out of memory for the %" PRId64 " bytes of %s",
                     bytes, name);
}

static enum status locate_buffer(const struct operation *gemm, enum role role, char **address,
                                 struct error *error)
{
    const struct tensor *tensor = &gemm->tensors[role];
    const char *name = operation_key(gemm, role);
    struct buffer *buffer = tensor->buffer;
    char *base = buffer_data(buffer);
    if (!buffer_is_host(buffer))
        base = role == ROLE_D ? storage_obtain(buffer) : storage_find(buffer);
    if (!base && role == ROLE_D)
        return out_of_memory(name, buffer_bytes(buffer), error);
    if (!base)
        return error_set(error, STATUS_INTERNAL, name, "%s has never been written", name);
    *address = base + tensor->offset;
    return STATUS_OK;
}

static void generate(const void *context, int64_t begin, int64_t end, char *workspace)
{
    (void)workspace;
    const struct generation *generation = context;
    const struct tensor *tensor = generation->tensor;
    philox_fill(&tensor->random, tensor->view.dtype, begin, end, generation->data);
}

static enum status locate(const struct worker *worker, const struct operation *gemm, enum role role,
                          struct operands *operands, struct error *error)
{
    const struct tensor *tensor = &gemm->tensors[role];
    const struct view *view = &tensor->view;
    if (tensor->source == SOURCE_BUFFER)
        return locate_buffer(gemm, role, &operands->addresses[role], error);
    if (tensor->source == SOURCE_FILL) {
        element_set(view->dtype, operands->fills[role], 0, ROUND_NEAREST, tensor->fill);
        operands->addresses[role] = operands->fills[role];
        return STATUS_OK;
    }
    const struct generation generation = {tensor, storage_new(view_span_bytes(view))};
    if (!generation.data)
        return out_of_memory(operation_key(gemm, role), view_span_bytes(view), error);
    worker_share(worker, view_span(view), RANDOM_GRAIN, generate, &generation);
    operands->addresses[role] = operands->generated[role] = generation.data;
    return STATUS_OK;
}

static int64_t row_count(const struct shape *shape)
{
    return saturating_mul(saturating_mul(shape->batch[0], shape->batch[1]), shape->m);
}

/* The multiply-adds, and the work on a convolution's A, which no tensor holds. */
static int64_t product_cost(const struct step *step)
{
    const struct shape *shape = &step->shape;
    int64_t per_row = 0;
    if (operation_convolves(&step->operation) && step_uses(step, ROLE_A)) {
        const int64_t taps = shape->k / step->operation.tensors[ROLE_B].view.shape[3];
        per_row =
            saturating_add(saturating_mul(shape->k, ELEMENT_COST), saturating_mul(taps, TAP_COST));
    }
    return saturating_add(gemm_flops(shape) / 2, saturating_mul(row_count(shape), per_row));
}

static int64_t top_k_cost(const struct step *step)
{
    const int64_t per_row =
        step->shape.n * SCORE_COST + step->operation.parameters.top_k * RANK_COST;
    return saturating_add(product_cost(step), saturating_mul(row_count(&step->shape), per_row));
}

static const struct isa *choose_isa(const struct processor *processor, const char *force)
{
    const struct isa *chosen = processor->isas[0];
    for (int i = 1; force && processor->isas[i]; i++) {
        if (strcmp(processor->isas[i]->name, force) == 0)
            chosen = processor->isas[i];
    }
    return chosen;
}

/* A step whose tensors have been located. */
struct cpu_work {
    const struct processor *processor;
    const struct worker *worker;
    const struct isa *isa;
    struct step *step;
    struct operands operands;
};

static bool flattens_filters(const struct operation *gemm)
{
    return operation_convolves(gemm) && !conv_filters_are_flat(&gemm->tensors[ROLE_B].view);
}

/* Make W a packed copy that WORK owns. */
static enum status flatten_filters(struct cpu_work *work, struct view *w, struct error *error)
{
    struct operands *operands = &work->operands;
    const struct view given = *w;
    view_pack(w, LAYOUT_ROW);
    char *flat = storage_new(view_span_bytes(w));
    if (!flat)
        return out_of_memory("w", view_span_bytes(w), error);
    cpu_copy(work->worker, work->isa, given, operands->addresses[ROLE_B], *w, flat, ROUND_NEAREST);
    free(operands->generated[ROLE_B]);
    operands->addresses[ROLE_B] = operands->generated[ROLE_B] = flat;
    return STATUS_OK;
}

/* Describe and plan WORK's product, and name its kernel. */
static bool plan_work(struct cpu_work *work, struct product *product, struct cpu_plan *plan,
                      struct error *error)
{
    struct step *step = work->step;
    struct operation gemm = step->operation;
    if (flattens_filters(&gemm) && step_uses(step, ROLE_B) &&
        flatten_filters(work, &gemm.tensors[ROLE_B].view, error))
        return false;
    product_init(product, &gemm, &step->shape, work->operands.addresses);
    plan_init(plan, product, work->isa, work->processor->l2_bytes,
              thread_pool_threads(work->worker->thread_pool));
    snprintf(step->kernel, sizeof step->kernel, "%s_%s_%s", work->isa->name,
             dtype_name(product->accumulator), plan->method->name);
    return true;
}

static enum status run_product(struct cpu_work *work, struct error *error)
{
    struct product product;
    struct cpu_plan plan;
    if (!plan_work(work, &product, &plan, error))
        return error->status;
    const enum role role = plan.transposed ? ROLE_A : ROLE_B;
    const struct tensor *b = &work->step->operation.tensors[role];
    const bool in_buffer = b->source == SOURCE_BUFFER && !work->operands.generated[role];
    struct packed_copy *copy = in_buffer ? prepack_b(work->worker, &plan, b->buffer) : NULL;
    worker_share(work->worker, grid_tiles(&plan.grid), plan.grain, plan_compute, &plan);
    packed_copy_unref(copy);
    return STATUS_OK;
}

static enum status run_top_k(struct cpu_work *work, struct error *error)
{
    struct product product;
    struct cpu_plan plan;
    if (!plan_work(work, &product, &plan, error))
        return error->status;
    return cpu_search(work->worker, &plan, &product, work->step, error);
}

static enum status run_copy(struct cpu_work *work, struct error *error)
{
    (void)error;
    const struct operation *copy = &work->step->operation;
    char *const *addresses = work->operands.addresses;
    cpu_copy(work->worker, work->isa, copy->tensors[ROLE_A].view, addresses[ROLE_A],
             copy->tensors[ROLE_D].view, addresses[ROLE_D], copy->parameters.copy_rounding);
    snprintf(work->step->kernel, sizeof work->step->kernel, "%s_copy", work->isa->name);
    return STATUS_OK;
}

/* An operation without a row is not supported. */
static const struct {
    int64_t (*cost)(const struct step *step); /* optional: beyond touching its tensors */
    enum status (*run)(struct cpu_work *work, struct error *error);
} rows[OPERATION_COUNT] = {
    [OPERATION_GEMM] = {product_cost, run_product},
    [OPERATION_TOP_K] = {top_k_cost, run_top_k},
    [OPERATION_CONV2D] = {product_cost, run_product},
    [OPERATION_CONV2D_TOP_K] = {top_k_cost, run_top_k},
    [OPERATION_COPY] = {NULL, run_copy},
};

static int64_t working_bytes(const struct operation *operation, const struct shape *shape)
{
    const struct view *w = &operation->tensors[ROLE_B].view;
    return (flattens_filters(operation) ? view_elements(w) * dtype_bytes(w->dtype) : 0) +
           cpu_search_bytes(row_count(shape), shape->n, operation->parameters.top_k);
}

void cpu_describe_operations(struct engine_info *info)
{
    for (int kind = 0; kind < OPERATION_COUNT; kind++)
        info->supports[kind] = rows[kind].run != NULL;
    info->working_bytes = working_bytes;
}

int64_t cpu_step_cost(const struct step *step)
{
    const enum operation_kind kind = step->operation.kind;
    int64_t cost = rows[kind].cost ? rows[kind].cost(step) : 0;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const struct tensor *tensor = &step->operation.tensors[role];
        const int64_t each = tensor->source == SOURCE_RANDOM ? RANDOM_COST : ELEMENT_COST;
        if (tensor->source != SOURCE_NONE)
            cost = saturating_add(cost, saturating_mul(view_elements(&tensor->view), each));
    }
    return cost;
}

enum status cpu_run_step(const struct processor *processor, const struct worker *worker,
                         struct step *step, struct error *error)
{
    struct cpu_work work = {processor, worker, choose_isa(processor, step->force), .step = step};
    if (view_elements(&step->operation.tensors[ROLE_D].view) == 0) {
        snprintf(step->kernel, sizeof step->kernel, "%s_empty", work.isa->name);
        return STATUS_OK;
    }
    enum status status = STATUS_OK;
    for (enum role role = 0; role < ROLE_COUNT && status == STATUS_OK; role++) {
        if (step_uses(step, role))
            status = locate(worker, &step->operation, role, &work.operands, error);
    }
    if (status == STATUS_OK)
        status = rows[step->operation.kind].run(&work, error);
    for (enum role role = 0; role < ROLE_COUNT; role++)
        free(work.operands.generated[role]);
    return status;
}
