#include "client/lib/net/client.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/base/abi.h"
#include "client/lib/net/dial.h"
#include "client/lib/reply/value.h"
#include "engine/base/arith.h"
#include "engine/base/clock.h"
#include "proto/limits.h"

#define DEFAULT_CONNECT_TIMEOUT_MS 10000

static int64_t deadline_after(uint32_t timeout_ms)
{
    return timeout_ms ? clock_ns() + (int64_t)timeout_ms * NS_PER_MS : NO_DEADLINE;
}

int64_t client_deadline(const struct gemmd *client)
{
    return deadline_after(client->options.timeout_ms);
}

void client_forget_failure(struct gemmd *client)
{
    gemmd_value_free(client->failure.reply);
    client->failure = NO_ANSWER;
}

static int accept_hello(struct gemmd *client, const struct gemmd_value *hello)
{
    const int64_t protocol = gemmd_value_int(hello, "protocol", 0);
    const int64_t max_message = gemmd_value_int(hello, "limits.max_message", 0);
    if (protocol != PROTOCOL_VERSION)
        return FAIL(&client->error, GEMMD_EPROTOCOL, NULL,
                    "the daemon speaks protocol %" PRId64 ", not %d", protocol, PROTOCOL_VERSION);
    if (max_message <= 0)
        return FAIL(&client->error, GEMMD_EPROTOCOL, NULL, "the daemon states no max_message");
    /* No tensor in a message of this size is too long for MessagePack. */
    client->max_message = min_i64(max_message, MAX_BIN_BYTES);
    client->max_reply = gemmd_value_int(hello, "limits.max_reply", 0);
    client->relayed = !value_lists(hello, "features", op_names[OP_LEASE]);
    client->max_batch = gemmd_value_int(hello, "limits.max_batch", 0);
    return GEMMD_OK;
}

static int greet(struct gemmd *client, int64_t deadline_ns)
{
    struct message message;
    struct gemmd_value *hello = NULL;
    message_init(&message, OP_HELLO);
    if (client->token.text[0])
        message_text(&message, "token", client->token.text);
    int code = channel_request(&client->channel, &message, deadline_ns, &hello, &client->error);
    if (!code)
        code = accept_hello(client, hello);
    if (code == GEMMD_EUNAUTHENTICATED && !client->token.text[0])
        code = FAIL(&client->error, GEMMD_EUNAUTHENTICATED, "token",
                    "the daemon needs a token: set GEMMD_TOKEN or GEMMD_TOKEN_FILE");
    gemmd_value_free(hello);
    return code;
}

int client_connect(struct gemmd *client, int64_t deadline_ns)
{
    client->error = client->setup_error;
    if (client->error.status != STATUS_OK || channel_is_usable(&client->channel))
        return (int)client->error.status;
    if (token_refresh(&client->token, &client->error))
        return (int)client->error.status;
    deadline_ns = min_i64(deadline_ns, deadline_after(client->options.connect_timeout_ms));
    int code = channel_open(&client->channel, client->has_url ? &client->url : NULL, deadline_ns,
                            &client->error);
    if (!code)
        code = greet(client, deadline_ns);
    if (code)
        channel_close(&client->channel, &client->error);
    /* However the stream failed, the caller's own request was never sent. */
    return code > GEMMD_ECONNECT ? GEMMD_ECONNECT : code;
}

int client_prepare(struct gemmd *client, struct message *message)
{
    if (message->deadline_ns != 0)
        return GEMMD_OK;
    message->deadline_ns = client_deadline(client);
    return client_connect(client, message->deadline_ns);
}

int client_submit(struct gemmd *client, int code, struct message *message, struct gemmd_call **call)
{
    *call = NULL;
    client_forget_failure(client);
    client->failure.failed_step = message->step;
    if (!code)
        code = client_prepare(client, message);
    if (!code && client->relayed && client->token.text[0] && message->depth > 0)
        message_text(message, "token", client->token.text);
    message->is_oversize = !code && message_bytes(message) > client->max_message;
    if (message->is_oversize)
        code = FAIL(&client->error, GEMMD_ETOO_LARGE, NULL,
                    "the request is %" PRId64 " bytes but max_message is %" PRId64
                    ": make large tensors resident first, or see gemmd's --max-message",
                    message_bytes(message), client->max_message);
    if (!code)
        code = channel_send(&client->channel, message, message->deadline_ns, call, &client->error);
    message_fini(message);
    return code;
}

