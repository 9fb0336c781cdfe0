#include "daemon/request/lapack_steps.h"

#include "daemon/state/store.h"
#include "engine/model/lapack.h"

#define ALIGNMENT 256

/* OPERATION as engine/runtime/solver.h wants it. */
static struct operation in_scratch(const struct operation *operation, const struct shape *shape,
                                   struct buffer *scratch)
{
    struct operation staged = {operation->parameters, .kind = OPERATION_LAPACK};
    int64_t bytes = 0;
    for (enum role role = ROLE_A; role <= ROLE_C; role++) {
        struct view view = operation->tensors[role].view;
        if (role == ROLE_C && !operation_has(operation, role))
            view = shape->extras[0];
        if (view.dtype == DTYPE_NONE)
            continue;
        view_pack(&view, view.rank == 2 ? LAYOUT_COL : LAYOUT_ROW);
        staged.tensors[role] =
            (struct tensor){view, SOURCE_BUFFER, .buffer = scratch, .offset = bytes};
        bytes += round_up(view_span_bytes(&view), ALIGNMENT);
    }
    staged.tensors[ROLE_D] =
        (struct tensor){{DTYPE_U8, 1, {bytes}, {1}}, SOURCE_BUFFER, .buffer = scratch};
    return staged;
}

int64_t lapack_scratch_bytes(const struct operation *operation, const struct shape *shape)
{
    return max_i64(in_scratch(operation, shape, NULL).tensors[ROLE_D].view.shape[0], 1);
}

static struct tensor adjoint_if(bool condition, struct tensor tensor)
{
    if (condition) {
        view_transpose(&tensor.view);
        tensor.conjugate ^= dtype_is_complex(tensor.view.dtype);
    }
    return tensor;
}

static void add_copy(struct task *task, struct tensor from, struct tensor to)
{
    if (to.source != SOURCE_NONE && view_elements(&to.view) > 0)
        task->steps[task->step_count++] = step_of_copy(from, to);
}

/* Copy FROM to the first columns of REST, which loses them. */
static void add_columns(struct task *task, struct tensor from, struct tensor *rest)
{
    const int64_t columns = from.view.shape[1];
    struct tensor to = *rest;
    to.view.shape[1] = columns;
    add_copy(task, from, to);
    rest->view.shape[1] -= columns;
    if (view_elements(&rest->view) > 0)
        rest->offset += array_bytes(to.view.dtype, columns * to.view.strides[1]);
}

/* An upper triangle is the lower one of the adjoint, on which cuSOLVER is quicker. The adjoint of
 * that factor is the one that was asked for, and the eigenvectors are the same. */
const struct step *lapack_expand(struct task *task, struct buffer *scratch)
{
    const struct step whole = task->steps[--task->step_count];
    const struct lapack_options *options = &whole.operation.parameters.lapack;
    const struct operation staged = in_scratch(&whole.operation, &whole.shape, scratch);
    const struct tensor *given = whole.operation.tensors, *own = staged.tensors;

    /* A routine that fails may not write the vector, and scratch has had other tenants. */
    struct tensor zeros = {own[ROLE_C].view, .source = SOURCE_FILL};
    zeros.view.strides[0] = 0;
    add_copy(task, adjoint_if(options->upper, given[ROLE_A]), own[ROLE_A]);
    add_copy(task, given[ROLE_B], own[ROLE_B]);
    add_copy(task, operation_has(&whole.operation, ROLE_C) ? given[ROLE_C] : zeros, own[ROLE_C]);

    struct step *routine = &task->steps[task->step_count++];
    *routine = view_elements(&own[ROLE_A].view) > 0
                   ? (struct step){staged, .shape = whole.shape}
                   : step_of_copy(own[ROLE_A], own[ROLE_A]); /* of nothing */

    struct tensor rest = given[ROLE_D];
    const bool is_turned = options->upper && options->routine != ROUTINE_SYEVD;
    if (routines[options->routine].gives_a && !options->values_only)
        add_columns(task, adjoint_if(is_turned, own[ROLE_A]), &rest);
    add_copy(task, own[ROLE_B], rest);
    add_copy(task, own[ROLE_C], given[ROLE_INDICES]);
    return routine;
}
