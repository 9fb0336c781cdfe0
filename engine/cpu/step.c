#include "engine/cpu/step.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/backend.h"
#include "engine/cpu/copy.h"
#include "engine/cpu/philox.h"
#include "engine/cpu/prepack.h"
#include "engine/cpu/storage.h"

#define RANDOM_GRAIN 16384
#define RANDOM_COST 256 /* generating an element, in multiply-adds */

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

static enum status out_of_memory(enum role role, int64_t bytes, struct error *error)
{
    return error_set(error, STATUS_NO_MEMORY, role_name(role),
                     "out of memory for the %" PRId64 " bytes of %s", bytes, role_name(role));
}

static enum status locate_buffer(const struct tensor *tensor, enum role role, char **address,
                                 struct error *error)
{
    struct buffer *buffer = tensor->buffer;
    char *base = buffer_data(buffer);
    if (!buffer_is_host(buffer))
        base = role == ROLE_D ? storage_obtain(buffer) : storage_find(buffer);
    if (!base && role == ROLE_D)
        return out_of_memory(role, buffer_bytes(buffer), error);
    if (!base)
        return error_set(error, STATUS_INTERNAL, role_name(role), "%s has never been written",
                         role_name(role));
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

static enum status locate(const struct worker *worker, const struct tensor *tensor, enum role role,
                          struct operands *operands, struct error *error)
{
    const struct view *view = &tensor->view;
    if (tensor->source == SOURCE_BUFFER)
        return locate_buffer(tensor, role, &operands->addresses[role], error);
    if (tensor->source == SOURCE_FILL) {
        const uint64_t bits = encode_f64(view->dtype, ROUND_NEAREST, tensor->fill);
        element_write(view->dtype, operands->fills[role], bits);
        operands->addresses[role] = operands->fills[role];
        return STATUS_OK;
    }
    const struct generation generation = {tensor, storage_new(view_span_bytes(view))};
    if (!generation.data)
        return out_of_memory(role, view_span_bytes(view), error);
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

int64_t cpu_step_cost(const struct step *step)
{
    int64_t cost = step->kind == STEP_GEMM ? gemm_flops(&step->shape) / 2 : 0;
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

static void multiply(const struct processor *processor, const struct worker *worker,
                     const struct isa *isa, struct step *step, char *const *addresses)
{
    struct product product;
    struct plan plan;
    product_init(&product, &step->gemm, &step->shape, addresses);
    plan_init(&plan, &product, isa, processor->l2_bytes, team_threads(worker->team));
    const struct tensor *b = &step->gemm.tensors[plan.transposed ? ROLE_A : ROLE_B];
    struct copy *copy = b->source == SOURCE_BUFFER ? prepack_b(worker, &plan, b->buffer) : NULL;
    worker_share(worker, grid_tiles(&plan.grid), plan.grain, plan_compute, &plan);
    copy_unref(copy);
    snprintf(step->kernel, sizeof step->kernel, "%s_%s_%s", isa->name,
             dtype_name(product.accumulator), plan.method->name);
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
            status = locate(worker, &step->gemm.tensors[role], role, &operands, error);
    }
    if (status == STATUS_OK && step->kind == STEP_GEMM) {
        multiply(processor, worker, isa, step, operands.addresses);
    } else if (status == STATUS_OK) {
        cpu_copy(worker, isa, &step->gemm, operands.addresses);
        snprintf(step->kernel, sizeof step->kernel, "%s_copy", isa->name);
    }
    for (enum role role = 0; role < ROLE_COUNT; role++)
        free(operands.generated[role]);
    return status;
}
