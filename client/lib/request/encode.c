#include "client/lib/request/encode.h"

#include "client/lib/base/abi.h"
#include "client/lib/request/operands.h"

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

void encode_terms(struct message *message, int64_t deadline_ms, const char *once)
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
        return options->alpha && *options->alpha == 0;
    return role == ROLE_C && options->beta && *options->beta == 0;
}

/* KEYS names A and B. */
static int encode_product(struct gemmd *client, struct message *message, const char *const keys[2],
                          const struct gemmd_tensor *a, const struct gemmd_tensor *b,
                          const struct gemmd_output *d, const struct gemmd_gemm_options *options)
{
    struct encoder encoder;
    encoder_init(&encoder, client, message);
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
        const bool factor = role <= ROLE_B;
        if (inputs[role] || factor)
            code = encode_tensor(&encoder, factor ? keys[role] : role_name(role), inputs[role],
                                 is_cancelled(&own, role));
    }
    if (!code)
        code = encode_output(&encoder, d, "d");
    return code || own.top_k == 0 ? code : encode_indices(&encoder, own.indices);
}

int encode_gemm(struct gemmd *client, struct message *message, const struct gemmd_tensor *a,
                const struct gemmd_tensor *b, const struct gemmd_output *d,
                const struct gemmd_gemm_options *options)
{
    return encode_product(client, message, (const char *[]){"a", "b"}, a, b, d, options);
}

static void encode_pair(struct message *message, const char *key, const int64_t pair[2],
                        int64_t fallback)
{
    if (pair[0] || pair[1])
        message_ints(message, key,
                     (int64_t[]){pair[0] ? pair[0] : fallback, pair[1] ? pair[1] : fallback}, 2);
}

int encode_conv2d(struct gemmd *client, struct message *message, const struct gemmd_tensor *x,
                  const struct gemmd_tensor *w, const struct gemmd_window *window,
                  const struct gemmd_output *d, const struct gemmd_gemm_options *options)
{
    struct gemmd_window own;
    const int code = abi_import(&own, sizeof own, window, "window", &client->error);
    if (code)
        return code;
    if (own.reserved != 0)
        return FAIL(&client->error, GEMMD_EUNSUPPORTED, "window", "window.reserved is set");
    encode_pair(message, "stride", own.stride, 1);
    encode_pair(message, "padding", own.padding, 0);
    encode_pair(message, "dilation", own.dilation, 1);
    return encode_product(client, message, (const char *[]){"x", "w"}, x, w, d, options);
}

int encode_name(struct gemmd *client, struct message *message, const char *name)
{
    if (!name)
        return refuse_missing("name", &client->error);
    message_text(message, "name", name);
    return GEMMD_OK;
}

int encode_put(struct gemmd *client, struct message *message, const char *name, const int64_t *row,
               const struct gemmd_tensor *tensor)
{
    struct encoder encoder;
    encoder_init(&encoder, client, message);
    if (row)
        message_int(message, "row", *row);
    const int code = encode_name(client, message, name);
    return code ? code : encode_tensor(&encoder, "tensor", tensor, false);
}

int encode_get(struct gemmd *client, struct message *message, const struct gemmd_tensor *tensor,
               const struct gemmd_output *output)
{
    struct encoder encoder;
    encoder_init(&encoder, client, message);
    const int code = encode_tensor(&encoder, "tensor", tensor, false);
    return code ? code : encode_output(&encoder, output, "tensor");
}
