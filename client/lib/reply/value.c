#include "client/lib/reply/value.h"

#include <stdlib.h>
#include <string.h>

#include "proto/wire/scan.h"

/* Room for a list of a million tensors. */
#define MAX_REPLY_VALUES (INT64_C(1) << 24)

struct gemmd_value {
    msgpack_object object;
};

struct whole_reply {
    struct gemmd_value root;
    msgpack_zone *zone;
    char *text;
};

static const msgpack_object nothing = {.type = MSGPACK_OBJECT_NIL};

static void terminate_within(const msgpack_object *object);

/* A string lies in the reply's own text, before a header that has been read or the extra byte. An
 * empty one may point anywhere. */
static inline void terminate(msgpack_object *object) /* NOLINT(misc-no-recursion) */
{
    if (object->type == MSGPACK_OBJECT_STR && object->via.str.size == 0)
        object->via.str.ptr = "";
    else if (object->type == MSGPACK_OBJECT_STR)
        ((char *)object->via.str.ptr)[object->via.str.size] = '\0';
    else if (object->type == MSGPACK_OBJECT_ARRAY || object->type == MSGPACK_OBJECT_MAP)
        terminate_within(object);
}

/* The scan has bounded the depth. */
static void terminate_within(const msgpack_object *object) /* NOLINT(misc-no-recursion) */
{
    if (object->type == MSGPACK_OBJECT_ARRAY) {
        for (uint32_t i = 0; i < object->via.array.size; i++)
            terminate(&object->via.array.ptr[i]);
        return;
    }
    for (uint32_t i = 0; i < object->via.map.size; i++) {
        terminate(&object->via.map.ptr[i].key);
        terminate(&object->via.map.ptr[i].val);
    }
}

int value_parse(char *text, size_t bytes, struct gemmd_value **reply, struct error *error)
{
    static const struct scan_bounds bounds = {MAX_REPLY_VALUES, MAX_REPLY_VALUES};
    struct whole_reply *whole = malloc(sizeof *whole);
    msgpack_unpacked unpacked;
    struct error cause;
    const enum status status =
        whole ? scan_unpack(text, bytes, &bounds, &unpacked, &cause) : STATUS_NO_MEMORY;
    if (status != STATUS_OK) {
        free(whole);
        free(text);
        if (status == STATUS_NO_MEMORY)
            return FAIL_REPLY_LOST(error);
        return FAIL(error, GEMMD_EPROTOCOL, NULL, "a reply is malformed: %s", cause.message);
    }
    *whole = (struct whole_reply){{unpacked.data}, unpacked.zone, text};
    terminate(&whole->root.object);
    *reply = &whole->root;
    return GEMMD_OK;
}

void gemmd_value_free(struct gemmd_value *reply)
{
    struct whole_reply *whole = (struct whole_reply *)reply;
    if (!whole)
        return;
    msgpack_zone_free(whole->zone);
    free(whole->text);
    free(whole);
}

static size_t count_of(const msgpack_object *object)
{
    if (object->type == MSGPACK_OBJECT_ARRAY)
        return object->via.array.size;
    return object->type == MSGPACK_OBJECT_MAP ? object->via.map.size : 0;
}

/* The item that the LENGTH bytes at STEP name. */
static const msgpack_object *step_into(const msgpack_object *object, const char *step,
                                       size_t length)
{
    if (object->type == MSGPACK_OBJECT_ARRAY) {
        if (length == 0 || strspn(step, "0123456789") != length)
            return &nothing;
        const unsigned long long index = strtoull(step, NULL, 10);
        return index < count_of(object) ? &object->via.array.ptr[index] : &nothing;
    }
    for (size_t i = 0; i < count_of(object); i++) {
        const msgpack_object_kv *entry = &object->via.map.ptr[i];
        if (entry->key.type == MSGPACK_OBJECT_STR && entry->key.via.str.size == length &&
            memcmp(entry->key.via.str.ptr, step, length) == 0)
            return &entry->val;
    }
    return &nothing;
}

const msgpack_object *value_object(const struct gemmd_value *value, const char *path)
{
    const msgpack_object *object = value ? &value->object : &nothing;
    while (path && *path) {
        const size_t length = strcspn(path, ".");
        object = step_into(object, path, length);
        path += length + (path[length] == '.');
    }
    return object;
}

