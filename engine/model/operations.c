/* The table of operations. */
#include "engine/base/arith.h"
#include "engine/model/gemm.h"
#include "engine/model/lapack.h"
#include "engine/model/scaling.h"

/* Nothing else bounds the scores that top_k ranks, so each counts as a sum at least this long. */
#define LEAST_RANKED_K 64
/* On a CPU, packing or storing an element, and starting a matrix, take as long as so many flops. */
#define ELEMENT_FLOPS 256
#define MATRIX_FLOPS 1024
/* Less than this takes no time to speak of, whatever the shape. */
#define SLIGHT_FLOPS (INT64_C(1) << 24)

const char *const activation_names[ACTIVATION_COUNT + 1] = {
    [ACTIVATION_NONE] = "none",           [ACTIVATION_RELU] = "relu", [ACTIVATION_GELU] = "gelu",
    [ACTIVATION_GELU_TANH] = "gelu_tanh", [ACTIVATION_SILU] = "silu",
};

const char *const precision_names[PRECISION_COUNT + 1] = {
    [PRECISION_FULL] = "full",
    [PRECISION_IEEE] = "ieee",
    [PRECISION_TF32] = "tf32",
};

const char *const rounding_names[ROUND_COUNT + 1] = {
    [ROUND_NEAREST] = "nearest",
    [ROUND_ZERO] = "zero",
    [ROUND_UP] = "up",
    [ROUND_DOWN] = "down",
};

#define AT(member) offsetof(struct parameters, member)
#define KEY_THRESHOLD ROLE_D

/* clang-format off */
#define PRODUCT_KEYS(a, b)                                                                         \
    {a, .type = FIELD_TENSOR, .required = true},                                                   \
    {b, .type = FIELD_TENSOR, .required = true},                                                   \
    {"scale_a", .type = FIELD_TENSOR},                                                             \
    {"scale_b", .type = FIELD_TENSOR},                                                             \
    {"c", .type = FIELD_TENSOR},                                                                   \
    {"bias", .type = FIELD_TENSOR},                                                                \
    {"alpha", AT(gemm.alpha), .type = FIELD_SCALAR},                                               \
    {"beta", AT(gemm.beta), .type = FIELD_SCALAR},                                                 \
    {.key = a ".scales"}, {.key = a ".zeros"}, {.key = b ".scales"}, {.key = b ".zeros"},          \
    [KEY_THRESHOLD] = {"threshold", AT(gemm.threshold), .type = FIELD_NUMBER},                     \
    {"uniform", AT(gemm.uniform), .type = FIELD_NUMBER},                                           \
    {"activation", AT(gemm.activation), activation_names, .type = FIELD_CHOICE},                   \
    {"round", AT(gemm.rounding), rounding_names, .type = FIELD_CHOICE},                            \
    {"precision", AT(gemm.precision), precision_names, .type = FIELD_CHOICE},                      \
    {"split_k", AT(gemm.split_k), .type = FIELD_POSITIVE},                                         \
    {"top_k", AT(top_k), .type = FIELD_POSITIVE}
/* clang-format on */

static const struct field gemm_keys[OPERATION_KEYS] = {
    PRODUCT_KEYS("a", "b"),
    [ROLE_SELECT] = {"select", .type = FIELD_TENSOR},
};

static const struct field conv2d_keys[OPERATION_KEYS] = {
    PRODUCT_KEYS("x", "w"),
    {"stride", AT(conv.stride), .type = FIELD_PAIR},
    {"padding", AT(conv.padding), .type = FIELD_PAIR},
    {"dilation", AT(conv.dilation), .type = FIELD_PAIR},
};

static const struct field copy_keys[OPERATION_KEYS] = {
    {"tensor", .type = FIELD_TENSOR, .required = true},
    [ROLE_A_SCALES] = {.key = "tensor.scales"},
    [ROLE_A_ZEROS] = {.key = "tensor.zeros"},
};

const char *role_name(enum role role)
{
    if (role == ROLE_D)
        return "out";
    return role < ROLE_D ? gemm_keys[role].key : operations[OPERATION_TOP_K].outputs[role - ROLE_D];
}

static enum status complete_product(struct parameters *parameters, uint64_t given,
                                    struct error *error)
{
    struct gemm_options *options = &parameters->gemm;
    if (given >> KEY_THRESHOLD & 1 && options->activation != ACTIVATION_RELU)
        return error_set(error, STATUS_INVALID, "threshold", "threshold needs activation \"relu\"");
    if (isnan(options->threshold))
        return error_set(error, STATUS_INVALID, "threshold", "threshold may not be NaN");
    if (given >> ROLE_C & 1 && !(given >> ROLE_BETA & 1))
        options->beta.re = 1;
    return STATUS_OK;
}

