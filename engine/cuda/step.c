#include "engine/cuda/step.h"

#include <stdio.h>

#include "engine/cuda/estimate.h"
#include "engine/cuda/multiply.h"
#include "engine/cuda/operand.h"
#include "engine/cuda/place.h"

/* Up to this size, kernels write a result to the host sooner than a copy would follow them. */
#define IN_PLACE_RESULT_BYTES (64 << 10)

void step_name_kernel(struct step *step, const struct plan *plan)
{
    snprintf(step->kernel, sizeof step->kernel, plan->slices > 1 ? "%s_split%d" : "%s",
             plan->kernel->name, plan->slices);
}

static cudaError_t queue_gemm(struct lane *lane, struct step *step, char *result)
{
    char *addresses[ROLE_COUNT] = {0};
    addresses[ROLE_D] = result;
    CUDA_TRY(place_inputs(lane, step, addresses));
    struct product product;
    product_init(&product, &step->gemm, &step->shape, addresses);
    if (product.k == 0) {
        snprintf(step->kernel, sizeof step->kernel, "epilogue");
        return launch_finish(&product, &(struct matrix){0}, 0, (struct gate){0}, &lane->target);
    }
    const struct plan plan = plan_product(lane->target.device, &product, step->force);
    step_name_kernel(step, &plan);
    return multiply(lane, product, &plan);
}

/* Whether TO has no gaps and FROM the same offsets, so that one flat array serves both. */
static bool same_flat_array(const struct view *from, const struct view *to)
{
    for (int axis = 0; axis < to->rank; axis++) {
        if (to->shape[axis] > 1 && from->strides[axis] != to->strides[axis])
            return false;
    }
    return from->dtype == to->dtype && view_span(to) == view_elements(to);
}

static cudaError_t queue_copy(struct lane *lane, struct step *step, char *to)
{
    const struct tensor *source = &step->gemm.tensors[ROLE_A];
    const struct view *view = &step->gemm.tensors[ROLE_D].view;
    const bool flat = same_flat_array(&source->view, view);
    snprintf(step->kernel, sizeof step->kernel, "copy");
    if (flat && tensor_is_on_host(source))
        return upload(lane, source, to);
    if (flat && source->source != SOURCE_BUFFER)
        return launch_generate(source, to, &lane->target);

    if (source->source == SOURCE_FILL && source->view.dtype == view->dtype &&
        view_span(view) == view_elements(view)) {
        struct tensor whole = *source;
        whole.view = *view;
        return launch_generate(&whole, to, &lane->target);
    }

    char *from = NULL;
    CUDA_TRY(place_input(lane, source, &from));
    if (flat)
        return cudaMemcpyAsync(to, from, (size_t)view_span_bytes(view), cudaMemcpyDeviceToDevice,
                               lane->target.stream);
    struct transfer transfer;
    transfer.from = matrix_of_view(&source->view, from, transfer.extent);
    transfer.to = matrix_of_view(view, to, transfer.extent);
    return transfer_run(lane, transfer, step->gemm.options.rounding);
}

static cudaError_t queue_at_once(struct lane *lane, struct step *step)
{
    const struct tensor *d = &step->gemm.tensors[ROLE_D];
    if (step->kind == STEP_GEMM && view_span_bytes(&d->view) <= IN_PLACE_RESULT_BYTES &&
        view_is_packed(&d->view, LAYOUT_ROW) && lane_reaches(lane, d))
        return queue_gemm(lane, step, tensor_host_data(d));
    char *result = NULL;
    CUDA_TRY(place_room(lane, d, &result));
    CUDA_TRY(step->kind == STEP_GEMM ? queue_gemm(lane, step, result)
                                     : queue_copy(lane, step, result));
    return tensor_is_on_host(d) ? download(lane, d, result) : cudaSuccess;
}

static cudaError_t start_gemm_flow(struct lane *lane, struct flow *flow, struct step *step)
{
    const struct tensor *tensors = step->gemm.tensors;
    char *addresses[ROLE_COUNT] = {0};
    CUDA_TRY(place_room(lane, &tensors[ROLE_D], &addresses[ROLE_D]));
    for (enum role role = ROLE_A; role < ROLE_D; role++) {
        if (gemm_needs(&step->gemm, &step->shape, role))
            CUDA_TRY(tensor_is_on_host(&tensors[role])
                         ? place_room(lane, &tensors[role], &addresses[role])
                         : place_input(lane, &tensors[role], &addresses[role]));
    }
    struct product product;
    product_init(&product, &step->gemm, &step->shape, addresses);

    char *hosts[ROLE_COUNT] = {0};
    for (enum role role = ROLE_A; role < ROLE_COUNT; role++) {
        if (!addresses[role] || !tensor_is_on_host(&tensors[role]))
            continue;
        if (cut_can_stream(&product, role))
            hosts[role] = tensor_host_data(&tensors[role]);
        else if (role != ROLE_D)
            CUDA_TRY(upload(lane, &tensors[role], addresses[role]));
    }
    /* One plan for all blocks gives the bits of the uncut product. */
    const struct plan plan = plan_product(lane->target.device, &product, step->force);
    step_name_kernel(step, &plan);
    return flow_start(flow, &product, &plan, hosts);
}

static cudaError_t start_copy_flow(struct lane *lane, struct flow *flow, struct step *step)
{
    const struct tensor *from = &step->gemm.tensors[ROLE_A];
    const struct tensor *to = &step->gemm.tensors[ROLE_D];
    const bool up = tensor_is_on_host(from);
    char *device = NULL;
    CUDA_TRY(up ? place_room(lane, to, &device) : place_input(lane, from, &device));
    snprintf(step->kernel, sizeof step->kernel, "copy");
    return flow_start_copy(flow, tensor_host_data(up ? from : to), device,
                           view_span_bytes(&to->view),
                           up ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost);
}

static bool can_flow(const struct step *step)
{
    const struct tensor *a = &step->gemm.tensors[ROLE_A];
    const struct tensor *d = &step->gemm.tensors[ROLE_D];
    if (step->kind == STEP_GEMM)
        return step->shape.k > 0 && gemm_needs(&step->gemm, &step->shape, ROLE_A);
    return tensor_is_on_host(a) != tensor_is_on_host(d) && same_flat_array(&a->view, &d->view);
}

static cudaError_t start(struct lane *lane, struct flow *flow, struct step *step)
{
    if (view_elements(&step->gemm.tensors[ROLE_D].view) == 0) {
        snprintf(step->kernel, sizeof step->kernel, "empty");
        return cudaSuccess;
    }
    packed_begin(&lane->packed, step);
    if (!flow || step_is_short(step) || !can_flow(step))
        return queue_at_once(lane, step);
    return step->kind == STEP_GEMM ? start_gemm_flow(lane, flow, step)
                                   : start_copy_flow(lane, flow, step);
}

static cudaError_t resume(struct lane *lane, struct flow *flow, const struct step *step)
{
    const struct tensor *d = &step->gemm.tensors[ROLE_D];
    CUDA_TRY(flow_advance(flow));
    if (flow->active || !tensor_is_on_host(d) || cut_streams(&flow->cut, ROLE_D))
        return cudaSuccess;
    return download(lane, d, flow->product.matrices[ROLE_D].data);
}

cudaError_t step_queue(struct lane *lane, struct flow *flow, struct step *step)
{
    const cudaError_t result =
        flow && flow->active ? resume(lane, flow, step) : start(lane, flow, step);
    if (!flow || !flow->active)
        lane_recycle(lane);
    return result;
}
