#include "client/lib/base/slab.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/base/arith.h"

static struct descriptor open_file(int64_t bytes)
{
    /* Growing a file past this limit raises SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || (rlim_t)bytes > limit.rlim_cur)
        return (struct descriptor){.fd = -1};
    struct descriptor file = {.fd = memfd_create("gemmd", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
    if (file.fd >= 0 && descriptor_identify(&file) &&
        (ftruncate(file.fd, bytes) != 0 ||
         fcntl(file.fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)) {
        close(file.fd);
        file.fd = -1;
    }
    return file;
}

struct slab *slab_new(int64_t bytes)
{
    struct slab *slab = calloc(1, sizeof *slab);
    if (!slab)
        return NULL;
    slab->bytes = bytes;
    slab->owner = getpid();
    /* A memfd of any size can be mapped. Anonymous memory is refused if it cannot be had, so it
     * goes first, and stays if there is no file to put in its place. */
    const int access = PROT_READ | PROT_WRITE;
    slab->base = mmap(NULL, (size_t)bytes, access, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (slab->base == MAP_FAILED) {
        free(slab);
        return NULL;
    }
    slab->file = open_file(bytes);
    if (slab->file.fd >= 0 && mmap(slab->base, (size_t)bytes, access, MAP_SHARED | MAP_FIXED,
                                   slab->file.fd, 0) == MAP_FAILED) {
        slab_free(slab);
        return NULL;
    }
    return slab;
}

void slab_free(struct slab *slab)
{
    munmap(slab->base, (size_t)slab->bytes);
    if (descriptor_is_open(&slab->file))
        close(slab->file.fd);
    free(slab->blocks);
    free(slab);
}

bool slab_is_open(const struct slab *slab)
{
    return !slab->retired && slab->owner == getpid();
}

/* Gap INDEX lies before the block of that index. The last one runs to the end of the slab. */
static int64_t gap_start(const struct slab *slab, int64_t index)
{
    if (index == 0)
        return 0;
    const struct slab_block *before = &slab->blocks[index - 1];
    return round_up(before->offset + before->bytes, SLAB_ALIGNMENT);
}

static int64_t gap_bytes(const struct slab *slab, int64_t index)
{
    const int64_t end = index < slab->block_count ? slab->blocks[index].offset : slab->bytes;
    return end - gap_start(slab, index);
}

/* The first gap that holds BYTES, or -1. */
static int64_t find_gap(struct slab *slab, int64_t bytes)
{
    if (bytes <= slab->gap_bound) {
        for (int64_t index = 0; index < slab->block_count; index++) {
            if (gap_bytes(slab, index) >= bytes)
                return index;
        }
        slab->gap_bound = (bytes - 1) / SLAB_ALIGNMENT * SLAB_ALIGNMENT;
    }
    return gap_bytes(slab, slab->block_count) >= bytes ? slab->block_count : -1;
}

static bool reserve_record(struct slab *slab)
{
    if (slab->block_count < slab->block_capacity)
        return true;
    const int64_t capacity = max_i64(16, 2 * slab->block_capacity);
    struct slab_block *blocks = realloc(slab->blocks, (size_t)capacity * sizeof *blocks);
    if (!blocks)
        return false;
    slab->blocks = blocks;
    slab->block_capacity = capacity;
    return true;
}

void *slab_take(struct slab *slab, int64_t bytes)
{
    const int64_t index = find_gap(slab, bytes);
    if (index < 0 || !reserve_record(slab))
        return NULL;
    struct slab_block *block = &slab->blocks[index];
    memmove(block + 1, block, (size_t)(slab->block_count++ - index) * sizeof *block);
    *block = (struct slab_block){gap_start(slab, index), bytes};
    return slab->base + block->offset;
}

static int compare_offset(const void *key, const void *item)
{
    const int64_t offset = *(const int64_t *)key;
    const struct slab_block *block = item;
    return offset < block->offset ? -1 : offset >= block->offset + block->bytes;
}

struct slab_block *slab_find(const struct slab *slab, const void *data)
{
    const uintptr_t distance = (uintptr_t)data - (uintptr_t)slab->base;
    if (distance >= (uintptr_t)slab->bytes || slab->block_count == 0)
        return NULL;
    const int64_t offset = (int64_t)distance;
    return bsearch(&offset, slab->blocks, (size_t)slab->block_count, sizeof *slab->blocks,
                   compare_offset);
}

void slab_give_back(struct slab *slab, struct slab_block *block)
{
    const int64_t index = block - slab->blocks;
    memmove(block, block + 1, (size_t)(--slab->block_count - index) * sizeof *block);
    if (index < slab->block_count)
        slab->gap_bound = max_i64(slab->gap_bound, gap_bytes(slab, index));
}
