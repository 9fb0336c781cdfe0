#include "engine/cuda/run/transfer_pipeline.h"

#include <string.h>

#include "engine/cuda/memory/place.h"

static cudaError_t stage_init(struct pipeline_stage *stage)
{
    for (int i = 0; i < STAGE_DEPTH; i++)
        CUDA_TRY(cudaEventCreateWithFlags(&stage->events[i], cudaEventDisableTiming));
    return cudaSuccess;
}

static void stage_fini(struct pipeline_stage *stage)
{
    for (int i = 0; i < STAGE_DEPTH && stage->events[i]; i++)
        cudaEventDestroy(stage->events[i]);
}

/* Pieces of the last step stay in the ring, so that a batch of long ones builds no backlog either.
 */
static void stage_rewind(struct pipeline_stage *stage)
{
    memset(stage->blocks, 0, sizeof stage->blocks);
    stage->roles_begun = 0;
    stage->block_iter = (struct block_iter){0};
    stage->rest = (struct copy2d){0};
}

/* Note the piece that was just queued. */
static cudaError_t stage_record(struct pipeline_stage *stage)
{
    const int64_t slot = stage->queued++ % STAGE_DEPTH;
    stage->blocks[slot] = stage->block_iter.index;
    return cudaEventRecord(stage->events[slot], stage->stream);
}

static cudaError_t stage_retire(struct pipeline_stage *stage)
{
    for (; stage->retired < stage->queued; stage->retired++) {
        const cudaError_t state = cudaEventQuery(stage->events[stage->retired % STAGE_DEPTH]);
        if (state != cudaSuccess)
            return state == cudaErrorNotReady ? cudaSuccess : state;
    }
    return cudaSuccess;
}

/* How many blocks STAGE has finished with. */
static int64_t stage_done(const struct pipeline_stage *stage)
{
    return stage->retired < stage->queued ? stage->blocks[stage->retired % STAGE_DEPTH]
                                          : stage->block_iter.index;
}

static bool stage_can_queue(const struct pipeline_stage *stage, int64_t ready_blocks)
{
    return stage->queued - stage->retired < STAGE_DEPTH && stage->block_iter.index < ready_blocks;
}

cudaError_t pipeline_init(struct pipeline *pipeline, struct lane *lane)
{
    pipeline->lane = lane;
    pipeline->compute.stream = lane->target.stream;
    CUDA_TRY(cudaStreamCreateWithFlags(&pipeline->up.stream, cudaStreamNonBlocking));
    CUDA_TRY(cudaStreamCreateWithFlags(&pipeline->down.stream, cudaStreamNonBlocking));
    CUDA_TRY(cudaEventCreateWithFlags(&pipeline->begun, cudaEventDisableTiming));
    CUDA_TRY(stage_init(&pipeline->up));
    CUDA_TRY(stage_init(&pipeline->compute));
    return stage_init(&pipeline->down);
}

void pipeline_fini(struct pipeline *pipeline)
{
    stage_fini(&pipeline->down);
    stage_fini(&pipeline->compute);
    stage_fini(&pipeline->up);
    if (pipeline->begun)
        cudaEventDestroy(pipeline->begun);
    if (pipeline->down.stream)
        cudaStreamDestroy(pipeline->down.stream);
    if (pipeline->up.stream)
        cudaStreamDestroy(pipeline->up.stream);
}

static cudaError_t begin(struct pipeline *pipeline)
{
    stage_rewind(&pipeline->up);
    stage_rewind(&pipeline->compute);
    stage_rewind(&pipeline->down);
    /* Memory is ours only in the lane's order. Downloads follow blocks, which are in that order. */
    CUDA_TRY(cudaEventRecord(pipeline->begun, pipeline->compute.stream));
    return cudaStreamWaitEvent(pipeline->up.stream, pipeline->begun, 0);
}

