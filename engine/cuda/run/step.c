#include "engine/cuda/run/step.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/cuda/memory/operand.h"
#include "engine/cuda/memory/packed.h"
#include "engine/cuda/memory/place.h"
#include "engine/cuda/plan/estimate.h"

/* Up to this size, kernels write a result to the host sooner than a copy would follow them. */
#define IN_PLACE_RESULT_BYTES (64 << 10)

void step_name_kernel(struct step *step, const struct plan *plan)
{
    if (!plan->kernel || plan->by_residues) {
        snprintf(step->kernel, sizeof step->kernel, plan->kernel ? RESIDUES_KERNEL : "epilogue");
        return;
    }
    const struct schedule *schedule = &plan->schedule;
    char width[16] = "";
    char slices[24] = "";
    if (schedule->width != plan->kernel->n)
        snprintf(width, sizeof width, "_n%d", schedule->width);
    if (schedule->slices > 1)
        snprintf(slices, sizeof slices, schedule->whole_tiles ? "_tail%d" : "_split%d",
                 schedule->slices);
    snprintf(step->kernel, sizeof step->kernel, "%.26s%.5s%s%s%.12s", plan->kernel->name, width,
             plan->transposed ? "_swapped" : "", plan->implicit ? "_im2col" : "", slices);
}

/* Of the elements of one view on the device to another. */
static struct transfer transfer_of(const struct view *from, char *from_data, const struct view *to,
                                   char *to_data)
{
    struct transfer transfer;
    transfer.from = matrix_of_view(from, from_data, transfer.extent);
    transfer.to = matrix_of_view(to, to_data, transfer.extent);
    return transfer;
}

static struct view row_major(struct view view)
{
    view_pack(&view, LAYOUT_ROW);
    return view;
}

/* Whether top_k's values, which are made in row-major order, need another place than D's. */
static bool ranks_aside(const struct step *step)
{
    return step->operation.parameters.top_k &&
           !view_is_packed(&step->operation.tensors[ROLE_D].view, LAYOUT_ROW);
}

/* Describe and plan STEP, whose tensors are at ADDRESSES. */
static cudaError_t plan_step(struct lane *lane, struct step *step, char *addresses[ROLE_COUNT],
                             struct product *product, struct plan *plan)
{
    struct operation gemm = step->operation;
    struct view *w = &gemm.tensors[ROLE_B].view;
    if (operation_convolves(&gemm) && addresses[ROLE_B] && !conv_filters_are_flat(w)) {
        char *given = addresses[ROLE_B];
        *w = row_major(*w);
        CUDA_TRY(lane_borrow(lane, view_span_bytes(w), &addresses[ROLE_B]));
        CUDA_TRY(transfer_run(
            lane, transfer_of(&step->operation.tensors[ROLE_B].view, given, w, addresses[ROLE_B]),
            ROUND_NEAREST));
    }
    product_init(product, &gemm, &step->shape, addresses);
    *plan = product->k ? plan_product(lane->target.device, product, step->force) : (struct plan){0};
    return cudaSuccess;
}

/* Find room for what the blocks write as D. */
static cudaError_t place_result(struct lane *lane, const struct step *step, char **address)
{
    const struct tensor *d = &step->operation.tensors[ROLE_D];
    if (ranks_aside(step))
        return lane_borrow(lane, view_elements(&d->view) * dtype_bytes(d->view.dtype), address);
    return place_room(lane, d, address);
}

static bool takes_slices(const struct step_work *work, const struct tensor *tensor)
{
    return work->pipeline && view_span_bytes(&tensor->view) > PIECE_BYTES;
}

/* Put TENSOR's flat array at ADDRESS, unless it is resident. */
static cudaError_t fill(struct step_work *work, const struct tensor *tensor, char *address)
{
    const bool slices = takes_slices(work, tensor);
    if (tensor->source != SOURCE_BUFFER)
        return slices ? pipeline_start_generating(work->pipeline, tensor, address)
                      : launch_generate(tensor, address, &work->lane->target);
    if (!tensor_is_on_host(tensor))
        return cudaSuccess;
    const struct copy2d span = {.width = view_span_bytes(&tensor->view), .height = 1};
    return slices ? pipeline_start_copy(work->pipeline, span, tensor_host_data(tensor), address,
                                        cudaMemcpyHostToDevice)
                  : upload(work->lane, tensor, address);
}

