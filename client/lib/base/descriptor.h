/* A program may close descriptors that it did not open, and reuse their numbers. */
#ifndef CLIENT_LIB_BASE_DESCRIPTOR_H
#define CLIENT_LIB_BASE_DESCRIPTOR_H

#include <stdbool.h>
#include <sys/stat.h>

/* Whether FD still leads to the file with this DEVICE and INODE. */
static inline bool descriptor_is(int fd, dev_t device, ino_t inode)
{
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 && status.st_dev == device && status.st_ino == inode;
}

#endif
