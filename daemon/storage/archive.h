/* One tenant's folder in the state directory: a manifest, and the parts that it lists. Renaming a
 * new manifest into place is the one step that changes what is saved. Parts are durable before it,
 * and removed only after it. One thread at a time may use an archive, and the calls that take ROOT,
 * the state directory, block. An error's message starts with a file's name within the folder. */
#ifndef DAEMON_STORAGE_ARCHIVE_H
#define DAEMON_STORAGE_ARCHIVE_H

#include "daemon/state/tenant.h"
#include "daemon/storage/manifest.h"

#define FOLDER_PREFIX "tenant-"
#define DROPPED_PREFIX "dropped-"

struct archive {
    char folder[FILE_NAME_BYTES];
    char tenant[MAX_TENANT_BYTES + 1];
    json_t *manifest; /* from archive_open until archive_load */
    json_t *parts;    /* each saved lineage's; NULL until the folder has a manifest */
    int64_t last_file;

    /* The saver's. */
    bool is_due;
    uint64_t tenant_number; /* whose time on the device a save takes */
    bool is_dropped;        /* what it holds belonged to a tenant that has gone */
    SLIST_ENTRY(archive) link;
    STAILQ_ENTRY(archive) due_link;
};

/* A name and its tensor, at the moment of which a save is made. */
struct archive_item {
    char *name;
    struct bundle bundle;
    int64_t lineage, appended_rows;
    struct resident *resident; /* whose rows do not change; may be NULL if archive_has it */
};

/* Whether exactly RESIDENT's rows are saved already. */
bool archive_has(const struct archive *archive, const struct resident *resident);

/* Make the COUNT ITEMS, which are sorted in passing, all that is saved. After a failure, either
 * they or the last ones are. */
enum status archive_save(struct archive *archive, int root, struct engine *engine,
                         struct archive_item *items, size_t count, struct error *error);

/* Give the folder a name that is never loaded. A save may be under way. False with errno. */
bool archive_hide(const struct archive *archive, int root);
/* Hide the folder for good and remove it, without writing any data. */
enum status archive_drop(struct archive *archive, int root, struct error *error);
/* Remove the hidden folder NAME, once its name is durable. What stays goes at the next start. */
enum status archive_remove(int root, const char *name, struct error *error);

/* Read the manifest of an ARCHIVE that has only its folder, and learn its tenant. There is none
 * where the first save never got that far. */
enum status archive_open(struct archive *archive, int root, struct error *error);

/* Give STORE the tensors of that manifest, and then remove the files that it does not list. Those
 * that have grown take spare room from *LEFT, the quota that no tenant's saved tensors need. */
enum status archive_load(struct archive *archive, int root, struct store *store, int64_t *left,
                         struct error *error);

#endif
