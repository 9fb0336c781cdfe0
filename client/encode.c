#include "client/encode.h"

#include "client/abi.h"
#include "client/layout.h"

static int missing(const char *field, struct error *error)
{
    return FAIL(error, GEMMD_EINVALID, field, "%s is required, but is NULL", field);
}

/* Add the one of the COUNT NAMES that VALUE picks, unless that is the first and so the default. */
static int encode_choice(struct message *message, const char *key, uint32_t value,
                         const char *const *names, uint32_t count, struct error *error)
{
    if (value >= count)
        return FAIL(error, GEMMD_EINVALID, key, "%s %u is not known to this library", key, value);
    if (value != 0)
        message_text(message, key, names[value]);
    return GEMMD_OK;
}

static int encode_random(struct message *message, const char *key, const struct gemmd_random *given,
                         struct error *error)
{
    struct gemmd_random random;
    const int code = abi_import(&random, sizeof random, given, key, error);
    if (code)
        return code;
    if (random.distribution >= DIST_COUNT)
        return layout_refuse(error, GEMMD_EINVALID, key, "random.dist",
                             "is no enum gemmd_distribution");
    message_open(message, "random");
    message_unsigned(message, "seed", random.seed);
    message_text(message, "dist", distribution_names[random.distribution]);
    if (random.parameters) {
        const bool uniform = random.distribution == DIST_UNIFORM;
        message_real(message, uniform ? "min" : "mean", random.parameters[0]);
        message_real(message, uniform ? "max" : "stddev", random.parameters[1]);
    }
    if (random.int_scale)
        message_int(message, "int_scale", *random.int_scale);
    message_close(message);
    return GEMMD_OK;
}

/* Choose the bytes to send for VIEW at DATA, and give VIEW their strides. Padding is left out and a
 * broadcast goes once. The axes keep their order in memory, so that the runs are long. */
static struct walk gather(const void *data, struct view *view)
{
    int order[MAX_RANK] = {0};
    layout_order(view, order);
    struct view distinct = *view;
    for (int i = 0; i < view->rank; i++) {
        distinct.strides[i] = view->strides[order[i]];
        distinct.shape[i] = distinct.strides[i] == 0 ? 1 : view->shape[order[i]];
    }
    if (view_span(view) <= view_elements(&distinct))
        return walk_flat(data, view_span_bytes(view));

    const struct walk walk = walk_view(data, &distinct);
    view_pack(&distinct, LAYOUT_ROW);
    for (int i = 0; i < view->rank; i++) {
        if (view->strides[order[i]] != 0)
            view->strides[order[i]] = distinct.strides[i];
    }
    return walk;
}

static int check_source(const struct gemmd_tensor *tensor, const struct view *view, const char *key,
                        struct error *error)
{
    const int sources = !!tensor->data + !!tensor->name + !!tensor->fill + !!tensor->random;
    if (sources > 1 || (sources == 0 && view_elements(view) > 0))
        return FAIL(error, GEMMD_EINVALID, key,
                    "%s needs exactly one of data, name, fill and random, but has %d", key,
                    sources);
    if (!tensor->name && view->dtype == DTYPE_NONE)
        return layout_refuse(error, GEMMD_EINVALID, key, "dtype", "is required");
    if (tensor->flags & ~(uint64_t)GEMMD_TRANSPOSE)
        return layout_refuse(error, GEMMD_EUNSUPPORTED, key, "flags", "has an unknown flag");
    return GEMMD_OK;
}

static void encode_arrangement(struct message *message, const struct gemmd_tensor *tensor,
                               const struct view *view)
{
    if (view->dtype != DTYPE_NONE)
        message_text(message, "dtype", dtype_name(view->dtype));
    if (!tensor->name || view->rank > 0)
        message_ints(message, "shape", view->shape, view->rank);
    if (tensor->layout != LAYOUT_ROW)
        message_text(message, "layout", layout_names[tensor->layout]);
    if (tensor->strides)
        message_ints(message, "strides", view->strides, view->rank);
    if (tensor->rows)
        message_ints(message, "rows", tensor->rows, 2);
    if (tensor->flags & GEMMD_TRANSPOSE)
        message_true(message, "transpose");
}

/* The data of a CANCELLED tensor cannot affect the result, so only its type and shape are sent. */
static int encode_tensor(struct message *message, const char *key, const struct gemmd_tensor *given,
                         bool cancelled, struct error *error)
{
    static const double zero = 0;
    if (!given)
        return missing(key, error);
    struct gemmd_tensor tensor;
    struct view view;
    int code = abi_import(&tensor, sizeof tensor, given, key, error);
    if (!code)
        code = layout_view(ARRANGEMENT_OF(&tensor), key, &view, error);
    if (!code)
        code = check_source(&tensor, &view, key, error);
    if (code)
        return code;
    if (cancelled && tensor.data) {
        tensor.fill = &zero;
        tensor.layout = LAYOUT_ROW;
        tensor.strides = NULL;
    }

    message_open(message, key);
    if (tensor.name)
        message_text(message, "name", tensor.name);
    else if (tensor.fill)
        message_real(message, "fill", *tensor.fill);
    else if (tensor.random)
        code = encode_random(message, key, tensor.random, error);
    else
        message_payload(message, "data", gather(tensor.data, &view));
    encode_arrangement(message, &tensor, &view);
    message_close(message);
    return code;
}

