#include "client/lib/net/message.h"

#include <assert.h>

#include "engine/base/arith.h"
#include "proto/wire/header.h"

/* A map starts as an empty map 16, whose last byte message_key counts up. */
static const char empty_map[] = {(char)FORMAT_MAP16, 0, 0};

static void open_map(struct message *message)
{
    assert(message->depth < (int)COUNT_OF(message->open_maps));
    message->open_maps[message->depth++] = message->text.size;
    write_raw(&message->text, empty_map, sizeof empty_map);
}

struct writer *message_key(struct message *message, const char *key)
{
    if (!message->text.failed)
        message->text.data[message->open_maps[message->depth - 1] + sizeof empty_map - 1]++;
    write_text(&message->text, key);
    return &message->text;
}

static void add_payload(struct message *message, struct strided_iter iter)
{
    const struct payload payload = {message->text.size, iter};
    write_raw(&message->payloads, &payload, sizeof payload);
}

/* Member by member, as the writers' room needs no zeros. */
static void init_empty(struct message *message)
{
    writer_init(&message->text);
    writer_init(&message->payloads);
    message->depth = 0;
    message->destinations = (struct destinations){0};
    message->step = -1;
    message->descriptor = -1;
    message->names_region = message->is_oversize = false;
    message->deadline_ns = 0;
}

void message_init(struct message *message, enum op op)
{
    init_empty(message);
    message_open_request(message, op);
}

void message_init_encoded(struct message *message, struct strided_iter request)
{
    init_empty(message);
    /* Text comes before every payload, so the map's first byte serves as that. */
    write_raw(&message->text, strided_iter_take(&request, 1).iov_base, 1);
    add_payload(message, request);
}

void message_fini(struct message *message)
{
    writer_fini(&message->text);
    writer_fini(&message->payloads);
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
        bytes = saturating_add(bytes, payload->iter.left_bytes);
    return bytes;
}

void message_open_request(struct message *message, enum op op)
{
    open_map(message);
    message_text(message, "op", op_names[op]);
}

void message_open(struct message *message, const char *key)
{
    message_key(message, key);
    open_map(message);
}

void message_int(struct message *message, const char *key, int64_t value)
{
    write_int(message_key(message, key), value);
}

void message_real(struct message *message, const char *key, double value)
{
    write_real(message_key(message, key), value);
}

void message_scalar(struct message *message, const char *key, struct scalar value)
{
    struct writer *text = message_key(message, key);
    if (value.im != 0)
        write_array(text, 2);
    write_real(text, value.re);
    if (value.im != 0)
        write_real(text, value.im);
}

void message_text(struct message *message, const char *key, const char *text)
{
    write_text(message_key(message, key), text);
}

void message_ints(struct message *message, const char *key, const int64_t *values, int count)
{
    write_ints(message_key(message, key), values, count);
}

void message_payload(struct message *message, const char *key, struct strided_iter iter)
{
    write_bin(message_key(message, key), (size_t)iter.left_bytes);
    add_payload(message, iter);
}
