/* The public function for the routines of LAPACK. */
#include "client/lib/base/abi.h"
#include "client/lib/request/operands.h"

#define KNOWN_FLAGS (2 * GEMMD_LAPACK_VALUES_ONLY - 1)

static int encode_flags(struct message *message, uint32_t flags, struct error *error)
{
    if (flags & ~KNOWN_FLAGS)
        return FAIL(error, GEMMD_EUNSUPPORTED, "options", "options.flags has an unknown flag");
    if (flags & GEMMD_LAPACK_UPPER)
        message_text(message, "uplo", "upper");
    if (flags & (GEMMD_LAPACK_TRANSPOSE | GEMMD_LAPACK_CONJUGATE))
        message_text(message, "trans", flags & GEMMD_LAPACK_CONJUGATE ? "conjugate" : "transpose");
    if (flags & GEMMD_LAPACK_VALUES_ONLY)
        write_bool(message_key(message, "values_only"), true);
    return GEMMD_OK;
}

static int encode_lapack(struct encoder *encoder, const char *routine, const struct gemmd_tensor *a,
                         const struct gemmd_output *d, const struct gemmd_lapack_options *options)
{
    struct error *error = &encoder->client->error;
    if (!routine)
        return refuse_missing("routine", error);
    struct gemmd_lapack_options own;
    int code = abi_import(&own, sizeof own, options, "options", error);
    if (code)
        return code;
    message_text(encoder->message, "routine", routine);
    if (own.deadline_ms != 0)
        message_int(encoder->message, "deadline_ms", own.deadline_ms);
    code = encode_flags(encoder->message, own.flags, error);
    if (!code)
        code = encode_tensor(encoder, "a", a, false);
    if (!code && own.b)
        code = encode_tensor(encoder, "b", own.b, false);
    if (!code && own.vector)
        code = encode_tensor(encoder, "vector", own.vector, false);
    encoder->shared_count = 0; /* the daemon reads all inputs before it writes D */
    if (!code)
        code = encode_output(encoder, d, "d");
    return code || !own.vector_out ? code : encode_extra(encoder, own.vector_out, "vector");
}

int gemmd_lapack(struct gemmd *client, const char *routine, const struct gemmd_tensor *a,
                 const struct gemmd_output *d, const struct gemmd_lapack_options *options,
                 int32_t *info, struct gemmd_value **reply)
{
    struct message message;
    message_init(&message, OP_LAPACK);
    struct encoder encoder = {.client = client, .message = &message};
    int code = info ? encode_lapack(&encoder, routine, a, d, options)
                    : refuse_missing("info", &client->error);
    struct gemmd_value *own;
    code = client_request(client, code, &message, &own);
    if (info && !code)
        *info = (int32_t)gemmd_value_int(own, "info", -1);
    if (reply)
        *reply = own;
    else
        gemmd_value_free(own);
    return code;
}
