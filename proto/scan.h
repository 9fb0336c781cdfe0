/* Unpacking MessagePack from a peer. msgpack-c allocates from the counts that a message declares,
 * so that five bytes can ask for gigabytes. A scan, which allocates nothing, goes first. */
#ifndef PROTO_SCAN_H
#define PROTO_SCAN_H

#include <msgpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/model/error.h"

/* Arrays and maps within each other. */
#define SCAN_MAX_DEPTH 16

/* The start of a value: all of a number, or the type and size of anything else. */
struct header {
    enum {
        HEADER_FORBIDDEN, /* extension types, and the byte that MessagePack never uses */
        HEADER_SCALAR,
        HEADER_TEXT,
        HEADER_BYTES,
        HEADER_ARRAY,
        HEADER_MAP
    } kind;
    int64_t bytes; /* of the header itself */
    int64_t size;  /* an array's items, a map's pairs, or the bytes that follow */
};

/* Read the header at the start of the BYTES at INPUT; false if they do not hold all of it. */
bool header_read(const char *input, int64_t bytes, struct header *header);

struct scan_bounds {
    int64_t max_list;   /* items in one array */
    int64_t max_values; /* keys and values in the whole message; each unpacks to 24 bytes */
};

/* Check that the BYTES at DATA are exactly one map, within BOUNDS (else STATUS_TOO_LARGE), well
 * formed and free of extension types (else STATUS_INVALID). Strings and bins are stepped over. */
enum status scan_message(const char *data, size_t bytes, const struct scan_bounds *bounds,
                         struct error *error);

/* Scan, then unpack. On success MESSAGE->data is a map whose strings and bins point into DATA, and
 * the caller ends MESSAGE with msgpack_unpacked_destroy. On failure there is nothing to end. */
enum status scan_unpack(const char *data, size_t bytes, const struct scan_bounds *bounds,
                        msgpack_unpacked *message, struct error *error);

#endif
