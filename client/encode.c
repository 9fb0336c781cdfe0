#include "client/encode.h"

#include <string.h>

#include "client/abi.h"
#include "client/layout.h"
#include "client/share.h"

/* An input that the daemon reads where it lies. */
struct shared_input {
    const void *data;
    struct view view; /* transposed already */
    bool is_c;
};

/* A request with tensors, while it is built. */
struct encoder {
    struct gemmd *client;
    struct message *message;
    int shared_count;
    struct shared_input shared[ROLE_COUNT];
};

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

/* Name TENSOR's bytes in a region or else send them, which may change VIEW's strides. */
static int encode_data(struct encoder *encoder, const char *key, const struct gemmd_tensor *tensor,
                       struct view *view)
{
    bool shared;
    const int code =
        share_tensor(encoder->client, encoder->message, key, tensor->data, view, &shared);
    if (!shared) {
        message_payload(encoder->message, "data", gather(tensor->data, view));
        return code;
    }
    struct shared_input *input = &encoder->shared[encoder->shared_count++];
    *input = (struct shared_input){tensor->data, *view, strcmp(key, role_name(ROLE_C)) == 0};
    if (tensor->flags & GEMMD_TRANSPOSE)
        view_transpose(&input->view);
    return code;
}

/* The data of a CANCELLED tensor cannot affect the result, so only its type and shape are sent. */
static int encode_tensor(struct encoder *encoder, const char *key, const struct gemmd_tensor *given,
                         bool cancelled)
{
    static const double zero = 0;
    struct message *message = encoder->message;
    struct error *error = &encoder->client->error;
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
        code = encode_data(encoder, key, &tensor, &view);
    encode_arrangement(message, &tensor, &view);
    message_close(message);
    return code;
}

static int check_in_memory(const struct gemmd_output *output, struct view *view,
                           struct error *error)
{
    const int code = layout_view(ARRANGEMENT_OF(output), "out", view, error);
    if (code)
        return code;
    if (!output->data && view_elements(view) > 0)
        return FAIL(error, GEMMD_EINVALID, "out", "the output needs data or a name");
    if (view->dtype == DTYPE_NONE)
        return layout_refuse(error, GEMMD_EINVALID, "out", "dtype", "is required with data");
    if (!layout_is_nested(view))
        return layout_refuse(error, GEMMD_EINVALID, "out", "strides", "make axes overlap");
    return GEMMD_OK;
}

/* Have the result come in the reply, under REPLY_KEY, in the layout that gives longer runs. */
static void plan_scatter(struct message *message, void *data, struct view view,
                         const char *reply_key)
{
    message->destination.key = reply_key;
    message->destination.view = view;
    const int last = view.rank - 1;
    const bool by_column = last >= 1 && view.strides[last - 1] < view.strides[last];
    message_text(message, "layout", layout_names[by_column ? LAYOUT_COL : LAYOUT_ROW]);
    if (by_column)
        view_transpose(&view);
    message->destination.walk = walk_view(data, &view);
}

static bool is_same_view(const struct view *x, const struct view *y)
{
    return x->dtype == y->dtype && x->rank == y->rank &&
           memcmp(x->shape, y->shape, sizeof x->shape) == 0 &&
           memcmp(x->strides, y->strides, sizeof x->strides) == 0;
}

/* Whether writing VIEW at DATA in place could spoil an input that the daemon has yet to read. */
static bool overlaps_input(const struct encoder *encoder, const void *data, const struct view *view)
{
    for (int i = 0; i < encoder->shared_count; i++) {
        const struct shared_input *input = &encoder->shared[i];
        if (input->is_c && input->data == data && is_same_view(&input->view, view))
            continue;
        const uintptr_t from = (uintptr_t)input->data;
        const uintptr_t to = (uintptr_t)data;
        if (from <= to ? to - from < (uintptr_t)view_span_bytes(&input->view)
                       : from - to < (uintptr_t)view_span_bytes(view))
            return true;
    }
    return false;
}

