#include "engine/cuda/step.h"

#include <stdio.h>

#include "engine/backend.h"
#include "engine/cuda/multiply.h"
#include "engine/cuda/operand.h"

static bool is_on_host(const struct tensor *tensor)
{
    return tensor->source == SOURCE_BUFFER && buffer_is_host(tensor->buffer);
}

static cudaError_t copy_span(struct lane *lane, const struct tensor *tensor, char *device,
                             enum cudaMemcpyKind direction)
{
    /* Memory that could not be pinned is still copied, only more slowly. */
    buffer_await_pin(tensor->buffer);
    char *host = buffer_data(tensor->buffer) + tensor->offset;
    const bool up = direction == cudaMemcpyHostToDevice;
    return cudaMemcpyAsync(up ? device : host, up ? host : device,
                           (size_t)view_span_bytes(&tensor->view), direction, lane->target.stream);
}

static cudaError_t ensure_storage(struct lane *lane, struct buffer *buffer)
{
    if (buffer_storage(buffer))
        return cudaSuccess;
    void *storage = NULL;
    CUDA_TRY(lane_allocate(lane, buffer_bytes(buffer), &storage));
    buffer_set_storage(buffer, storage);
    return cudaSuccess;
}

/* Find or make TENSOR's flat array on the device. It holds TENSOR's elements if FILLED. */
static cudaError_t place(struct lane *lane, const struct tensor *tensor, bool filled,
                         char **address)
{
    if (tensor->source == SOURCE_BUFFER && !is_on_host(tensor)) {
        CUDA_TRY(ensure_storage(lane, tensor->buffer));
        *address = buffer_storage(tensor->buffer) + tensor->offset;
        return cudaSuccess;
    }
    CUDA_TRY(lane_borrow(lane, view_span_bytes(&tensor->view), address));
    if (!filled)
        return cudaSuccess;
    return is_on_host(tensor) ? copy_span(lane, tensor, *address, cudaMemcpyHostToDevice)
                              : launch_generate(tensor, *address, &lane->target);
}

static cudaError_t queue_gemm(struct lane *lane, struct step *step, char *addresses[ROLE_COUNT])
{
    for (enum role role = ROLE_A; role < ROLE_D; role++) {
        if (gemm_needs(&step->gemm, &step->shape, role))
            CUDA_TRY(place(lane, &step->gemm.tensors[role], true, &addresses[role]));
    }
    struct product product;
    product_init(&product, &step->gemm, &step->shape, addresses);
    if (product.k == 0) {
        snprintf(step->kernel, sizeof step->kernel, "epilogue");
        return launch_finish(&product, &(struct matrix){0}, 0, &lane->target);
    }
    const struct plan plan = plan_product(lane->target.device, &product, step->force);
    snprintf(step->kernel, sizeof step->kernel, plan.slices > 1 ? "%s_split%d" : "%s",
             plan.kernel->name, plan.slices);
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
    if (flat && is_on_host(source))
        return copy_span(lane, source, to, cudaMemcpyHostToDevice);
    if (flat && source->source != SOURCE_BUFFER)
        return launch_generate(source, to, &lane->target);

    if (source->source == SOURCE_FILL && source->view.dtype == view->dtype &&
        view_span(view) == view_elements(view)) {
        struct tensor whole = *source;
        whole.view = *view;
        return launch_generate(&whole, to, &lane->target);
    }

    char *from = NULL;
    CUDA_TRY(place(lane, source, true, &from));
    if (flat)
        return cudaMemcpyAsync(to, from, (size_t)view_span_bytes(view), cudaMemcpyDeviceToDevice,
                               lane->target.stream);
    struct transfer transfer;
    transfer.from = matrix_of_view(&source->view, from, transfer.extent);
    transfer.to = matrix_of_view(view, to, transfer.extent);
    return transfer_run(lane, transfer, step->gemm.options.rounding);
}

static cudaError_t queue_with_scratch(struct lane *lane, struct step *step)
{
    const struct tensor *d = &step->gemm.tensors[ROLE_D];
    if (view_elements(&d->view) == 0) {
        snprintf(step->kernel, sizeof step->kernel, "empty");
        return cudaSuccess;
    }
    /* A result on the host comes down as one span, so any gaps in it go up first. */
    const bool has_gaps = view_span(&d->view) != view_elements(&d->view);
    char *addresses[ROLE_COUNT] = {0};
    CUDA_TRY(place(lane, d, has_gaps, &addresses[ROLE_D]));
    CUDA_TRY(step->kind == STEP_GEMM ? queue_gemm(lane, step, addresses)
                                     : queue_copy(lane, step, addresses[ROLE_D]));
    return is_on_host(d) ? copy_span(lane, d, addresses[ROLE_D], cudaMemcpyDeviceToHost)
                         : cudaSuccess;
}

cudaError_t step_queue(struct lane *lane, struct step *step)
{
    const cudaError_t result = queue_with_scratch(lane, step);
    lane_recycle(lane);
    return result;
}
