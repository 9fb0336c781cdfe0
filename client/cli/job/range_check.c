#include "client/cli/job/range_check.h"

#include <math.h>

static const double one = 1, minus_one = -1;

static struct gemmd_tensor ones(struct view view, enum dtype dtype)
{
    view.dtype = dtype;
    struct gemmd_tensor tensor = tensor_like(&view);
    tensor.fill = &one;
    return tensor;
}

/* Add a product that goes to NAME. The caller gives it operands. */
static struct range_step *add_step(struct range_check *check, const char *name, enum dtype dtype)
{
    struct range_step *part = &check->parts[check->count];
    *part = (struct range_step){.options = GEMMD_INIT(gemmd_gemm_options),
                                .output = gemmd_output_resident(name)};
    part->output.dtype = dtype;
    check->steps[check->count++] =
        gemmd_step_gemm(&part->a, &part->b, &part->output, &part->options);
    return part;
}

/* Add NAME = FACTOR + TERM for each element of VIEW, in f64. The caller may scale either. */
static struct range_step *add_sum(struct range_check *check, const char *name, struct view view,
                                  const char *factor, struct gemmd_tensor term)
{
    struct range_step *part = add_step(check, name, view.dtype);
    struct view column = view, row = {.rank = view.rank ? 2 : 1, .shape = {1}};
    column.rank = view.rank ? view.rank : 1;
    row.shape[1] = view.shape[column.rank - 1];
    column.shape[column.rank - 1] = 1;
    part->a = ones(column, DTYPE_F64);
    part->b = ones(row, DTYPE_F64);
    part->factor = gemmd_resident(factor);
    part->term = term;
    part->options.scale_a = &part->factor;
    part->options.c = &part->term;
    return part;
}

/* Make NAME one number, which is 0 unless an element of $sum is past BOUND, on the side of SIGN. */
static void add_excess(struct range_check *check, const char *name, struct view view,
                       struct gemmd_tensor bound, const double *sign)
{
    /* Rounded up, no excess vanishes. e5m2 keeps NaN, which no integer holds, and u8 drops it. */
    view.dtype = dtype_is_integer(view.dtype) ? DTYPE_E5M2 : DTYPE_U8;
    struct range_step *part = add_sum(check, name, view, "$sum", bound);
    part->options.alpha = sign;
    part->options.beta = *sign > 0 ? &minus_one : &one;
    part->options.activation = GEMMD_ACTIVATION_RELU;
    part->options.rounding = GEMMD_ROUND_UP;
    while (view.rank-- > 0) {
        part = add_step(check, name, view.dtype);
        part->a = gemmd_resident(name);
        part->b = ones((struct view){.rank = 1, .shape = {view.shape[view.rank]}}, DTYPE_F32);
    }
}

/* Add NAME = 1 - FACTOR - TERM, rounded down: 1 if both are 0, else 0. */
static void add_nor(struct range_check *check, const char *name, const char *factor,
                    const char *term)
{
    struct range_step *part =
        add_sum(check, name, (struct view){.dtype = DTYPE_U8}, factor, gemmd_resident(term));
    part->options.alpha = part->options.beta = &minus_one;
    part->options.uniform = 1;
    part->options.rounding = GEMMD_ROUND_DOWN;
}

static void add_get(struct range_check *check, const char *source, struct gemmd_output output)
{
    struct range_step *part = add_step(check, NULL, DTYPE_NONE);
    *part = (struct range_step){.a = gemmd_resident(source), .output = output};
    check->steps[check->count - 1] = gemmd_step_get(&part->a, &part->output);
}

size_t range_check_add(struct range_check *check, struct gemmd_step *steps, struct view result,
                       const struct gemmd_tensor *old, void *fits)
{
    const struct gemmd_step product = steps[0];
    const enum dtype dtype = result.dtype;
    *check = (struct range_check){.steps = steps};
    add_step(check, "$sum", DTYPE_F64);
    steps[0] = product;
    steps[0].output = &check->parts[0].output;

    /* An integer that is not to be rounded must equal its conversion. Else the limits are the
     * bounds, and they are what the infinities convert to. */
    const bool whole = dtype_is_integer(dtype) && product.options->rounding == GEMMD_ROUND_NEAREST;
    struct gemmd_output converted = gemmd_output_resident("$converted");
    converted.dtype = dtype;
    if (whole)
        add_get(check, "$sum", converted);
    for (int side = 0; side < 2; side++) {
        struct gemmd_tensor limit = ones((struct view){0}, DTYPE_F64);
        check->limits[side] =
            decode_f64(dtype, encode_f64(dtype, ROUND_NEAREST, side ? INFINITY : -INFINITY));
        limit.fill = &check->limits[side];
        add_excess(check, side ? "$over" : "$under", result,
                   whole ? gemmd_resident(converted.name) : limit, side ? &one : &minus_one);
    }
    add_nor(check, "$fits", "$over", "$under");
    add_nor(check, "$stays", "$fits", "$fits");
    add_get(check, "$fits", output_like(&(struct view){.dtype = DTYPE_U8}, fits));

    struct range_step *select =
        add_sum(check, NULL, result, "$sum", old ? *old : gemmd_resident("$sum"));
    select->alpha = gemmd_resident("$fits");
    select->beta = gemmd_resident("$stays");
    select->options.alpha_tensor = &select->alpha;
    select->options.beta_tensor = &select->beta;
    select->options.rounding = product.options->rounding;
    select->output = *product.output;
    return check->count - 1;
}
