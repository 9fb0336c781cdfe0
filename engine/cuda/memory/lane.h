/* A lane is a stream with scratch memory of its own. */
#ifndef ENGINE_CUDA_MEMORY_LANE_H
#define ENGINE_CUDA_MEMORY_LANE_H

#include "engine/cuda/kernels/kernels.h"
#include "engine/cuda/memory/block_cache.h"

/* Return from the calling function if CALL fails. */
#define CUDA_TRY(call)                                                                             \
    do {                                                                                           \
        const cudaError_t failure_ = (call);                                                       \
        if (failure_ != cudaSuccess)                                                               \
            return failure_;                                                                       \
    } while (0)

/* In the place of CUDA's own failures, for one that a struct error describes already. */
#define CUDA_REFUSED cudaErrorApiFailureBase

static inline enum status error_from_cuda(struct error *error, enum status status,
                                          cudaError_t failure)
{
    return error_set(error, status, NULL, "CUDA: %s (%s)", cudaGetErrorString(failure),
                     cudaGetErrorName(failure));
}

/* More than the allocations that one step can make. */
#define LANE_MOST_LOANS 32

/* A lane's part in packed.h. */
struct packed {
    struct buffer *sources[2]; /* the resident A and B of the step being queued, or NULL */
    struct held_copy *held;    /* until the lane has drained */
};

struct lane {
    struct packed packed;
    struct target target;
    struct block_cache *block_cache; /* of the device; needed only for buffers' storage */
    bool urgent;        /* set before lane_init: its kernels go before those of other lanes */
    bool reaches_host;  /* kernels can use pinned memory at its own address */
    bool is_capturing;  /* for a replay, which may use no memory that it does not own for ever */
    unsigned *arrivals; /* see struct tile_job */
    char *scratch;
    int64_t scratch_bytes, scratch_used;
    void *loans[LANE_MOST_LOANS]; /* from the device's pool, for what does not fit in SCRATCH */
    int loan_count;
};

/* LANE starts zeroed, and needs lane_fini even if this fails. */
cudaError_t lane_init(struct lane *lane, const struct device *device, int64_t scratch_bytes);
void lane_fini(struct lane *lane);

/* Memory from the device's pool, in the lane's order, with room to read whole aligned chunks. */
cudaError_t lane_allocate(struct lane *lane, int64_t bytes, void **data);

/* Wait for the lane, and give back the pool's free pieces: their sizes may suit no allocation. */
cudaError_t lane_trim_pool(const struct lane *lane);

/* Memory for work queued on the lane between now and lane_recycle. */
cudaError_t lane_borrow(struct lane *lane, int64_t bytes, char **data);
void lane_recycle(struct lane *lane);

struct lane_mark {
    int64_t scratch_used;
    int loan_count;
};

/* lane_rewind recycles only what has been borrowed since lane_mark. */
struct lane_mark lane_mark(const struct lane *lane);
void lane_rewind(struct lane *lane, struct lane_mark mark);

#endif
