/* What an engine is opened with, and what it reports. */
#ifndef ENGINE_RUNTIME_INFO_H
#define ENGINE_RUNTIME_INFO_H

#include "engine/model/operation.h"

/* With a GPU, a thread polls for this long after a task, since waking it would delay the next. */
#define BUSY_POLL_NS 200000

enum backend_kind {
    BACKEND_CUDA,
    BACKEND_CPU
};

struct engine_options {
    enum backend_kind backend;
    int device;  /* CUDA's ordinal */
    int threads; /* of the CPU back end; 0 is one for each processor that the process may use */
    /* Idle host memory kept for reuse; 0 is the default. */
    int64_t pool_bytes;
    const char *lapack_library; /* in place of the usual one; must outlive the engine */
};

/* Kinds of product, by their operands and precision. */
enum rate_kind {
    RATE_F64,
    RATE_F64_IEEE,
    RATE_F32,
    RATE_F32_IEEE,
    RATE_TF32,
    RATE_HALF,
    RATE_FP8,
    RATE_INT8,
    RATE_COUNT
};

struct engine_info {
    const char *backend; /* "cuda" or "cpu" */
    char device_name[256];
    int64_t memory_bytes;       /* of the device */
    int64_t rates[RATE_COUNT];  /* its peak flops per second; all 0 if they are unknown */
    const char *const *kernels; /* what step.force may name here; ends with NULL */
    bool supports[OPERATION_COUNT];
    int threads; /* of the CPU back end */
    /* Optional: a bound on the host memory that an operation works in, beyond its tensors. */
    int64_t (*working_bytes)(const struct engine_info *info, const struct operation *operation,
                             const struct shape *shape);
};

struct pack_cache_stats {
    int64_t bytes; /* held now, which includes evicted copies that a step still reads */
    int64_t made;  /* since the engine was opened */
};

/* Regions that have lost their last reference and are still mapped. Each is unpinned before any
 * later region is pinned. */
struct region_backlog {
    int64_t bytes, count;
};

#endif