const struct gemmd_value *value_find(const struct gemmd_value *value, const char *path)
{
    return (const struct gemmd_value *)value_object(value, path);
}

bool value_lists(const struct gemmd_value *value, const char *path, const char *text)
{
    for (size_t i = 0; i < gemmd_value_count(value, path); i++) {
        if (strcmp(gemmd_value_text(gemmd_value_at(value, path, i), NULL, ""), text) == 0)
            return true;
    }
    return false;
}

struct view view_of_value(const struct gemmd_value *tensor)
{
    const char *dtype = gemmd_value_text(tensor, "dtype", "");
    const size_t rank = gemmd_value_count(tensor, "shape");
    if (gemmd_value_kind(tensor, "shape") != GEMMD_KIND_ARRAY || rank > MAX_RANK)
        return (struct view){0};
    struct view view = {.dtype = dtype_parse(dtype, strlen(dtype)), .rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++) {
        view.shape[axis] = gemmd_value_int(gemmd_value_at(tensor, "shape", axis), NULL, -1);
        if (view.shape[axis] < 0)
            return (struct view){0};
    }
    view_pack(&view, LAYOUT_ROW);
    return view;
}

void block_of_value(const struct gemmd_value *tensor, int64_t block[2])
{
    block[0] = gemmd_value_int(tensor, "block.0", 0);
    block[1] = gemmd_value_int(tensor, "block.1", 0);
    if (block[0] < 1 || block[1] < 1)
        block[0] = block[1] = 0;
}

uint32_t gemmd_value_kind(const struct gemmd_value *value, const char *path)
{
    const msgpack_object *object = value_object(value, path);
    switch (object->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return GEMMD_KIND_BOOL;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return object->via.u64 <= INT64_MAX ? GEMMD_KIND_INT : GEMMD_KIND_REAL;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return GEMMD_KIND_INT;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return GEMMD_KIND_REAL;
    case MSGPACK_OBJECT_STR:
        return GEMMD_KIND_TEXT;
    case MSGPACK_OBJECT_ARRAY:
        return GEMMD_KIND_ARRAY;
    case MSGPACK_OBJECT_MAP:
        return GEMMD_KIND_MAP;
    default:
        return GEMMD_KIND_NONE;
    }
}

int64_t gemmd_value_int(const struct gemmd_value *value, const char *path, int64_t fallback)
{
    const struct gemmd_value *found = value_find(value, path);
    const uint32_t kind = gemmd_value_kind(found, NULL);
    if (kind == GEMMD_KIND_BOOL)
        return found->object.via.boolean;
    return kind == GEMMD_KIND_INT ? found->object.via.i64 : fallback;
}

double gemmd_value_real(const struct gemmd_value *value, const char *path, double fallback)
{
    double number;
    return object_number(value_object(value, path), &number) ? number : fallback;
}

const char *gemmd_value_text(const struct gemmd_value *value, const char *path,
                             const char *fallback)
{
    const msgpack_object *object = value_object(value, path);
    return object->type == MSGPACK_OBJECT_STR ? object->via.str.ptr : fallback;
}

const void *gemmd_value_bytes(const struct gemmd_value *value, const char *path, size_t *bytes)
{
    const msgpack_object *object = value_object(value, path);
    *bytes = object->type == MSGPACK_OBJECT_BIN ? object->via.bin.size : 0;
    return *bytes > 0 ? object->via.bin.ptr : NULL;
}

size_t gemmd_value_count(const struct gemmd_value *value, const char *path)
{
    return count_of(value_object(value, path));
}

const struct gemmd_value *gemmd_value_at(const struct gemmd_value *value, const char *path,
                                         size_t index)
{
    const msgpack_object *object = value_object(value, path);
    if (index >= count_of(object))
        return NULL;
    const bool array = object->type == MSGPACK_OBJECT_ARRAY;
    return (const struct gemmd_value *)(array ? &object->via.array.ptr[index]
                                              : &object->via.map.ptr[index].val);
}

const char *gemmd_value_key(const struct gemmd_value *value, const char *path, size_t index)
{
    const msgpack_object *object = value_object(value, path);
    if (object->type != MSGPACK_OBJECT_MAP || index >= count_of(object))
        return NULL;
    return gemmd_value_text((const struct gemmd_value *)&object->via.map.ptr[index].key, NULL,
                            NULL);
}
