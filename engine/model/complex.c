#include "engine/model/complex.h"

#include "engine/model/gemm.h"
#include "engine/model/grouping.h"

#define ROWS (MAX_RANK - 2)
#define COLS (MAX_RANK - 1)

enum status complex_check(const struct operation *operation, enum dtype natural,
                          struct error *error)
{
    const enum dtype result = operation->tensors[ROLE_D].view.dtype;
    if (!dtype_is_complex(natural) && !dtype_is_complex(result))
        return STATUS_OK;
    if (operation->parameters.top_k)
        return error_set(error, STATUS_INVALID, "top_k",
                         "top_k ranks values, but complex ones have no order");
    if (operation->parameters.gemm.activation != ACTIVATION_NONE)
        return error_set(error, STATUS_INVALID, "activation",
                         "activation has no meaning for complex values");
    if (operation_convolves(operation))
        return error_set(error, STATUS_UNSUPPORTED, "op", "conv2d takes only real values");
    if (operation_has(operation, ROLE_SELECT))
        return grouping_refuse_complex(error);
    if (!dtype_is_complex(result))
        return error_set(error, STATUS_INVALID, "out.dtype",
                         "out.dtype is %s, which would drop the imaginary parts of %s",
                         dtype_name(result), dtype_name(natural));
    return STATUS_OK;
}

/* TENSOR with VIEW, behind as many axes of size 1 as make MAX_RANK. */
static struct tensor with_all_axes(struct tensor tensor, struct view view)
{
    tensor.view = (struct view){view.dtype, MAX_RANK, {1, 1, 1, 1}, {0}};
    for (int axis = 0; axis < view.rank; axis++) {
        tensor.view.shape[MAX_RANK - view.rank + axis] = view.shape[axis];
        tensor.view.strides[MAX_RANK - view.rank + axis] = view.strides[axis];
    }
    tensor.conjugate &= dtype_is_complex(view.dtype);
    return tensor;
}

static struct tensor transposed(struct tensor tensor)
{
    view_transpose(&tensor.view);
    return tensor;
}

static bool is_complex(const struct tensor *tensor)
{
    return dtype_is_complex(tensor->view.dtype);
}

/* Whether TENSOR's rows, conjugated or not, are also rows of real numbers. */
static bool has_parts(const struct tensor *tensor)
{
    return is_complex(tensor) && tensor->source != SOURCE_FILL &&
           (tensor->view.shape[COLS] == 1 || tensor->view.strides[COLS] == 1);
}

static bool is_its_parts(const struct tensor *tensor)
{
    return has_parts(tensor) && !tensor->conjugate;
}

static struct tensor parts_of(struct tensor tensor)
{
    struct view *view = &tensor.view;
    for (int axis = 0; axis < COLS; axis++)
        view->strides[axis] = saturating_mul(view->strides[axis], 2);
    view->dtype = dtype_part(view->dtype);
    view->shape[COLS] *= 2;
    view->strides[COLS] = 1;
    tensor.conjugate = false;
    return tensor;
}

struct lowerer {
    struct lowered *lowered;
    struct buffer *const *scratch;
};

static struct operation *add(struct lowerer *lowerer, enum operation_kind kind, struct tensor d)
{
    struct lowered *lowered = lowerer->lowered;
    struct operation *operation = &lowered->operations[lowered->count];
    *operation = (struct operation){.kind = kind, .tensors[ROLE_D] = d};
    lowered->shapes[lowered->count++] = (struct shape){.result = d.view};
    return operation;
}

/* TO, which is complex, becomes FACTOR times FROM. */
static void add_pass(struct lowerer *lowerer, struct tensor from, struct scalar factor,
                     struct tensor to, enum rounding rounding)
{
    if (!is_its_parts(&from) || !is_its_parts(&to)) {
        from = transposed(from);
        to = transposed(to);
    }
    const bool copies = scalar_is(factor, 1) && is_its_parts(&from) && is_its_parts(&to);
    struct operation *pass =
        add(lowerer, copies ? OPERATION_COPY : OPERATION_COMBINE, copies ? parts_of(to) : to);
    pass->tensors[ROLE_A] = copies ? parts_of(from) : from;
    if (copies)
        pass->parameters.copy_rounding = rounding;
    else
        pass->parameters.gemm = (struct gemm_options){.alpha = factor, .rounding = rounding};
}

