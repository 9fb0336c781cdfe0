#include "engine/cuda/run/transfer_pipeline.h"

#include <string.h>

#include "engine/cuda/memory/operand.h"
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

/* Slices of the last step stay in the ring, so that a batch of long ones builds no backlog either.
 */
static void stage_rewind(struct pipeline_stage *stage)
{
    memset(stage->blocks, 0, sizeof stage->blocks);
    stage->roles_begun = 0;
    stage->block_iter = (struct block_iter){0};
    stage->rest = (struct copy2d){0};
}

cudaError_t stage_record(struct pipeline_stage *stage)
{
    const int64_t slot = stage->queued++ % STAGE_DEPTH;
    stage->blocks[slot] = stage->block_iter.index;
    stage->queued_ns[slot] = clock_ns();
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
    return stage_has_room(stage) && stage->block_iter.index < ready_blocks;
}

cudaError_t pipeline_init(struct pipeline *pipeline, struct lane *lane)
{
    pipeline->lane = lane;
    pipeline->stages[STAGE_COMPUTE].stream = lane->target.stream;
    for (enum stage_kind kind = 0; kind < STAGE_COUNT; kind++) {
        if (kind != STAGE_COMPUTE)
            CUDA_TRY(
                cudaStreamCreateWithFlags(&pipeline->stages[kind].stream, cudaStreamNonBlocking));
        CUDA_TRY(stage_init(&pipeline->stages[kind]));
    }
    return cudaEventCreateWithFlags(&pipeline->joint, cudaEventDisableTiming);
}

void pipeline_fini(struct pipeline *pipeline)
{
    for (enum stage_kind kind = 0; kind < STAGE_COUNT; kind++) {
        stage_fini(&pipeline->stages[kind]);
        if (kind != STAGE_COMPUTE && pipeline->stages[kind].stream)
            cudaStreamDestroy(pipeline->stages[kind].stream);
    }
    if (pipeline->joint)
        cudaEventDestroy(pipeline->joint);
}

/* Put what LATER is given from now on behind all that EARLIER has. */
static cudaError_t join(struct pipeline *pipeline, enum stage_kind earlier, enum stage_kind later)
{
    CUDA_TRY(cudaEventRecord(pipeline->joint, pipeline->stages[earlier].stream));
    return cudaStreamWaitEvent(pipeline->stages[later].stream, pipeline->joint, 0);
}

/* The blocks have their product and partition. */
static cudaError_t begin(struct pipeline *pipeline)
{
    for (enum stage_kind kind = 0; kind < STAGE_COUNT; kind++)
        stage_rewind(&pipeline->stages[kind]);
    pipeline->blocks.slice.index = 0;
    pipeline->active = true;
    /* Memory is ours only in the lane's order. Downloads follow blocks, which are in that order. */
    return join(pipeline, STAGE_COMPUTE, STAGE_UP);
}

cudaError_t pipeline_start(struct pipeline *pipeline, const struct product *product,
                           const struct plan *plan, char *const hosts[ROLE_COUNT])
{
    unsigned streamed = 0;
    for (int role = 0; role <= ROLE_D; role++) {
        pipeline->hosts[role] = hosts[role];
        streamed |= hosts[role] ? 1U << role : 0;
    }
    pipeline->pass = NULL;
    pipeline->blocks.product = *product;
    pipeline->blocks.plan = *plan;
    pipeline->blocks.partition =
        partition_product(pipeline->lane->target.device, product, plan, streamed);
    CUDA_TRY(begin(pipeline));
    return blocks_begin(pipeline->lane, &pipeline->blocks);
}

static cudaError_t pass_nothing(const struct pipeline *pipeline, const struct product *block)
{
    (void)pipeline;
    (void)block;
    return cudaSuccess;
}

/* One block of bytes, which are streamed. */
cudaError_t pipeline_start_copy(struct pipeline *pipeline, struct copy2d copy, char *host,
                                char *device, enum cudaMemcpyKind direction)
{
    const enum role role = direction == cudaMemcpyHostToDevice ? ROLE_C : ROLE_D;
    pipeline->hosts[role] = host;
    pipeline->pass = pass_nothing;
    struct product *product = &pipeline->blocks.product;
    *product = (struct product){.batch = {1, 1}, .m = copy.height, .n = copy.width};
    product->matrices[role] = (struct matrix){
        .row_stride = copy.height > 1 ? copy.pitch : 0, .col_stride = 1, .dtype = DTYPE_U8};
    product->matrices[role].data = device;
    pipeline->blocks.partition = partition_whole(product);
    pipeline->blocks.partition.streamed = 1U << role;
    return begin(pipeline);
}

