#include "daemon/state/region.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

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

static enum status check_quota(const struct sharing *sharing, int64_t bytes, struct error *error)
{
    const bool is_share = sharing->whole && sharing->max_bytes < sharing->whole->max_bytes;
    const char *scope = is_share ? "tenant" : "max";
    if (bytes > sharing->max_bytes)
        return error_set(error, STATUS_TOO_LARGE, NULL,
                         "the memfd has %" PRId64 " bytes, which is past %s_shared (%" PRId64
                         "); see --%s-shared",
                         bytes, scope, sharing->max_bytes, scope);
    if (bytes > sharing->max_bytes - sharing->bytes)
        return error_set(error, STATUS_NO_MEMORY, NULL,
                         "the memfd has %" PRId64 " bytes, but regions already take %" PRId64
                         " of %s_shared (%" PRId64 "); see --%s-shared",
                         bytes, sharing->bytes, scope, sharing->max_bytes, scope);
    if (sharing->count >= sharing->max_count)
        return error_set(error, STATUS_NO_MEMORY, NULL,
                         "the daemon already has %" PRId64 " regions, its most for %s",
                         sharing->max_count, sharing->whole ? "one tenant" : "all connections");
    return STATUS_OK;
}

/* Regions that wait to be unmapped get a second quota, so that an attach may follow a detach at
 * once. */
static enum status check_backlog(const struct sharing *whole, int64_t bytes, struct error *error)
{
    const struct region_backlog backlog = engine_region_backlog(whole->engine);
    if (backlog.bytes + whole->bytes + bytes > 2 * whole->max_bytes ||
        backlog.count >= whole->max_count)
        return error_set(error, STATUS_BUSY, NULL, "detached regions are still being unmapped");
    return STATUS_OK;
}

static enum status check_room(const struct regions *regions, int64_t bytes, struct error *error)
{
    const struct sharing *sharing = regions->sharing;
    if (regions->count >= sharing->max_per_connection)
        return error_set(error, STATUS_TOO_LARGE, NULL,
                         "this connection already has max_regions (%" PRId64
                         ") attached; see --max-regions",
                         sharing->max_per_connection);
    if (check_quota(sharing, bytes, error) != STATUS_OK ||
        check_quota(sharing->whole, bytes, error) != STATUS_OK)
        return error->status;
    if (!memory_make_room(sharing->whole->memory, bytes))
        return memory_refuse(sharing->whole->memory, "the memfd", error);
    return check_backlog(sharing->whole, bytes, error);
}

static void count_region(const struct region *region, int sign)
{
    for (struct sharing *each = region->sharing; each; each = each->whole) {
        each->bytes += sign * region->info.bytes;
        each->count += sign;
    }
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
    *region = (struct region){.sharing = sharing,
                              .id = ++sharing->whole->last_id,
                              .info = info,
                              .buffer = buffer,
                              .refs = 1};
    count_region(region, 1);
    return region;
}

static bool descriptors_are_used_up(void)
{
    const int fd = eventfd(0, EFD_CLOEXEC);
    if (fd >= 0)
        close(fd);
    return fd < 0;
}

/* The second test serves a kernel that drops descriptors without saying so. */
static bool was_dropped(const struct fd_list *fd_list)
{
    return (fd_list->count == 1 && fd_list->fd < 0) ||
           (fd_list->count == 0 && descriptors_are_used_up());
}

enum status regions_attach(struct regions *regions, const struct fd_list *fd_list, int64_t *id,
                           struct error *error)
{
    if (!regions->supported)
        return error_set(error, STATUS_UNSUPPORTED, "op", "op \"attach\" needs an ipc:// endpoint");
    if (was_dropped(fd_list))
        return error_set(error, STATUS_BUSY, NULL, DESCRIPTORS_USED_UP);
    if (fd_list->count != 1)
        return error_set(error, STATUS_INVALID, NULL,
                         "attach takes one descriptor in SCM_RIGHTS, but came with %s",
                         fd_list->count == 0 ? "none" : "several");
    struct region_info info = {0};
    if (inspect(fd_list->fd, &info, error) != STATUS_OK ||
        check_room(regions, info.bytes, error) != STATUS_OK)
        return error->status;
    struct region *region = region_new(regions->sharing, fd_list->fd, info, error);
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
    count_region(region, -1);
    buffer_unref(region->buffer);
    free(region);
}
