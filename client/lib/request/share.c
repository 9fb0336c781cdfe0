#include "client/lib/request/share.h"

#include <inttypes.h>

#include "client/lib/base/layout.h"
#include "engine/base/arith.h"

/* Past any address space, and far from overflow. */
#define MAX_BUFFER_BYTES (UINT64_C(1) << 56)

static int request_region(struct channel *channel, struct slab *slab, int64_t deadline_ns,
                          struct error *error)
{
    if (channel->url.transport != TRANSPORT_IPC)
        return FAIL(error, GEMMD_EUNSUPPORTED, NULL, "only ipc:// can share memory");
    if (!descriptor_is_open(&slab->file))
        return FAIL(error, GEMMD_EUNSUPPORTED, NULL, "the buffer has no memfd to share it by");
    struct message message;
    struct gemmd_value *reply = NULL;
    message_init(&message, OP_ATTACH);
    message.descriptor = slab->file.fd;
    const int code = channel_request(channel, &message, deadline_ns, &reply, error);
    slab->region = gemmd_value_int(reply, "region", -1);
    gemmd_value_free(reply);
    if (code || (slab->region >= 0 && channel->socket.fd >= 0))
        return code;
    (void)FAIL(error, GEMMD_EPROTOCOL, NULL, "the daemon's answer to attach makes no sense");
    return channel_close(channel, error);
}

/* Offer SLAB on the open connection. A code below GEMMD_ECONNECT is a refusal. */
static int attach(struct gemmd *client, struct slab *slab, int64_t deadline_ns, struct error *error)
{
    const int code = request_region(&client->channel, slab, deadline_ns, error);
    if (code < GEMMD_ECONNECT)
        slab->state = code ? SLAB_REFUSED : SLAB_ATTACHED;
    return code;
}

/* No outcome matters: the end of a connection detaches too. */
static void detach(struct gemmd *client, const struct slab *slab)
{
    struct message message;
    message_init(&message, OP_DETACH);
    message_int(&message, "region", slab->region);
    channel_request(&client->channel, &message, client_deadline(client), NULL, &(struct error){0});
    arena_forget_refusals(&client->arena);
}

/* Set *SLAB to the one that holds VIEW at DATA, or to NULL if that is empty or other memory. */
static int locate(struct gemmd *client, const char *key, const void *data, const struct view *view,
                  struct slab **slab)
{
    struct slab_block *block;
    *slab = view_elements(view) > 0 ? arena_find(&client->arena, data, &block) : NULL;
    if (!*slab)
        return GEMMD_OK;
    const int64_t room_bytes = (*slab)->base + block->offset + block->bytes - (const char *)data;
    if (view_span_bytes(view) > room_bytes)
        return FAIL(&client->error, GEMMD_EINVALID, key,
                    "%s spans %" PRId64 " bytes but its buffer has %" PRId64 " from there on", key,
                    view_span_bytes(view), room_bytes);
    return GEMMD_OK;
}

int share_check(struct gemmd *client, const char *key, const void *data, const struct view *view)
{
    struct slab *unused;
    return locate(client, key, data, view, &unused);
}

int share_tensor(struct gemmd *client, struct message *message, const char *key, const void *data,
                 const struct view *view, bool *shared)
{
    *shared = false;
    struct slab *slab;
    int code = locate(client, key, data, view, &slab);
    if (code || !slab)
        return code;
    const int64_t offset = (const char *)data - slab->base;
    if (offset % dtype_bytes(layout_addressed(view).dtype) != 0)
        return GEMMD_OK;
    code = client_prepare(client, message);
    if (code)
        return code;
    struct error error;
    if (slab->state == SLAB_UNKNOWN &&
        attach(client, slab, message->deadline_ns, &error) > GEMMD_ECONNECT) {
        client->error = error;
        return GEMMD_ECONNECT; /* the caller's own request was never sent */
    }
    if (slab->state == SLAB_ATTACHED) {
        message_int(message, "region", slab->region);
        message_int(message, "offset", offset);
        *shared = message->names_region = true;
    }
    return GEMMD_OK;
}

int gemmd_buffer_alloc(struct gemmd *client, size_t bytes, void **data)
{
    client->error = (struct error){0};
    *data =
        bytes > MAX_BUFFER_BYTES ? NULL : arena_take(&client->arena, max_i64((int64_t)bytes, 1));
    if (!*data)
        return FAIL(&client->error, GEMMD_ENO_MEMORY, NULL,
                    "the client has no memory for a buffer of %zu bytes", bytes);
    return GEMMD_OK;
}

int gemmd_buffer_free(struct gemmd *client, void *data)
{
    client->error = (struct error){0};
    if (!data)
        return GEMMD_OK;
    struct slab_block *block;
    struct slab *slab = arena_find(&client->arena, data, &block);
    if (!slab || slab->base + block->offset != data)
        return FAIL(&client->error, GEMMD_EINVALID, "data",
                    "data is not the start of one of this client's buffers");
    slab_give_back(slab, block);
    while ((slab = arena_shed(&client->arena))) {
        if (slab->state == SLAB_ATTACHED && channel_is_usable(&client->channel))
            detach(client, slab);
        slab_free(slab);
    }
    return GEMMD_OK;
}

int gemmd_buffer_share(struct gemmd *client, const void *data)
{
    struct slab_block *block;
    struct slab *slab = arena_find(&client->arena, data, &block);
    if (!slab)
        return FAIL(&client->error, GEMMD_EINVALID, "data",
                    "data is not in one of this client's buffers");
    const int64_t deadline_ns = client_deadline(client);
    const int code = client_connect(client, deadline_ns);
    if (code || slab->state == SLAB_ATTACHED)
        return code;
    return attach(client, slab, deadline_ns, &client->error);
}