static cudaError_t pass_transfer(const struct pipeline *pipeline, const struct product *block)
{
    const struct transfer transfer = {block->matrices[ROLE_C],
                                      block->matrices[ROLE_D],
                                      {block->batch[0], block->batch[1], block->m, block->n}};
    return transfer_run(pipeline->lane, transfer, block->options.rounding);
}

cudaError_t pipeline_start_transfer(struct pipeline *pipeline, const struct transfer *transfer,
                                    enum rounding rounding)
{
    const int64_t *extent = transfer->extent;
    pipeline->pass = pass_transfer;
    pipeline->blocks.product =
        (struct product){.batch = {extent[0], extent[1]},
                         .m = extent[2],
                         .n = extent[3],
                         .options.rounding = rounding,
                         .matrices = {[ROLE_C] = transfer->from, [ROLE_D] = transfer->to}};
    pipeline->blocks.partition = partition_pass(&pipeline->blocks.product);
    return begin(pipeline);
}

static cudaError_t pass_combine(const struct pipeline *pipeline, const struct product *block)
{
    return launch_combine(block, &pipeline->lane->target);
}

cudaError_t pipeline_start_combining(struct pipeline *pipeline, const struct product *product)
{
    pipeline->pass = pass_combine;
    pipeline->blocks.product = *product;
    pipeline->blocks.partition = partition_pass(product);
    return begin(pipeline);
}

static cudaError_t pass_generate(const struct pipeline *pipeline, const struct product *block)
{
    const int64_t first = pipeline->stages[STAGE_COMPUTE].block_iter.col;
    return launch_generate_part(&pipeline->generated,
                                pipeline->blocks.product.matrices[ROLE_D].data, first,
                                first + block->n, &pipeline->lane->target);
}

cudaError_t pipeline_start_generating(struct pipeline *pipeline, const struct tensor *tensor,
                                      char *data)
{
    struct product *product = &pipeline->blocks.product;
    pipeline->pass = pass_generate;
    pipeline->generated = *tensor;
    *product = (struct product){.batch = {1, 1}, .m = 1, .n = view_span(&tensor->view)};
    product->matrices[ROLE_D].data = data;
    pipeline->blocks.partition = partition_pass(product);
    return begin(pipeline);
}

/* Queue copies of the roles from FIRST to LAST, for the first READY_BLOCKS. */
static cudaError_t feed_copies(struct pipeline *pipeline, struct pipeline_stage *stage, int first,
                               int last, int64_t ready_blocks)
{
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
    struct pipeline_stage *stage = &pipeline->stages[STAGE_COMPUTE];
    struct blocks *blocks = &pipeline->blocks;
    while (stage_can_queue(stage, ready_blocks)) {
        if (pipeline->pass) {
            const struct product block =
                block_product(&stage->block_iter, &blocks->partition, blocks->product);
            CUDA_TRY(pipeline->pass(pipeline, &block));
        } else {
            CUDA_TRY(blocks_queue(pipeline->lane, blocks, &stage->block_iter));
        }
        CUDA_TRY(stage_record(stage));
        if (blocks->slice.index == 0)
            block_iter_next(&stage->block_iter, &blocks->partition);
    }
    return cudaSuccess;
}

cudaError_t pipeline_retire(struct pipeline *pipeline)
{
    for (enum stage_kind kind = 0; kind < STAGE_COUNT; kind++)
        CUDA_TRY(stage_retire(&pipeline->stages[kind]));
    return cudaSuccess;
}

cudaError_t pipeline_advance(struct pipeline *pipeline)
{
    struct pipeline_stage *up = &pipeline->stages[STAGE_UP], *down = &pipeline->stages[STAGE_DOWN];
    const struct pipeline_stage *compute = &pipeline->stages[STAGE_COMPUTE];
    const struct partition *partition = &pipeline->blocks.partition;
    const int64_t count = partition_blocks(partition);
    const bool goes_up = partition->streamed & ~(1U << ROLE_D),
               comes_down = partition_streams(partition, ROLE_D);
    if (goes_up)
        CUDA_TRY(feed_copies(pipeline, up, ROLE_A, ROLE_C, count));
    CUDA_TRY(feed_blocks(pipeline, goes_up ? stage_done(up) : count));
    if (comes_down)
        CUDA_TRY(feed_copies(pipeline, down, ROLE_D, ROLE_D, stage_done(compute)));
    /* With nothing to bring down, more can be queued right behind the last block. */
    pipeline->active = (comes_down ? stage_done(down) : compute->block_iter.index) < count;
    return cudaSuccess;
}

void pipeline_abandon(struct pipeline *pipeline)
{
    join(pipeline, STAGE_UP, STAGE_COMPUTE);
    join(pipeline, STAGE_DOWN, STAGE_COMPUTE);
    pipeline->active = false;
}
