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

static json_t *json_of_entry(const struct view *view, int64_t begin, int64_t end)
{
    const bool has_name = dtype_names(view->dtype)->safetensors;
    json_t *shape = json_of_shape(view);
    if (!has_name && json_array_append_new(shape, json_integer(2)) != 0) {
        json_decref(shape);
        return NULL;
    }
    return json_pack("{s:s, s:o, s:[II]}", "dtype",
                     dtype_names(has_name ? view->dtype : dtype_part(view->dtype))->safetensors,
                     "shape", shape, "data_offsets", (json_int_t)begin, (json_int_t)end);
}

char *safetensors_header_of(int count, const char *const *names, const struct view *views,
                            size_t *bytes)
{
    json_t *json = json_object();
    int64_t end = 0;
    for (int i = 0; i < count; i++) {
        const int64_t begin = end;
        end += array_bytes(views[i].dtype, view_elements(&views[i]));
        if (json_object_set_new(json, names[i], json_of_entry(&views[i], begin, end)) != 0) {
            json_decref(json);
            return NULL;
        }
    }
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
