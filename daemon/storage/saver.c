#include "daemon/storage/saver.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/container.h"
#include "daemon/base/log.h"
#include "daemon/storage/archive.h"
#include "engine/base/arith.h"
#include "engine/base/clock.h"

/* How often a save looks whether the puts by rows that it waits for have ended. */
#define RETRY_MS 1

static struct tenant *tenant_of(const struct saver *saver, const struct archive *archive)
{
    struct tenants *tenants = &saver->service->tenants;
    return archive->tenant[0] ? tenants_find(tenants, archive->tenant) : &tenants->everyone;
}

static struct archive *find_archive(const struct saver *saver, const char *tenant)
{
    struct archive *archive = SLIST_FIRST(&saver->archives);
    while (archive && strcmp(archive->tenant, tenant) != 0)
        archive = SLIST_NEXT(archive, link);
    return archive;
}

/* NULL when memory has run out. */
static struct archive *add_archive(struct saver *saver, const struct archive *model)
{
    struct archive *archive = malloc(sizeof *archive);
    if (archive) {
        *archive = *model;
        SLIST_INSERT_HEAD(&saver->archives, archive, link);
    }
    return archive;
}

/* Tell TENANT, unless it is NULL, that its first CHANGES could not be saved in FOLDER. */
static void report_failure(struct saver *saver, struct tenant *tenant, int64_t changes,
                           const char *folder, const struct error *error)
{
    if (saver->is_finishing) {
        saver->has_failed = true;
        log_line(LEVEL_ERROR, "changes are lost: %s/%s/%s", saver->path, folder, error->message);
    } else {
        log_repeatable(LEVEL_WARNING, "a save failed: %s/%s/%s", saver->path, folder,
                       error->message);
    }
    if (!tenant)
        return;
    tenant->failed_changes = changes;
    error_set(&tenant->save_error, error->status, NULL, "the save failed: %s", error->message);
}

static void on_soon(uv_timer_t *soon);

static void conclude(struct saver *saver)
{
    for (size_t i = 0; i < saver->count; i++) {
        struct resident *resident = saver->items[i].resident;
        if (resident)
            resident->allocation->saving = false;
        resident_unref(resident);
        free(saver->items[i].name);
    }
    free(saver->items);
    if (saver->error.status != STATUS_OK)
        report_failure(saver, saver->tenant, saver->changes, saver->archive->folder, &saver->error);
    else if (saver->tenant)
        saver->tenant->saved_changes = saver->changes;
    saver->archive->is_dropped |= saver->must_drop;
    tenant_unref(saver->tenant);
    saver->archive = NULL;
    memory_update(&saver->service->memory);
    saver->wake(saver->service);
    uv_timer_start(&saver->soon, on_soon, 0, 0);
}

/* On a thread of libuv's. */
static void save(uv_work_t *work)
{
    struct saver *saver = CONTAINER_OF(work, struct saver, work);
    if (saver->must_drop) {
        saver->must_drop = archive_drop(saver->archive, saver->root, &saver->error) != STATUS_OK;
        if (saver->must_drop || saver->count == 0)
            return;
    }
    archive_save(saver->archive, saver->root, saver->service->engine, saver->items, saver->count,
                 &saver->error);
}

static void after_save(uv_work_t *work, int status)
{
    (void)status;
    conclude(CONTAINER_OF(work, struct saver, work));
}

/* Note the unleased names of STORE, and hold still the tensors that have rows to save. */
static bool take_items(struct saver *saver, const struct store *store)
{
    struct listing *listings = calloc((size_t)store->bound_tensors + 1, sizeof *listings);
    saver->items = calloc((size_t)store->bound_tensors + 1, sizeof *saver->items);
    bool whole = listings && saver->items;
    if (whole)
        store_list(store, listings);
    for (int64_t i = 0; whole && i < store->bound_tensors; i++) {
        if (store_is_leased(store, listings[i].name))
            continue;
        struct resident *resident = store_find(store, listings[i].name);
        struct archive_item *item = &saver->items[saver->count++];
        *item = (struct archive_item){strdup(listings[i].name), resident->bundle, resident->lineage,
                                      resident->appended_rows, NULL};
        whole = item->name != NULL;
        if (!archive_has(saver->archive, resident)) {
            item->resident = resident_ref(resident);
            resident->allocation->saving = true;
        }
    }
    free(listings);
    return whole;
}

/* Whether rows of ARCHIVE's tenant are half written. If so, it may begin no more until its turn. */
static bool must_wait(const struct saver *saver, const struct archive *archive)
{
    struct tenant *tenant = tenant_of(saver, archive);
    if (tenant)
        tenant->store.awaits_save = tenant->store.overwriters > 0;
    return tenant && tenant->store.awaits_save;
}

