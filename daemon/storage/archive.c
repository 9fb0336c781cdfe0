#include "daemon/storage/archive.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/arith.h"

#define NEW_MANIFEST_FILE MANIFEST_FILE ".new"
/* New rows take in the last parts while those are small: at most twice their own size, and this. */
#define MOST_MERGED_BYTES (INT64_C(16) << 20)
/* How errors name the folder itself. */
#define HERE "."

static const char *lineage_key(int64_t lineage, char key[FILE_NAME_BYTES])
{
    (void)snprintf(key, FILE_NAME_BYTES, "%" PRId64, lineage);
    return key;
}

#define LINEAGE_KEY(lineage) lineage_key(lineage, (char[FILE_NAME_BYTES]){0})

static enum status open_folder(const struct archive *archive, int root, int *folder,
                               struct error *error)
{
    *folder = openat(root, archive->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *folder < 0 ? disk_failure(HERE, "open", error) : STATUS_OK;
}

/* Count the parts in FOLDER whose numbers are above AFTER, or fail with -1. Unless KEPT is NULL,
 * remove those of them that it has no key for. */
static int64_t scan_parts(int folder, int64_t after, const json_t *kept)
{
    struct dirent **entries;
    const int count = scandirat(folder, ".", &entries, NULL, NULL);
    if (count < 0)
        return -1;
    int64_t found = 0;
    for (int i = 0; i < count; i++) {
        const char *file = entries[i]->d_name;
        const bool matches = disk_number(file, "", PART_SUFFIX) > after;
        if (matches && kept && !json_object_get(kept, file))
            (void)unlinkat(folder, file, 0);
        found += matches;
        free(entries[i]);
    }
    free((void *)entries);
    return found;
}

/* Remove the parts that the durable MANIFEST does not list. What stays goes another time. */
static void sweep(int folder, const json_t *manifest)
{
    json_t *kept = json_object();
    bool whole = true;
    struct part part;
    for (size_t record = 0; record < manifest_count(manifest); record++)
        for (size_t i = 0; parts_get(record_parts(manifest, record), i, &part); i++)
            whole &= json_object_set(kept, part.file, json_null()) == 0;
    if (whole)
        scan_parts(folder, 0, kept);
    json_decref(kept);
}

bool archive_has(const struct archive *archive, const struct resident *resident)
{
    json_t *parts = json_object_get(archive->parts, LINEAGE_KEY(resident->lineage));
    int64_t rows = 0;
    struct part part;
    for (size_t i = 0; parts_get(parts, i, &part); i++)
        rows += part.rows;
    return rows == view_rows(&resident->bundle.view);
}

/* A save under way. */
struct saving {
    struct archive *archive;
    struct engine *engine;
    int folder;
    json_t *manifest, *parts; /* the new ones */
};

/* Fill PARTS for ITEM: the saved ones that still serve, and a new one for the other rows. */
static enum status save_rows(struct saving *saving, const struct archive_item *item, json_t *parts,
                             struct error *error)
{
    json_t *saved = json_object_get(saving->archive->parts, LINEAGE_KEY(item->lineage));
    const int64_t rows = view_rows(&item->bundle.view);
    const int64_t most_rows = MOST_MERGED_BYTES / (view_span_bytes(&item->bundle.view) / rows);
    int64_t rest = rows;
    size_t count = 0;
    struct part part;
    for (; parts_get(saved, count, &part) && part.rows <= rest; count++)
        rest -= part.rows;
    for (; count > 0 && parts_get(saved, count - 1, &part) &&
           part.rows <= min_i64(2 * rest, most_rows);
         count--)
        rest += part.rows;
    for (size_t i = 0; i < count; i++)
        if (json_array_append(parts, json_array_get(saved, i)) != 0)
            return disk_no_memory(MANIFEST_FILE, error);
    if (rest == 0)
        return STATUS_OK;
    char file[FILE_NAME_BYTES];
    do
        (void)snprintf(file, sizeof file, "%" PRId64 PART_SUFFIX, ++saving->archive->last_file);
    while (faccessat(saving->folder, file, F_OK, 0) == 0);
    part = (struct part){.file = file, .rows = rest};
    if (part_write(&part, saving->folder, saving->engine, saving->archive->tenant_number,
                   item->resident, rows - rest, item->name, error))
        return error->status;
    return parts_add(parts, part) ? STATUS_OK : disk_no_memory(MANIFEST_FILE, error);
}

static enum status save_record(struct saving *saving, const struct archive_item *item,
                               struct error *error)
{
    json_t *parts = json_array();
    if (json_object_set_new(saving->parts, LINEAGE_KEY(item->lineage), parts) != 0 ||
        !manifest_add_record(saving->manifest, &item->bundle, parts))
        return disk_no_memory(MANIFEST_FILE, error);
    return view_elements(&item->bundle.view) > 0 ? save_rows(saving, item, parts, error)
                                                 : STATUS_OK;
}

/* By lineage, and the longest first. */
static int compare_items(const void *left, const void *right)
{
    const struct archive_item *a = left, *b = right;
    if (a->lineage != b->lineage)
        return a->lineage < b->lineage ? -1 : 1;
    if (view_rows(&a->bundle.view) != view_rows(&b->bundle.view))
        return view_rows(&a->bundle.view) > view_rows(&b->bundle.view) ? -1 : 1;
    return strcmp(a->name, b->name);
}

static enum status save_items(struct saving *saving, const struct archive_item *items, size_t count,
                              struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        const struct archive_item *item = &items[i];
        if ((i == 0 || item->lineage != item[-1].lineage) && save_record(saving, item, error))
            return error->status;
        const struct saved_name name = {item->name, view_rows(&item->bundle.view),
                                        item->appended_rows};
        if (!manifest_add_name(saving->manifest, name))
            return disk_no_memory(MANIFEST_FILE, error);
    }
    return STATUS_OK;
}

