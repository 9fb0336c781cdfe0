/* Long work in flight: its uploads, blocks and downloads overlap on three streams. The worker keeps
 * each stream a few slices ahead, so queueing never waits for the device, and no engine of the card
 * has a backlog in front of other lanes' work. */
#ifndef ENGINE_CUDA_RUN_TRANSFER_PIPELINE_H
#define ENGINE_CUDA_RUN_TRANSFER_PIPELINE_H

#include "engine/cuda/run/blocks.h"

#define STAGE_DEPTH 4

enum stage_kind {
    STAGE_UP,
    STAGE_COMPUTE,
    STAGE_DOWN,
    STAGE_COUNT
};

/* One stream's way through the blocks. */
struct pipeline_stage {
    cudaStream_t stream;
    cudaEvent_t events[STAGE_DEPTH]; /* a ring, with one for each slice in flight */
    int64_t blocks[STAGE_DEPTH];     /* to which those slices belong */
    int64_t queued_ns[STAGE_DEPTH];
    int64_t queued, retired; /* slices */
    int64_t ahead; /* set by the owner: needier lanes' slices, which count towards the depth */
    struct block_iter block_iter; /* the first block that is not wholly queued */
    int roles_begun;              /* in that block */
    struct copy2d rest;           /* of the latest of them */
};

struct pipeline {
    struct lane *lane;
    struct pipeline_stage stages[STAGE_COUNT];
    cudaEvent_t joint;
    bool active;
    struct blocks blocks;
    char *hosts[ROLE_COUNT]; /* where the streamed roles lie, with the strides of the device's */
    /* Unless NULL, it queues each block in the place of blocks_queue. */
    cudaError_t (*pass)(const struct pipeline *pipeline, const struct product *block);
    struct tensor generated;
};

static inline int64_t stage_in_flight(const struct pipeline_stage *stage)
{
    return stage->queued - stage->retired;
}

static inline bool stage_has_room(const struct pipeline_stage *stage)
{
    return stage_in_flight(stage) + stage->ahead < STAGE_DEPTH;
}

/* When its oldest slice in flight was queued; INT64_MAX if there is none. */
static inline int64_t stage_oldest_ns(const struct pipeline_stage *stage)
{
    return stage_in_flight(stage) ? stage->queued_ns[stage->retired % STAGE_DEPTH] : INT64_MAX;
}

/* Count what has been queued since the last slice as another. Fewer than STAGE_DEPTH are in flight.
 */
cudaError_t stage_record(struct pipeline_stage *stage);

/* PIPELINE starts zeroed, and needs pipeline_fini, before LANE's, even if this fails. */
cudaError_t pipeline_init(struct pipeline *pipeline, struct lane *lane);
void pipeline_fini(struct pipeline *pipeline);

/* Begin PRODUCT after all that the lane has queued. Each role with an address in HOSTS, which
 * partition_can_stream must accept, is copied from there, or for D to there. */
cudaError_t pipeline_start(struct pipeline *pipeline, const struct product *product,
                           const struct plan *plan, char *const hosts[ROLE_COUNT]);

/* Likewise begin a COPY, which is not empty and has no offset, between HOST and DEVICE; what
 * transfer_run does; and what launch_combine and launch_generate do. */
cudaError_t pipeline_start_copy(struct pipeline *pipeline, struct copy2d copy, char *host,
                                char *device, enum cudaMemcpyKind direction);
cudaError_t pipeline_start_transfer(struct pipeline *pipeline, const struct transfer *transfer,
                                    enum rounding rounding);
cudaError_t pipeline_start_combining(struct pipeline *pipeline, const struct product *product);
cudaError_t pipeline_start_generating(struct pipeline *pipeline, const struct tensor *tensor,
                                      char *data);

/* Find out which slices have ended. */
cudaError_t pipeline_retire(struct pipeline *pipeline);

/* Queue what has become possible. ACTIVE turns false as soon as only the lane's own stream may
 * still be at work. */
cudaError_t pipeline_advance(struct pipeline *pipeline);

/* Bring that about now, leaving the rest undone. */
void pipeline_abandon(struct pipeline *pipeline);

#endif