/* The last stage: bring D from its address, unless that is its place. */
static cudaError_t fetch_result(struct step_work *work)
{
    const struct tensor *d = &work->step->operation.tensors[ROLE_D];
    char *result = work->addresses[ROLE_D];
    work->next = NULL;
    if (!tensor_is_on_host(d) || result == tensor_host_data(d) || work->hosts[ROLE_D])
        return cudaSuccess;
    struct copy2d copy;
    return takes_slices(work, d) && view_is_one_copy(&d->view, &copy)
               ? pipeline_start_copy(work->pipeline, copy, tensor_host_data(d), result,
                                     cudaMemcpyDeviceToHost)
               : download(work->lane, d, result);
}

/* After the last of BLOCKS: bring what they did not to its place. */
static cudaError_t deliver(struct step_work *work, const struct blocks *blocks)
{
    struct lane *lane = work->lane;
    const struct step *step = work->step;
    const struct tensor *d = &step->operation.tensors[ROLE_D];
    CUDA_TRY(blocks_end(lane, blocks));
    if (step->operation.parameters.top_k)
        CUDA_TRY(download(lane, &step->operation.tensors[ROLE_INDICES], blocks->ranking.indices));
    if (ranks_aside(step)) {
        const struct view ranked = row_major(d->view);
        CUDA_TRY(place_room(lane, d, &work->addresses[ROLE_D]));
        CUDA_TRY(transfer_run(
            lane,
            transfer_of(&ranked, blocks->ranking.values.data, &d->view, work->addresses[ROLE_D]),
            ROUND_NEAREST));
    }
    return fetch_result(work);
}

static cudaError_t queue_product(struct step_work *work)
{
    struct lane *lane = work->lane;
    struct step *step = work->step;
    const struct tensor *d = &step->operation.tensors[ROLE_D];
    if (view_span_bytes(&d->view) <= IN_PLACE_RESULT_BYTES &&
        view_is_packed(&d->view, LAYOUT_ROW) && lane_can_use_in_place(lane, d))
        work->addresses[ROLE_D] = tensor_host_data(d);
    else
        CUDA_TRY(place_result(lane, step, &work->addresses[ROLE_D]));
    CUDA_TRY(place_inputs(lane, step, work->addresses));

    struct blocks blocks;
    CUDA_TRY(plan_step(lane, step, work->addresses, &blocks.product, &blocks.plan));
    CUDA_TRY(blocks_queue_all(lane, &blocks));
    step_name_kernel(step, &blocks.plan);
    return deliver(work, &blocks);
}

/* The stages of a long product, from the last to the first. */

static cudaError_t end_product(struct step_work *work)
{
    return deliver(work, &work->pipeline->blocks);
}

static cudaError_t start_blocks(struct step_work *work)
{
    work->next = end_product;
    CUDA_TRY(pipeline_start(work->pipeline, &work->product, &work->plan, work->hosts));
    step_name_kernel(work->step, &work->pipeline->blocks.plan);
    work->has_written = true;
    return cudaSuccess;
}

/* Whether ROLE might cross the bus block by block. */
static bool may_stream(const struct step *step, enum role role)
{
    return step_uses(step, role) && tensor_is_on_host(&step->operation.tensors[role]) &&
           !(operation_convolves(&step->operation) && role == ROLE_B);
}

static cudaError_t stream_next(struct step_work *work)
{
    const enum role role = work->placed++;
    const struct tensor *tensor = &work->step->operation.tensors[role];
    if (role == ROLE_D)
        work->next = start_blocks;
    if (!may_stream(work->step, role))
        return cudaSuccess;
    if (work->product.k > 0 && partition_can_stream(&work->product, role))
        work->hosts[role] = tensor_host_data(tensor);
    else if (role != ROLE_D)
        return fill(work, tensor, work->addresses[role]);
    return cudaSuccess;
}

