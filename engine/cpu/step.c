#include "engine/cpu/step.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/cpu/copy.h"
#include "engine/cpu/gemm/prepack.h"
#include "engine/cpu/gemm/top_k.h"
#include "engine/cpu/philox.h"
#include "engine/cpu/storage.h"
#include "engine/runtime/backend.h"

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
    char fills[ROLE_COUNT][sizeof(double)];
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

static enum status locate_buffer(const struct gemm *gemm, enum role role, char **address,
                                 struct error *error)
{
    const struct tensor *tensor = &gemm->tensors[role];
    const char *name = gemm_role_name(gemm, role);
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

static enum status locate(const struct worker *worker, const struct gemm *gemm, enum role role,
                          struct operands *operands, struct error *error)
{
    const struct tensor *tensor = &gemm->tensors[role];
    const struct view *view = &tensor->view;
    if (tensor->source == SOURCE_BUFFER)
        return locate_buffer(gemm, role, &operands->addresses[role], error);
    if (tensor->source == SOURCE_FILL) {
        const uint64_t bits = encode_f64(view->dtype, ROUND_NEAREST, tensor->fill);
        element_write(view->dtype, operands->fills[role], bits);
        operands->addresses[role] = operands->fills[role];
        return STATUS_OK;
    }
    const struct generation generation = {tensor, storage_new(view_span_bytes(view))};
    if (!generation.data)
        return out_of_memory(gemm_role_name(gemm, role), view_span_bytes(view), error);
    worker_share(worker, view_span(view), RANDOM_GRAIN, generate, &generation);
    operands->addresses[role] = operands->generated[role] = generation.data;
    return STATUS_OK;
}

static bool uses(const struct step *step, enum role role)
{
    if (role == ROLE_D)
        return true;
    return step->kind == STEP_COPY ? role == ROLE_A : gemm_needs(&step->gemm, &step->shape, role);
}

/* The multiply-adds, and the work on what no tensor holds: a convolution's A, and top_k's scores.
 */
static int64_t product_cost(const struct gemm *gemm, const struct gemm_shape *shape)
{
    int64_t per_row = 0;
    if (gemm->convolves && gemm_needs(gemm, shape, ROLE_A)) {
        const int64_t taps = shape->k / gemm->tensors[ROLE_B].view.shape[3];
        per_row =
            saturating_add(saturating_mul(shape->k, ELEMENT_COST), saturating_mul(taps, TAP_COST));
    }
    if (gemm->options.top_k)
        per_row = saturating_add(per_row, shape->n * SCORE_COST + gemm->options.top_k * RANK_COST);
    const int64_t rows = saturating_mul(saturating_mul(shape->batch[0], shape->batch[1]), shape->m);
    return saturating_add(gemm_flops(shape) / 2, saturating_mul(rows, per_row));
}

int64_t cpu_step_cost(const struct step *step)
{
    int64_t cost = step->kind == STEP_GEMM ? product_cost(&step->gemm, &step->shape) : 0;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const struct tensor *tensor = &step->gemm.tensors[role];
        const int64_t each = tensor->source == SOURCE_RANDOM ? RANDOM_COST : ELEMENT_COST;
        if (tensor->source != SOURCE_NONE)
            cost = saturating_add(cost, saturating_mul(view_elements(&tensor->view), each));
    }
    return cost;
}

static const struct isa *choose_isa(const struct processor *processor, const char *force)
{
    for (const struct isa *const *isa = processor->isas; force && *isa; isa++) {
        if (strcmp((*isa)->name, force) == 0)
            return *isa;
    }
    return processor->isas[0];
}

/* Make GEMM's W, whose filters are not flat, a packed copy that OPERANDS own. */
static enum status flatten_filters(const struct worker *worker, const struct isa *isa,
                                   struct gemm *gemm, struct operands *operands,
                                   struct error *error)
{
    struct view *w = &gemm->tensors[ROLE_B].view;
    struct gemm copy = {.tensors[ROLE_A].view = *w};
    view_pack(w, LAYOUT_ROW);
    copy.tensors[ROLE_D].view = *w;
    char *flat = storage_new(view_span_bytes(w));
    if (!flat)
        return out_of_memory("w", view_span_bytes(w), error);
    char *const addresses[ROLE_COUNT] = {[ROLE_A] = operands->addresses[ROLE_B], [ROLE_D] = flat};
    cpu_copy(worker, isa, &copy, addresses);
    free(operands->generated[ROLE_B]);
    operands->addresses[ROLE_B] = operands->generated[ROLE_B] = flat;
    return STATUS_OK;
}

static enum status multiply(const struct processor *processor, const struct worker *worker,
                            const struct isa *isa, struct step *step, struct operands *operands,
                            struct error *error)
{
    struct gemm gemm = step->gemm;
    if (gemm.convolves && uses(step, ROLE_B) &&
        !conv_filters_are_flat(&gemm.tensors[ROLE_B].view) &&
        flatten_filters(worker, isa, &gemm, operands, error))
        return error->status;

    struct product product;
    struct cpu_plan plan;
    product_init(&product, &gemm, &step->shape, operands->addresses);
    plan_init(&plan, &product, isa, processor->l2_bytes, thread_pool_threads(worker->thread_pool));
    snprintf(step->kernel, sizeof step->kernel, "%s_%s_%s", isa->name,
             dtype_name(product.accumulator), plan.method->name);
    if (gemm.options.top_k)
        return cpu_search(worker, &plan, &product, step, error);

    const enum role b = plan.transposed ? ROLE_A : ROLE_B;
    const bool in_buffer = gemm.tensors[b].source == SOURCE_BUFFER && !operands->generated[b];
    struct packed_copy *copy = in_buffer ? prepack_b(worker, &plan, gemm.tensors[b].buffer) : NULL;
    worker_share(worker, grid_tiles(&plan.grid), plan.grain, plan_compute, &plan);
    packed_copy_unref(copy);
    return STATUS_OK;
}

enum status cpu_run_step(const struct processor *processor, const struct worker *worker,
                         struct step *step, struct error *error)
{
    const struct isa *isa = choose_isa(processor, step->force);
    if (view_elements(&step->gemm.tensors[ROLE_D].view) == 0) {
        snprintf(step->kernel, sizeof step->kernel, "%s_empty", isa->name);
        return STATUS_OK;
    }

    struct operands operands = {0};
    enum status status = STATUS_OK;
    for (enum role role = 0; role < ROLE_COUNT && status == STATUS_OK; role++) {
        if (uses(step, role))
            status = locate(worker, &step->gemm, role, &operands, error);
    }
    if (status == STATUS_OK && step->kind == STEP_GEMM) {
        status = multiply(processor, worker, isa, step, &operands, error);
    } else if (status == STATUS_OK) {
        cpu_copy(worker, isa, &step->gemm, operands.addresses);
        snprintf(step->kernel, sizeof step->kernel, "%s_copy", isa->name);
    }
    for (enum role role = 0; role < ROLE_COUNT; role++)
        free(operands.generated[role]);
    return status;
}
