/* Reads a MessagePack map into a struct, as a table directs. The protocol's leniencies live here,
 * and every error names the path of the value at fault. Private to proto/. */
#ifndef PROTO_FIELDS_H
#define PROTO_FIELDS_H

#include <msgpack.h>
#include <stdint.h>

#include "engine/base/error.h"
#include "engine/model/field.h"
#include "proto/wire/scan.h"

/* A value and where it stands. The root has no parent and no key. */
struct value {
    const msgpack_object *object; /* NULL when the key is absent or nil */
    const struct value *parent;
    const char *key;
    struct error *error;
};

/* A key of OWNER, to blame in errors. */
#define KEY_OF(owner, name)                                                                        \
    (&(struct value){.parent = (owner), .key = (name), .error = (owner)->error})

/* Read the map PARENT by the COUNT FIELDS (at most 64) into TARGET, whose other members keep their
 * defaults. VALUES[i] becomes the value of FIELDS[i]. Unknown and repeated keys fail. */
enum status fields_read(const struct value *parent, const struct field *fields, size_t count,
                        void *target, struct value *values);

/* Read one given VALUE into FIELD's member of TARGET. */
enum status field_read(const struct value *value, const struct field *field, void *target);

/* The first value of KEY in the map PARENT. */
struct value field_find(const struct value *parent, const char *key);

/* Fail with a message that starts with VALUE's path and goes on with FORMAT. */
enum status value_fail(const struct value *value, enum status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fail because VALUE is not EXPECTED, such as "a map". */
enum status value_mistyped(const struct value *value, const char *expected);

/* What OBJECT is, for messages, such as "a string". */
const char *object_kind(const msgpack_object *object);

/* The same for a number or a list of its two parts. A number leaves SCALAR's IM alone. */
bool object_scalar(const msgpack_object *object, struct scalar *scalar);

#endif
