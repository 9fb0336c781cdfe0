/* A batch: each step is encoded as the request that it stands for. */
#include <inttypes.h>
#include <string.h>

#include "client/lib/base/abi.h"
#include "client/lib/request/encode.h"
#include "client/lib/request/operands.h"
#include "engine/base/arith.h"

enum step_member {
    FIELD_A = 1 << 0,
    FIELD_B = 1 << 1,
    FIELD_OUTPUT = 1 << 2,
    FIELD_OPTIONS = 1 << 3,
    FIELD_WINDOW = 1 << 4,
    FIELD_NAME = 1 << 5,
    FIELD_ROW = 1 << 6,
    FIELD_IF_VERSION = 1 << 7,
    FIELDS_OF_GEMM = FIELD_A | FIELD_B | FIELD_OUTPUT | FIELD_OPTIONS
};

static const struct {
    enum op op;
    unsigned fields; /* that it takes */
} kinds[] = {
    [GEMMD_OP_GEMM] = {OP_GEMM, FIELDS_OF_GEMM},
    [GEMMD_OP_CONV2D] = {OP_CONV2D, FIELDS_OF_GEMM | FIELD_WINDOW},
    [GEMMD_OP_PUT] = {OP_PUT, FIELD_A | FIELD_NAME | FIELD_ROW | FIELD_IF_VERSION},
    [GEMMD_OP_GET] = {OP_GET, FIELD_A | FIELD_OUTPUT},
    [GEMMD_OP_FREE] = {OP_FREE, FIELD_NAME | FIELD_IF_VERSION},
};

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

static int encode_keys(struct gemmd *client, struct message *message, const struct gemmd_step *step)
{
    switch (step->op) {
    case GEMMD_OP_GEMM:
        return encode_gemm(client, message, step->a, step->b, step->output, step->options);
    case GEMMD_OP_CONV2D:
        return encode_conv2d(client, message, step->a, step->b, step->window, step->output,
                             step->options);
    case GEMMD_OP_PUT:
        return encode_put(client, message, step->name, step->row, step->a);
    case GEMMD_OP_GET:
        return encode_get(client, message, step->a, step->output);
    default:
        return encode_name(client, message, step->name);
    }
}

/* The array is spaced by the caller's size of a step, which may not be this build's. */
static int encode_step(struct gemmd *client, struct message *message,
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
    if (step.if_version)
        message_int(message, "if_version", *step.if_version);
    code = encode_keys(client, message, &step);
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
    message_list(message, "requests", count);
    message->destinations = (struct destinations){.is_batch = true, .steps = (int64_t)count};
    for (message->step = 0; message->step < (int64_t)count; message->step++) {
        code = encode_step(client, message, steps);
        if (code)
            return code;
    }
    message->step = -1;
    return GEMMD_OK;
}
