/* A program may close descriptors that it did not open, and reuse their numbers. */
#ifndef CLIENT_LIB_BASE_DESCRIPTOR_H
#define CLIENT_LIB_BASE_DESCRIPTOR_H

#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

struct descriptor {
    int fd; /* -1 for none */
    dev_t device;
    ino_t inode;
};

/* Note which file the new FD leads to. On failure close it, and return false with errno. */
static inline bool descriptor_identify(struct descriptor *descriptor)
{
    struct stat status;
    if (fstat(descriptor->fd, &status) == 0) {
        *descriptor = (struct descriptor){descriptor->fd, status.st_dev, status.st_ino};
        return true;
    }
    close(descriptor->fd);
    descriptor->fd = -1;
    return false;
}

/* Whether FD still leads to that file. A child, too, may have closed what it inherited. */
static inline bool descriptor_is_open(const struct descriptor *descriptor)
{
    struct stat status;
    return descriptor->fd >= 0 && fstat(descriptor->fd, &status) == 0 &&
           status.st_dev == descriptor->device && status.st_ino == descriptor->inode;
}

#endif
