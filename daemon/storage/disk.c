#include "daemon/storage/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#define MOST_DIGITS 15

#ifdef __x86_64__
/* crc32_z of two or more BLOCKS of 64 bytes, several times as fast. Carry-less products with x^544
 * and x^480 modulo the polynomial fold each block into the next, which leaves zlib only the last.
 */
__attribute__((target("pclmul"))) static uLong fold(uLong crc, const __m128i_u *data, size_t blocks)
{
    const __m128i powers = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
    __m128i lanes[4] = {data[0] ^ _mm_cvtsi32_si128((int)~crc), data[1], data[2], data[3]};
    for (size_t block = 1; block < blocks; block++)
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++)
            lanes[i] = _mm_clmulepi64_si128(lanes[i], powers, 0x00) ^
                       _mm_clmulepi64_si128(lanes[i], powers, 0x11) ^ data[4 * block + i];
    const __m128i last[4] = {lanes[0], lanes[1], lanes[2], lanes[3]};
    return crc32_z(UINT32_MAX, (const Bytef *)last, sizeof last);
}
#endif

static void add_to_checksum(struct disk_file *file, const void *data, size_t bytes)
{
    size_t done = 0;
#ifdef __x86_64__
    if (bytes >= 128 && __builtin_cpu_supports("pclmul")) {
        file->crc32 = (uint32_t)fold(file->crc32, data, bytes / 64);
        done = bytes / 64 * 64;
    }
#endif
    file->crc32 = (uint32_t)crc32_z(file->crc32, (const Bytef *)data + done, bytes - done);
}

enum status disk_failure(const char *name, const char *action, struct error *error)
{
    const bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == ENOMEM;
    char text[128];
    return error_set(error, is_full ? STATUS_NO_MEMORY : STATUS_INTERNAL, NULL, "%s: cannot %s: %s",
                     name, action, strerror_r(errno, text, sizeof text));
}

enum status disk_no_memory(const char *name, struct error *error)
{
    return error_set(error, STATUS_NO_MEMORY, NULL, "%s: the daemon is out of host memory", name);
}

enum status disk_damage(const char *name, const char *cause, struct error *error)
{
    return error_set(error, STATUS_INVALID, NULL, "%s is damaged: %s", name, cause);
}

enum status disk_open(struct disk_file *file, int folder, const char *name, struct error *error)
{
    *file = (struct disk_file){.name = name,
                               .fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    if (file->fd < 0)
        return disk_failure(name, "open", error);
    struct stat info;
    if (fstat(file->fd, &info) != 0 || !S_ISREG(info.st_mode)) {
        disk_close(file);
        return disk_damage(name, "it is not a regular file", error);
    }
    file->bytes = info.st_size;
    (void)posix_fadvise(file->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    return STATUS_OK;
}

enum status disk_create(struct disk_file *file, int folder, const char *name, struct error *error)
{
    *file = (struct disk_file){
        .name = name, .fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
    return file->fd < 0 ? disk_failure(name, "create", error) : STATUS_OK;
}

void disk_close(struct disk_file *file)
{
    close(file->fd);
}

enum status disk_read(struct disk_file *file, void *data, size_t bytes, struct error *error)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t count = read(file->fd, (char *)data + done, bytes - done);
        if (count == 0)
            return disk_damage(file->name, "it ends too soon", error);
        if (count < 0 && errno != EINTR)
            return disk_failure(file->name, "read", error);
        done += count > 0 ? (size_t)count : 0;
    }
    add_to_checksum(file, data, bytes);
    return STATUS_OK;
}

enum status disk_write(struct disk_file *file, const void *data, size_t bytes, struct error *error)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t count = write(file->fd, (const char *)data + done, bytes - done);
        if (count < 0 && errno != EINTR)
            return disk_failure(file->name, "write", error);
        done += count > 0 ? (size_t)count : 0;
    }
    add_to_checksum(file, data, bytes);
    return STATUS_OK;
}

enum status disk_sync(int fd, const char *name, struct error *error)
{
    return fsync(fd) == 0 ? STATUS_OK : disk_failure(name, "sync", error);
}

int64_t disk_number(const char *name, const char *prefix, const char *suffix)
{
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return 0;
    name += strlen(prefix);
    const size_t digits = strspn(name, "0123456789");
    const bool matches =
        digits <= MOST_DIGITS && *name != '0' && strcmp(name + digits, suffix) == 0;
    return matches ? strtoll(name, NULL, 10) : 0;
}