/* Scratch with the shape of LIKE and ROWS times its rows, of which long ones start on cache lines.
 */
static struct tensor borrow(struct lowerer *lowerer, enum complex_scratch which, struct view like,
                            enum dtype dtype, int rows)
{
    const int64_t cols = like.shape[COLS];
    like.dtype = dtype;
    like.shape[ROWS] *= rows;
    like.shape[COLS] = round_up(cols, cols > 128 ? 16 : 1);
    view_pack(&like, LAYOUT_ROW);
    lowerer->lowered->scratch_bytes[which] = view_span_bytes(&like);
    like.shape[COLS] = cols;
    return (struct tensor){like, SOURCE_BUFFER, .buffer = lowerer->scratch[which]};
}

static struct tensor copied(struct lowerer *lowerer, enum complex_scratch which, struct tensor from)
{
    const struct tensor to = borrow(lowerer, which, from.view, from.view.dtype, 1);
    add_pass(lowerer, from, (struct scalar){1, 0}, to, ROUND_NEAREST);
    return to;
}

/* The real matrix that multiplies A's parts. Its transpose is the like of B's conjugate transpose,
 * so it keeps B's major. */
static struct tensor expanded(struct lowerer *lowerer, struct tensor b, bool a_is_conjugated)
{
    const bool by_columns = b.view.shape[ROWS] > 1 && b.view.strides[ROWS] == 1;
    if (by_columns) {
        b = transposed(b);
        b.conjugate ^= !a_is_conjugated;
    }
    const struct tensor both = borrow(lowerer, SCRATCH_B, b.view, b.view.dtype, 2);
    struct tensor even = both;
    even.view.shape[ROWS] /= 2;
    even.view.strides[ROWS] *= 2;
    struct tensor odd = even;
    odd.offset = array_bytes(both.view.dtype, both.view.strides[ROWS]);
    add_pass(lowerer, b, (struct scalar){1, 0}, even, ROUND_NEAREST);
    add_pass(lowerer, even, (struct scalar){0, a_is_conjugated ? -1 : 1}, odd, ROUND_NEAREST);
    return by_columns ? transposed(parts_of(both)) : parts_of(both);
}

/* Whether the real product can do all of GEMM's epilogue. */
static bool is_direct(const struct operation *gemm)
{
    const struct tensor *tensors = gemm->tensors;
    const struct gemm_options *options = &gemm->parameters.gemm;
    for (enum role role = ROLE_SCALE_A; role <= ROLE_D; role++) {
        const bool may_be_given = role == ROLE_C || role == ROLE_BIAS || role == ROLE_D;
        if (operation_has(gemm, role) &&
            (!may_be_given || !is_its_parts(&tensors[role]) ||
             tensors[role].view.shape[COLS] != tensors[ROLE_D].view.shape[COLS]))
            return false;
    }
    return is_complex(&tensors[ROLE_B]) && options->alpha.im == 0 && options->beta.im == 0 &&
           options->uniform == 0;
}

/* How many elements GEMM's passes would write. A complex A needs a complex B. */
static double pass_elements(const struct operation *gemm)
{
    const struct tensor *a = &gemm->tensors[ROLE_A], *b = &gemm->tensors[ROLE_B];
    const double d = is_direct(gemm) ? 0 : (double)view_elements(&gemm->tensors[ROLE_D].view);
    if (!is_complex(a))
        return d;
    if (!is_complex(b))
        return INFINITY;
    return d + 2 * (double)view_elements(&b->view) +
           (has_parts(a) ? 0 : (double)view_elements(&a->view));
}

/* D' = B' * A'. */
static struct operation turned(const struct operation *gemm)
{
    struct operation other = *gemm;
    for (enum role role = ROLE_A; role <= ROLE_D; role++)
        other.tensors[role] = transposed(gemm->tensors[role <= ROLE_B ? !role : role]);
    return other;
}