/* Begin the first save that need not wait. */
static void on_soon(uv_timer_t *soon)
{
    static const struct store empty;
    struct saver *saver = CONTAINER_OF(soon, struct saver, soon);
    struct archive *archive = STAILQ_FIRST(&saver->due);
    if (saver->archive || !archive)
        return;
    while (archive && must_wait(saver, archive))
        archive = STAILQ_NEXT(archive, due_link);
    if (!archive) {
        uv_timer_start(soon, on_soon, RETRY_MS, 0);
        return;
    }
    struct tenant *tenant = tenant_of(saver, archive);
    const struct store *store = tenant ? &tenant->store : &empty;
    STAILQ_REMOVE(&saver->due, archive, archive, due_link);
    saver->must_drop = archive->is_dropped;
    archive->is_due = archive->is_dropped = false;
    saver->archive = archive;
    saver->tenant = tenant_ref(tenant);
    archive->tenant_number = tenant ? tenant->number : 0;
    saver->changes = store->changes;
    saver->count = 0;
    saver->error = (struct error){0};
    if (take_items(saver, store)) {
        uv_queue_work(soon->loop, &saver->work, save, after_save);
        saver->wake(saver->service);
    } else {
        disk_no_memory(MANIFEST_FILE, &saver->error);
        conclude(saver);
    }
}

static void make_due(struct saver *saver, struct archive *archive)
{
    if (archive->is_due)
        return;
    archive->is_due = true;
    if (archive->is_dropped)
        STAILQ_INSERT_HEAD(&saver->due, archive, due_link);
    else
        STAILQ_INSERT_TAIL(&saver->due, archive, due_link);
    uv_timer_start(&saver->soon, on_soon, 0, 0);
}

void saver_ask(struct saver *saver, struct tenant *tenant)
{
    struct archive *archive = find_archive(saver, tenant->name);
    struct archive fresh = {0};
    if (!archive) {
        (void)snprintf(fresh.folder, sizeof fresh.folder, FOLDER_PREFIX "%" PRId64,
                       ++saver->last_folder);
        memcpy(fresh.tenant, tenant->name, sizeof fresh.tenant);
        archive = add_archive(saver, &fresh);
    }
    if (archive) {
        make_due(saver, archive);
        return;
    }
    struct error error;
    disk_no_memory(MANIFEST_FILE, &error);
    report_failure(saver, tenant, tenant->store.changes, fresh.folder, &error);
}

static void ask_if_changed(struct saver *saver, struct tenant *tenant)
{
    const bool is_saving = saver->archive && saver->tenant == tenant;
    if (tenant->store.changes != (is_saving ? saver->changes : tenant->saved_changes))
        saver_ask(saver, tenant);
}

static void on_interval(uv_timer_t *interval)
{
    struct saver *saver = CONTAINER_OF(interval, struct saver, interval);
    struct tenants *tenants = &saver->service->tenants;
    ask_if_changed(saver, &tenants->everyone);
    for (struct tenant *each = LIST_FIRST(&tenants->listed); each; each = LIST_NEXT(each, link))
        ask_if_changed(saver, each);
    for (struct archive *each = SLIST_FIRST(&saver->archives); each; each = SLIST_NEXT(each, link))
        if (each->is_dropped && each != saver->archive)
            make_due(saver, each);
}

void saver_reload(struct saver *saver)
{
    for (struct archive *each = SLIST_FIRST(&saver->archives); each;
         each = SLIST_NEXT(each, link)) {
        struct tenant *tenant = tenant_of(saver, each);
        if (!tenant && (each == saver->archive || json_object_size(each->parts) > 0)) {
            each->is_dropped = true;
            archive_hide(each, saver->root); /* at once, as the save under way may take long */
        }
        if (tenant && each->is_dropped)
            tenant->store.changes++;
        if (each->is_dropped)
            make_due(saver, each);
    }
}

bool saver_finish(struct saver *saver)
{
    if (!saver->path)
        return true;
    uv_timer_stop(&saver->interval);
    if (saver->archive || !STAILQ_EMPTY(&saver->due))
        return false;
    if (!saver->is_finishing) {
        saver->is_finishing = true;
        on_interval(&saver->interval);
    }
    return STAILQ_EMPTY(&saver->due);
}

/* List FOUND, which then gives up its manifest, unless it is to be left alone. */
static enum status adopt(struct saver *saver, struct archive *found, struct error *error)
{
    struct tenants *tenants = &saver->service->tenants;
    const bool is_named = found->tenant[0] != '\0';
    if (is_named != (tenants->options.token_file != NULL)) {
        log_line(LEVEL_WARNING, "leaving %s/%s alone: it was saved %s --token-file", saver->path,
                 found->folder, is_named ? "with" : "without");
        return STATUS_OK;
    }
    const struct archive *twin = find_archive(saver, found->tenant);
    if (twin)
        return error_set(error, STATUS_INVALID, NULL,
                         MANIFEST_FILE " has the same tenant as that in %s", twin->folder);
    if ((is_named && !tenants_add(tenants, found->tenant)) || !add_archive(saver, found))
        return disk_no_memory(MANIFEST_FILE, error);
    found->manifest = NULL;
    return STATUS_OK;
}

