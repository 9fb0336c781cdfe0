#include "proto/wire/scan.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "proto/wire/header.h"
#include "proto/wire/text.h"

struct scanner {
    const char *end;
    const struct scan_bounds *bounds;
    int64_t values;
    int depth; /* open arrays and maps */
    const char
        *keys[SCAN_MAX_DEPTH]; /* the headers of those whose values are being read, or NULL */
    struct error *error;
};

/* The keys that lead to the current value, such as "a.data". */
static const char *current_field(const struct scanner *scanner, char *field, size_t size)
{
    const size_t least_room = sizeof "....";
    size_t used = 0;
    field[0] = '\0';
    for (int i = 0; i < scanner->depth && size - used >= least_room; i++) {
        const char *key = scanner->keys[i];
        struct header header;
        if (!key || !header_read(key, scanner->end - key, &header) || header.kind != HEADER_TEXT)
            continue;
        if (used > 0)
            field[used++] = '.';
        used +=
            strlen(text_quote(field + used, size - used, key + header.bytes, (size_t)header.size));
    }
    return field;
}

static enum status malformed(const struct scanner *scanner, const char *cause)
{
    char field[sizeof scanner->error->field];
    return error_set(scanner->error, STATUS_INVALID, current_field(scanner, field, sizeof field),
                     "the message %s", cause);
}

/* Read the header at AT; false if it, or the least that it promises, is cut short. */
static inline bool read_header(const struct scanner *scanner, const char *at, struct header *header)
{
    return header_read(at, scanner->end - at, header) &&
           header->size <= scanner->end - at - header->bytes;
}

/* Count the VALUES of one more array or map against the bounds. */
static enum status check_level(struct scanner *scanner, bool is_map, int64_t values)
{
    const struct scan_bounds *bounds = scanner->bounds;
    char field[sizeof scanner->error->field];
    if (!is_map && values > bounds->max_list)
        return error_set(scanner->error, STATUS_TOO_LARGE,
                         current_field(scanner, field, sizeof field),
                         "a list of %" PRId64 " items is past max_list (%" PRId64
                         "): send bytes, or see --max-list",
                         values, bounds->max_list);
    scanner->values += values;
    if (scanner->values > bounds->max_values)
        return error_set(scanner->error, STATUS_TOO_LARGE, NULL,
                         "the message's lists and maps hold more than %" PRId64
                         " values in all; see --max-list",
                         bounds->max_values);
    if (scanner->depth == SCAN_MAX_DEPTH)
        return malformed(scanner, "nests lists and maps too deeply");
    return STATUS_OK;
}

/* Step *AT over the contents of an array or map of SIZE. */
/* NOLINTNEXTLINE(misc-no-recursion): at most SCAN_MAX_DEPTH levels */
static enum status scan_level(struct scanner *scanner, const char **at, bool is_map, int64_t size)
{
    const int64_t values = is_map ? 2 * size : size;
    enum status status = check_level(scanner, is_map, values);
    if (status)
        return status;
    const char **key = &scanner->keys[scanner->depth++];
    const char *previous = NULL;
    for (int64_t i = 0; i < values && !status; i++) {
        *key = is_map && i % 2 == 1 ? previous : NULL;
        previous = *at;
        struct header header;
        if (!read_header(scanner, *at, &header))
            return malformed(scanner, "ends in the middle of a value");
        if (header.kind == HEADER_FORBIDDEN)
            return malformed(scanner, "holds a MessagePack extension or reserved type");
        *at += header.bytes;
        if (header.kind == HEADER_ARRAY || header.kind == HEADER_MAP)
            status = scan_level(scanner, at, header.kind == HEADER_MAP, header.size);
        else
            *at += header.size;
    }
    scanner->depth--;
    return status;
}

static enum status scan_root(struct scanner *scanner, const char *at)
{
    struct header root;
    if (!header_read(at, scanner->end - at, &root) || root.kind != HEADER_MAP)
        return malformed(scanner, "is not a MessagePack map");
    if (!read_header(scanner, at, &root))
        return malformed(scanner, "ends in the middle of its map");
    at += root.bytes;
    const enum status status = scan_level(scanner, &at, true, root.size);
    if (!status && at != scanner->end)
        return malformed(scanner, "has bytes after its map");
    return status;
}

enum status scan_unpack(const char *data, size_t bytes, const struct scan_bounds *bounds,
                        msgpack_unpacked *message, struct error *error)
{
    if (bytes == 0)
        return error_set(error, STATUS_INVALID, NULL,
                         "the message is empty, not a MessagePack map");
    struct scanner scanner = {.end = data + bytes, .bounds = bounds, .error = error};
    const enum status status = scan_root(&scanner, data);
    if (status)
        return status;
    msgpack_unpacked_init(message);
    if (msgpack_unpack_next(message, data, bytes, NULL) == MSGPACK_UNPACK_SUCCESS)
        return STATUS_OK;
    msgpack_unpacked_destroy(message);
    return error_set(error, STATUS_NO_MEMORY, NULL, "no memory to unpack the message");
}
