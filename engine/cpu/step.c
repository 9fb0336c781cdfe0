#include "engine/cpu/step.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/cpu/combine.h"
#include "engine/cpu/gemm/prepack.h"
#include "engine/cpu/gemm/storage.h"
#include "engine/cpu/lapack.h"
#include "engine/cpu/philox.h"
#include "engine/model/complex.h"

#define RANDOM_GRAIN 16384

/* In multiply-adds. */
#define RANDOM_COST 256  /* generating an element */
#define COMBINE_COST 256 /* computing a complex one */
#define TAP_COST 128     /* finding a run of a window's channels */
#define SCORE_COST 64    /* writing a score and passing it over */
#define RANK_COST 4096   /* keeping one, and sorting it into its place */
#define SORT_COST 2048   /* sorting a row by its matrix, and finding it again */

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

static void generate(const void *context, struct loop_piece *piece)
{
    const struct cpu_work *work = context;
    const enum role role = work->located - 1;
    const struct tensor *tensor = &work->step->operation.tensors[role];
    philox_fill(&tensor->random, tensor->view.dtype, piece->begin, piece->end,
                work->generated[role]);
    piece->begin = piece->end;
}

static struct cpu_loop locate(struct cpu_work *work, enum role role)
{
    const struct operation *operation = &work->step->operation;
    const struct tensor *tensor = &operation->tensors[role];
    const struct view *view = &tensor->view;
    if (tensor->source == SOURCE_BUFFER) {
        locate_buffer(operation, role, &work->addresses[role], work->error);
    } else if (tensor->source == SOURCE_FILL) {
        element_set(view->dtype, work->fills[role], 0, ROUND_NEAREST, tensor->fill);
        work->addresses[role] = work->fills[role];
    } else if ((work->addresses[role] = work->generated[role] =
                    storage_new(view_span_bytes(view)))) {
        return (struct cpu_loop){generate, work, view_span(view), RANDOM_GRAIN};
    } else {
        out_of_memory(operation_key(operation, role), view_span_bytes(view), work->error);
    }
    return (struct cpu_loop){0};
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
    return saturating_add(gemm_flops(shape) / 2, saturating_mul(shape_rows(shape), per_row));
}

static int64_t top_k_cost(const struct step *step)
{
    const int64_t per_row =
        step->shape.n * SCORE_COST + step->operation.parameters.top_k * RANK_COST;
    return saturating_add(product_cost(step), saturating_mul(shape_rows(&step->shape), per_row));
}

static int64_t grouped_cost(const struct step *step)
{
    const struct shape *shape = &step->shape;
    const int64_t moving = saturating_mul(saturating_add(shape->k, shape->n), ELEMENT_COST);
    return saturating_add(product_cost(step),
                          saturating_mul(shape_rows(shape), saturating_add(moving, SORT_COST)));
}

