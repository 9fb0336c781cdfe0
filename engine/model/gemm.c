#include "engine/model/gemm.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>

#include "engine/base/arith.h"
#include "engine/model/grouping.h"
#include "engine/model/scaling.h"

struct field_path {
    char text[24];
};

static struct field_path field_of(const struct operation *gemm, enum role role, const char *key)
{
    struct field_path field;
    (void)snprintf(field.text, sizeof field.text, "%s.%s", operation_key(gemm, role), key);
    return field;
}

static bool is_vector(const struct operation *gemm, enum role role)
{
    return gemm->tensors[role].view.rank == 1;
}

/* The size of the axis that is BACK places before the last; 1 if VIEW has none there. */
static int64_t size_from_end(const struct view *view, int back)
{
    return back < view->rank ? view->shape[view->rank - 1 - back] : 1;
}

/* Give VIEW an axis of size 1 that has BACK axes after it. */
static void insert_axis(struct view *view, int back)
{
    if (back > view->rank)
        return;
    int axis = view->rank++;
    for (; back > 0; back--, axis--) {
        view->shape[axis] = view->shape[axis - 1];
        view->strides[axis] = view->strides[axis - 1];
    }
    view->shape[axis] = 1;
    view->strides[axis] = 0;
}

/* Give VIEW, which aligns with the result, the axes that vectors took from [..., m, n]. */
static struct view with_vector_axes(const struct operation *gemm, struct view view)
{
    if (is_vector(gemm, ROLE_B))
        insert_axis(&view, 0);
    if (is_vector(gemm, ROLE_A))
        insert_axis(&view, 1);
    return view;
}

static bool broadcasts_to(const struct view *view, const struct view *target)
{
    for (int back = 0; back < view->rank; back++) {
        const int64_t size = size_from_end(view, back);
        if (size != 1 && size != size_from_end(target, back))
            return false;
    }
    return view->rank <= target->rank;
}

struct view gemm_matrix_view(const struct operation *gemm, const struct shape *shape,
                             enum role role)
{
    struct view view = gemm->tensors[role].view;
    if (role == ROLE_SELECT) {
        insert_axis(&view, 0);
        return view;
    }
    if (role_whole(role) <= ROLE_B) {
        const bool shares_rows =
            role_whole(role) == ROLE_A && view.rank == gemm->tensors[ROLE_SELECT].view.rank;
        if (view.rank == 1 || shares_rows)
            insert_axis(&view, role == ROLE_B ? 0 : 1);
        return view;
    }
    struct view matrices = with_vector_axes(gemm, shape->result);
    matrices.shape[matrices.rank - 1] = shape->n;
    return role != ROLE_D && broadcasts_to(&view, &matrices) ? view : with_vector_axes(gemm, view);
}

static bool has_complex_inputs(const struct operation *gemm)
{
    bool has = gemm->parameters.gemm.alpha.im != 0 || gemm->parameters.gemm.beta.im != 0;
    for (enum role role = ROLE_A; role < ROLE_D; role++)
        has |= dtype_is_complex(gemm->tensors[role].view.dtype);
    return has;
}

static enum status refuse_bare_u4(const struct operation *gemm, struct error *error)
{
    for (enum role role = ROLE_A; role <= ROLE_BETA; role++) {
        const struct tensor *tensor = &gemm->tensors[role];
        if (tensor->view.dtype == DTYPE_U4 && !tensor_is_scaled(tensor))
            return error_set(error, STATUS_INVALID, field_of(gemm, role, "dtype").text,
                             "%s is u4, which a product takes only as an operand with block scales",
                             operation_key(gemm, role));
    }
    return STATUS_OK;
}

static enum status check_operand(const struct operation *gemm, enum role role, struct error *error)
{
    const struct view *view = &gemm->tensors[role].view;
    const char *name = operation_key(gemm, role);
    if (!operation_has(gemm, role))
        return error_set(error, STATUS_INVALID, name, "%s is required", name);
    if (view->rank == 0 && !operation_convolves(gemm))
        return error_set(error, STATUS_INVALID, field_of(gemm, role, "shape").text,
                         "%s is a scalar, but an operand needs at least one axis", name);
    if (view->dtype == DTYPE_I32)
        return error_set(error, STATUS_UNSUPPORTED, field_of(gemm, role, "dtype").text,
                         "%s is i32, but integer operands are i8 or u8", name);
    if (!tensor_is_scaled(&gemm->tensors[role]))
        return STATUS_OK;
    if (operation_convolves(gemm) || has_complex_inputs(gemm))
        return error_set(error, STATUS_UNSUPPORTED, field_of(gemm, role, "block").text,
                         "%s has block scales, which serve neither conv2d nor complex values",
                         name);
    return scaling_check(gemm, role, error);
}

