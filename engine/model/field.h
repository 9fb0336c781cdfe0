/* A key of a request's map, and the member of a struct that it fills. */
#ifndef ENGINE_MODEL_FIELD_H
#define ENGINE_MODEL_FIELD_H

#include <stddef.h>

#include "engine/model/tensor.h"

/* A number for each axis. */
struct sizes {
    int count;
    int64_t at[MAX_RANK];
};

/* What a field holds, and the type of the member that it fills. */
enum field_type {
    FIELD_UNKNOWN,  /* a gap in the table, or a role that no key of this map gives */
    FIELD_ANY,      /* none: the caller reads the value */
    FIELD_TENSOR,   /* none: an operation's input */
    FIELD_SCALAR,   /* likewise, or like FIELD_COMPLEX */
    FIELD_COMPLEX,  /* struct scalar: a number, or a list of its two parts */
    FIELD_BOOL,     /* bool */
    FIELD_NUMBER,   /* double */
    FIELD_FINITE,   /* double */
    FIELD_SIZE,     /* int64_t, not negative; larger numbers become INT64_MAX */
    FIELD_POSITIVE, /* the same, but not 0 */
    FIELD_U64,      /* uint64_t */
    FIELD_SIZES,    /* struct sizes */
    FIELD_PAIR,     /* int64_t[2], each like FIELD_SIZE; one number stands for both */
    FIELD_CHOICE,   /* an enum, by the field's names */
    FIELD_DTYPE,    /* enum dtype */
    FIELD_NAME      /* struct word, which points into the message */
};

struct field {
    char key[16];  /* terminated; in the table itself, which is searched for each key of a map */
    size_t offset; /* of the member */
    const char *const *names;
    enum field_type type;
    bool required;
};

#endif
