/* Unpacking MessagePack from a peer. msgpack-c allocates from the counts that a message declares,
 * so that five bytes can ask for gigabytes. A scan, which allocates nothing, goes first. */
#ifndef PROTO_WIRE_SCAN_H
#define PROTO_WIRE_SCAN_H

#include <msgpack.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"

/* Arrays and maps within each other. */
#define SCAN_MAX_DEPTH 16

struct scan_bounds {
    int64_t max_list;   /* items in one array */
    int64_t max_values; /* keys and values in the whole message; each unpacks to 24 bytes */
};

/* Unpack the BYTES at DATA, which must be exactly one map, within BOUNDS (else STATUS_TOO_LARGE),
 * well formed and free of extension types (else STATUS_INVALID). On success the strings and bins of
 * MESSAGE->data point into DATA, except that an empty one may point anywhere, and the caller ends
 * MESSAGE with msgpack_unpacked_destroy. On failure there is nothing to end. */
enum status scan_unpack(const char *data, size_t bytes, const struct scan_bounds *bounds,
                        msgpack_unpacked *message, struct error *error);

/* Whether OBJECT is an integer or a float; if so NUMBER gets it. */
static inline bool object_number(const msgpack_object *object, double *number)
{
    if (object->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        *number = (double)object->via.u64;
    else if (object->type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        *number = (double)object->via.i64;
    else if (object->type == MSGPACK_OBJECT_FLOAT32 || object->type == MSGPACK_OBJECT_FLOAT64)
        *number = object->via.f64;
    else
        return false;
    return true;
}

#endif
