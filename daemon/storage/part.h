/* A part: consecutive rows of a tensor, or all of a block-scaled one, in a .safetensors file, which
 * never changes once it is written. Its bytes pass to and from the device in chunks, as tasks of
 * the engine. Every call blocks. */
#ifndef DAEMON_STORAGE_PART_H
#define DAEMON_STORAGE_PART_H

#include "daemon/state/store.h"
#include "daemon/storage/disk.h"

#define PART_SUFFIX ".safetensors"

struct part {
    const char *file;
    int64_t rows;
    uint32_t crc32; /* of the whole file */
};

/* A tensor without axes counts as one row. */
static inline int64_t view_rows(const struct view *view)
{
    return view->rank > 0 ? view->shape[0] : 1;
}

/* Make PART's file in FOLDER, durable but for its name, and set its checksum. It has RESIDENT's
 * rows from FIRST_ROW, under NAME, and takes TENANT's time on the device. A failure may leave the
 * file behind. */
enum status part_write(struct part *part, int folder, struct engine *engine, uint64_t tenant,
                       const struct resident *resident, int64_t first_row, const char *name,
                       struct error *error);

/* Fill those rows of the row-major RESIDENT from PART's file, and check the file. */
enum status part_read(const struct part *part, int folder, struct engine *engine,
                      const struct resident *resident, int64_t first_row, struct error *error);

#endif