static enum status refuse_shapes(const struct operation *gemm, const char *cause,
                                 struct error *error)
{
    return error_set(error, STATUS_INVALID, "b.shape", "a is %s but b is %s: %s",
                     SHAPE_TEXT(&gemm->tensors[ROLE_A].view),
                     SHAPE_TEXT(&gemm->tensors[ROLE_B].view), cause);
}

static enum status infer_sizes(const struct operation *gemm, struct shape *shape,
                               struct error *error)
{
    const struct view a = gemm_matrix_view(gemm, shape, ROLE_A);
    const struct view b = gemm_matrix_view(gemm, shape, ROLE_B);
    shape->m = size_from_end(&a, 1);
    shape->k = size_from_end(&a, 0);
    shape->n = size_from_end(&b, 0);
    if (size_from_end(&b, 1) != shape->k)
        return refuse_shapes(gemm, "inner sizes differ", error);

    struct view *result = &shape->result;
    for (int axis = 0; axis < 2; axis++) {
        const int back = MAX_RANK - 1 - axis;
        const int64_t of_a = size_from_end(&a, back);
        const int64_t of_b = size_from_end(&b, back);
        if (of_a != of_b && of_a != 1 && of_b != 1)
            return refuse_shapes(gemm, "batch sizes differ and neither is 1", error);
        shape->batch[axis] = of_a == 1 ? of_b : of_a;
        if (back < a.rank || back < b.rank)
            result->shape[result->rank++] = shape->batch[axis];
    }
    if (!is_vector(gemm, ROLE_A))
        result->shape[result->rank++] = shape->m;
    if (!is_vector(gemm, ROLE_B))
        result->shape[result->rank++] = shape->n;
    return STATUS_OK;
}

static enum status infer_conv_sizes(const struct operation *gemm, struct shape *shape,
                                    struct error *error)
{
    const struct view *w = &gemm->tensors[ROLE_B].view;
    int64_t *sizes = shape->result.shape;
    if (conv_infer(&gemm->parameters.conv, &gemm->tensors[ROLE_A].view, w, sizes, error))
        return error->status;
    shape->result.rank = MAX_RANK;
    shape->batch[0] = sizes[0];
    shape->batch[1] = sizes[1];
    shape->m = sizes[2];
    shape->n = sizes[3];
    shape->k = conv_filter_matrix(w).shape[0];
    return STATUS_OK;
}

static enum status infer_grouped_sizes(const struct operation *gemm, struct shape *shape,
                                       struct error *error)
{
    const struct view *a = &gemm->tensors[ROLE_A].view, *b = &gemm->tensors[ROLE_B].view;
    const struct view *select = &gemm->tensors[ROLE_SELECT].view;
    if (has_complex_inputs(gemm))
        return grouping_refuse_complex(error);
    if (grouping_check(gemm, error))
        return error->status;
    shape->groups = b->shape[0];
    shape->batch[0] = 1;
    shape->batch[1] = size_from_end(select, 1);
    shape->m = size_from_end(select, 0);
    shape->k = size_from_end(a, 0);
    shape->n = b->shape[2];
    shape->result = *select;
    shape->result.shape[shape->result.rank++] = shape->n;
    return b->shape[1] == shape->k ? STATUS_OK : refuse_shapes(gemm, "inner sizes differ", error);
}

static enum status infer_any_sizes(const struct operation *gemm, struct shape *shape,
                                   struct error *error)
{
    if (operation_has(gemm, ROLE_SELECT))
        return infer_grouped_sizes(gemm, shape, error);
    return (operation_convolves(gemm) ? infer_conv_sizes : infer_sizes)(gemm, shape, error);
}

/* The largest magnitude of one product of integer operands. */
static int largest_product(const struct operation *gemm)
{
    int product = 1;
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        const struct dtype_traits type = dtype_traits(gemm->tensors[role].view.dtype);
        product *= (int)type.largest + (type.encoding == ENCODING_SIGNED);
    }
    return product;
}

