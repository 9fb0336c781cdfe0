/* Writing .safetensors, for gemmctl and the daemon. Its users link jansson. */
#ifndef PROTO_SAFETENSORS_H
#define PROTO_SAFETENSORS_H

#include <jansson.h>

#include "engine/model/tensor.h"

/* The one key of a header that is not a tensor. */
#define SAFETENSORS_METADATA "__metadata__"
/* What a tensor is called that has no name, or that one. */
#define SAFETENSORS_UNNAMED "tensor"

/* VIEW's shape as a new array. NULL when memory has run out. */
json_t *json_of_shape(const struct view *view);

/* The *BYTES that come before the row-major elements in a file of COUNT tensors, in that order, for
 * the caller to free. None is u4. NULL when memory has run out. */
char *safetensors_header_of(int count, const char *const *names, const struct view *views,
                            size_t *bytes);

static inline char *safetensors_header(const char *name, const struct view *view, size_t *bytes)
{
    return safetensors_header_of(1, &name, view, bytes);
}

#endif