/* Put the manifest, as it stands, in place of the old one. That is not yet durable. */
static enum status replace_manifest(const struct saving *saving, struct error *error)
{
    char *text = manifest_encode(saving->manifest);
    if (!text)
        return disk_no_memory(MANIFEST_FILE, error);
    (void)unlinkat(saving->folder, NEW_MANIFEST_FILE, 0);
    struct disk_file file;
    enum status status = disk_create(&file, saving->folder, NEW_MANIFEST_FILE, error);
    if (status == STATUS_OK) {
        if (disk_write(&file, text, strlen(text), error) || disk_sync(file.fd, file.name, error) ||
            disk_sync(saving->folder, HERE, error))
            status = error->status;
        else if (renameat(saving->folder, file.name, saving->folder, MANIFEST_FILE) != 0)
            status = disk_failure(file.name, "rename", error);
        disk_close(&file);
    }
    free(text);
    return status;
}

/* A folder has an empty manifest before its first part, so parts without one mean damage. */
static enum status begin_folder(struct saving *saving, int root, struct error *error)
{
    struct archive *archive = saving->archive;
    if (!archive->parts && mkdirat(root, archive->folder, 0700) != 0 && errno != EEXIST)
        return disk_failure(HERE, "create", error);
    if (open_folder(archive, root, &saving->folder, error))
        return error->status;
    if (archive->parts)
        return STATUS_OK;
    if (replace_manifest(saving, error) || disk_sync(saving->folder, HERE, error) ||
        disk_sync(root, "..", error))
        return error->status;
    archive->parts = json_object();
    return archive->parts ? STATUS_OK : disk_no_memory(MANIFEST_FILE, error);
}

static enum status save_all(struct saving *saving, const struct archive_item *items, size_t count,
                            struct error *error)
{
    struct archive *archive = saving->archive;
    const int64_t last_old_file = archive->last_file;
    if (save_items(saving, items, count, error) || replace_manifest(saving, error)) {
        scan_parts(saving->folder, last_old_file, json_null());
        return error->status;
    }
    json_decref(archive->parts);
    archive->parts = json_incref(saving->parts);
    if (disk_sync(saving->folder, HERE, error))
        return error->status;
    sweep(saving->folder, saving->manifest);
    return STATUS_OK;
}

enum status archive_save(struct archive *archive, int root, struct engine *engine,
                         struct archive_item *items, size_t count, struct error *error)
{
    qsort(items, count, sizeof *items, compare_items);
    struct saving saving = {archive, engine, -1, manifest_new(archive->tenant), json_object()};
    enum status status = saving.manifest && saving.parts ? begin_folder(&saving, root, error)
                                                         : disk_no_memory(MANIFEST_FILE, error);
    if (status == STATUS_OK)
        status = save_all(&saving, items, count, error);
    if (saving.folder >= 0)
        close(saving.folder);
    json_decref(saving.manifest);
    json_decref(saving.parts);
    return status;
}

static const char *hidden_name(const struct archive *archive, char name[FILE_NAME_BYTES])
{
    (void)snprintf(name, FILE_NAME_BYTES, DROPPED_PREFIX "%" PRId64,
                   disk_number(archive->folder, FOLDER_PREFIX, ""));
    return name;
}

bool archive_hide(const struct archive *archive, int root)
{
    char name[FILE_NAME_BYTES];
    return renameat(root, archive->folder, root, hidden_name(archive, name)) == 0;
}

