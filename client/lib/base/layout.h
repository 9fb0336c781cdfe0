/* The caller's shapes and strides as checked views. The public layout helpers live here too. */
#ifndef CLIENT_LIB_BASE_LAYOUT_H
#define CLIENT_LIB_BASE_LAYOUT_H

#include "client/lib/base/fail.h"
#include "engine/model/tensor.h"

/* The fields that gemmd_tensor and gemmd_output have in common, not yet checked. */
struct arrangement {
    uint32_t dtype, rank, layout;
    const int64_t *shape, *strides;
};

#define ARRANGEMENT_OF(x)                                                                          \
    ((struct arrangement){(x)->dtype, (x)->rank, (x)->layout, (x)->shape, (x)->strides})

/* Check GIVEN and fill VIEW, whose dtype may be DTYPE_NONE. OWNER, such as "a", starts the field
 * in ERROR. */
int layout_view(struct arrangement given, const char *owner, struct view *view,
                struct error *error);

/* VIEW, or for u4 a view of the bytes that hold it: either way, each element has an address. */
struct view layout_addressed(const struct view *view);

/* VIEW's axes from the largest stride to the smallest. */
void layout_order(const struct view *view, int order[MAX_RANK]);

/* Fill ERROR for the field OWNER.KEY, which the message names before CAUSE, and return CODE. */
int layout_refuse(struct error *error, int code, const char *owner, const char *key,
                  const char *cause);

#endif
