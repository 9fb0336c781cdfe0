/* The table of operations. */
#include "engine/base/arith.h"
#include "engine/model/gemm.h"

/* Nothing else bounds the scores that top_k ranks, so each counts as a sum at least this long. */
#define LEAST_RANKED_K 64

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
    [KEY_THRESHOLD] = {"threshold", AT(gemm.threshold), .type = FIELD_NUMBER},                     \
    {"uniform", AT(gemm.uniform), .type = FIELD_NUMBER},                                           \
    {"activation", AT(gemm.activation), activation_names, .type = FIELD_CHOICE},                   \
    {"round", AT(gemm.rounding), rounding_names, .type = FIELD_CHOICE},                            \
    {"precision", AT(gemm.precision), precision_names, .type = FIELD_CHOICE},                      \
    {"split_k", AT(gemm.split_k), .type = FIELD_POSITIVE},                                         \
    {"top_k", AT(top_k), .type = FIELD_POSITIVE}
/* clang-format on */

static const struct field gemm_keys[OPERATION_KEYS] = {PRODUCT_KEYS("a", "b")};

static const struct field conv2d_keys[OPERATION_KEYS] = {
    PRODUCT_KEYS("x", "w"),
    {"stride", AT(conv.stride), .type = FIELD_PAIR},
    {"padding", AT(conv.padding), .type = FIELD_PAIR},
    {"dilation", AT(conv.dilation), .type = FIELD_PAIR},
};

static const struct field copy_keys[OPERATION_KEYS] = {
    {"tensor", .type = FIELD_TENSOR, .required = true}};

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

static int64_t top_k_flops(const struct shape *shape)
{
    struct shape ranked = *shape;
    ranked.k = max_i64(shape->k, LEAST_RANKED_K);
    return gemm_flops(&ranked);
}

static enum status infer_copy(const struct operation *operation, struct shape *shape,
                              struct error *error)
{
    (void)error;
    *shape = (struct shape){.result = operation->tensors[ROLE_A].view};
    return STATUS_OK;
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
                        .flops = gemm_flops},
    [OPERATION_TOP_K] = {"gemm", "top_k", gemm_keys, {"d", "indices"}, PRODUCT,
                         .infer = infer_top_k, .flops = top_k_flops},
    [OPERATION_CONV2D] = {"conv2d", NULL, conv2d_keys, {"d"}, CONV2D, .infer = gemm_infer,
                          .flops = gemm_flops},
    [OPERATION_CONV2D_TOP_K] = {"conv2d", "top_k", conv2d_keys, {"d", "indices"}, CONV2D,
                                .infer = infer_top_k, .flops = top_k_flops},
    [OPERATION_COPY] = {NULL, NULL, copy_keys, {"tensor"}, .infer = infer_copy, .needs = copy_needs,
                        .flops = no_flops},
};
/* clang-format on */
