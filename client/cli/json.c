#include "client/cli/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/link.h"
#include "engine/model/convert.h"
#include "proto/wire/text.h"

/* JSON has no NaN or infinities, so those are the strings "NaN", "Infinity" and "-Infinity". */
static json_t *json_of_number(double number)
{
    if (isnan(number))
        return json_string("NaN");
    if (isinf(number))
        return json_string(number > 0 ? "Infinity" : "-Infinity");
    return json_real(number);
}

json_t *json_of_text(const char *text)
{
    json_t *string = json_string(text);
    return string ? string : json_string(QUOTED(text, 1024));
}

json_t *json_with(json_t *object, const char *key, json_t *value)
{
    if ((key ? json_object_set_new(object, key, value) : json_array_append_new(object, value)) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *json_of_elements(const struct view *view, const char *data)
{
    const enum dtype dtype = dtype_part(view->dtype);
    const int64_t count = view_elements(view) * dtype_parts(view->dtype);
    json_t *list = json_array();
    for (int64_t i = 0; list && i < count; i++) {
        const double x = element_get(dtype, data, i).re;
        list = json_with(list, NULL,
                         dtype_is_integer(dtype) ? json_integer((json_int_t)x) : json_of_number(x));
    }
    return list;
}

/* TENSOR's data as numbers; null if it does not fit its type and shape. */
static json_t *json_of_bytes(const struct gemmd_value *tensor)
{
    size_t bytes;
    const char *data = gemmd_value_bytes(tensor, "data", &bytes);
    const struct view view = view_of_value(tensor);
    const bool fits = dtype_bytes(view.dtype) > 0 && view_span_bytes(&view) == (int64_t)bytes;
    return fits ? json_of_elements(&view, data) : json_null();
}

/* The library has bounded the depth. */
json_t *json_of_value(const struct gemmd_value *value) /* NOLINT(misc-no-recursion) */
{
    const uint32_t kind = gemmd_value_kind(value, NULL);
    switch (kind) {
    case GEMMD_KIND_BOOL:
        return json_boolean(gemmd_value_int(value, NULL, 0));
    case GEMMD_KIND_INT:
        return json_integer(gemmd_value_int(value, NULL, 0));
    case GEMMD_KIND_REAL:
        return json_of_number(gemmd_value_real(value, NULL, 0));
    case GEMMD_KIND_TEXT:
        return json_of_text(gemmd_value_text(value, NULL, ""));
    case GEMMD_KIND_ARRAY:
    case GEMMD_KIND_MAP:
        break;
    default:
        return json_null();
    }
    json_t *items = kind == GEMMD_KIND_MAP ? json_object() : json_array();
    for (size_t i = 0; items && i < gemmd_value_count(value, NULL); i++) {
        const char *key = gemmd_value_key(value, NULL, i);
        const struct gemmd_value *item = gemmd_value_at(value, NULL, i);
        const bool is_bytes =
            key && strcmp(key, "data") == 0 && gemmd_value_kind(item, NULL) == GEMMD_KIND_NONE;
        items = json_with(items, key, is_bytes ? json_of_bytes(value) : json_of_value(item));
    }
    return items;
}

json_t *json_of_tensor(const struct view *view, const char *name, const void *data)
{
    json_t *shape = json_array();
    for (int axis = 0; axis < view->rank; axis++)
        shape = json_with(shape, NULL, json_integer(view->shape[axis]));
    json_t *tensor = json_pack("{s:s, s:o}", "dtype", dtype_name(view->dtype), "shape", shape);
    if (name)
        tensor = json_with(tensor, "name", json_of_text(name));
    return data ? json_with(tensor, "data", json_of_elements(view, data)) : tensor;
}

json_t *json_of_resident(const struct view *view, const int64_t block[2], const char *name)
{
    json_t *tensor = json_of_tensor(view, name, NULL);
    if (block[0] == 0)
        return tensor;
    return json_with(tensor, "block",
                     json_pack("[II]", (json_int_t)block[0], (json_int_t)block[1]));
}

int json_print(json_t *value)
{
    if (!value)
        return REFUSE(EXIT_FAILURE, "cannot make JSON of the result");
    /* A failure to write is reported once, when the program ends. */
    const bool failed = json_dumpf(value, stdout, JSON_ENSURE_ASCII) != 0 && !ferror(stdout);
    json_decref(value);
    printf("\n");
    return failed ? REFUSE(EXIT_FAILURE, "out of memory") : 0;
}
