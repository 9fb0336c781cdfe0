/* Reading .safetensors: an 8-byte length, a JSON header, and data that the tensors cover without
 * gap or overlap. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/files/stored.h"
#include "engine/base/arith.h"
#include "proto/safetensors.h"
#include "proto/wire/text.h"

#define LENGTH_BYTES 8
#define MAX_HEADER_BYTES 100000000 /* the format's own limit */

static const struct {
    const char *name;
    struct element_type type;
} foreign_types[] = {
    {"I16", {DTYPE_NONE, 'i', 2}}, {"U16", {DTYPE_NONE, 'u', 2}}, {"U32", {DTYPE_NONE, 'u', 4}},
    {"I64", {DTYPE_NONE, 'i', 8}}, {"U64", {DTYPE_NONE, 'u', 8}}, {"BOOL", {DTYPE_NONE, 'b', 1}},
};

struct span {
    json_int_t begin;
    json_int_t end;
};

/* The upper half of the length is zero, which no text is. */
bool safetensors_matches(struct bytes file)
{
    return file.size > LENGTH_BYTES && memcmp(file.data + 4, "\0\0\0\0{", 5) == 0;
}

static enum status read_entry(json_t *entry, struct bytes data, struct stored *stored,
                              struct span *span, struct error *error)
{
    json_t *shape;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &stored->type_name, "shape", &shape,
                    "data_offsets", &span->begin, &span->end) != 0 ||
        !json_is_array(shape))
        return INVALID(error, "it needs a dtype, a shape and two data_offsets");
    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        const json_t *length = json_array_get(shape, axis);
        if (!json_is_integer(length) || json_integer_value(length) < 0)
            return INVALID(error, "its shape must be whole numbers, 0 or more");
        stored_add_axis(stored, json_integer_value(length));
    }
    for (size_t i = 0; i < COUNT_OF(foreign_types); i++) {
        if (strcmp(stored->type_name, foreign_types[i].name) == 0)
            stored->type = foreign_types[i].type;
    }
    for (enum dtype dtype = DTYPE_NONE + 1; dtype < DTYPE_COUNT; dtype++) {
        if (dtype_names(dtype)->safetensors &&
            strcmp(stored->type_name, dtype_names(dtype)->safetensors) == 0)
            stored->type = element_type_of(dtype);
    }

    if (span->begin < 0 || span->end < span->begin)
        return INVALID(error, "its data_offsets are negative or out of order");
    if ((size_t)span->end > data.size)
        return INVALID(error, "the file is truncated: the tensor needs %lld bytes of data, not %zu",
                       span->end, data.size);
    const int64_t needed = saturating_mul(stored->count, stored->type.bytes);
    if (stored->type.kind && needed != span->end - span->begin)
        return INVALID(error, "its shape needs %" PRId64 " bytes, and its data_offsets span %lld",
                       needed, span->end - span->begin);
    stored->data = data.data + span->begin;
    return STATUS_OK;
}

static int compare_spans(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static enum status check_cover(struct span *spans, size_t count, size_t size, struct error *error)
{
    qsort(spans, count, sizeof *spans, compare_spans);
    json_int_t covered = 0;
    for (size_t i = 0; i < count; covered = spans[i++].end) {
        if (spans[i].begin != covered)
            return INVALID(error, "the tensors' data_offsets %s at byte %lld",
                           spans[i].begin < covered ? "overlap" : "leave a gap", spans[i].begin);
    }
    if ((size_t)covered != size)
        return INVALID(error, "%zu bytes follow the last tensor", size - (size_t)covered);
    return STATUS_OK;
}

static enum status read_entries(struct bytes data, struct contents *contents, struct span *spans,
                                struct error *error)
{
    for (void *at = json_object_iter(contents->header); at;
         at = json_object_iter_next(contents->header, at)) {
        const char *name = json_object_iter_key(at);
        struct stored *stored = &contents->tensors[contents->count];
        *stored = (struct stored){.name = name, .count = 1};
        if (read_entry(json_object_iter_value(at), data, stored, &spans[contents->count++], error))
            return INVALID(error, "tensor \"%s\": %s", QUOTED(name, 128), error->message);
    }
    return check_cover(spans, contents->count, data.size, error);
}

enum status safetensors_read(struct bytes file, struct contents *contents, struct error *error)
{
    uint64_t length;
    memcpy(&length, file.data, LENGTH_BYTES);
    if (length > MAX_HEADER_BYTES)
        return INVALID(error, "the .safetensors header has %" PRIu64 " bytes, and the most is %d",
                       length, MAX_HEADER_BYTES);
    if (length > file.size - LENGTH_BYTES)
        return INVALID(error, "the file is truncated in its .safetensors header");

    json_error_t why;
    contents->header = json_loadb(file.data + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &why);
    if (!contents->header)
        return INVALID(error, "the .safetensors header is damaged at byte %d: %s", why.position,
                       QUOTED(why.text, sizeof why.text));
    json_object_del(contents->header, SAFETENSORS_METADATA);
    const size_t count = json_object_size(contents->header);
    if (count == 0)
        return INVALID(error, "the .safetensors file has no tensors");

    const struct bytes data = {file.data + LENGTH_BYTES + length,
                               file.size - LENGTH_BYTES - length};
    contents->tensors = calloc(count, sizeof *contents->tensors);
    struct span *spans = calloc(count, sizeof *spans);
    const enum status status =
        contents->tensors && spans ? read_entries(data, contents, spans, error) : NO_MEMORY(error);
    free(spans);
    return status;
}
