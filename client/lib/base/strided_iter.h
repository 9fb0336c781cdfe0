/* A cursor over strided memory that yields it as contiguous pieces, for gathering and scattering.
 * It owns nothing, and a copy of it goes on by itself. */
#ifndef CLIENT_LIB_BASE_STRIDED_ITER_H
#define CLIENT_LIB_BASE_STRIDED_ITER_H

#include <sys/uio.h>

#include "engine/model/tensor.h"

/* The kernel spends more on an iovec shorter than this than a copy costs. */
#define STRIDED_ITER_SHORT_RUN_BYTES 1024
/* Pieces worth passing to one system call. */
#define STRIDED_ITER_MAX_PIECES 256

struct strided_iter {
    char *base;
    int64_t left_bytes;
    int64_t run_bytes;            /* contiguous at a time */
    int64_t run_offset, run_done; /* the current run's place, and how much of it was taken */
    int rank;                     /* of the axes that step from run to run, innermost first */
    int64_t shape[MAX_RANK], stride_bytes[MAX_RANK], index[MAX_RANK];
};

static inline struct strided_iter strided_iter_flat(const void *data, int64_t bytes)
{
    return (struct strided_iter){.base = (char *)data, .left_bytes = bytes, .run_bytes = bytes};
}

/* The elements of VIEW at DATA, in row-major order of their coordinates. */
struct strided_iter strided_iter_view(const void *data, const struct view *view);

/* Step over the next piece, of at most MAX_BYTES. ITER must have bytes left. */
struct iovec strided_iter_take(struct strided_iter *iter, int64_t max_bytes);

/* Step over the next BYTES, and write them from SOURCE unless that is NULL. */
void strided_iter_scatter(struct strided_iter *iter, const char *source, int64_t bytes);

#endif
