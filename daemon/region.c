#include "daemon/region.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* A quarter of the mappings that Linux allows a process by default. */
#define MAX_MAPPED_REGIONS 16384

/* Touching a page that the file cannot supply would kill the daemon. The seal rules that out,
 * except on hugetlbfs, where a client can punch a hole that no free page is left to fill. */
static enum status inspect(int fd, struct region_info *info, struct error *error)
{
    struct statfs system;
    struct stat file;
    const int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0)
        return error_set(error, STATUS_INVALID, NULL, "the descriptor is not a memfd");
    if (!(seals & F_SEAL_SHRINK))
        return error_set(error, STATUS_INVALID, NULL,
                         "the descriptor is not a memfd that is sealed with F_SEAL_SHRINK");
    if (fstatfs(fd, &system) != 0 || fstat(fd, &file) != 0)
        return error_set(error, STATUS_INTERNAL, NULL, "cannot examine the memfd: %s",
                         strerror(errno));
    if (system.f_type == HUGETLBFS_MAGIC)
        return error_set(error, STATUS_UNSUPPORTED, NULL, "the memfd may not use MFD_HUGETLB");
    if (file.st_size == 0)
        return error_set(error, STATUS_INVALID, NULL, "the memfd is empty");
    *info = (struct region_info){.file = file.st_ino, .bytes = file.st_size};
    return STATUS_OK;
}

static enum status check_room(const struct regions *regions, int64_t bytes, struct error *error)
{
    const struct sharing *sharing = regions->sharing;
    if (regions->count >= sharing->max_per_connection)
        return error_set(error, STATUS_TOO_LARGE, NULL,
                         "this connection already has max_regions (%" PRId64 ") attached",
                         sharing->max_per_connection);
    if (bytes > sharing->max_bytes)
        return error_set(error, STATUS_TOO_LARGE, NULL,
                         "the memfd has %" PRId64 " bytes, which is past max_shared (%" PRId64 ")",
                         bytes, sharing->max_bytes);
    if (bytes > sharing->max_bytes - sharing->bytes)
        return error_set(error, STATUS_NO_MEMORY, NULL,
                         "the memfd has %" PRId64 " bytes, but regions already take %" PRId64
                         " of max_shared (%" PRId64 ")",
                         bytes, sharing->bytes, sharing->max_bytes);
    if (sharing->count >= MAX_MAPPED_REGIONS)
        return error_set(error, STATUS_NO_MEMORY, NULL,
                         "the daemon already has %d regions, its most for all connections",
                         MAX_MAPPED_REGIONS);
    return STATUS_OK;
}

static struct region *region_new(struct sharing *sharing, int fd, struct region_info info,
                                 struct error *error)
{
    void *base = mmap(NULL, (size_t)info.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED) {
        error_set(error, errno == ENOMEM ? STATUS_NO_MEMORY : STATUS_INVALID, NULL,
                  "cannot map the memfd for reading and writing: %s", strerror(errno));
        return NULL;
    }
    struct region *region = malloc(sizeof *region);
    struct buffer *buffer = region ? buffer_new_region(sharing->engine, base, info.bytes) : NULL;
    if (!buffer) {
        free(region);
        munmap(base, (size_t)info.bytes);
        error_set(error, STATUS_NO_MEMORY, NULL, "the daemon has no memory for another region");
        return NULL;
    }
    *region = (struct region){
        .sharing = sharing, .id = ++sharing->last_id, .info = info, .buffer = buffer, .refs = 1};
    sharing->bytes += info.bytes;
    sharing->count++;
    return region;
}

enum status regions_attach(struct regions *regions, const struct parcel *parcel, int64_t *id,
                           struct error *error)
{
    if (!regions->supported)
        return error_set(error, STATUS_UNSUPPORTED, "op", "op \"attach\" needs an ipc:// endpoint");
    if (parcel->count != 1)
        return error_set(error, STATUS_INVALID, NULL,
                         "attach takes one descriptor in SCM_RIGHTS, but came with %s",
                         parcel->count == 0 ? "none" : "several");
    struct region_info info = {0};
    if (inspect(parcel->fd, &info, error) != STATUS_OK ||
        check_room(regions, info.bytes, error) != STATUS_OK)
        return error->status;
    struct region *region = region_new(regions->sharing, parcel->fd, info, error);
    if (!region)
        return error->status;
    LIST_INSERT_HEAD(&regions->attached, region, link);
    regions->count++;
    *id = region->id;
    return STATUS_OK;
}

struct region *regions_find(const struct regions *regions, int64_t id, const char *owner,
                            struct error *error)
{
    for (struct region *each = LIST_FIRST(&regions->attached); each; each = LIST_NEXT(each, link))
        if (each->id == id)
            return each;
    char field[sizeof error->field];
    (void)snprintf(field, sizeof field, "%s%sregion", owner ? owner : "", owner ? "." : "");
    error_set(error, STATUS_NOT_FOUND, field, "%s %" PRId64 " is not attached to this connection",
              field, id);
    return NULL;
}

void regions_detach(struct regions *regions, struct region *region)
{
    LIST_REMOVE(region, link);
    regions->count--;
    region_unref(region);
}

void regions_detach_all(struct regions *regions)
{
    for (struct region *each = LIST_FIRST(&regions->attached), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        regions_detach(regions, each);
    }
}

struct region *region_ref(struct region *region)
{
    region->refs++;
    return region;
}

void region_unref(struct region *region)
{
    if (!region || --region->refs > 0)
        return;
    region->sharing->bytes -= region->info.bytes;
    region->sharing->count--;
    buffer_unref(region->buffer);
    free(region);
}