/* Multiply GEMM's A and B. Returns the sums, or no tensor if D is done. */
static struct tensor add_product(struct lowerer *lowerer, const struct operation *gemm,
                                 enum dtype accumulator)
{
    struct tensor a = gemm->tensors[ROLE_A], b = gemm->tensors[ROLE_B], sums = {0};
    if (is_complex(&a)) {
        a = has_parts(&a) ? a : copied(lowerer, SCRATCH_A, a);
        b = expanded(lowerer, b, a.conjugate);
        a = parts_of(a);
    } else if (is_complex(&b)) {
        b = parts_of(is_its_parts(&b) ? b : copied(lowerer, SCRATCH_B, b));
    }

    struct lowered *lowered = lowerer->lowered;
    lowered->named = lowered->count;
    struct operation *real = add(lowerer, OPERATION_GEMM, gemm->tensors[ROLE_D]);
    const struct gemm_options *options = &gemm->parameters.gemm;
    real->tensors[ROLE_A] = a;
    real->tensors[ROLE_B] = b;
    if (is_direct(gemm)) {
        real->parameters.gemm = *options;
        for (enum role role = ROLE_C; role <= ROLE_D; role++)
            if (operation_has(gemm, role))
                real->tensors[role] = parts_of(gemm->tensors[role]);
    } else {
        const bool has_two = is_complex(&gemm->tensors[ROLE_B]);
        sums = borrow(lowerer, SCRATCH_SUMS, gemm->tensors[ROLE_D].view,
                      has_two ? dtype_complex_of(accumulator) : accumulator, 1);
        real->tensors[ROLE_D] = has_two ? parts_of(sums) : sums;
        real->parameters.gemm = (struct gemm_options){
            .alpha.re = 1, .precision = options->precision, .split_k = options->split_k};
    }
    gemm_infer(real, &lowered->shapes[lowered->named], &(struct error){0});
    return sums;
}

static void lower_product(struct lowerer *lowerer, const struct operation *given,
                          const struct shape *shape)
{
    struct operation gemm = {.parameters = given->parameters};
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        if (role == ROLE_D || gemm_needs(given, shape, role))
            gemm.tensors[role] = with_all_axes(
                given->tensors[role], role == ROLE_ALPHA || role == ROLE_BETA
                                          ? (struct view){.dtype = given->tensors[role].view.dtype}
                                          : gemm_matrix_view(given, shape, role));
    }
    if (operation_has(&gemm, ROLE_A)) {
        const struct operation other = turned(&gemm);
        if (pass_elements(&other) < pass_elements(&gemm))
            gemm = other;
        gemm.tensors[ROLE_A] = add_product(lowerer, &gemm, shape->accumulator);
        gemm.tensors[ROLE_B] = (struct tensor){0};
        if (!operation_has(&gemm, ROLE_A))
            return;
    }
    gemm.kind = OPERATION_COMBINE;
    *add(lowerer, gemm.kind, gemm.tensors[ROLE_D]) = gemm;
}

void complex_lower(const struct operation *operation, const struct shape *shape,
                   struct buffer *const scratch[SCRATCH_COUNT], struct lowered *lowered)
{
    struct lowerer lowerer = {lowered, scratch};
    const struct tensor *from = &operation->tensors[ROLE_A], *to = &operation->tensors[ROLE_D];
    memset(lowered, 0, offsetof(struct lowered, operations));
    if (operation->kind == OPERATION_GEMM)
        lower_product(&lowerer, operation, shape);
    else
        add_pass(&lowerer, with_all_axes(*from, from->view), (struct scalar){1, 0},
                 with_all_axes(*to, to->view), operation->parameters.copy_rounding);
}

int64_t complex_scratch_bytes(const struct operation *operation, const struct shape *shape)
{
    if (!complex_applies(operation))
        return 0;
    struct lowered lowered;
    complex_lower(operation, shape, (struct buffer *[SCRATCH_COUNT]){NULL}, &lowered);
    int64_t bytes = 0;
    for (int i = 0; i < SCRATCH_COUNT; i++)
        bytes = saturating_add(bytes, lowered.scratch_bytes[i]);
    return bytes;
}
