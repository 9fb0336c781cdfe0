#include "proto/scan.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "proto/text.h"

/* An open array or map. */
struct level {
    bool is_map;
    int64_t left;    /* values to come, keys included */
    const char *key; /* a map's latest, if that is text */
    int64_t key_bytes;
};

struct scanner {
    const char *at, *end;
    const struct scan_bounds *bounds;
    int64_t values;
    int depth;
    struct level levels[SCAN_MAX_DEPTH];
    struct error *error;
};

/* The header that starts with FIRST, but for any size in its further bytes. */
static struct header header_of(uint8_t first)
{
    if (first < 0x80 || first >= 0xe0 || first == 0xc0 || first == 0xc2 || first == 0xc3)
        return (struct header){HEADER_SCALAR, 1, 0};
    if (first < 0xa0)
        return (struct header){first < 0x90 ? HEADER_MAP : HEADER_ARRAY, 1, first & 0xf};
    if (first < 0xc0)
        return (struct header){HEADER_TEXT, 1, first & 0x1f};
    if (first >= 0xdc)
        return (struct header){first < 0xde ? HEADER_ARRAY : HEADER_MAP, first & 1 ? 5 : 3, 0};
    if (first >= 0xd9)
        return (struct header){HEADER_TEXT, 1 + (1 << (first - 0xd9)), 0};
    if (first >= 0xca && first <= 0xd3)
        return (struct header){HEADER_SCALAR, 1 + (1 << (first & 3)), 0};
    if (first >= 0xc4 && first <= 0xc6)
        return (struct header){HEADER_BYTES, 1 + (1 << (first & 3)), 0};
    return (struct header){HEADER_FORBIDDEN, 1, 0};
}

bool header_read(const char *input, int64_t bytes, struct header *header)
{
    if (bytes == 0)
        return false;
    *header = header_of((uint8_t)input[0]);
    if (header->bytes > bytes)
        return false;
    for (int64_t i = 1; i < header->bytes && header->kind != HEADER_SCALAR; i++)
        header->size = header->size << 8 | (uint8_t)input[i];
    return true;
}

/* Step over a header; false if it, or the least that it promises, is cut short. */
static bool take_header(struct scanner *scanner, struct header *header)
{
    if (!header_read(scanner->at, scanner->end - scanner->at, header))
        return false;
    scanner->at += header->bytes;
    return header->size <= scanner->end - scanner->at;
}

/* The keys that lead to the current value, such as "a.data". */
static const char *current_field(const struct scanner *scanner, char *field, size_t size)
{
    const size_t least_room = sizeof "....";
    size_t used = 0;
    field[0] = '\0';
    for (int i = 0; i < scanner->depth && size - used >= least_room; i++) {
        const struct level *level = &scanner->levels[i];
        if (!level->key)
            continue;
        if (used > 0)
            field[used++] = '.';
        used += strlen(text_quote(field + used, size - used, level->key, (size_t)level->key_bytes));
    }
    return field;
}

static enum status malformed(const struct scanner *scanner, const char *cause)
{
    char field[sizeof scanner->error->field];
    return error_set(scanner->error, STATUS_INVALID, current_field(scanner, field, sizeof field),
                     "the message %s", cause);
}

static enum status open_level(struct scanner *scanner, const struct header *header)
{
    const bool is_map = header->kind == HEADER_MAP;
    const int64_t values = is_map ? 2 * header->size : header->size;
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
        level->key = NULL;
    struct header header;
    if (!take_header(scanner, &header))
        return malformed(scanner, "ends in the middle of a value");
    if (header.kind == HEADER_FORBIDDEN)
        return malformed(scanner, "holds a MessagePack extension or reserved type");
    if (header.kind == HEADER_ARRAY || header.kind == HEADER_MAP)
        return open_level(scanner, &header);
    if (is_key && header.kind == HEADER_TEXT) {
        level->key = scanner->at;
        level->key_bytes = header.size;
    }
    scanner->at += header.size;
    return STATUS_OK;
}

enum status scan_message(const char *data, size_t bytes, const struct scan_bounds *bounds,
                         struct error *error)
{
    if (bytes == 0)
        return error_set(error, STATUS_INVALID, NULL,
                         "the message is empty, not a MessagePack map");
    struct scanner scanner = {.at = data, .end = data + bytes, .bounds = bounds, .error = error};
    struct header root;
    if (!header_read(data, (int64_t)bytes, &root) || root.kind != HEADER_MAP)
        return malformed(&scanner, "is not a MessagePack map");
    if (!take_header(&scanner, &root))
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
