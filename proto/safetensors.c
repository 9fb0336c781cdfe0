#include "proto/safetensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/arith.h"

json_t *json_of_shape(const struct view *view)
{
    json_t *shape = json_array();
    for (int axis = 0; axis < view->rank; axis++) {
        if (json_array_append_new(shape, json_integer(view->shape[axis])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return shape;
}

char *safetensors_header(const char *name, const struct view *view, size_t *bytes)
{
    const bool has_name = dtype_names(view->dtype)->safetensors;
    json_t *shape = json_of_shape(view);
    if (!has_name && json_array_append_new(shape, json_integer(2)) != 0) {
        json_decref(shape);
        return NULL;
    }
    json_t *json = json_pack(
        "{s:{s:s, s:o, s:[iI]}}", name, "dtype",
        dtype_names(has_name ? view->dtype : dtype_part(view->dtype))->safetensors, "shape", shape,
        "data_offsets", 0, (json_int_t)view_elements(view) * dtype_bytes(view->dtype));
    char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    if (!text)
        return NULL;
    const int64_t length = round_up((int64_t)strlen(text), 8);
    *bytes = sizeof length + (size_t)length;
    char *header = malloc(*bytes + 1);
    if (header)
        (void)sprintf(mempcpy(header, &length, sizeof length), "%-*s", (int)length, text);
    free(text);
    return header;
}
