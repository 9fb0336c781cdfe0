#include "tests/lib/fault.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define DESCRIPTOR_VARIABLE "GEMMD_TEST_FAULTS_FD"

static struct faults own_faults;
struct faults *faults = &own_faults;

#define DECLARE(type, function, ...)                                                               \
    type __real_##function(__VA_ARGS__);                                                           \
    type __wrap_##function(__VA_ARGS__)

DECLARE(void *, malloc, size_t bytes);
DECLARE(void *, calloc, size_t count, size_t bytes);
DECLARE(void *, realloc, void *old, size_t bytes);
DECLARE(void *, aligned_alloc, size_t alignment, size_t bytes);
DECLARE(void *, mmap, void *at, size_t bytes, int access, int flags, int fd, off_t offset);
DECLARE(void, free, void *block);

static struct faults *map_faults(int fd)
{
    void *shared = __real_mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        abort();
    return shared;
}

__attribute__((constructor)) static void obey_parent(void)
{
    const char *number = getenv(DESCRIPTOR_VARIABLE);
    if (number)
        faults = map_faults((int)strtol(number, NULL, 10));
}

struct faults *faults_of_children(void)
{
    char number[16];
    const int fd = memfd_create("faults", 0);
    (void)snprintf(number, sizeof number, "%d", fd);
    if (ftruncate(fd, sizeof *faults) != 0 || setenv(DESCRIPTOR_VARIABLE, number, 1) != 0)
        abort();
    return map_faults(fd);
}

static bool fails(void)
{
    if (atomic_fetch_sub(&faults->countdown, 1) != 1)
        return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block)
{
    faults->blocks += block != NULL;
    return block;
}

void *__wrap_malloc(size_t bytes)
{
    return fails() ? NULL : counted(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    return fails() ? NULL : counted(__real_calloc(count, bytes));
}

void *__wrap_realloc(void *old, size_t bytes)
{
    if (!old)
        return __wrap_malloc(bytes);
    return fails() ? NULL : __real_realloc(old, bytes);
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes)
{
    return fails() ? NULL : counted(__real_aligned_alloc(alignment, bytes));
}

void *__wrap_mmap(void *at, size_t bytes, int access, int flags, int fd, off_t offset)
{
    return fails() ? MAP_FAILED : __real_mmap(at, bytes, access, flags, fd, offset);
}

void __wrap_free(void *block)
{
    faults->blocks -= block != NULL;
    __real_free(block);
}
