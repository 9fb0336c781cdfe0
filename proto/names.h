/* How the wire spells each enum, as arrays indexed by its values. Types, roles and error codes
 * have dtype_name, role_name and status_name in engine/model. */
#ifndef PROTO_NAMES_H
#define PROTO_NAMES_H

#include <stddef.h>

#include "engine/model/operation.h"

#define PROTOCOL_VERSION 1

enum op {
    OP_HELLO,
    OP_GEMM,
    OP_PUT,
    OP_GET,
    OP_LIST,
    OP_FREE,
    OP_STATS,
    OP_CONV2D,
    OP_BATCH,
    OP_DESCRIBE,
    OP_CANCEL,
    OP_LAPACK, /* served where the back end has a library for it */
    OP_SAVE,   /* served with a state directory only */
    OP_LEASE,  /* from here on, not for relayed requests */
    OP_ATTACH, /* this and the next are served on ipc:// only */
    OP_DETACH,
    OP_COUNT
};

/* Whether OP names rows of the table of operations, and its reply a kernel and times. */
static inline bool op_computes(enum op op)
{
    return op == OP_GEMM || op == OP_CONV2D || op == OP_LAPACK;
}

/* Whether OP makes a tensor, or writes into one. */
static inline bool op_has_result(enum op op)
{
    return op_computes(op) || op == OP_PUT || op == OP_GET;
}

/* Whether OP can be a step of a batch. */
static inline bool op_is_step(enum op op)
{
    return op_has_result(op) || op == OP_FREE;
}

/* Whether OP has its effect as soon as it is read, and so is never late or cancelled. */
static inline bool op_runs_on_arrival(enum op op)
{
    return op == OP_CANCEL || op >= OP_LEASE;
}

/* Whether a tensor called NAME lives for one batch. NAME may be NULL, or not terminated. */
static inline bool name_is_temporary(const char *name)
{
    return name && name[0] == '$';
}

/* Each ends with NULL. */
extern const char *const op_names[OP_COUNT + 1];
extern const char *const layout_names[LAYOUT_COUNT + 1];
extern const char *const distribution_names[DIST_COUNT + 1];

/* The index in NAMES of the LENGTH bytes at TEXT, in any letter case; -1 if they are not there. */
int names_find(const char *const *names, const char *text, size_t length);

/* The error code that the LENGTH bytes at TEXT spell; STATUS_INTERNAL for an unknown one. */
enum status status_parse(const char *text, size_t length);

#endif
