#include "client/lib/request/encode.h"

#include <inttypes.h>
#include <string.h>

#include "client/lib/base/abi.h"
#include "client/lib/request/operands.h"
#include "engine/base/arith.h"

enum step_member {
    MEMBER_A = 1 << 0,
    MEMBER_B = 1 << 1,
    MEMBER_OUTPUT = 1 << 2,
    MEMBER_OPTIONS = 1 << 3,
    MEMBER_WINDOW = 1 << 4,
    MEMBER_NAME = 1 << 5,
    MEMBER_ROW = 1 << 6,
    MEMBER_IF_VERSION = 1 << 7,
    MEMBERS_OF_GEMM = MEMBER_A | MEMBER_B | MEMBER_OUTPUT | MEMBER_OPTIONS
};

static const struct {
    enum op op;
    unsigned fields; /* that it takes */
} kinds[] = {
    [GEMMD_OP_GEMM] = {OP_GEMM, MEMBERS_OF_GEMM},
    [GEMMD_OP_CONV2D] = {OP_CONV2D, MEMBERS_OF_GEMM | MEMBER_WINDOW},
    [GEMMD_OP_PUT] = {OP_PUT, MEMBER_A | MEMBER_NAME | MEMBER_ROW | MEMBER_IF_VERSION},
    [GEMMD_OP_GET] = {OP_GET, MEMBER_A | MEMBER_OUTPUT},
    [GEMMD_OP_FREE] = {OP_FREE, MEMBER_NAME | MEMBER_IF_VERSION},
    [GEMMD_OP_APPEND] = {OP_PUT, MEMBER_A | MEMBER_NAME | MEMBER_IF_VERSION},
};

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

/* The terms on which a whole request runs. Zero and NULL add nothing. */
static void encode_terms(struct message *message, int64_t deadline_ms, const char *once)
{
    if (deadline_ms != 0)
        message_int(message, "deadline_ms", deadline_ms);
    if (once)
        message_text(message, "once", once);
}

static int encode_scalars(struct message *message, const struct gemmd_gemm_options *options,
                          struct error *error)
{
    if (options->alpha && options->alpha_tensor)
        return FAIL(error, GEMMD_EINVALID, "alpha", "alpha and alpha_tensor are both given");
    if (options->beta && options->beta_tensor)
        return FAIL(error, GEMMD_EINVALID, "beta", "beta and beta_tensor are both given");
    if (options->indices && options->top_k == 0)
        return FAIL(error, GEMMD_EINVALID, "indices", "indices is given, but top_k is 0");
    if (options->alpha_imag != 0 && !options->alpha)
        return FAIL(error, GEMMD_EINVALID, "alpha", "alpha_imag is given, but alpha is NULL");
    if (options->beta_imag != 0 && !options->beta)
        return FAIL(error, GEMMD_EINVALID, "beta", "beta_imag is given, but beta is NULL");
    if (options->alpha)
        message_scalar(message, "alpha", (struct scalar){*options->alpha, options->alpha_imag});
    if (options->beta)
        message_scalar(message, "beta", (struct scalar){*options->beta, options->beta_imag});
    if (options->uniform != 0)
        message_real(message, "uniform", options->uniform);
    if (options->threshold != 0)
        message_real(message, "threshold", options->threshold);
    if (options->split_k != 0)
        message_int(message, "split_k", options->split_k);
    if (options->top_k != 0)
        message_int(message, "top_k", options->top_k);
    encode_terms(message, options->deadline_ms, options->once);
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
        return options->alpha && *options->alpha == 0 && options->alpha_imag == 0;
    return role == ROLE_C && options->beta && *options->beta == 0 && options->beta_imag == 0;
}

/* KEYS names A and B. */
static int encode_product(struct encoder *encoder, const char *const keys[2],
                          const struct gemmd_step *step)
{
    struct error *error = &encoder->client->error;
    struct gemmd_gemm_options own;
    int code = abi_import(&own, sizeof own, step->options, "options", error);
    if (!code)
        code = encode_scalars(encoder->message, &own, error);
    const struct gemmd_tensor *inputs[ROLE_D] = {
        [ROLE_A] = step->a,
        [ROLE_B] = step->b,
        [ROLE_SCALE_A] = own.scale_a,
        [ROLE_SCALE_B] = own.scale_b,
        [ROLE_C] = own.c,
        [ROLE_BIAS] = own.bias,
        [ROLE_ALPHA] = own.alpha_tensor,
        [ROLE_BETA] = own.beta_tensor,
        [ROLE_SELECT] = own.select,
    };
    for (enum role role = ROLE_A; role < ROLE_D && !code; role++) {
        const bool factor = role <= ROLE_B;
        if (inputs[role] || factor)
            code = encode_tensor(encoder, factor ? keys[role] : role_name(role), inputs[role],
                                 is_cancelled(&own, role));
    }
    if (!code)
        code = encode_output(encoder, step->output, "d");
    return code || own.top_k == 0 ? code : encode_extra(encoder, own.indices, "indices");
}

static void encode_pair(struct message *message, const char *key, const int64_t pair[2],
                        int64_t fallback)
{
    if (pair[0] || pair[1])
        message_ints(message, key,
                     (int64_t[]){pair[0] ? pair[0] : fallback, pair[1] ? pair[1] : fallback}, 2);
}