static bool refuse_start(const struct saver *saver, const char *folder, const struct error *error)
{
    log_line(LEVEL_ERROR, "cannot start: %s/%s/%s", saver->path, folder, error->message);
    return false;
}

static bool open_folder(struct saver *saver, const char *name)
{
    if (disk_number(name, DROPPED_PREFIX, "") > 0)
        archive_remove(saver->root, name, &(struct error){0});
    const int64_t number = disk_number(name, FOLDER_PREFIX, "");
    if (number == 0)
        return true;
    saver->last_folder = max_i64(saver->last_folder, number);
    struct archive found = {0};
    memcpy(found.folder, name, strlen(name) + 1);
    struct error error;
    const bool opened = archive_open(&found, saver->root, &error) == STATUS_OK &&
                        (!found.manifest || adopt(saver, &found, &error) == STATUS_OK);
    json_decref(found.manifest);
    return opened || refuse_start(saver, name, &error);
}

static bool load_archives(struct saver *saver)
{
    int64_t left = saver->service->store.max_bytes;
    for (struct archive *each = SLIST_FIRST(&saver->archives); each; each = SLIST_NEXT(each, link))
        left = max_i64(left - manifest_bytes(each->manifest), 0);
    for (struct archive *each = SLIST_FIRST(&saver->archives); each;
         each = SLIST_NEXT(each, link)) {
        struct tenant *tenant = tenant_of(saver, each);
        struct error error;
        if (archive_load(each, saver->root, &tenant->store, &left, &error))
            return refuse_start(saver, each->folder, &error);
        tenant->saved_changes = tenant->store.changes;
    }
    return true;
}

/* Returns why the directory cannot be used, or NULL. */
static const char *open_root(struct saver *saver)
{
    const bool is_new = mkdir(saver->path, 0700) == 0;
    if (!is_new && errno != EEXIST)
        return strerror(errno);
    saver->root = open(saver->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat info;
    if (saver->root < 0 || fstat(saver->root, &info) != 0)
        return strerror(errno);
    if (info.st_uid != geteuid() || info.st_mode & (S_IWGRP | S_IWOTH))
        return "it must belong to the daemon's user, and be writable by no other: chmod 700 it";
    if (faccessat(saver->root, ".", W_OK, AT_EACCESS) != 0)
        return strerror(errno);
    if (flock(saver->root, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? "another daemon is using it" : strerror(errno);
    return is_new && syncfs(saver->root) != 0 ? strerror(errno) : NULL;
}

static bool load_all(struct saver *saver)
{
    const char *flaw = open_root(saver);
    struct dirent **entries = NULL;
    const int count = flaw ? -1 : scandirat(saver->root, ".", &entries, NULL, versionsort);
    if (count < 0)
        log_line(LEVEL_ERROR, "cannot start: state directory %s: %s", saver->path,
                 flaw ? flaw : strerror(errno));
    bool opened = count >= 0;
    for (int i = 0; i < count; i++) {
        opened = opened && open_folder(saver, entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    return opened && load_archives(saver);
}

bool saver_open(struct saver *saver, uv_loop_t *loop, struct service *service,
                const struct options *options, void (*wake)(struct service *service))
{
    *saver =
        (struct saver){.service = service, .wake = wake, .path = options->state_dir, .root = -1};
    if (!saver->path)
        return true;
    STAILQ_INIT(&saver->due);
    const int64_t began_ns = clock_ns();
    if (!load_all(saver))
        return false;
    log_line(LEVEL_INFO, "loaded %s: tensors %" PRId64 ", bytes %" PRId64 ", in %" PRId64 " ms",
             saver->path, service->store.bound_tensors, service->store.bound_bytes,
             (clock_ns() - began_ns) / NS_PER_MS);
    service->saver = saver;
    uv_timer_init(loop, &saver->soon);
    uv_timer_init(loop, &saver->interval);
    uv_update_time(loop);
    const uint64_t interval_ms = (uint64_t)options->save_interval_ms;
    uv_timer_start(&saver->interval, on_interval, interval_ms, interval_ms);
    tenants_settle(&service->tenants);
    memory_update(&service->memory);
    saver_reload(saver);
    return true;
}

void saver_close(struct saver *saver)
{
    while (!SLIST_EMPTY(&saver->archives)) {
        struct archive *archive = SLIST_FIRST(&saver->archives);
        SLIST_REMOVE_HEAD(&saver->archives, link);
        json_decref(archive->manifest);
        json_decref(archive->parts);
        free(archive);
    }
    if (saver->path && saver->root >= 0)
        close(saver->root);
}
