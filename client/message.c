#include "client/message.h"

#include <assert.h>
#include <string.h>

#include "engine/model/arith.h"

static int append(void *context, const char *data, size_t bytes)
{
    struct message *message = context;
    if (!message->out_of_memory && msgpack_sbuffer_write(&message->text, data, bytes) != 0)
        message->out_of_memory = true;
    return 0;
}

/* A map starts as an empty map 16, whose last byte add_key counts up. */
static const char empty_map[] = {(char)0xde, 0, 0};

static void open_map(struct message *message)
{
    assert(message->depth < (int)COUNT_OF(message->open_maps));
    message->open_maps[message->depth++] = message->text.size;
    append(message, empty_map, sizeof empty_map);
}

static void pack_text(struct message *message, const char *text)
{
    const size_t bytes = strlen(text);
    msgpack_pack_str(&message->packer, bytes);
    msgpack_pack_str_body(&message->packer, text, bytes);
}

static msgpack_packer *add_key(struct message *message, const char *key)
{
    if (!message->out_of_memory)
        message->text.data[message->open_maps[message->depth - 1] + sizeof empty_map - 1]++;
    pack_text(message, key);
    return &message->packer;
}

static void add_payload(struct message *message, struct walk walk)
{
    const struct payload payload = {message->text.size, walk};
    if (msgpack_sbuffer_write(&message->payloads, (const char *)&payload, sizeof payload) != 0)
        message->out_of_memory = true;
}

static void init_empty(struct message *message)
{
    *message = (struct message){.descriptor = -1, .step = -1};
    msgpack_sbuffer_init(&message->text);
    msgpack_sbuffer_init(&message->payloads);
    msgpack_packer_init(&message->packer, message, append);
}

void message_init(struct message *message, enum op op)
{
    init_empty(message);
    message_open_request(message, op);
}

void message_init_encoded(struct message *message, struct walk request)
{
    init_empty(message);
    /* Text comes before every payload, so the map's first byte serves as that. */
    append(message, walk_take(&request, 1).iov_base, 1);
    add_payload(message, request);
}

void message_fini(struct message *message)
{
    msgpack_sbuffer_destroy(&message->text);
    msgpack_sbuffer_destroy(&message->payloads);
    destinations_fini(&message->destinations);
}

const struct payload *message_payload_at(const struct message *message, size_t index)
{
    const struct payload *payloads = (const void *)message->payloads.data;
    return index < message->payloads.size / sizeof *payloads ? &payloads[index] : NULL;
}

int64_t message_bytes(const struct message *message)
{
    int64_t bytes = (int64_t)message->text.size;
    const struct payload *payload;
    for (size_t i = 0; (payload = message_payload_at(message, i)); i++)
        bytes = saturating_add(bytes, payload->walk.left_bytes);
    return bytes;
}

void message_list(struct message *message, const char *key, size_t count)
{
    msgpack_pack_array(add_key(message, key), count);
}

void message_open_request(struct message *message, enum op op)
{
    open_map(message);
    message_text(message, "op", op_names[op]);
}

void message_open(struct message *message, const char *key)
{
    add_key(message, key);
    open_map(message);
}

void message_close(struct message *message)
{
    message->depth--;
}

void message_true(struct message *message, const char *key)
{
    msgpack_pack_true(add_key(message, key));
}

void message_int(struct message *message, const char *key, int64_t value)
{
    msgpack_pack_int64(add_key(message, key), value);
}

void message_unsigned(struct message *message, const char *key, uint64_t value)
{
    msgpack_pack_uint64(add_key(message, key), value);
}

void message_real(struct message *message, const char *key, double value)
{
    msgpack_pack_double(add_key(message, key), value);
}

void message_text(struct message *message, const char *key, const char *text)
{
    add_key(message, key);
    pack_text(message, text);
}

void message_ints(struct message *message, const char *key, const int64_t *values, int count)
{
    message_list(message, key, (size_t)count);
    for (int i = 0; i < count; i++)
        msgpack_pack_int64(&message->packer, values[i]);
}

void message_payload(struct message *message, const char *key, struct walk walk)
{
    msgpack_pack_bin(add_key(message, key), (size_t)walk.left_bytes);
    add_payload(message, walk);
}
