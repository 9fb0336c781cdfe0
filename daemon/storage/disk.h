/* Files in the state directory. Every call blocks. An error's message starts with the file's name,
 * and its status is STATUS_NO_MEMORY for a full disk. */
#ifndef DAEMON_STORAGE_DISK_H
#define DAEMON_STORAGE_DISK_H

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"

#define FILE_NAME_BYTES 40

struct disk_file {
    const char *name;
    int fd;
    int64_t bytes;  /* its size when it was opened */
    uint32_t crc32; /* of all that has been read or written */
};

/* Open NAME, which must outlive FILE, in FOLDER: to read it, or as a new file that only this user
 * can read. Only success needs disk_close. */
enum status disk_open(struct disk_file *file, int folder, const char *name, struct error *error);
enum status disk_create(struct disk_file *file, int folder, const char *name, struct error *error);
void disk_close(struct disk_file *file);

/* Exactly the next BYTES. */
enum status disk_read(struct disk_file *file, void *data, size_t bytes, struct error *error);
enum status disk_write(struct disk_file *file, const void *data, size_t bytes, struct error *error);

/* Make durable what FD, which is called NAME, holds: a file's bytes or a folder's names. */
enum status disk_sync(int fd, const char *name, struct error *error);

/* Fill ERROR from errno, as "NAME: cannot ACTION". */
enum status disk_failure(const char *name, const char *action, struct error *error);
/* Fill ERROR for a lack of host memory in handling NAME. */
enum status disk_no_memory(const char *name, struct error *error);
/* Fill ERROR as "NAME is damaged: CAUSE". */
enum status disk_damage(const char *name, const char *cause, struct error *error);

/* The number from 1 that stands between PREFIX and SUFFIX in NAME; 0 if NAME has another form. */
int64_t disk_number(const char *name, const char *prefix, const char *suffix);

#endif
