#include "daemon/storage/manifest.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "daemon/state/tokens.h"
#include "engine/base/arith.h"
#include "proto/limits.h"
#include "proto/names.h"
#include "proto/safetensors.h"
#include "proto/wire/text.h"

json_t *manifest_new(const char *tenant)
{
    return json_pack("[{s:s}]", "tenant", tenant);
}

const char *manifest_tenant(const json_t *manifest)
{
    return json_string_value(json_object_get(json_array_get(manifest, 0), "tenant"));
}

size_t manifest_count(const json_t *manifest)
{
    return json_array_size(manifest) - 1;
}

static json_t *member(const json_t *manifest, size_t record, const char *key)
{
    return json_object_get(json_array_get(manifest, record + 1), key);
}

bool manifest_add_record(json_t *manifest, const struct bundle *bundle, json_t *parts)
{
    json_t *record =
        json_pack("{s:[], s:s, s:o, s:O}", "names", "dtype", dtype_name(bundle->view.dtype),
                  "shape", json_of_shape(&bundle->view), "parts", parts);
    if (json_array_append_new(manifest, record) != 0)
        return false;
    return !bundle_is_scaled(bundle) ||
           json_object_update_new(
               record, json_pack("{s:[II], s:s, s:s*}", "block", (json_int_t)bundle->block[0],
                                 (json_int_t)bundle->block[1], "scales", dtype_name(bundle->scales),
                                 "zeros", bundle->zeros ? dtype_name(bundle->zeros) : NULL)) == 0;
}

static enum dtype dtype_in(const json_t *manifest, size_t record, const char *key)
{
    const char *name = json_string_value(member(manifest, record, key));
    return name ? dtype_parse(name, strlen(name)) : DTYPE_NONE;
}