/* One plan serves all blocks. */
static cudaError_t fill_next(struct step_work *work)
{
    const enum role role = work->placed++;
    if (role == ROLE_D) {
        work->placed = ROLE_A;
        work->next = stream_next;
        return plan_step(work->lane, work->step, work->addresses, &work->product, &work->plan);
    }
    return step_uses(work->step, role) && !may_stream(work->step, role)
               ? fill(work, &work->step->operation.tensors[role], work->addresses[role])
               : cudaSuccess;
}

static cudaError_t begin_product(struct step_work *work)
{
    if (!work->pipeline)
        return queue_product(work);
    work->next = fill_next;
    for (enum role role = ROLE_A; role < ROLE_D; role++) {
        if (step_uses(work->step, role))
            CUDA_TRY(place_room(work->lane, &work->step->operation.tensors[role],
                                &work->addresses[role]));
    }
    return place_result(work->lane, work->step, &work->addresses[ROLE_D]);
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

/* Of what COPY rearranges: block-scaled values are written out first. */
static struct view source_view(const struct operation *copy)
{
    struct view view = copy->tensors[ROLE_A].view;
    if (!tensor_is_scaled(&copy->tensors[ROLE_A]))
        return view;
    view.dtype = DTYPE_F32;
    return row_major(view);
}

static cudaError_t rearrange(struct step_work *work)
{
    const struct operation *copy = &work->step->operation;
    const struct tensor *d = &copy->tensors[ROLE_D];
    struct view from = source_view(copy), to = d->view;
    if (same_flat_array(&from, &to))
        from = to = (struct view){to.dtype, 1, {view_elements(&to)}, {1}};
    const struct transfer transfer =
        transfer_of(&from, work->addresses[ROLE_A], &to, work->addresses[ROLE_D]);
    work->next = fetch_result;
    return takes_slices(work, d)
               ? pipeline_start_transfer(work->pipeline, &transfer, copy->parameters.copy_rounding)
               : transfer_run(work->lane, transfer, copy->parameters.copy_rounding);
}

/* Bring the next input to the device, or else find room for D and go on to THEN. */
static cudaError_t place_next(struct step_work *work, cudaError_t (*then)(struct step_work *work))
{
    const enum role role = work->placed++;
    const struct tensor *tensor = &work->step->operation.tensors[role];
    if (!step_uses(work->step, role))
        return cudaSuccess;
    CUDA_TRY(place_room(work->lane, tensor, &work->addresses[role]));
    return role < ROLE_D ? fill(work, tensor, work->addresses[role]) : then(work);
}

static cudaError_t dequantize(struct step_work *work)
{
    const struct operation *copy = &work->step->operation;
    const struct view values = source_view(copy);
    int64_t extent[MAX_RANK];
    const struct scaled_matrix from = scaled_of_copy(copy, work->addresses, extent);
    CUDA_TRY(lane_borrow(work->lane, view_span_bytes(&values), &work->addresses[ROLE_A]));
    const struct matrix to = matrix_of_view(&values, work->addresses[ROLE_A], extent);
    work->next = rearrange;
    return launch_dequantize(&from, &to, extent, &work->lane->target);
}

static cudaError_t begin_copy(struct step_work *work)
{
    struct tensor source = work->step->operation.tensors[ROLE_A];
    const struct tensor *d = &work->step->operation.tensors[ROLE_D];
    snprintf(work->step->kernel, sizeof work->step->kernel, "copy");
    if (tensor_is_scaled(&source))
        return place_next(work, dequantize);
    if (source.source == SOURCE_FILL && source.view.dtype == d->view.dtype &&
        view_span(&d->view) == view_elements(&d->view))
        source.view = d->view;
    /* One array on the device serves as both, unless each has its own storage. */
    const bool is_stored = tensor_is_resident(&source);
    const bool shares =
        same_flat_array(&source.view, &d->view) && (!is_stored || tensor_is_on_host(d));
    CUDA_TRY(place_room(work->lane, shares && is_stored ? &source : d, &work->addresses[ROLE_D]));
    if (!shares)
        CUDA_TRY(place_room(work->lane, &source, &work->addresses[ROLE_A]));
    work->next = shares ? fetch_result : rearrange;
    return fill(work, &source, work->addresses[shares ? ROLE_D : ROLE_A]);
}

static cudaError_t combine(struct step_work *work)
{
    const struct tensor *d = &work->step->operation.tensors[ROLE_D];
    snprintf(work->step->kernel, sizeof work->step->kernel, "combine");
    product_init_combining(&work->product, &work->step->operation, work->addresses);
    work->next = fetch_result;
    return takes_slices(work, d) ? pipeline_start_combining(work->pipeline, &work->product)
                                 : launch_combine(&work->product, &work->lane->target);
}

static cudaError_t begin_combine(struct step_work *work)
{
    return place_next(work, combine);
}

/* The stages of a grouped product, from the last to the first. */

static cudaError_t multiply_groups(struct step_work *work)
{
    struct lane *lane = work->lane;
    if (!grouped_next(lane, work->grouped, &work->product, &work->plan)) {
        work->next = fetch_result;
        return grouped_end(lane, work->grouped);
    }
    step_name_kernel(work->step, &work->plan);
    if (work->pipeline)
        return pipeline_start(work->pipeline, &work->product, &work->plan, work->hosts);
    struct blocks blocks = {.product = work->product, .plan = work->plan};
    return blocks_queue_all(lane, &blocks);
}

static cudaError_t sort_rows(struct step_work *work)
{
    work->next = multiply_groups;
    return grouped_begin(work->lane, work->grouped, work->step, work->addresses, work->error);
}

static cudaError_t fetch_select(struct step_work *work)
{
    const struct tensor *select = &work->step->operation.tensors[ROLE_SELECT];
    const int64_t bytes = work->step->awaits_select ? view_span_bytes(&select->view) : 0;
    struct grouped *grouped = work->grouped = calloc(1, sizeof *grouped + (size_t)bytes);
    if (!grouped)
        return cudaErrorMemoryAllocation;
    char *device = work->addresses[ROLE_SELECT];
    work->next = sort_rows;
    work->addresses[ROLE_SELECT] = grouped->fetched;
    if (bytes > 0)
        return pipeline_start_copy(work->pipeline, (struct copy2d){.width = bytes, .height = 1},
                                   grouped->fetched, device, cudaMemcpyDeviceToHost);
    work->addresses[ROLE_SELECT] = tensor_host_data(select);
    return cudaSuccess;
}

static cudaError_t begin_grouped(struct step_work *work)
{
    if (work->lane->is_capturing)
        return cudaErrorStreamCaptureUnsupported; /* the launches depend on the indices */
    work->placed += work->placed == ROLE_SELECT && !work->step->awaits_select;
    return place_next(work, fetch_select);
}

/* Long, if it needs a runner that can wait for its indices. */
static double estimate_grouped(const struct device *device, const struct step *step)
{
    return estimate_product(device, step) + grouped_overhead_ns(device, step) +
           (step->awaits_select ? SHORT_NS : 0);
}

/* Long, so that it comes to a runner that can wait for cusolver.h. */
static double estimate_lapack(const struct device *device, const struct step *step)
{
    (void)device;
    (void)step;
    return 2 * SHORT_NS;
}

/* An operation without a row is not supported. */
static const struct {
    double (*estimate)(const struct device *device, const struct step *step);
    cudaError_t (*begin)(struct step_work *work);
} rows[OPERATION_COUNT] = {
    [OPERATION_GEMM] = {estimate_product, begin_product},
    [OPERATION_TOP_K] = {estimate_top_k, begin_product},
    [OPERATION_GROUPED] = {estimate_grouped, begin_grouped},
    [OPERATION_CONV2D] = {estimate_product, begin_product},
    [OPERATION_CONV2D_TOP_K] = {estimate_top_k, begin_product},
    [OPERATION_LAPACK] = {estimate_lapack, NULL},
    [OPERATION_COPY] = {estimate_copy, begin_copy},
    [OPERATION_COMBINE] = {estimate_copy, begin_combine},
};

bool cuda_supports(enum operation_kind kind)
{
    return rows[kind].begin != NULL;
}

double step_estimate_ns(const struct device *device, const struct step *step)
{
    return rows[step->operation.kind].estimate(device, step);
}

/* An earlier step may write a region, even through another that maps the same memory. */
static void mark_awaited_selects(struct task *task)
{
    bool regions_change = false;
    for (struct step *step = task->steps; step < task->steps + task->step_count; step++) {
        const struct tensor *tensors = step->operation.tensors, *select = &tensors[ROLE_SELECT];
        step->awaits_select =
            select->source != SOURCE_NONE &&
            (!tensor_is_on_host(select) || (regions_change && tensor_is_in_region(select)));
        regions_change |= tensor_is_in_region(&tensors[ROLE_D]);
    }
}

void cuda_size_task(struct task *task, const void *device)
{
    mark_awaited_selects(task);
    double ns = 0;
    for (int i = 0; i < task->step_count && ns <= SHORT_NS; i++)
        ns += step_estimate_ns(device, &task->steps[i]);
    task->is_short = ns <= SHORT_NS;
    task->estimate_ns = (int64_t)fmin(ns, SHORT_NS);
}

bool task_is_ready(const struct task *task)
{
    for (int i = 0; i < task->step_count; i++) {
        for (int role = 0; role < ROLE_COUNT; role++) {
            const struct tensor *tensor = &task->steps[i].operation.tensors[role];
            if (tensor_is_on_host(tensor) && !buffer_is_pin_settled(tensor->buffer))
                return false;
        }
    }
    return true;
}

static void prepare(struct step_work *work, struct lane *lane, struct pipeline *pipeline,
                    struct step *step, struct error *error)
{
    memset(work, 0, offsetof(struct step_work, product));
    work->lane = lane;
    work->pipeline = pipeline;
    work->step = step;
    work->error = error;
    packed_begin(&lane->packed, step);
    if (view_elements(&step->operation.tensors[ROLE_D].view) > 0)
        work->next = rows[step->operation.kind].begin;
    else
        snprintf(step->kernel, sizeof step->kernel, "empty");
}

void step_begin(struct step_work *work, struct pipeline *pipeline, struct step *step,
                struct error *error)
{
    const double ns = step_estimate_ns(pipeline->lane->target.device, step);
    prepare(work, pipeline->lane, ns > SHORT_NS ? pipeline : NULL, step, error);
    work->estimate_ns = ns;
}

static void recycle(struct step_work *work)
{
    lane_recycle(work->lane);
    grouped_free(work->grouped);
    work->grouped = NULL;
}

static cudaError_t advance(struct step_work *work)
{
    while (step_is_under_way(work)) {
        if (work->pipeline && work->pipeline->active) {
            CUDA_TRY(pipeline_advance(work->pipeline));
            if (work->pipeline->active)
                return cudaSuccess;
        } else {
            CUDA_TRY(work->next(work));
        }
    }
    recycle(work);
    return cudaSuccess;
}

cudaError_t step_advance(struct step_work *work)
{
    const cudaError_t failure = advance(work);
    if (failure != cudaSuccess)
        step_abandon(work);
    return failure;
}

void step_abandon(struct step_work *work)
{
    if (work->pipeline)
        pipeline_abandon(work->pipeline);
    work->next = NULL;
    recycle(work);
}

cudaError_t step_queue(struct lane *lane, struct step *step, struct error *error)
{
    struct step_work work;
    prepare(&work, lane, NULL, step, error);
    return step_advance(&work);
}