static int encode_in_memory(struct encoder *encoder, const struct gemmd_output *output,
                            const char *reply_key)
{
    struct message *message = encoder->message;
    struct view view;
    bool shared = false;
    int code = check_in_memory(output, &view, &encoder->client->error);
    if (!code)
        code = overlaps_input(encoder, output->data, &view)
                   ? share_check(encoder->client, "out", output->data, &view)
                   : share_tensor(encoder->client, message, "out", output->data, &view, &shared);
    if (shared) {
        /* The daemon refuses a result of another shape, which would land outside the output. */
        message_ints(message, "shape", view.shape, view.rank);
        message_ints(message, "strides", view.strides, view.rank);
    } else if (!code) {
        plan_scatter(message, output->data, view, reply_key);
    }
    return code;
}

static int encode_resident(struct message *message, const struct gemmd_output *output,
                           struct error *error)
{
    if (output->data || output->rank || output->strides)
        return FAIL(error, GEMMD_EINVALID, "out",
                    "an output with a name takes no data, shape or strides");
    /* The result's rank is not known here: any layout fits the highest. */
    struct arrangement arrangement = ARRANGEMENT_OF(output);
    arrangement.rank = MAX_RANK;
    struct view unused;
    const int code = layout_view(arrangement, "out", &unused, error);
    if (code)
        return code;
    message_text(message, "name", output->name);
    message_text(message, "layout", layout_names[output->layout]);
    return GEMMD_OK;
}

static int encode_output(struct encoder *encoder, const struct gemmd_output *given,
                         const char *reply_key)
{
    struct message *message = encoder->message;
    struct error *error = &encoder->client->error;
    if (!given)
        return missing("out", error);
    struct gemmd_output output;
    int code = abi_import(&output, sizeof output, given, "out", error);
    if (code)
        return code;
    message_open(message, "out");
    code = output.name ? encode_resident(message, &output, error)
                       : encode_in_memory(encoder, &output, reply_key);
    if (!code && output.dtype != DTYPE_NONE)
        message_text(message, "dtype", dtype_name((enum dtype)output.dtype));
    message_close(message);
    return code;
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
    if (options->once)
        message_text(message, "once", options->once);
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

int encode_gemm(struct gemmd *client, struct message *message, const struct gemmd_tensor *a,
                const struct gemmd_tensor *b, const struct gemmd_output *d,
                const struct gemmd_gemm_options *options)
{
    message_init(message, OP_GEMM);
    struct encoder encoder = {.client = client, .message = message};
    struct gemmd_gemm_options own;
    int code = abi_import(&own, sizeof own, options, "options", &client->error);
    if (!code)
        code = encode_scalars(message, &own, &client->error);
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
            code = encode_tensor(&encoder, role_name(role), inputs[role], is_cancelled(&own, role));
    }
    return code ? code : encode_output(&encoder, d, "d");
}

static int encode_name(struct message *message, const char *name, struct error *error)
{
    if (!name)
        return missing("name", error);
    message_text(message, "name", name);
    return GEMMD_OK;
}

int encode_put(struct gemmd *client, struct message *message, const char *name, const int64_t *row,
               const struct gemmd_tensor *tensor)
{
    message_init(message, OP_PUT);
    struct encoder encoder = {.client = client, .message = message};
    if (row)
        message_int(message, "row", *row);
    const int code = encode_name(message, name, &client->error);
    return code ? code : encode_tensor(&encoder, "tensor", tensor, false);
}

int encode_get(struct gemmd *client, struct message *message, const struct gemmd_tensor *tensor,
               const struct gemmd_output *output)
{
    message_init(message, OP_GET);
    struct encoder encoder = {.client = client, .message = message};
    const int code = encode_tensor(&encoder, "tensor", tensor, false);
    return code ? code : encode_output(&encoder, output, "tensor");
}

int encode_free(struct gemmd *client, struct message *message, const char *name)
{
    message_init(message, OP_FREE);
    return encode_name(message, name, &client->error);
}