/* Its dtype is DTYPE_NONE if the record has no valid type and shape. */
static struct view record_view(const json_t *manifest, size_t record)
{
    const enum dtype dtype = dtype_in(manifest, record, "dtype");
    const json_t *shape = member(manifest, record, "shape");
    if (!json_is_array(shape) || json_array_size(shape) > MAX_RANK ||
        (dtype == DTYPE_U4 && json_array_size(shape) < 2))
        return (struct view){0};
    struct view view = {.dtype = dtype, .rank = (int)json_array_size(shape)};
    int64_t product = 1;
    for (int axis = 0; axis < view.rank; axis++) {
        const json_t *size = json_array_get(shape, (size_t)axis);
        view.shape[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
        product = saturating_mul(product, max_i64(view.shape[axis], 1));
        if (view.shape[axis] < 0 || product > MAX_EXTENT)
            return (struct view){0};
    }
    view_pack(&view, LAYOUT_ROW);
    return view;
}

struct bundle record_bundle(const json_t *manifest, size_t record)
{
    const json_t *block = member(manifest, record, "block");
    return (struct bundle){record_view(manifest, record),
                           {json_integer_value(json_array_get(block, 0)),
                            json_integer_value(json_array_get(block, 1))},
                           dtype_in(manifest, record, "scales"),
                           dtype_in(manifest, record, "zeros")};
}

int64_t manifest_bytes(const json_t *manifest)
{
    int64_t bytes = 0;
    for (size_t record = 0; record < manifest_count(manifest); record++) {
        const struct bundle bundle = record_bundle(manifest, record);
        bytes = saturating_add(bytes, bundle_bytes(&bundle));
    }
    return bytes;
}

json_t *record_parts(const json_t *manifest, size_t record)
{
    return member(manifest, record, "parts");
}

bool manifest_add_name(json_t *manifest, struct saved_name name)
{
    return json_array_append_new(member(manifest, manifest_count(manifest) - 1, "names"),
                                 json_pack("{s:s, s:I, s:I}", "name", name.text, "rows",
                                           (json_int_t)name.rows, "appended_rows",
                                           (json_int_t)name.appended_rows)) == 0;
}

/* The getters allocate nothing, so that they cannot fail on a manifest that has been checked. */
static int64_t count_in(const json_t *object, const char *key)
{
    const json_t *count = json_object_get(object, key);
    return json_is_integer(count) ? json_integer_value(count) : -1;
}

bool record_name(const json_t *manifest, size_t record, size_t index, struct saved_name *name)
{
    const json_t *entry = json_array_get(member(manifest, record, "names"), index);
    *name = (struct saved_name){json_string_value(json_object_get(entry, "name")),
                                count_in(entry, "rows"), count_in(entry, "appended_rows")};
    return entry != NULL;
}

bool parts_add(json_t *parts, struct part part)
{
    return json_array_append_new(parts, json_pack("{s:s, s:I, s:I}", "file", part.file, "rows",
                                                  (json_int_t)part.rows, "crc32",
                                                  (json_int_t)part.crc32)) == 0;
}

bool parts_get(json_t *parts, size_t index, struct part *part)
{
    const json_t *entry = json_array_get(parts, index);
    *part = (struct part){json_string_value(json_object_get(entry, "file")),
                          count_in(entry, "rows"), (uint32_t)count_in(entry, "crc32")};
    return entry != NULL;
}

char *manifest_encode(const json_t *manifest)
{
    char *body = NULL, *text = NULL;
    size_t bytes = 0;
    FILE *stream = open_memstream(&body, &bytes);
    if (!stream)
        return NULL;
    bool whole = true;
    for (size_t i = 0; i < json_array_size(manifest); i++)
        whole &= json_dumpf(json_array_get(manifest, i), stream, 0) == 0 && fputc('\n', stream) > 0;
    whole &= fclose(stream) == 0;
    if (whole && asprintf(&text, "{\"format\": %d, \"crc32\": %lu}\n%s", STATE_FORMAT,
                          crc32_z(0, (const Bytef *)body, bytes), body) < 0)
        text = NULL;
    free(body);
    return text;
}

/* These return what is wrong, or NULL. */

static const char *check_parts(json_t *parts, const struct view *view)
{
    int64_t rows = 0;
    struct part part;
    for (size_t i = 0; parts_get(parts, i, &part); i++) {
        if (!part.file || !disk_number(part.file, "", PART_SUFFIX) || part.rows < 1)
            return "a part needs a file such as 1" PART_SUFFIX ", and rows";
        rows = saturating_add(rows, part.rows);
    }
    const bool cover = json_is_array(parts) && rows == (view_elements(view) ? view_rows(view) : 0);
    return cover ? NULL : "the parts' rows are not those of the shape";
}

/* A block-scaled tensor is one that `put` would take, and all of it is in one part. */
static const char *check_scales(const json_t *manifest, size_t record, const struct bundle *bundle)
{
    const json_t *block = member(manifest, record, "block");
    const bool has_zeros = member(manifest, record, "zeros");
    if (!block && !has_zeros && !member(manifest, record, "scales"))
        return NULL;
    if (json_array_size(block) != 2 || bundle->block[0] < 1 || bundle->block[1] < 1 ||
        bundle->view.rank < 2)
        return "its block is not valid";
    struct operation put = {.kind = OPERATION_COPY};
    for (enum bundle_part part = 0; part < PART_COUNT; part++)
        put.tensors[role_of_part(ROLE_A, part)] = bundle_part(bundle, part, NULL);
    memcpy(put.tensors[ROLE_A].block, bundle->block, sizeof bundle->block);
    if (scaling_check(&put, ROLE_A, &(struct error){0}) || (has_zeros && !bundle->zeros))
        return "its types do not suit block scales";
    return json_array_size(record_parts(manifest, record)) > 1
               ? "it has block scales, but several parts"
               : NULL;
}

/* SEEN has a key for each name so far. */
static const char *check_record(const json_t *manifest, size_t record, json_t *seen)
{
    const struct bundle bundle = record_bundle(manifest, record);
    const struct view view = bundle.view;
    if (view.dtype == DTYPE_NONE)
        return "its dtype or shape is not valid";
    const char *flaw = check_scales(manifest, record, &bundle);
    if (flaw)
        return flaw;
    struct saved_name name;
    size_t count = 0;
    for (; record_name(manifest, record, count, &name); count++) {
        const size_t bytes = name.text ? strlen(name.text) : 0;
        if (bytes == 0 || bytes > MAX_NAME_BYTES || !text_is_clean(name.text, bytes) ||
            name_is_temporary(name.text) || json_object_get(seen, name.text))
            return "a name is not valid, or comes twice";
        if (name.appended_rows < 0 || name.rows < name.appended_rows ||
            name.rows > view_rows(&view))
            return "a name's rows are not within the shape";
        if (bundle_is_scaled(&bundle) && (name.rows < view_rows(&view) || name.appended_rows > 0))
            return "it has block scales, so each name has all its rows, and none appended";
        if (json_object_set(seen, name.text, json_null()) != 0)
            return "memory ran out in reading it";
    }
    return count ? check_parts(record_parts(manifest, record), &view) : "it has no name";
}

static const char *check_tenant(const char *tenant)
{
    const bool is_valid =
        tenant && strlen(tenant) <= MAX_TENANT_BYTES && text_is_clean(tenant, strlen(tenant));
    return is_valid ? NULL : "it states no valid tenant";
}

struct manifest_reader {
    struct word rest;
    size_t line; /* the number of the last that was taken */
};

static enum status line_damage(const struct manifest_reader *reader, const char *flaw,
                               const char *detail, struct error *error)
{
    return error_set(error, STATUS_INVALID, NULL, MANIFEST_FILE " is damaged: line %zu: %s%s",
                     reader->line, flaw, QUOTED(detail, 120));
}

/* Parse the next line that is not blank. *JSON is NULL at the end. */
static enum status take_line(struct manifest_reader *reader, json_t **json, struct error *error)
{
    const char *at = reader->rest.text, *end = at + reader->rest.bytes;
    *json = NULL;
    for (reader->line++; at < end && isspace((unsigned char)*at); at++)
        reader->line += *at == '\n';
    const char *newline = memchr(at, '\n', (size_t)(end - at)), *next = newline ? newline + 1 : end;
    reader->rest = (struct word){next, (size_t)(end - next)};
    json_error_t flaw;
    if (at == end || (*json = json_loadb(at, (size_t)(next - at), JSON_REJECT_DUPLICATES, &flaw)))
        return STATUS_OK;
    return line_damage(reader, "it is not one JSON object: ", flaw.text, error);
}

static enum status check_header(struct manifest_reader *reader, struct error *error)
{
    json_t *header;
    if (take_line(reader, &header, error))
        return error->status;
    if (!header)
        return disk_damage(MANIFEST_FILE, "it is empty", error);
    const int64_t format = count_in(header, "format");
    const bool is_sound =
        json_object_size(header) == 1 ||
        count_in(header, "crc32") ==
            (int64_t)crc32_z(0, (const Bytef *)reader->rest.text, reader->rest.bytes);
    json_decref(header);
    if (format > STATE_FORMAT)
        return error_set(error, STATUS_UNSUPPORTED, NULL,
                         MANIFEST_FILE " has format %lld, which needs a newer gemmd",
                         (long long)format);
    if (format < 1)
        return disk_damage(MANIFEST_FILE, "its first line states no format as an integer", error);
    return is_sound
               ? STATUS_OK
               : disk_damage(MANIFEST_FILE,
                             "its checksum is wrong, so its text or its line ends have changed. "
                             "Restore it or, if you edited it, make its first line {\"format\": 1}",
                             error);
}

static enum status take_body(struct manifest_reader *reader, json_t *lines, json_t *seen,
                             struct error *error)
{
    for (size_t count = 0;; count++) {
        json_t *line;
        if (take_line(reader, &line, error))
            return error->status;
        if (!line && count > 0)
            return STATUS_OK;
        if (line && json_array_append_new(lines, line) != 0)
            return disk_no_memory(MANIFEST_FILE, error);
        const char *flaw =
            count ? check_record(lines, count - 1, seen) : check_tenant(manifest_tenant(lines));
        if (flaw)
            return line_damage(reader, flaw, "", error);
    }
}

enum status manifest_decode(const char *text, size_t bytes, json_t **manifest, struct error *error)
{
    struct manifest_reader reader = {{text, bytes}, 0};
    json_t *lines = json_array(), *seen = json_object();
    char *copy;
    struct error flaw;
    enum status status = text_decode(&reader.rest, &copy, &flaw);
    if (status)
        error_set(error, status, NULL, MANIFEST_FILE ": %s", flaw.message);
    else if (check_header(&reader, error) || take_body(&reader, lines, seen, error))
        status = error->status;
    *manifest = status ? NULL : json_incref(lines);
    json_decref(lines);
    json_decref(seen);
    free(copy);
    return status;
}