/* Whether the epilogue gives each sum itself, or else 0. */
static bool gives_sums(const struct operation *gemm)
{
    for (enum role role = ROLE_SCALE_A; role <= ROLE_BETA; role++) {
        if (operation_has(gemm, role))
            return false;
    }
    const struct gemm_options *options = &gemm->parameters.gemm;
    return (scalar_is(options->alpha, 1) || scalar_is(options->alpha, 0)) &&
           options->uniform == 0 && options->threshold == 0 &&
           options->activation <= ACTIVATION_RELU;
}

static bool is_narrow_float(const struct operation *gemm, enum role role)
{
    const enum dtype dtype = gemm->tensors[role].view.dtype;
    return operation_has(gemm, role) && !dtype_is_integer(dtype) && !dtype_is_wide(dtype);
}

/* The type that keeps the accumulator's precision through the epilogue. For integer sums f32 does
 * only if it holds them all, and they are multiplied by a scale that is no more precise. */
static enum dtype precise_type(const struct operation *gemm, const struct shape *shape)
{
    if (shape->accumulator != DTYPE_I32 || gives_sums(gemm))
        return shape->accumulator;
    const bool scaled = is_narrow_float(gemm, ROLE_SCALE_A) || is_narrow_float(gemm, ROLE_SCALE_B);
    return scaled && shape->k * largest_product(gemm) <= 1 << FLT_MANT_DIG ? DTYPE_F32 : DTYPE_F64;
}

/* Whether the epilogue is sure to give whole numbers. */
static bool gives_integers(const struct operation *gemm)
{
    for (enum role role = ROLE_A; role < ROLE_D; role++) {
        if (operation_has(gemm, role) && !dtype_is_integer(gemm->tensors[role].view.dtype))
            return false;
    }
    const struct gemm_options *options = &gemm->parameters.gemm;
    const double numbers[] = {options->alpha.re, options->beta.re, options->uniform,
                              options->threshold};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        if (numbers[i] != trunc(numbers[i]))
            return false;
    }
    return options->activation <= ACTIVATION_RELU;
}

/* D's type without top_k or out.dtype. It is never of 8 bits, which would saturate, and drops
 * fractions only where the request says in which direction. */
static enum dtype default_type(const struct operation *gemm, const struct shape *shape)
{
    const enum dtype a = operation_value_dtype(gemm, ROLE_A);
    enum dtype dtype = a == operation_value_dtype(gemm, ROLE_B) ? a : shape->accumulator;
    if (operation_has(gemm, ROLE_C))
        dtype = gemm->tensors[ROLE_C].view.dtype;
    if (dtype_bits(dtype) <= 8)
        dtype = shape->accumulator;
    if (dtype != DTYPE_I32 || gemm->parameters.gemm.rounding != ROUND_NEAREST ||
        gives_integers(gemm))
        return dtype;
    return operation_has(gemm, ROLE_C) ? DTYPE_F64 : precise_type(gemm, shape);
}

static enum dtype complex_type(const struct operation *gemm, const struct shape *shape)
{
    if (dtype_is_complex(gemm->tensors[ROLE_C].view.dtype))
        return gemm->tensors[ROLE_C].view.dtype;
    bool is_wide = dtype_is_wide(shape->accumulator);
    for (enum role role = ROLE_A; role < ROLE_D; role++)
        is_wide |= dtype_part(gemm->tensors[role].view.dtype) == DTYPE_F64;
    return is_wide ? DTYPE_C128 : DTYPE_C64;
}

static enum status infer_types(const struct operation *gemm, struct shape *shape,
                               struct error *error)
{
    const enum dtype a = operation_value_dtype(gemm, ROLE_A);
    const enum dtype b = operation_value_dtype(gemm, ROLE_B);
    if (dtype_is_integer(a) && dtype_is_integer(b)) {
        const int longest = INT32_MAX / largest_product(gemm);
        if (shape->k > longest)
            return error_set(error, STATUS_UNSUPPORTED,
                             operation_convolves(gemm) ? "w.shape" : "a.shape",
                             "%s is %" PRId64 ", but past %d a sum of %s by %s can overflow i32",
                             operation_convolves(gemm) ? "r * s * c" : "k", shape->k, longest,
                             dtype_name(a), dtype_name(b));
        shape->accumulator = DTYPE_I32;
    } else {
        shape->accumulator =
            dtype_part(a) == DTYPE_F64 || dtype_part(b) == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    }
    shape->complex_operands = dtype_is_complex(a) + dtype_is_complex(b);
    shape->result.dtype =
        has_complex_inputs(gemm) ? complex_type(gemm, shape) : default_type(gemm, shape);
    return STATUS_OK;
}