static int encode_window(struct message *message, const struct gemmd_window *window,
                         struct error *error)
{
    struct gemmd_window own;
    const int code = abi_import(&own, sizeof own, window, "window", error);
    if (code)
        return code;
    if (own.reserved != 0)
        return FAIL(error, GEMMD_EUNSUPPORTED, "window", "window.reserved is set");
    encode_pair(message, "stride", own.stride, 1);
    encode_pair(message, "padding", own.padding, 0);
    encode_pair(message, "dilation", own.dilation, 1);
    return GEMMD_OK;
}

int encode_name(struct gemmd *client, struct message *message, const char *name)
{
    if (!name)
        return refuse_missing("name", &client->error);
    message_text(message, "name", name);
    return GEMMD_OK;
}

/* Add STEP's keys to the request that is open in MESSAGE. */
static int encode_step(struct gemmd *client, struct message *message, const struct gemmd_step *step)
{
    struct encoder encoder; /* its inputs need no zeros */
    encoder.client = client;
    encoder.message = message;
    encoder.shared_count = 0;
    if (step->if_version)
        message_int(message, "if_version", *step->if_version);
    if (step->row)
        message_int(message, "row", *step->row);
    if (step->op == GEMMD_OP_APPEND)
        write_bool(message_key(message, "append"), true);
    int code;
    switch (step->op) {
    case GEMMD_OP_GEMM:
        return encode_product(&encoder, (const char *[]){"a", "b"}, step);
    case GEMMD_OP_CONV2D:
        code = encode_window(message, step->window, &client->error);
        return code ? code : encode_product(&encoder, (const char *[]){"x", "w"}, step);
    case GEMMD_OP_PUT:
    case GEMMD_OP_APPEND:
        code = encode_name(client, message, step->name);
        return code ? code : encode_tensor(&encoder, "tensor", step->a, false);
    case GEMMD_OP_GET:
        code = encode_tensor(&encoder, "tensor", step->a, false);
        return code ? code : encode_output(&encoder, step->output, "tensor");
    default:
        return encode_name(client, message, step->name);
    }
}

int encode_request(struct gemmd *client, struct message *message, const struct gemmd_step *step)
{
    message_init(message, kinds[step->op].op);
    return encode_step(client, message, step);
}

static int check_fields(const struct gemmd_step *step, struct error *error)
{
    if (step->op == 0 || step->op >= COUNT_OF(kinds))
        return FAIL(error, GEMMD_EINVALID, "op", "op %u is no enum gemmd_op", step->op);
    /* In the order of enum step_member. */
    static const char *const names[] = {"a",      "b",    "output", "options",
                                        "window", "name", "row",    "if_version"};
    const void *given[] = {step->a,      step->b,    step->output, step->options,
                           step->window, step->name, step->row,    step->if_version};
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        if (given[i] && !(kinds[step->op].fields & 1U << i))
            return FAIL(error, GEMMD_EINVALID, names[i], "a step of %s takes no %s",
                        op_names[kinds[step->op].op], names[i]);
    }
    return GEMMD_OK;
}

/* The array is spaced by the caller's size of a step, which may not be this build's. */
static int encode_batch_step(struct gemmd *client, struct message *message,
                             const struct gemmd_step *steps)
{
    const void *given = (const char *)steps + (size_t)message->step * steps->size;
    if (memcmp(given, &steps->size, sizeof steps->size) != 0)
        return FAIL(&client->error, GEMMD_EINVALID, "steps",
                    "the structs for steps differ in size: start each from GEMMD_INIT");
    struct gemmd_step step;
    int code = abi_import(&step, sizeof step, given, "steps", &client->error);
    if (!code)
        code = check_fields(&step, &client->error);
    if (code)
        return code;
    message_open_request(message, kinds[step.op].op);
    code = encode_step(client, message, &step);
    message_close(message);
    return code;
}

static int check_count(struct gemmd *client, struct message *message, size_t count)
{
    const int code = client_prepare(client, message);
    if (code)
        return code;
    if (client->max_batch <= 0)
        return FAIL(&client->error, GEMMD_EUNSUPPORTED, "op", "the daemon runs no batches");
    if (count > (uint64_t)min_i64(client->max_batch, INT32_MAX))
        return FAIL(&client->error, GEMMD_ETOO_LARGE, "requests",
                    "the batch has %zu steps but max_batch is %" PRId64 ": see gemmd's --max-batch",
                    count, client->max_batch);
    return GEMMD_OK;
}

int encode_batch(struct gemmd *client, struct message *message, const struct gemmd_step *steps,
                 size_t count, const struct gemmd_batch_options *options)
{
    message_init(message, OP_BATCH);
    struct gemmd_batch_options own;
    int code = abi_import(&own, sizeof own, options, "options", &client->error);
    if (code)
        return code;
    if (own.reserved != 0)
        return FAIL(&client->error, GEMMD_EUNSUPPORTED, "options", "options.reserved is set");
    if (!steps && count > 0)
        return refuse_missing("steps", &client->error);
    code = check_count(client, message, count);
    if (code)
        return code;
    encode_terms(message, own.deadline_ms, own.once);
    write_array(message_key(message, "requests"), count);
    message->destinations = (struct destinations){.is_batch = true, .steps = (int64_t)count};
    for (message->step = 0; message->step < (int64_t)count; message->step++) {
        code = encode_batch_step(client, message, steps);
        if (code)
            return code;
    }
    message->step = -1;
    return GEMMD_OK;
}
