#include "bench/gpu/replay.h"

#include "engine/base/arith.h"

#define MOST_CALLS 1024

static struct replay record(cudaStream_t stream, queue_call queue, void *context, int calls)
{
    struct replay replay = {.stream = stream, .calls = calls};
    cudaGraph_t graph = NULL;
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    for (int call = 0; call < calls; call++)
        queue(context, call);
    MUST(cudaStreamEndCapture(stream, &graph));
    MUST(cudaGraphInstantiate(&replay.graph, graph, 0));
    MUST(cudaGraphUpload(replay.graph, stream));
    MUST(cudaGraphDestroy(graph));
    return replay;
}

struct replay replay_record(const struct problem *problem, queue_call queue, void *context,
                            double least_us)
{
    cudaStream_t stream = problem->lane->target.stream;
    struct replay once = record(stream, queue, context, problem->sets);
    const double rounds = ceil(least_us / (replay_time_us(&once) * problem->sets));
    if (rounds <= 1)
        return once;
    replay_fini(&once);
    return record(stream, queue, context,
                  problem->sets * (int)min_i64((int64_t)rounds, MOST_CALLS / problem->sets));
}

void replay_fini(struct replay *replay)
{
    MUST(cudaGraphExecDestroy(replay->graph));
}

double replay_time_us(const struct replay *replay)
{
    cudaEvent_t events[2];
    float milliseconds = 0;
    MUST(cudaEventCreate(&events[0]));
    MUST(cudaEventCreate(&events[1]));
    MUST(cudaEventRecord(events[0], replay->stream));
    MUST(cudaGraphLaunch(replay->graph, replay->stream));
    MUST(cudaEventRecord(events[1], replay->stream));
    MUST(cudaEventSynchronize(events[1]));
    MUST(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
    MUST(cudaEventDestroy(events[0]));
    MUST(cudaEventDestroy(events[1]));
    return 1000.0 * milliseconds / replay->calls;
}
