/* A long step in flight: its uploads, blocks and downloads overlap on three streams. The worker
 * keeps each stream a few pieces ahead, so queueing never waits for the device, and no engine of
 * the card has a backlog in front of other lanes' work. */
#ifndef ENGINE_CUDA_RUN_TRANSFER_PIPELINE_H
#define ENGINE_CUDA_RUN_TRANSFER_PIPELINE_H

#include "engine/cuda/run/blocks.h"

#define STAGE_DEPTH 4

/* One stream's way through the blocks. */
struct pipeline_stage {
    cudaStream_t stream;
    cudaEvent_t events[STAGE_DEPTH]; /* a ring, with one for each piece in flight */
    int64_t blocks[STAGE_DEPTH];     /* to which those pieces belong */
    int64_t queued, retired;         /* pieces */
    struct block_iter block_iter;    /* the first block that is not wholly queued */
    int roles_begun;                 /* in that block */
    struct copy2d rest;              /* of the latest of them */
};

struct pipeline {
    struct lane *lane;
    struct pipeline_stage up, compute, down;
    cudaEvent_t begun;
    bool active;
    bool copies; /* nothing is computed */
    struct blocks blocks;
    char *hosts[ROLE_COUNT]; /* where the streamed roles lie, with the strides of the device's */
};

/* PIPELINE starts zeroed, and needs pipeline_fini, before LANE's, even if this fails. */
cudaError_t pipeline_init(struct pipeline *pipeline, struct lane *lane);
void pipeline_fini(struct pipeline *pipeline);

/* Begin PRODUCT after all that the lane has queued. Each role with an address in HOSTS, which
 * partition_can_stream must accept, is copied from there, or for D to there. */
cudaError_t pipeline_start(struct pipeline *pipeline, const struct product *product,
                           const struct plan *plan, char *const hosts[ROLE_COUNT]);

/* Likewise begin a copy of BYTES, which is not 0, between HOST and DEVICE. */
cudaError_t pipeline_start_copy(struct pipeline *pipeline, char *host, char *device, int64_t bytes,
                                enum cudaMemcpyKind direction);

/* Queue what has become possible. ACTIVE turns false, on a failure too, as soon as only the lane's
 * own stream may still be at work. */
cudaError_t pipeline_advance(struct pipeline *pipeline);

#endif