static int64_t combine_cost(const struct step *step)
{
    return saturating_mul(view_elements(&step->shape.result), COMBINE_COST);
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

static bool flattens_filters(const struct operation *gemm)
{
    return operation_convolves(gemm) && !conv_filters_are_flat(&gemm->tensors[ROLE_B].view);
}

static struct cpu_loop search(struct cpu_work *work)
{
    const struct cpu_loop loop = search_next(&work->search, work->threads);
    work->next = loop.count > 0 ? search : NULL;
    return loop;
}

static struct cpu_loop plan_group(struct cpu_work *work);

static struct cpu_loop multiply(struct cpu_work *work)
{
    work->next = work->grouped.sorted ? plan_group : NULL;
    return plan_loop(&work->plan);
}

static struct cpu_loop publish_b(struct cpu_work *work)
{
    packed_copy_publish(work->packed_b);
    return multiply(work);
}

/* Plan WORK's product, and name its kernel. */
static struct cpu_loop plan_product(struct cpu_work *work)
{
    struct step *step = work->step;
    plan_init(&work->plan, &work->product, work->isa, work->processor->l2_bytes, work->threads);
    snprintf(step->kernel, sizeof step->kernel, "%s_%s_%s", work->isa->name,
             dtype_name(work->product.accumulator),
             work->grouped.sorted ? "grouped" : work->plan.method->name);

    struct cpu_loop filling = {0};
    if (work->product.top_k) {
        search_begin(&work->search, &work->plan, &work->product, step, work->error);
        work->next = search;
        return filling;
    }
    const bool transposed = work->plan.transposed;
    const struct tensor *b = &step->operation.tensors[transposed ? ROLE_A : ROLE_B];
    const bool has_moved = work->flat_filters || (transposed && work->grouped.sorted);
    if (b->source == SOURCE_BUFFER && !has_moved)
        work->packed_b = prepack_b(&work->plan, b->buffer, &filling);
    work->next = filling.count > 0 ? publish_b : multiply;
    return filling;
}

static struct cpu_loop describe_product(struct cpu_work *work)
{
    struct operation gemm = work->step->operation;
    if (work->flat_filters)
        view_pack(&gemm.tensors[ROLE_B].view, LAYOUT_ROW);
    product_init(&work->product, &gemm, &work->step->shape, work->addresses);
    return plan_product(work);
}

static struct cpu_loop plan_group(struct cpu_work *work)
{
    packed_copy_unref(work->packed_b);
    work->packed_b = NULL;
    if (grouped_take(&work->grouped, &work->product))
        return plan_product(work);
    work->next = NULL;
    return grouped_scatter(&work->grouped);
}

static struct cpu_loop begin_grouped(struct cpu_work *work)
{
    product_init(&work->product, &work->step->operation, &work->step->shape, work->addresses);
    work->next = plan_group;
    return grouped_gather(&work->grouped, &work->product, work->isa, work->error);
}

static struct cpu_loop begin_product(struct cpu_work *work)
{
    const struct operation *gemm = &work->step->operation;
    if (!flattens_filters(gemm) || !step_uses(work->step, ROLE_B))
        return describe_product(work);
    struct view flat = gemm->tensors[ROLE_B].view;
    view_pack(&flat, LAYOUT_ROW);
    char *given = work->addresses[ROLE_B];
    work->addresses[ROLE_B] = work->flat_filters = storage_new(view_span_bytes(&flat));
    if (!work->flat_filters) {
        out_of_memory("w", view_span_bytes(&flat), work->error);
        return (struct cpu_loop){0};
    }
    work->next = describe_product;
    return cpu_copy_loop(&work->copy, work->isa, gemm->tensors[ROLE_B].view, given, flat,
                         work->flat_filters, ROUND_NEAREST);
}

static int64_t lapack_cost(const struct step *step)
{
    const int slowness = 64; /* of the reference library's eigenvectors */
    return saturating_mul(gemm_flops(&step->shape), slowness);
}

/* It has no loop: the library keeps this thread until it is done. */
static struct cpu_loop begin_lapack(struct cpu_work *work)
{
    work->next = NULL;
    solver_run(&cpu_lapack, NULL, work->processor->lapack_library, work->step,
               work->addresses[ROLE_D], work->error);
    return (struct cpu_loop){0};
}

static struct cpu_loop begin_copy(struct cpu_work *work)
{
    const struct operation *copy = &work->step->operation;
    snprintf(work->step->kernel, sizeof work->step->kernel, "%s_copy", work->isa->name);
    work->next = NULL;
    if (tensor_is_scaled(&copy->tensors[ROLE_A]))
        return cpu_scaled_copy_loop(&work->copy, work->isa, copy, work->addresses);
    return cpu_copy_loop(&work->copy, work->isa, copy->tensors[ROLE_A].view,
                         work->addresses[ROLE_A], copy->tensors[ROLE_D].view,
                         work->addresses[ROLE_D], copy->parameters.copy_rounding);
}

static struct cpu_loop begin_combine(struct cpu_work *work)
{
    product_init_combining(&work->product, &work->step->operation, work->addresses);
    snprintf(work->step->kernel, sizeof work->step->kernel, "combine");
    work->next = NULL;
    return cpu_combine_loop(&work->product);
}

/* An operation without a row is not supported. */
static const struct {
    int64_t (*cost)(const struct step *step);        /* optional: beyond touching its tensors */
    struct cpu_loop (*begin)(struct cpu_work *work); /* the NEXT once those are located */
} rows[OPERATION_COUNT] = {
    [OPERATION_GEMM] = {product_cost, begin_product},
    [OPERATION_TOP_K] = {top_k_cost, begin_product},
    [OPERATION_GROUPED] = {grouped_cost, begin_grouped},
    [OPERATION_CONV2D] = {product_cost, begin_product},
    [OPERATION_CONV2D_TOP_K] = {top_k_cost, begin_product},
    [OPERATION_LAPACK] = {lapack_cost, begin_lapack},
    [OPERATION_COPY] = {NULL, begin_copy},
    [OPERATION_COMBINE] = {combine_cost, begin_combine},
};

static int64_t working_bytes(const struct engine_info *info, const struct operation *operation,
                             const struct shape *shape)
{
    if (operation->kind == OPERATION_LAPACK)
        return cpu_lapack_bytes(operation);
    if (operation->kind == OPERATION_GROUPED)
        return saturating_add(grouped_bytes(operation, shape),
                              plan_kept_bytes(shape, info->threads));
    const struct view *w = &operation->tensors[ROLE_B].view;
    if (complex_applies(operation))
        return saturating_add(complex_scratch_bytes(operation, shape),
                              2 * plan_kept_bytes(shape, info->threads));
    return (flattens_filters(operation) ? view_elements(w) * dtype_bytes(w->dtype) : 0) +
           cpu_search_bytes(shape_rows(shape), shape->n, operation->parameters.top_k) +
           plan_kept_bytes(shape, info->threads);
}

void cpu_describe_operations(struct engine_info *info)
{
    for (int kind = 0; kind < OPERATION_COUNT; kind++)
        info->supports[kind] = rows[kind].begin != NULL;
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

static struct cpu_loop locate_next(struct cpu_work *work)
{
    const enum role role = work->located++;
    if (work->located == ROLE_COUNT)
        work->next = rows[work->step->operation.kind].begin;
    return step_uses(work->step, role) ? locate(work, role) : (struct cpu_loop){0};
}

void cpu_step_begin(struct cpu_work *work, const struct processor *processor, int threads,
                    struct step *step, struct error *error)
{
    memset(work, 0, offsetof(struct cpu_work, copy));
    work->processor = processor;
    work->threads = threads;
    work->isa = choose_isa(processor, step->force);
    work->step = step;
    work->error = error;
    if (view_elements(&step->operation.tensors[ROLE_D].view) > 0)
        work->next = locate_next;
    else
        snprintf(step->kernel, sizeof step->kernel, "%s_empty", work->isa->name);
}

struct cpu_loop cpu_step_next(struct cpu_work *work)
{
    struct cpu_loop loop = {0};
    while (loop.count == 0 && work->next && work->error->status == STATUS_OK)
        loop = work->next(work);
    return loop;
}

void cpu_step_end(struct cpu_work *work)
{
    for (enum role role = 0; role < ROLE_COUNT; role++)
        free(work->generated[role]);
    free(work->flat_filters);
    free(work->search.best);
    grouped_fini(&work->grouped);
    packed_copy_unref(work->packed_b);
}