enum status archive_remove(int root, const char *name, struct error *error)
{
    if (disk_sync(root, "..", error))
        return error->status;
    const int folder = openat(root, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return STATUS_OK;
    scan_parts(folder, 0, json_null());
    (void)unlinkat(folder, NEW_MANIFEST_FILE, 0);
    (void)unlinkat(folder, MANIFEST_FILE, 0);
    close(folder);
    (void)unlinkat(root, name, AT_REMOVEDIR);
    return STATUS_OK;
}

/* The folder may be hidden already, and a save that was under way may have made it anew. */
enum status archive_drop(struct archive *archive, int root, struct error *error)
{
    char name[FILE_NAME_BYTES];
    do {
        if (archive_remove(root, hidden_name(archive, name), error))
            return error->status;
    } while (archive_hide(archive, root));
    if (errno != ENOENT)
        return disk_failure(HERE, "rename", error);
    json_decref(archive->parts);
    archive->parts = NULL;
    return STATUS_OK;
}

static enum status read_manifest(int folder, json_t **manifest, struct error *error)
{
    if (faccessat(folder, MANIFEST_FILE, F_OK, 0) != 0 && errno == ENOENT &&
        scan_parts(folder, 0, NULL) == 0)
        return STATUS_OK;
    struct disk_file file;
    if (disk_open(&file, folder, MANIFEST_FILE, error))
        return error->status;
    const size_t bytes = (size_t)file.bytes;
    char *text = malloc(bytes + 1);
    enum status status =
        text ? disk_read(&file, text, bytes, error) : disk_no_memory(MANIFEST_FILE, error);
    if (status == STATUS_OK)
        status = manifest_decode(text, bytes, manifest, error);
    free(text);
    disk_close(&file);
    return status;
}

enum status archive_open(struct archive *archive, int root, struct error *error)
{
    int folder;
    if (open_folder(archive, root, &folder, error))
        return error->status;
    const enum status status = read_manifest(folder, &archive->manifest, error);
    close(folder);
    if (archive->manifest)
        (void)snprintf(archive->tenant, sizeof archive->tenant, "%s",
                       manifest_tenant(archive->manifest));
    return status;
}

static bool bind_name(struct store *store, const struct resident *whole, struct saved_name name)
{
    struct resident *resident = resident_share(whole);
    struct store_entry *entry = resident ? store_claim(store, name.text) : NULL;
    if (entry) {
        resident_touch(resident);
        resident->lineage = whole->lineage;
        resident->appended_rows = name.appended_rows;
        if (resident->bundle.view.rank > 0)
            resident->bundle.view.shape[0] = name.rows;
        store_bind(store, entry, resident);
        store_unclaim(store, entry);
    }
    resident_unref(resident);
    return entry != NULL;
}

static enum status load_record(struct archive *archive, int folder, const json_t *manifest,
                               size_t record, struct resident *whole, struct error *error)
{
    struct store *store = whole->allocation->store;
    json_t *parts = record_parts(manifest, record);
    int64_t row = 0;
    struct part part;
    for (size_t i = 0; parts_get(parts, i, &part); i++, row += part.rows) {
        if (part_read(&part, folder, store->engine, whole, row, error))
            return error->status;
        archive->last_file = max_i64(archive->last_file, disk_number(part.file, "", PART_SUFFIX));
    }
    resident_touch(whole);
    whole->allocation->filled_bytes = bundle_bytes(&whole->bundle);
    struct saved_name name;
    for (size_t i = 0; record_name(manifest, record, i, &name); i++)
        if (!bind_name(store, whole, name))
            return disk_no_memory(MANIFEST_FILE, error);
    const bool noted = json_object_set(archive->parts, LINEAGE_KEY(whole->lineage), parts) == 0;
    return noted ? STATUS_OK : disk_no_memory(MANIFEST_FILE, error);
}

static bool has_grown(const json_t *manifest, size_t record)
{
    struct saved_name name;
    for (size_t i = 0; record_name(manifest, record, i, &name); i++)
        if (name.appended_rows > 0)
            return true;
    return false;
}

/* A tenant may be above its share, as after a reload, but the daemon not above its total. */
static enum status load_records(struct archive *archive, int folder, struct store *store,
                                int64_t *left, struct error *error)
{
    const json_t *manifest = archive->manifest;
    int64_t own_left = store->max_bytes - manifest_bytes(manifest);
    for (size_t record = 0; record < manifest_count(manifest); record++) {
        const struct bundle bundle = record_bundle(manifest, record);
        const int64_t bytes = bundle_bytes(&bundle);
        if (bytes > store_free_bytes(store->whole))
            return error_set(error, STATUS_NO_MEMORY, NULL,
                             MANIFEST_FILE
                             ": the saved tensors take more than max_resident's %" PRId64
                             " bytes; see --max-resident",
                             store->whole->max_bytes);
        const int64_t spare =
            has_grown(manifest, record) ? store_spare_bytes(bytes, min_i64(*left, own_left)) : 0;
        *left -= spare;
        own_left -= spare;
        struct resident *whole = resident_of_bytes(store, bytes + spare);
        if (whole)
            whole->bundle = bundle;
        const enum status status =
            whole ? load_record(archive, folder, manifest, record, whole, error)
                  : disk_no_memory(MANIFEST_FILE, error);
        resident_unref(whole);
        if (status)
            return status;
    }
    return STATUS_OK;
}

enum status archive_load(struct archive *archive, int root, struct store *store, int64_t *left,
                         struct error *error)
{
    int folder;
    if (open_folder(archive, root, &folder, error))
        return error->status;
    archive->parts = json_object();
    enum status status = load_records(archive, folder, store, left, error);
    /* The last daemon may have been killed between its rename and its sync. */
    if (status == STATUS_OK)
        status = disk_sync(folder, HERE, error);
    if (status == STATUS_OK)
        sweep(folder, archive->manifest);
    json_decref(archive->manifest);
    archive->manifest = NULL;
    close(folder);
    return status;
}
