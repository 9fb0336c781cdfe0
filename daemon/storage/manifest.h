/* The manifest of a tenant's saved tensors, to and from text, as docs/state.md describes it. In
 * memory it is an array of its lines after the first: the tenant's, and then a record for each
 * lineage. Any thread may make any call. */
#ifndef DAEMON_STORAGE_MANIFEST_H
#define DAEMON_STORAGE_MANIFEST_H

#include <jansson.h>

#include "daemon/storage/part.h"

#define MANIFEST_FILE "manifest.jsonl"
#define STATE_FORMAT 1

/* Check the BYTES of TEXT throughout, and give *MANIFEST, which the caller then owns. */
enum status manifest_decode(const char *text, size_t bytes, json_t **manifest, struct error *error);
/* The text, for the caller to free. NULL when memory has run out. */
char *manifest_encode(const json_t *manifest);

/* Those that return json_t give a new reference, and those that return bool fail, only when memory
 * has run out. Strings that are read last as long as the manifest. */

/* TENANT is empty for a daemon without tokens. */
json_t *manifest_new(const char *tenant);
const char *manifest_tenant(const json_t *manifest);

/* Add a record of BUNDLE, with the array PARTS and no names yet. */
bool manifest_add_record(json_t *manifest, const struct bundle *bundle, json_t *parts);
size_t manifest_count(const json_t *manifest);
/* Of all its tensors. */
int64_t manifest_bytes(const json_t *manifest);
/* Row-major. */
struct bundle record_bundle(const json_t *manifest, size_t record);
/* Not a new reference. */
json_t *record_parts(const json_t *manifest, size_t record);

/* A name for the first ROWS of a record. */
struct saved_name {
    const char *text;
    int64_t rows, appended_rows;
};

/* To the last record. */
bool manifest_add_name(json_t *manifest, struct saved_name name);
/* False past the last. */
bool record_name(const json_t *manifest, size_t record, size_t index, struct saved_name *name);

bool parts_add(json_t *parts, struct part part);
/* False past the last, and if PARTS is NULL. */
bool parts_get(json_t *parts, size_t index, struct part *part);

#endif
