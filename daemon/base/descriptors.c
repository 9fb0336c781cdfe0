#include "daemon/base/descriptors.h"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/base/arith.h"

#define MOST_KEPT_BACK 128

/* The kernel hands out the lowest free number, so all below FD are in use. */
bool descriptor_is_among_last(int fd)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur == RLIM_INFINITY)
        return false;
    const int64_t limit = (int64_t)files.rlim_cur;
    return fd >= limit - min_i64(limit / 8, MOST_KEPT_BACK);
}

bool descriptors_are_used_up(void)
{
    const int fd = eventfd(0, EFD_CLOEXEC);
    if (fd >= 0)
        close(fd);
    return fd < 0;
}