/* Check an output in the caller's memory, and choose the reply's layout that gives longer runs. */
static int plan_scatter(struct gemmd_output *output, struct destination *destination,
                        struct error *error)
{
    struct view view;
    const int code = layout_view(ARRANGEMENT_OF(output), "out", &view, error);
    if (code)
        return code;
    if (!output->data && view_elements(&view) > 0)
        return FAIL(error, GEMMD_EINVALID, "out", "the output needs data or a name");
    if (view.dtype == DTYPE_NONE)
        return layout_refuse(error, GEMMD_EINVALID, "out", "dtype", "is required with data");
    if (!layout_is_nested(&view))
        return layout_refuse(error, GEMMD_EINVALID, "out", "strides", "make axes overlap");
    destination->view = view;
    const int last = view.rank - 1;
    const bool by_column = last >= 1 && view.strides[last - 1] < view.strides[last];
    output->layout = by_column ? LAYOUT_COL : LAYOUT_ROW;
    if (by_column)
        view_transpose(&view);
    destination->walk = walk_view(output->data, &view);
    return GEMMD_OK;
}

static int check_resident(const struct gemmd_output *output, struct error *error)
{
    if (output->data || output->rank || output->strides)
        return FAIL(error, GEMMD_EINVALID, "out",
                    "an output with a name takes no data, shape or strides");
    /* The result's rank is not known here: any layout fits the highest. */
    struct arrangement arrangement = ARRANGEMENT_OF(output);
    arrangement.rank = MAX_RANK;
    struct view unused;
    return layout_view(arrangement, "out", &unused, error);
}

static int encode_output(struct message *message, const struct gemmd_output *given,
                         const char *reply_key, struct error *error)
{
    if (!given)
        return missing("out", error);
    struct gemmd_output output;
    int code = abi_import(&output, sizeof output, given, "out", error);
    if (!code)
        code = output.name ? check_resident(&output, error)
                           : plan_scatter(&output, &message->destination, error);
    if (code)
        return code;
    message_open(message, "out");
    if (output.name)
        message_text(message, "name", output.name);
    else
        message->destination.key = reply_key;
    if (output.dtype != DTYPE_NONE)
        message_text(message, "dtype", dtype_name((enum dtype)output.dtype));
    message_text(message, "layout", layout_names[output.layout]);
    message_close(message);
    return GEMMD_OK;
}

static int encode_scalars(struct message *message, const struct gemmd_gemm_options *options,
                          struct error *error)
{
    if (options->alpha && options->alpha_tensor)
        return FAIL(error, GEMMD_EINVALID, "alpha", "alpha and alpha_tensor are both given");
    if (options->beta && options->beta_tensor)
        return FAIL(error, GEMMD_EINVALID, "beta", "beta and beta_tensor are both given");
    if (options->alpha)
        message_real(message, "alpha", *options->alpha);
    if (options->beta)
        message_real(message, "beta", *options->beta);
    if (options->uniform != 0)
        message_real(message, "uniform", options->uniform);
    if (options->threshold != 0)
        message_real(message, "threshold", options->threshold);
    if (options->split_k != 0)
        message_int(message, "split_k", options->split_k);
    if (options->deadline_ms != 0)
        message_int(message, "deadline_ms", options->deadline_ms);
    int code = encode_choice(message, "activation", options->activation, activation_names,
                             ACTIVATION_COUNT, error);
    if (!code)
        code =
            encode_choice(message, "round", options->rounding, rounding_names, ROUND_COUNT, error);
    if (!code)
        code = encode_choice(message, "precision", options->precision, precision_names,
                             PRECISION_COUNT, error);
    return code;
}

static bool is_cancelled(const struct gemmd_gemm_options *options, enum role role)
{
    if (role == ROLE_A || role == ROLE_B)
        return options->alpha && *options->alpha == 0;
    return role == ROLE_C && options->beta && *options->beta == 0;
}

int encode_gemm(struct message *message, const struct gemmd_tensor *a, const struct gemmd_tensor *b,
                const struct gemmd_output *d, const struct gemmd_gemm_options *options,
                struct error *error)
{
    message_init(message, OP_GEMM);
    struct gemmd_gemm_options own;
    int code = abi_import(&own, sizeof own, options, "options", error);
    if (!code)
        code = encode_scalars(message, &own, error);
    const struct gemmd_tensor *inputs[ROLE_D] = {
        [ROLE_A] = a,
        [ROLE_B] = b,
        [ROLE_SCALE_A] = own.scale_a,
        [ROLE_SCALE_B] = own.scale_b,
        [ROLE_C] = own.c,
        [ROLE_BIAS] = own.bias,
        [ROLE_ALPHA] = own.alpha_tensor,
        [ROLE_BETA] = own.beta_tensor,
    };
    for (enum role role = ROLE_A; role < ROLE_D && !code; role++) {
        if (inputs[role] || role == ROLE_A || role == ROLE_B)
            code = encode_tensor(message, role_name(role), inputs[role], is_cancelled(&own, role),
                                 error);
    }
    return code ? code : encode_output(message, d, "d", error);
}

static int encode_name(struct message *message, const char *name, struct error *error)
{
    if (!name)
        return missing("name", error);
    message_text(message, "name", name);
    return GEMMD_OK;
}

int encode_put(struct message *message, const char *name, const int64_t *row,
               const struct gemmd_tensor *tensor, struct error *error)
{
    message_init(message, OP_PUT);
    if (row)
        message_int(message, "row", *row);
    const int code = encode_name(message, name, error);
    return code ? code : encode_tensor(message, "tensor", tensor, false, error);
}

int encode_get(struct message *message, const struct gemmd_tensor *tensor,
               const struct gemmd_output *output, struct error *error)
{
    message_init(message, OP_GET);
    const int code = encode_tensor(message, "tensor", tensor, false, error);
    return code ? code : encode_output(message, output, "tensor", error);
}

int encode_free(struct message *message, const char *name, struct error *error)
{
    message_init(message, OP_FREE);
    return encode_name(message, name, error);
}
