/* What one request may ask for. `hello` states these, and past one the answer is `too_large`. */
#ifndef PROTO_LIMITS_H
#define PROTO_LIMITS_H

#include <stdint.h>

#include "engine/model/tensor.h"

/* MessagePack's longest bin, and so the ceiling of max_reply. */
#define MAX_BIN_BYTES INT64_C(0xffffffff)

/* No tensor, not even an empty one, has other axes that multiply to more. */
#define MAX_EXTENT (INT64_MAX / (int64_t)sizeof(double))

#define MAX_NAME_BYTES 255

/* Deadlines and timeouts are stated in milliseconds, and kept in nanoseconds. */
#define NS_PER_MS 1000000

struct limits {
    int64_t max_message;     /* bytes in a request's body; the daemon checks it */
    int64_t max_reply;       /* bytes of tensor data in a reply */
    int64_t max_elements;    /* in one tensor */
    int64_t max_random;      /* bytes in all the random tensors of a request */
    int64_t max_flops;       /* 2 * batch * m * n * k, or more for a thin product */
    int64_t max_list;        /* numbers in one list, either way */
    int64_t max_top_k;       /* values kept of one row, which one block of a GPU sorts */
    int64_t max_lapack;      /* elements in a matrix for `lapack`, which cannot be sliced */
    int64_t max_batch;       /* steps in one batch */
    int64_t max_rank;        /* axes of one tensor; at most MAX_RANK */
    int64_t max_tensors;     /* resident at once; the daemon checks it */
    int64_t max_regions;     /* attached to one connection; the daemon checks it */
    int64_t max_connections; /* served at once; past it the daemon answers `busy` */
};

/* The steps of a batch are a list too. */
static inline int64_t limits_max_steps(const struct limits *limits)
{
    return limits->max_batch < limits->max_list ? limits->max_batch : limits->max_list;
}

#define LIMITS_DEFAULT                                                                             \
    {                                                                                              \
        .max_message = INT64_C(2) << 30, .max_reply = INT64_C(2) << 30,                            \
        .max_elements = INT64_C(1) << 37, .max_random = INT64_C(1) << 50,                          \
        .max_flops = INT64_C(1) << 52, .max_list = INT64_C(1) << 20,                               \
        .max_tensors = INT64_C(1) << 16, .max_regions = 256, .max_rank = MAX_RANK,                 \
        .max_connections = 4096, .max_batch = 1024, .max_top_k = INT64_C(1) << 22,                 \
        .max_lapack = INT64_C(1) << 28,                                                            \
    }

#endif
