#include "proto/fields.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/arith.h"
#include "proto/limits.h"
#include "proto/names.h"
#include "proto/wire/text.h"

#define QUOTE_BYTES 44
#define PATH_BYTES sizeof(((struct error *)NULL)->field)
#define MESSAGE_BYTES sizeof(((struct error *)NULL)->message)

_Static_assert(sizeof(enum layout) == sizeof(int), "FIELD_CHOICE stores enums as int");

static void append(char *text, size_t size, const char *separator, const char *word)
{
    const size_t used = strlen(text);
    snprintf(text + used, size - used, "%s%s", used ? separator : "", word);
}

static void write_path(const struct value *value, char path[PATH_BYTES])
{
    path[0] = '\0';
    for (const struct value *written = NULL; written != value;) {
        const struct value *next = value;
        while (next->parent != written)
            next = next->parent;
        if (next->key)
            append(path, PATH_BYTES, ".", next->key);
        written = next;
    }
}

enum status value_fail(const struct value *value, enum status status, const char *format, ...)
{
    char path[PATH_BYTES];
    char cause[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    write_path(value, path);
    return error_set(value->error, status, path, "%s %s", path[0] ? path : "the request", cause);
}

const char *object_kind(const msgpack_object *object)
{
    static const char *const kinds[] = {
        [MSGPACK_OBJECT_NIL] = "nil",      [MSGPACK_OBJECT_BOOLEAN] = "a boolean",
        [MSGPACK_OBJECT_STR] = "a string", [MSGPACK_OBJECT_BIN] = "bytes",
        [MSGPACK_OBJECT_ARRAY] = "a list", [MSGPACK_OBJECT_MAP] = "a map"};
    return object->type < COUNT_OF(kinds) && kinds[object->type] ? kinds[object->type] : "a number";
}

enum status value_mistyped(const struct value *value, const char *expected)
{
    return value_fail(value, STATUS_INVALID, "must be %s, not %s", expected,
                      object_kind(value->object));
}

static enum status read_number(const struct value *value, bool finite, double *number)
{
    if (!object_number(value->object, number))
        return value_mistyped(value, "a number");
    if (finite && !isfinite(*number))
        return value_fail(value, STATUS_INVALID, "must be finite, not %g", *number);
    return STATUS_OK;
}

static enum status read_u64(const struct value *value, uint64_t *whole)
{
    double number;
    if (!object_number(value->object, &number))
        return value_fail(value, STATUS_INVALID, "has %s where a whole number belongs",
                          object_kind(value->object));
    if (value->object->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        *whole = value->object->via.u64;
    else if (number >= 0 && number < 0x1p64 && number == trunc(number))
        *whole = (uint64_t)number;
    else
        return value_fail(value, STATUS_INVALID,
                          "has %.15g where a whole number from 0 to 2^64 - 1 belongs", number);
    return STATUS_OK;
}

static enum status read_size(const struct value *value, int64_t *size)
{
    uint64_t whole = 0;
    const enum status status = read_u64(value, &whole);
    *size = whole > INT64_MAX ? INT64_MAX : (int64_t)whole;
    return status;
}

static enum status read_sizes(const struct value *value, struct sizes *sizes)
{
    if (value->object->type != MSGPACK_OBJECT_ARRAY)
        return value_mistyped(value, "a list of whole numbers");
    const msgpack_object_array *list = &value->object->via.array;
    if (list->size > MAX_RANK)
        return value_fail(value, STATUS_TOO_LARGE, "has %u numbers, which is past max_rank (%d)",
                          list->size, MAX_RANK);
    sizes->count = (int)list->size;
    enum status status = STATUS_OK;
    struct value item = *value;
    for (int i = 0; i < sizes->count && !status; i++) {
        item.object = &list->ptr[i];
        status = read_size(&item, &sizes->at[i]);
    }
    return status;
}

static enum status read_pair(const struct value *value, int64_t pair[2])
{
    const bool is_list = value->object->type == MSGPACK_OBJECT_ARRAY;
    if (is_list && value->object->via.array.size != 2)
        return value_fail(value, STATUS_INVALID,
                          "must be [down, across] or one number, not a list of %u",
                          value->object->via.array.size);
    enum status status = STATUS_OK;
    struct value item = *value;
    for (int i = 0; i < 2 && !status; i++) {
        if (is_list)
            item.object = &value->object->via.array.ptr[i];
        status = read_size(&item, &pair[i]);
    }
    return status;
}

/* Fail because the string VALUE is none of NAMES. */
static enum status fail_choice(const struct value *value, const char *const *names)
{
    char quoted[QUOTE_BYTES];
    char choices[MESSAGE_BYTES] = "";
    for (int i = 0; names[i]; i++)
        append(choices, sizeof choices, ", ", names[i]);
    const msgpack_object_str *text = &value->object->via.str;
    return value_fail(value, STATUS_INVALID, "\"%s\" is not one of %s",
                      text_quote(quoted, sizeof quoted, text->ptr, text->size), choices);
}

static enum status read_choice(const struct value *value, const char *const *names, int *choice)
{
    const int found = names_find(names, value->object->via.str.ptr, value->object->via.str.size);
    if (found < 0)
        return fail_choice(value, names);
    memcpy(choice, &found, sizeof found);
    return STATUS_OK;
}

static enum status read_dtype(const struct value *value, enum dtype *dtype)
{
    *dtype = dtype_parse(value->object->via.str.ptr, value->object->via.str.size);
    if (*dtype != DTYPE_NONE)
        return STATUS_OK;
    const char *names[DTYPE_COUNT] = {NULL};
    for (enum dtype known = DTYPE_NONE + 1; known < DTYPE_COUNT; known++)
        names[known - 1] = dtype_name(known);
    return fail_choice(value, names);
}

static enum status read_name(const struct value *value, struct word *name)
{
    const msgpack_object_str *text = &value->object->via.str;
    if (text->size == 0 || text->size > MAX_NAME_BYTES)
        return value_fail(value, STATUS_INVALID, "must have 1 to %d bytes, not %u", MAX_NAME_BYTES,
                          text->size);
    if (!text_is_clean(text->ptr, text->size))
        return value_fail(value, STATUS_INVALID, "must be UTF-8 without control characters");
    *name = (struct word){text->ptr, text->size};
    return STATUS_OK;
}

static enum status read_bool(const struct value *value, bool *flag)
{
    if (value->object->type != MSGPACK_OBJECT_BOOLEAN)
        return value_mistyped(value, "true or false");
    *flag = value->object->via.boolean;
    return STATUS_OK;
}

bool object_scalar(const msgpack_object *object, struct scalar *scalar)
{
    if (object->type != MSGPACK_OBJECT_ARRAY)
        return object_number(object, &scalar->re);
    const msgpack_object_array *parts = &object->via.array;
    return parts->size == 2 && object_number(&parts->ptr[0], &scalar->re) &&
           object_number(&parts->ptr[1], &scalar->im);
}

enum status field_read(const struct value *value, const struct field *field, void *target)
{
    void *member = (char *)target + field->offset;
    const bool is_text =
        field->type == FIELD_CHOICE || field->type == FIELD_DTYPE || field->type == FIELD_NAME;
    if (is_text && value->object->type != MSGPACK_OBJECT_STR)
        return value_mistyped(value, "a string");
    switch (field->type) {
    case FIELD_BOOL:
        return read_bool(value, member);
    case FIELD_NUMBER:
    case FIELD_FINITE:
        return read_number(value, field->type == FIELD_FINITE, member);
    case FIELD_COMPLEX:
        return object_scalar(value->object, member)
                   ? STATUS_OK
                   : value_mistyped(value, "a number or [real, imaginary]");
    case FIELD_SIZE:
        return read_size(value, member);
    case FIELD_POSITIVE:
        if (read_size(value, member) != STATUS_OK)
            return value->error->status;
        return *(int64_t *)member ? STATUS_OK
                                  : value_fail(value, STATUS_INVALID, "must be at least 1");
    case FIELD_U64:
        return read_u64(value, member);
    case FIELD_SIZES:
        return read_sizes(value, member);
    case FIELD_PAIR:
        return read_pair(value, member);
    case FIELD_CHOICE:
        return read_choice(value, field->names, member);
    case FIELD_DTYPE:
        return read_dtype(value, member);
    case FIELD_NAME:
        return read_name(value, member);
    default:
        return STATUS_OK;
    }
}

/* Keys are too short to repay a call of strlen and one of memcmp. */
static inline bool is_key(const msgpack_object *object, const char *key)
{
    if (object->type != MSGPACK_OBJECT_STR)
        return false;
    const msgpack_object_str *text = &object->via.str;
    uint32_t same = 0;
    while (key[same] && same < text->size && key[same] == text->ptr[same])
        same++;
    return !key[same] && same == text->size;
}

/* The index of the field that KEY names, or COUNT. */
static size_t find_field(const msgpack_object *key, const struct field *fields, size_t count)
{
    if (key->type != MSGPACK_OBJECT_STR || key->via.str.size == 0)
        return count;
    const char initial = key->via.str.ptr[0];
    for (size_t i = 0; i < count; i++)
        if (fields[i].key[0] == initial && is_key(key, fields[i].key) &&
            fields[i].type != FIELD_UNKNOWN)
            return i;
    return count;
}

/* Member by member: compilers build a whole struct on the stack and stall on copying it. */
static void init_child(struct value *child, const struct value *parent, const char *key)
{
    child->object = NULL;
    child->parent = parent;
    child->key = key;
    child->error = parent->error;
}

static const msgpack_object *unless_nil(const msgpack_object *object)
{
    return object->type == MSGPACK_OBJECT_NIL ? NULL : object;
}

struct value field_find(const struct value *parent, const char *key)
{
    struct value value;
    init_child(&value, parent, key);
    const msgpack_object_map *map = &parent->object->via.map;
    for (uint32_t i = 0; i < map->size; i++) {
        if (is_key(&map->ptr[i].key, key)) {
            value.object = unless_nil(&map->ptr[i].val);
            break;
        }
    }
    return value;
}

static enum status fail_key(const struct value *parent, const msgpack_object *key,
                            const struct field *fields, size_t count)
{
    if (key->type != MSGPACK_OBJECT_STR)
        return value_fail(parent, STATUS_INVALID, "has a key that is %s, not a string",
                          object_kind(key));
    char known[MESSAGE_BYTES] = "";
    for (size_t i = 0; i < count; i++)
        if (fields[i].type != FIELD_UNKNOWN)
            append(known, sizeof known, ", ", fields[i].key);
    char quoted[QUOTE_BYTES];
    text_quote(quoted, sizeof quoted, key->via.str.ptr, key->via.str.size);
    struct value unknown;
    init_child(&unknown, parent, quoted[0] ? quoted : "\"\"");
    return value_fail(&unknown, STATUS_INVALID, "is an unknown key; known here: %s", known);
}

/* Pair each key of the map PARENT with its field, and set that field's bit of *SEEN. */
static enum status match_keys(const struct value *parent, const struct field *fields, size_t count,
                              struct value *values, uint64_t *seen)
{
    const msgpack_object_map *map = &parent->object->via.map;
    for (uint32_t pair = 0; pair < map->size; pair++) {
        const size_t i = find_field(&map->ptr[pair].key, fields, count);
        if (i == count)
            return fail_key(parent, &map->ptr[pair].key, fields, count);
        if (*seen >> i & 1)
            return value_fail(&values[i], STATUS_INVALID, "is given twice");
        *seen |= UINT64_C(1) << i;
        values[i].object = unless_nil(&map->ptr[pair].val);
    }
    return STATUS_OK;
}

enum status fields_read(const struct value *parent, const struct field *fields, size_t count,
                        void *target, struct value *values)
{
    uint64_t required = 0;
    for (size_t i = count; i-- > 0;) {
        init_child(&values[i], parent, fields[i].key);
        required = required << 1 | fields[i].required;
    }
    if (parent->object->type != MSGPACK_OBJECT_MAP)
        return value_mistyped(parent, "a map");
    uint64_t seen = 0;
    enum status status = match_keys(parent, fields, count, values, &seen);
    /* In the table's order, so that the order of the keys does not choose the error. */
    for (uint64_t left = seen | required; left && !status; left &= left - 1) {
        const int i = __builtin_ctzll(left);
        if (values[i].object)
            status = field_read(&values[i], &fields[i], target);
        else if (fields[i].required)
            status = value_fail(&values[i], STATUS_INVALID, "is missing");
    }
    return status;
}