cudaError_t pipeline_start(struct pipeline *pipeline, const struct product *product,
                           const struct plan *plan, char *const hosts[ROLE_COUNT])
{
    unsigned streamed = 0;
    for (int role = 0; role <= ROLE_D; role++) {
        pipeline->hosts[role] = hosts[role];
        streamed |= hosts[role] ? 1U << role : 0;
    }
    pipeline->copies = false;
    pipeline->blocks.product = *product;
    pipeline->blocks.plan = *plan;
    pipeline->blocks.partition =
        partition_product(pipeline->lane->target.device, product, plan, streamed);
    CUDA_TRY(begin(pipeline));
    CUDA_TRY(blocks_begin(pipeline->lane, &pipeline->blocks));
    pipeline->active = true;
    return cudaSuccess;
}

/* A copy is one block, of one row of bytes, with nothing to compute. */
cudaError_t pipeline_start_copy(struct pipeline *pipeline, char *host, char *device, int64_t bytes,
                                enum cudaMemcpyKind direction)
{
    const enum role role = direction == cudaMemcpyHostToDevice ? ROLE_C : ROLE_D;
    pipeline->hosts[role] = host;
    pipeline->copies = true;
    struct product *product = &pipeline->blocks.product;
    *product = (struct product){.batch = {1, 1}, .m = 1, .n = bytes};
    product->matrices[role] = (struct matrix){.col_stride = 1, .dtype = DTYPE_U8};
    product->matrices[role].data = device;
    pipeline->blocks.partition = partition_whole(product);
    pipeline->blocks.partition.streamed = 1U << role;
    CUDA_TRY(begin(pipeline));
    pipeline->active = true;
    return cudaSuccess;
}

/* Queue copies of the roles from FIRST to LAST, for the first READY_BLOCKS. */
static cudaError_t feed_copies(struct pipeline *pipeline, struct pipeline_stage *stage, int first,
                               int last, int64_t ready_blocks)
{
    CUDA_TRY(stage_retire(stage));
    while (stage_can_queue(stage, ready_blocks)) {
        const int role = first + stage->roles_begun - 1;
        if (stage->rest.height > 0) {
            CUDA_TRY(copy2d_copy(copy2d_take(&stage->rest, PIECE_BYTES), pipeline->hosts[role],
                                 pipeline->blocks.product.matrices[role].data,
                                 role == ROLE_D ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice,
                                 stage->stream));
            CUDA_TRY(stage_record(stage));
        } else if (role < last) {
            stage->rest = block_copy2d(&stage->block_iter, &pipeline->blocks.partition,
                                       &pipeline->blocks.product, role + 1);
            stage->roles_begun++;
        } else {
            block_iter_next(&stage->block_iter, &pipeline->blocks.partition);
            stage->roles_begun = 0;
        }
    }
    return cudaSuccess;
}

static cudaError_t feed_blocks(struct pipeline *pipeline, int64_t ready_blocks)
{
    struct pipeline_stage *stage = &pipeline->compute;
    CUDA_TRY(stage_retire(stage));
    while (stage_can_queue(stage, ready_blocks)) {
        if (!pipeline->copies)
            CUDA_TRY(blocks_queue(pipeline->lane, &pipeline->blocks, &stage->block_iter));
        CUDA_TRY(stage_record(stage));
        block_iter_next(&stage->block_iter, &pipeline->blocks.partition);
    }
    return cudaSuccess;
}

static cudaError_t feed(struct pipeline *pipeline)
{
    CUDA_TRY(feed_copies(pipeline, &pipeline->up, ROLE_A, ROLE_C,
                         partition_blocks(&pipeline->blocks.partition)));
    CUDA_TRY(feed_blocks(pipeline, stage_done(&pipeline->up)));
    return feed_copies(pipeline, &pipeline->down, ROLE_D, ROLE_D, stage_done(&pipeline->compute));
}

cudaError_t pipeline_advance(struct pipeline *pipeline)
{
    const cudaError_t failure = feed(pipeline);
    if (failure != cudaSuccess) {
        cudaStreamSynchronize(pipeline->up.stream);
        cudaStreamSynchronize(pipeline->down.stream);
    }
    /* With nothing to bring down, the next step can be queued right behind the last block. */
    const struct partition *partition = &pipeline->blocks.partition;
    const int64_t passed = partition_streams(partition, ROLE_D)
                               ? stage_done(&pipeline->down)
                               : pipeline->compute.block_iter.index;
    pipeline->active = failure == cudaSuccess && passed < partition_blocks(partition);
    return failure;
}
