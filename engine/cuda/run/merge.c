#include "engine/cuda/run/merge.h"

#include <stdio.h>

#include "engine/cuda/kernels/gather.h"
#include "engine/cuda/memory/packed.h"
#include "engine/cuda/memory/place.h"
#include "engine/cuda/run/runner.h"
#include "engine/cuda/run/step.h"

struct merger {
    const struct lane *lane;
    const struct step *first;
    int64_t rows;
};

/* Whether TENSOR is one run of whole chunks, LENGTH elements to a row, that a kernel can reach. */
static bool is_stackable(const struct lane *lane, const struct tensor *tensor, int64_t length)
{
    return tensor->source == SOURCE_BUFFER && view_is_packed(&tensor->view, LAYOUT_ROW) &&
           length * dtype_bytes(tensor->view.dtype) % LINE_ALIGNMENT == 0 &&
           (tensor_is_resident(tensor) || lane_reaches(lane, tensor));
}

/* Whether TENSOR, a term, a scalar or a part, is the same for every row. */
static bool serves_any_row(const struct tensor *tensor, enum role role)
{
    const struct view *view = &tensor->view;
    const bool is_shared = role_whole(role) == role
                               ? view->rank < 2 || view->shape[view->rank - 2] == 1
                               : role_whole(role) == ROLE_B;
    return tensor->source == SOURCE_NONE || (tensor_is_resident(tensor) && is_shared);
}

static bool can_merge(const struct lane *lane, const struct task *task)
{
    const struct step *step = task->steps;
    const struct shape *shape = &step->shape;
    if (task->step_count != 1 || step->operation.kind != OPERATION_GEMM || step->force ||
        !task->is_short || task->error.status != STATUS_OK || !task_is_ready(task))
        return false;
    const struct tensor *tensors = step->operation.tensors;
    for (enum role role = ROLE_SCALE_A; role < ROLE_D; role++) {
        if (!serves_any_row(&tensors[role], role))
            return false;
    }
    return shape->batch[0] == 1 && shape->batch[1] == 1 && shape->m < SKINNY_ROWS &&
           step_uses(step, ROLE_A) && tensor_is_resident(&tensors[ROLE_B]) &&
           tensors[ROLE_B].view.rank == 2 && tensors[ROLE_D].offset % LINE_ALIGNMENT == 0 &&
           is_stackable(lane, &tensors[ROLE_A], shape->k) &&
           is_stackable(lane, &tensors[ROLE_D], shape->n);
}

bool merge_follows(const struct lane *lane, const struct task *task, const struct task *running)
{
    return running && running->step_count == 1 && task->step_count == 1 &&
           running->steps->operation.tensors[ROLE_B].buffer ==
               task->steps->operation.tensors[ROLE_B].buffer &&
           can_merge(lane, task) && can_merge(lane, running);
}

/* Whole structs are compared, so a new member is never overlooked, and stray bytes in their padding
 * could only cost a merge. */
static bool same_bytes(const void *a, const void *b, size_t bytes)
{
    return memcmp(a, b, bytes) == 0;
}

static bool joins(const struct task *task, void *context)
{
    const struct merger *merger = context;
    if (task->steps->shape.m > SKINNY_ROWS - merger->rows || !can_merge(merger->lane, task))
        return false;
    const struct operation *own = &task->steps->operation;
    const struct operation *first = &merger->first->operation;
    for (enum role role = ROLE_A; role < ROLE_COUNT; role++) {
        const bool stacked = role == ROLE_A || role == ROLE_D;
        if (stacked
                ? own->tensors[role].view.dtype != first->tensors[role].view.dtype
                : !same_bytes(&own->tensors[role], &first->tensors[role], sizeof(struct tensor)))
            return false;
    }
    return same_bytes(&own->parameters, &first->parameters, sizeof own->parameters);
}

/* Copy each task's A into its rows of STACK, or its rows of STACK into its D. */
static cudaError_t move_rows(struct lane *lane, const struct task *tasks, enum role role,
                             char *stack)
{
    struct gather gather;
    gather.count = 0;
    for (const struct task *task = tasks; task; task = task->next) {
        const struct tensor *tensor = &task->steps->operation.tensors[role];
        const int64_t bytes = view_span_bytes(&tensor->view);
        char *own = NULL;
        if (tensor_is_on_host(tensor))
            own = tensor_host_data(tensor);
        else
            CUDA_TRY(place_room(lane, tensor, &own));
        gather.segments[gather.count++] = role == ROLE_A ? (struct segment){own, stack, bytes}
                                                         : (struct segment){stack, own, bytes};
        stack += bytes;
    }
    return launch_gather(&gather, &lane->target);
}

static cudaError_t borrow_stack(struct lane *lane, struct matrix *stack, int64_t rows,
                                int64_t length)
{
    *stack = (struct matrix){.row_stride = length, .col_stride = 1, .dtype = stack->dtype};
    return lane_borrow(lane, rows * length * dtype_bytes(stack->dtype), &stack->data);
}

static cudaError_t queue_merged(struct lane *lane, const struct task *tasks, int64_t rows)
{
    struct step *step = tasks->steps;
    char *addresses[ROLE_COUNT] = {0};
    for (enum role role = ROLE_B; role < ROLE_D; role++) {
        if (step_uses(step, role))
            CUDA_TRY(place_input(lane, &step->operation.tensors[role], &addresses[role]));
    }
    struct product product;
    product_init(&product, &step->operation, &step->shape, addresses);
    product.m = rows;
    struct matrix *a = &product.matrices[ROLE_A];
    struct matrix *d = &product.matrices[ROLE_D];
    CUDA_TRY(borrow_stack(lane, a, rows, product.k));
    CUDA_TRY(borrow_stack(lane, d, rows, product.n));

    struct blocks blocks;
    blocks.product = product;
    blocks.plan = plan_product(lane->target.device, &product, NULL);
    step_name_kernel(step, &blocks.plan);
    packed_begin(&lane->packed, step);
    CUDA_TRY(move_rows(lane, tasks, ROLE_A, a->data));
    CUDA_TRY(blocks_queue_all(lane, &blocks));
    return move_rows(lane, tasks, ROLE_D, d->data);
}

void merge_waiting(struct lane *lane, struct queue *queue, struct task *first)
{
    if (queue_is_empty(queue) || !can_merge(lane, first))
        return;
    struct merger merger = {lane, first->steps, first->steps->shape.m};
    int count = 1;
    for (struct task *last = first; count < GATHER_MOST_SEGMENTS && merger.rows < SKINNY_ROWS;
         last = last->next, count++) {
        last->next = queue_take(queue, joins, &merger);
        if (!last->next)
            break;
        merger.rows += last->next->steps->shape.m;
    }
    if (count == 1)
        return;

    const cudaError_t failure = queue_merged(lane, first, merger.rows);
    lane_recycle(lane);
    char kernel[KERNEL_NAME_BYTES];
    snprintf(kernel, sizeof kernel, "%.52s_merged%d", first->steps->kernel, (uint8_t)count);
    for (struct task *task = first; task; task = task->next) {
        memcpy(task->steps->kernel, kernel, sizeof kernel);
        task->merged = count;
        if (failure == cudaSuccess)
            task->steps_done = 1;
        else
            task_fail(task, failure);
    }
}