/* A term broadcasts against [..., m, n] or, failing that, against the result as NumPy has it. */
static enum status check_term(const struct operation *gemm, const struct shape *shape,
                              enum role role, struct error *error)
{
    const struct view *view = &gemm->tensors[role].view;
    const struct view matrices = with_vector_axes(gemm, shape->result);
    if (broadcasts_to(view, &matrices) || broadcasts_to(view, &shape->result))
        return STATUS_OK;
    return error_set(error, STATUS_INVALID, field_of(gemm, role, "shape").text,
                     "%s is %s, which does not broadcast to the result, %s", role_name(role),
                     SHAPE_TEXT(view), SHAPE_TEXT(&shape->result));
}

static enum status check_scalar(const struct operation *gemm, enum role role, struct error *error)
{
    const struct view *view = &gemm->tensors[role].view;
    if (view_elements(view) == 1)
        return STATUS_OK;
    return error_set(error, STATUS_INVALID, field_of(gemm, role, "shape").text,
                     "%s has shape %s, but must be a number or a tensor of one element",
                     role_name(role), SHAPE_TEXT(view));
}

static enum status check_epilogue(const struct operation *gemm, const struct shape *shape,
                                  struct error *error)
{
    for (enum role role = ROLE_SCALE_A; role <= ROLE_BETA; role++) {
        if (!operation_has(gemm, role))
            continue;
        if (role <= ROLE_BIAS ? check_term(gemm, shape, role, error)
                              : check_scalar(gemm, role, error))
            return error->status;
    }
    if (!operation_has(gemm, ROLE_C) &&
        (operation_has(gemm, ROLE_BETA) || !scalar_is(gemm->parameters.gemm.beta, 0)))
        return error_set(error, STATUS_INVALID, "beta", "beta multiplies c, which is not given");
    return STATUS_OK;
}

enum status gemm_keep_top_k(const struct operation *gemm, struct shape *shape, struct error *error)
{
    const int64_t top_k = gemm->parameters.top_k;
    if (is_vector(gemm, ROLE_B))
        return error_set(error, STATUS_INVALID, "top_k",
                         "top_k ranks the columns of b, which is a vector: make the vector a, and "
                         "the transposed matrix b");
    if (top_k < 1 || top_k > shape->n)
        return error_set(error, STATUS_INVALID, "top_k",
                         "top_k is %" PRId64 ", but a row has %" PRId64 " values", top_k, shape->n);
    if (shape->n > INT32_MAX)
        return error_set(error, STATUS_TOO_LARGE, "top_k",
                         "a row has %" PRId64 " values, but indices are i32", shape->n);
    shape->result.shape[shape->result.rank - 1] = top_k;
    if (!dtype_is_complex(shape->result.dtype))
        shape->result.dtype = precise_type(gemm, shape);
    view_pack(&shape->result, LAYOUT_ROW);
    shape->extras[0] = shape->result;
    shape->extras[0].dtype = DTYPE_I32;
    return STATUS_OK;
}

enum status gemm_infer(const struct operation *gemm, struct shape *shape, struct error *error)
{
    *shape = (struct shape){0};
    if (refuse_bare_u4(gemm, error) || check_operand(gemm, ROLE_A, error) ||
        check_operand(gemm, ROLE_B, error) || infer_any_sizes(gemm, shape, error) ||
        infer_types(gemm, shape, error) || check_epilogue(gemm, shape, error))
        return error->status;
    view_pack(&shape->result, LAYOUT_ROW);
    return STATUS_OK;
}

bool gemm_needs(const struct operation *gemm, const struct shape *shape, enum role role)
{
    if (!operation_has(gemm, role) || view_elements(&shape->result) == 0)
        return false;
    if (role == ROLE_C)
        return operation_has(gemm, ROLE_BETA) || !scalar_is(gemm->parameters.gemm.beta, 0);
    if (role_whole(role) <= ROLE_SCALE_B || role == ROLE_ALPHA)
        return shape->k != 0 &&
               (operation_has(gemm, ROLE_ALPHA) || !scalar_is(gemm->parameters.gemm.alpha, 0));
    return true;
}

int64_t gemm_flops(const struct shape *shape)
{
    const int64_t results = saturating_mul(shape_rows(shape), shape->n);
    return saturating_mul(results, saturating_mul(2 << shape->complex_operands, shape->k));
}
