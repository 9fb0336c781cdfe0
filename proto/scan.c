#include "proto/scan.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "proto/text.h"

enum kind {
    KIND_FORBIDDEN, /* extension types, and the byte that MessagePack never uses */
    KIND_SCALAR,
    KIND_STR,
    KIND_BIN,
    KIND_ARRAY,
    KIND_MAP
};

/* One value's header. SIZE counts an array's items, a map's pairs, or else the bytes at DATA. */
struct token {
    enum kind kind;
    int64_t size;
    const uint8_t *data;
};

/* An open array or map. */
struct level {
    bool is_map;
    int64_t left;     /* values to come, keys included */
    struct token key; /* a map's latest */
};

struct scanner {
    const uint8_t *at, *end;
    const struct scan_bounds *bounds;
    int64_t values;
    int depth;
    struct level levels[SCAN_MAX_DEPTH];
    struct error *error;
};

/* The types from 0xc0 to 0xdf. WIDTH is of a scalar's value, or of any other type's size. */
static const struct format {
    uint8_t kind, width;
} formats[32] = {
    [0x00] = {KIND_SCALAR, 0}, [0x02] = {KIND_SCALAR, 0}, [0x03] = {KIND_SCALAR, 0},
    [0x04] = {KIND_BIN, 1},    [0x05] = {KIND_BIN, 2},    [0x06] = {KIND_BIN, 4},
    [0x0a] = {KIND_SCALAR, 4}, [0x0b] = {KIND_SCALAR, 8}, [0x0c] = {KIND_SCALAR, 1},
    [0x0d] = {KIND_SCALAR, 2}, [0x0e] = {KIND_SCALAR, 4}, [0x0f] = {KIND_SCALAR, 8},
    [0x10] = {KIND_SCALAR, 1}, [0x11] = {KIND_SCALAR, 2}, [0x12] = {KIND_SCALAR, 4},
    [0x13] = {KIND_SCALAR, 8}, [0x19] = {KIND_STR, 1},    [0x1a] = {KIND_STR, 2},
    [0x1b] = {KIND_STR, 4},    [0x1c] = {KIND_ARRAY, 2},  [0x1d] = {KIND_ARRAY, 4},
    [0x1e] = {KIND_MAP, 2},    [0x1f] = {KIND_MAP, 4},
};

/* Read a header; false if it is cut short. */
static bool read_token(struct scanner *scanner, struct token *token)
{
    if (scanner->at == scanner->end)
        return false;
    const uint8_t first = *scanner->at++;
    if (first < 0x80 || first >= 0xe0) {
        *token = (struct token){.kind = KIND_SCALAR};
    } else if (first < 0xa0) {
        *token = (struct token){.kind = first < 0x90 ? KIND_MAP : KIND_ARRAY, .size = first & 0xf};
    } else if (first < 0xc0) {
        *token = (struct token){.kind = KIND_STR, .size = first & 0x1f};
    } else {
        const struct format format = formats[first - 0xc0];
        if (format.width > scanner->end - scanner->at)
            return false;
        *token = (struct token){.kind = format.kind};
        for (int i = 0; i < format.width && format.kind != KIND_SCALAR; i++)
            token->size = token->size << 8 | scanner->at[i];
        scanner->at += format.width;
    }
    token->data = scanner->at;
    return true;
}

/* The keys that lead to the current value, such as "a.data". */
static const char *current_field(const struct scanner *scanner, char *field, size_t size)
{
    const size_t least_room = sizeof "....";
    size_t used = 0;
    field[0] = '\0';
    for (int i = 0; i < scanner->depth && size - used >= least_room; i++) {
        const struct token *key = &scanner->levels[i].key;
        if (key->kind != KIND_STR)
            continue;
        if (used > 0)
            field[used++] = '.';
        used += strlen(
            text_quote(field + used, size - used, (const char *)key->data, (size_t)key->size));
    }
    return field;
}

static enum status malformed(const struct scanner *scanner, const char *cause)
{
    char field[sizeof scanner->error->field];
    return error_set(scanner->error, STATUS_INVALID, current_field(scanner, field, sizeof field),
                     "the message %s", cause);
}

static enum status open_level(struct scanner *scanner, const struct token *token)
{
    const bool is_map = token->kind == KIND_MAP;
    const int64_t values = is_map ? 2 * token->size : token->size;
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
    scanner->levels[scanner->depth++] = (struct level){.is_map = is_map, .left = values};
    return STATUS_OK;
}

/* Take the next value of the innermost level. */
static enum status scan_value(struct scanner *scanner)
{
    struct level *level = &scanner->levels[scanner->depth - 1];
    const bool is_key = level->is_map && level->left % 2 == 0;
    level->left--;
    if (is_key)
        level->key.kind = KIND_FORBIDDEN;
    struct token token;
    if (!read_token(scanner, &token) || token.size > scanner->end - scanner->at)
        return malformed(scanner, "ends in the middle of a value");
    if (token.kind == KIND_FORBIDDEN)
        return malformed(scanner, "holds a MessagePack extension or reserved type");
    if (token.kind == KIND_ARRAY || token.kind == KIND_MAP)
        return open_level(scanner, &token);
    if (is_key)
        level->key = token;
    scanner->at += token.size;
    return STATUS_OK;
}

enum status scan_message(const char *data, size_t bytes, const struct scan_bounds *bounds,
                         struct error *error)
{
    if (bytes == 0)
        return error_set(error, STATUS_INVALID, NULL,
                         "the message is empty, not a MessagePack map");
    const uint8_t *start = (const uint8_t *)data;
    struct scanner scanner = {.at = start, .end = start + bytes, .bounds = bounds, .error = error};
    struct token root;
    if (!read_token(&scanner, &root) || root.kind != KIND_MAP)
        return malformed(&scanner, "is not a MessagePack map");
    if (root.size > scanner.end - scanner.at)
        return malformed(&scanner, "ends in the middle of its map");
    enum status status = open_level(&scanner, &root);
    while (!status && scanner.depth > 0) {
        if (scanner.levels[scanner.depth - 1].left > 0)
            status = scan_value(&scanner);
        else
            scanner.depth--;
    }
    if (!status && scanner.at != scanner.end)
        return malformed(&scanner, "has bytes after its map");
    return status;
}

enum status scan_unpack(const char *data, size_t bytes, const struct scan_bounds *bounds,
                        msgpack_unpacked *message, struct error *error)
{
    const enum status status = scan_message(data, bytes, bounds, error);
    if (status)
        return status;
    msgpack_unpacked_init(message);
    if (msgpack_unpack_next(message, data, bytes, NULL) == MSGPACK_UNPACK_SUCCESS)
        return STATUS_OK;
    msgpack_unpacked_destroy(message);
    return error_set(error, STATUS_NO_MEMORY, NULL, "no memory to unpack the message");
}