static enum status infer_top_k(const struct operation *operation, struct shape *shape,
                               struct error *error)
{
    return gemm_infer(operation, shape, error) ? error->status
                                               : gemm_keep_top_k(operation, shape, error);
}

/* A thin or tiny matrix takes its time in moving elements, of which STORED are results. */
static int64_t cost(const struct shape *shape, int64_t flops, int64_t stored)
{
    const int64_t read = saturating_mul(saturating_add(shape->m, shape->n), shape->k);
    const int64_t each =
        saturating_add(saturating_mul(saturating_add(read, stored), ELEMENT_FLOPS), MATRIX_FLOPS);
    const int64_t moving = saturating_mul(saturating_mul(shape->batch[0], shape->batch[1]), each);
    return shape->m > 0 && shape->n > 0 && moving > SLIGHT_FLOPS ? max_i64(flops, moving) : flops;
}

static int64_t gemm_cost(const struct shape *shape)
{
    return cost(shape, gemm_flops(shape), saturating_mul(shape->m, shape->n));
}

static int64_t top_k_cost(const struct shape *shape)
{
    struct shape ranked = *shape;
    ranked.k = max_i64(shape->k, LEAST_RANKED_K);
    return cost(shape, gemm_flops(&ranked), 0);
}

/* All of a convolution's windows meet the same filters. */
static struct shape as_one_matrix(const struct shape *shape)
{
    return (struct shape){.batch = {1, 1}, .m = shape_rows(shape), .n = shape->n, .k = shape->k};
}

/* The rows might be spread over as many matrices as can be. */
static int64_t grouped_cost(const struct shape *shape)
{
    struct shape spread = as_one_matrix(shape);
    spread.batch[1] = max_i64(min_i64(shape->groups, spread.m), 1);
    spread.m = ceil_div(spread.m, spread.batch[1]);
    return cost(&spread, gemm_flops(shape), saturating_mul(spread.m, spread.n));
}

static int64_t conv2d_cost(const struct shape *shape)
{
    const struct shape matrix = as_one_matrix(shape);
    return gemm_cost(&matrix);
}

static int64_t conv2d_top_k_cost(const struct shape *shape)
{
    const struct shape matrix = as_one_matrix(shape);
    return top_k_cost(&matrix);
}

static enum status infer_copy(const struct operation *operation, struct shape *shape,
                              struct error *error)
{
    *shape = (struct shape){.result = operation->tensors[ROLE_A].view};
    if (!tensor_is_scaled(&operation->tensors[ROLE_A]))
        return STATUS_OK;
    shape->result.dtype = DTYPE_F32;
    view_pack(&shape->result, LAYOUT_ROW);
    return scaling_check(operation, ROLE_A, error);
}

static bool copy_needs(const struct operation *operation, const struct shape *shape, enum role role)
{
    (void)shape;
    return operation_has(operation, role);
}

static int64_t no_flops(const struct shape *shape)
{
    (void)shape;
    return 0;
}

#define PRODUCT .defaults.gemm.alpha.re = 1, .complete = complete_product, .needs = gemm_needs
#define CONV2D PRODUCT, .defaults.conv = {.stride = {1, 1}, .dilation = {1, 1}}

/* clang-format off */
const struct operation_traits operations[OPERATION_COUNT] = {
    [OPERATION_GEMM] = {"gemm", NULL, gemm_keys, {"d"}, PRODUCT, .infer = gemm_infer,
                        .flops = gemm_cost},
    [OPERATION_TOP_K] = {"gemm", "top_k", gemm_keys, {"d", "indices"}, PRODUCT,
                         .infer = infer_top_k, .flops = top_k_cost},
    [OPERATION_GROUPED] = {"gemm", "select", gemm_keys, {"d"}, PRODUCT, .infer = gemm_infer,
                           .flops = grouped_cost},
    [OPERATION_CONV2D] = {"conv2d", NULL, conv2d_keys, {"d"}, CONV2D, .infer = gemm_infer,
                          .flops = conv2d_cost},
    [OPERATION_CONV2D_TOP_K] = {"conv2d", "top_k", conv2d_keys, {"d", "indices"}, CONV2D,
                                .infer = infer_top_k, .flops = conv2d_top_k_cost},
    [OPERATION_LAPACK] = {"lapack", NULL, lapack_keys, {"d", "vector"}, .complete = lapack_complete,
                          .infer = lapack_infer, .needs = copy_needs, .flops = gemm_flops},
    [OPERATION_COPY] = {NULL, NULL, copy_keys, {"tensor"}, .infer = infer_copy, .needs = copy_needs,
                        .flops = no_flops},
    [OPERATION_COMBINE] = {NULL, NULL, gemm_keys, {"d"}, .needs = copy_needs},
};
/* clang-format on */
