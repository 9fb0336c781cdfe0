/* What validation shares with the binding of names. Private to proto/. */
#ifndef PROTO_BINDING_H
#define PROTO_BINDING_H

#include "proto/fields.h"

/* A top-level key, to blame in errors. */
static inline struct value top_key(const char *key, struct error *error)
{
    return (struct value){.key = key, .error = error};
}

/* Whether A and B have one rank, and the same sizes from the axis FIRST on. */
bool same_axes(const struct view *a, const struct view *b, int first);

/* Narrow TENSOR to COUNT indices of its first axis, from BEGIN; PLACE asked for them. */
enum status slice_rows(const struct value *place, struct tensor *tensor, int64_t begin,
                       int64_t count);

/* Check what the tensor at PLACE claims of the RESIDENT one, from the axis FIRST on. */
enum status check_claim(const struct value *place, const struct view *claimed,
                        const struct view *resident, int first);

/* Fail because the `row` or `append` of a put meets block scales. */
enum status refuse_scaled_rows(bool appends, struct error *error);

#endif
