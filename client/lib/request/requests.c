/* The public functions that each make one request. */
#include "client/lib/net/client.h"
#include "client/lib/request/encode.h"

/* A call's id lacks the mark that its word has on the wire. */
#define ID_LAST_WORD_BIT (UINT32_C(1) << 31)

static int request_plain(struct gemmd *client, enum op op, struct gemmd_value **reply)
{
    struct message message;
    message_init(&message, op);
    return client_request(client, GEMMD_OK, &message, reply);
}

static int request_step(struct gemmd *client, struct gemmd_step step, struct gemmd_value **reply)
{
    struct message message;
    return client_request(client, encode_request(client, &message, &step), &message, reply);
}

static int submit_step(struct gemmd *client, struct gemmd_step step, struct gemmd_call **call)
{
    struct message message;
    return client_submit(client, encode_request(client, &message, &step), &message, call);
}

int gemmd_hello(struct gemmd *client, struct gemmd_value **reply)
{
    return request_plain(client, OP_HELLO, reply);
}

int gemmd_stats(struct gemmd *client, struct gemmd_value **reply)
{
    return request_plain(client, OP_STATS, reply);
}

int gemmd_list(struct gemmd *client, struct gemmd_value **reply)
{
    return request_plain(client, OP_LIST, reply);
}

int gemmd_save(struct gemmd *client)
{
    return request_plain(client, OP_SAVE, NULL);
}

int gemmd_describe(struct gemmd *client, const char *name, struct gemmd_value **reply)
{
    struct message message;
    message_init(&message, OP_DESCRIBE);
    return client_request(client, encode_name(client, &message, name), &message, reply);
}

int gemmd_lease(struct gemmd *client, int64_t *lease)
{
    struct gemmd_value *reply;
    const int code = request_plain(client, OP_LEASE, &reply);
    *lease = gemmd_value_int(reply, "lease", 0);
    gemmd_value_free(reply);
    return code == GEMMD_EUNSUPPORTED && client->relayed ? GEMMD_OK : code;
}

int gemmd_cancel(struct gemmd *client, struct gemmd_call *call)
{
    client_forget_failure(client);
    if (!call)
        return FAIL(&client->error, GEMMD_EINVALID, NULL, "there is no call to cancel");
    client->error = (struct error){0};
    if (!channel_is_usable(&client->channel) || call->finished)
        return GEMMD_OK;
    struct message message;
    message_init(&message, OP_CANCEL);
    message_int(&message, "id", ID_LAST_WORD_BIT | call->id);
    return client_request(client, GEMMD_OK, &message, NULL);
}

int gemmd_request(struct gemmd *client, const void *request, size_t bytes,
                  struct gemmd_value **reply)
{
    if (reply)
        *reply = NULL;
    client_forget_failure(client);
    if (!request || bytes == 0 || bytes > INT64_MAX)
        return FAIL(&client->error, GEMMD_EINVALID, NULL, "a request is one MessagePack map");
    struct message message;
    message_init_encoded(&message, strided_iter_flat(request, (int64_t)bytes));
    return client_request(client, GEMMD_OK, &message, reply);
}

int gemmd_gemm(struct gemmd *client, const struct gemmd_tensor *a, const struct gemmd_tensor *b,
               const struct gemmd_output *d, const struct gemmd_gemm_options *options,
               struct gemmd_value **reply)
{
    return request_step(client, gemmd_step_gemm(a, b, d, options), reply);
}

int gemmd_submit_gemm(struct gemmd *client, const struct gemmd_tensor *a,
                      const struct gemmd_tensor *b, const struct gemmd_output *d,
                      const struct gemmd_gemm_options *options, struct gemmd_call **call)
{
    return submit_step(client, gemmd_step_gemm(a, b, d, options), call);
}

int gemmd_submit_put(struct gemmd *client, const char *name, const struct gemmd_tensor *tensor,
                     struct gemmd_call **call)
{
    return submit_step(client, gemmd_step_put(name, tensor), call);
}

int gemmd_submit_append(struct gemmd *client, const char *name, const struct gemmd_tensor *tensor,
                        struct gemmd_call **call)
{
    return submit_step(client, gemmd_step_append(name, tensor), call);
}

int gemmd_submit_get(struct gemmd *client, const struct gemmd_tensor *tensor,
                     const struct gemmd_output *output, struct gemmd_call **call)
{
    return submit_step(client, gemmd_step_get(tensor, output), call);
}

int gemmd_free(struct gemmd *client, const char *name)
{
    return request_step(client, gemmd_step_free(name), NULL);
}

int gemmd_submit_free(struct gemmd *client, const char *name, struct gemmd_call **call)
{
    return submit_step(client, gemmd_step_free(name), call);
}

int gemmd_conv2d(struct gemmd *client, const struct gemmd_tensor *x, const struct gemmd_tensor *w,
                 const struct gemmd_window *window, const struct gemmd_output *d,
                 const struct gemmd_gemm_options *options, struct gemmd_value **reply)
{
    return request_step(client, gemmd_step_conv2d(x, w, window, d, options), reply);
}

int gemmd_submit_conv2d(struct gemmd *client, const struct gemmd_tensor *x,
                        const struct gemmd_tensor *w, const struct gemmd_window *window,
                        const struct gemmd_output *d, const struct gemmd_gemm_options *options,
                        struct gemmd_call **call)
{
    return submit_step(client, gemmd_step_conv2d(x, w, window, d, options), call);
}

int gemmd_batch(struct gemmd *client, const struct gemmd_step *steps, size_t count,
                const struct gemmd_batch_options *options, struct gemmd_value **reply)
{
    struct message message;
    const int code = encode_batch(client, &message, steps, count, options);
    return client_request(client, code, &message, reply);
}

int gemmd_submit_batch(struct gemmd *client, const struct gemmd_step *steps, size_t count,
                       const struct gemmd_batch_options *options, struct gemmd_call **call)
{
    struct message message;
    const int code = encode_batch(client, &message, steps, count, options);
    return client_submit(client, code, &message, call);
}