static int wait_for(struct gemmd *client, struct gemmd_call *call, int64_t deadline_ns,
                    struct gemmd_value **reply)
{
    const int code =
        channel_wait(&client->channel, call, deadline_ns, reply, &client->failure, &client->error);
    /* The token was revoked. The next request connects again, with what the token file has then. */
    if (code == GEMMD_EUNAUTHENTICATED && TAILQ_EMPTY(&client->channel.in_flight))
        channel_close(&client->channel, &client->error);
    return code;
}

int client_request(struct gemmd *client, int code, struct message *message,
                   struct gemmd_value **reply)
{
    if (reply)
        *reply = NULL;
    struct gemmd_call *call;
    message->destinations.drops_reply = !reply;
    code = client_submit(client, code, message, &call);
    return code ? code : wait_for(client, call, message->deadline_ns, reply);
}

int gemmd_wait(struct gemmd *client, struct gemmd_call *call, struct gemmd_value **reply)
{
    if (reply)
        *reply = NULL;
    client_forget_failure(client);
    if (!call)
        return FAIL(&client->error, GEMMD_EINVALID, NULL, "there is no call to wait for");
    return wait_for(client, call, client_deadline(client), reply);
}

static void configure(struct gemmd *client, const char *url, const struct gemmd_options *options)
{
    if (abi_import(&client->options, sizeof client->options, options, "options",
                   &client->setup_error))
        return;
    if (client->options.reserved != 0) {
        (void)FAIL(&client->setup_error, GEMMD_EUNSUPPORTED, "options", "options.reserved is set");
        return;
    }
    if (token_init(&client->token, client->options.token, &client->setup_error))
        return;
    client->options.token = NULL;
    if (client->options.connect_timeout_ms == 0)
        client->options.connect_timeout_ms = DEFAULT_CONNECT_TIMEOUT_MS;
    const char *from_environment = secure_getenv("GEMMD_URL");
    if (!url && from_environment && *from_environment)
        url = from_environment;
    client->has_url = url != NULL;
    if (url)
        url_parse(url, &client->url, &client->setup_error);
}

int gemmd_connect(const char *url, const struct gemmd_options *options, struct gemmd **client)
{
    *client = calloc(1, sizeof **client);
    if (!*client)
        return GEMMD_ENO_MEMORY;
    (*client)->failure = NO_ANSWER;
    channel_init(&(*client)->channel, &(*client)->arena, &(*client)->options);
    configure(*client, url, options);
    return client_connect(*client, NO_DEADLINE);
}

void gemmd_close(struct gemmd *client)
{
    if (!client)
        return;
    client_forget_failure(client);
    channel_fini(&client->channel);
    arena_fini(&client->arena);
    free(client);
}

const char *gemmd_error_message(const struct gemmd *client)
{
    return client ? client->error.message : NO_MEMORY_TEXT;
}

const char *gemmd_error_field(const struct gemmd *client)
{
    return client ? client->error.field : "";
}

int64_t gemmd_error_step(const struct gemmd *client)
{
    return client ? client->failure.failed_step : -1;
}

const struct gemmd_value *gemmd_error_reply(const struct gemmd *client)
{
    return client ? client->failure.reply : NULL;
}

const char *gemmd_code_name(int code)
{
    switch (code) {
    case GEMMD_OK:
        return "ok";
    case GEMMD_ECONNECT:
        return "connect";
    case GEMMD_EDISCONNECTED:
        return "disconnected";
    case GEMMD_ETIMEOUT:
        return "timeout";
    case GEMMD_EPROTOCOL:
        return "protocol";
    default:
        return code > 0 && code < STATUS_COUNT ? status_name((enum status)code) : "unknown";
    }
}
