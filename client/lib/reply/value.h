/* Replies as trees. A gemmd_value is a msgpack_object whose strings are terminated. */
#ifndef CLIENT_LIB_REPLY_VALUE_H
#define CLIENT_LIB_REPLY_VALUE_H

#include <msgpack.h>

#include "client/lib/base/fail.h"
#include "engine/model/tensor.h"

/* Make *REPLY from the BYTES at TEXT, which came from malloc, has room for one more, and now
 * belongs to it. On failure TEXT is freed. */
int value_parse(char *text, size_t bytes, struct gemmd_value **reply, struct error *error);

/* What is at PATH in VALUE. Never NULL: what is absent is nil. */
const msgpack_object *value_object(const struct gemmd_value *value, const char *path);

/* The same as a value, for further look-ups. */
const struct gemmd_value *value_find(const struct gemmd_value *value, const char *path);

/* The packed view of TENSOR, a map in a reply. Its dtype is DTYPE_NONE if it is malformed. */
struct view view_of_value(const struct gemmd_value *tensor);

/* Set BLOCK to that of TENSOR, a map in a reply, or to zeros if it has none. */
void block_of_value(const struct gemmd_value *tensor, int64_t block[2]);

/* Whether the array at PATH has TEXT. */
bool value_lists(const struct gemmd_value *value, const char *path, const char *text);

#endif
