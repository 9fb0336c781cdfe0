#include "bench/gpu/replay.h"

#include "bench/report.h"
#include "engine/model/gemm.h"

#define MOST_CALLS 512
#define MOST_NODES 4096
#define FILLER_BYTES (INT64_C(1) << 30)
#define FLUSH_BYTES (128 << 20)
#define READS 9
/* A try takes about so long, were the card to do so much in a microsecond. */
#define TRY_US 100.0
#define TRY_FLOPS 1.6e9
#define TRY_BYTES 3e6
#define TRY_CALLS 12

static bool allocates(cudaGraph_t graph)
{
    static cudaGraphNode_t nodes[MOST_NODES];
    size_t count = MOST_NODES;
    MUST(cudaGraphGetNodes(graph, nodes, &count));
    enum cudaGraphNodeType type = cudaGraphNodeTypeKernel;
    for (size_t i = 0; i < count && type != cudaGraphNodeTypeMemAlloc; i++)
        MUST(cudaGraphNodeGetType(nodes[i], &type));
    return type == cudaGraphNodeTypeMemAlloc;
}

static void queue_all(const struct replay *replay)
{
    for (int call = 0; call < replay->calls; call++)
        replay->contender.queue(replay->contender.context, call);
}

struct replay replay_record(const struct problem *problem, struct contender contender, int calls)
{
    struct replay replay = {problem, contender, .calls = calls};
    if (contender.is_direct)
        return replay;
    cudaStream_t stream = problem->lane->target.stream;
    cudaGraph_t graph = NULL;
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    queue_all(&replay);
    MUST(cudaStreamEndCapture(stream, &graph));
    if (!allocates(graph)) {
        MUST(cudaGraphInstantiate(&replay.graph, graph, 0));
        MUST(cudaGraphUpload(replay.graph, stream));
    }
    MUST(cudaGraphDestroy(graph));
    return replay;
}

struct replay replay_record_for(const struct problem *problem, struct contender contender,
                                double call_us, double least_us)
{
    const int64_t rounds = (int64_t)ceil(least_us / (call_us * problem->sets));
    return replay_record(problem, contender,
                         problem->sets * (int)min_i64(rounds, MOST_CALLS / problem->sets));
}

void replay_fini(struct replay *replay)
{
    if (replay->graph)
        MUST(cudaGraphExecDestroy(replay->graph));
}

static char *filler(const struct target *target)
{
    static char *data;
    if (!data) {
        const struct tensor noise = {.view = {DTYPE_F32, 1, {FILLER_BYTES / sizeof(float)}, {1}},
                                     .source = SOURCE_RANDOM,
                                     .random = {.min = -1, .max = 1, .int_scale = -1}};
        MUST(cudaMalloc((void **)&data, FILLER_BYTES));
        MUST(launch_generate(&noise, data, target));
    }
    return data;
}

/* Flushing L2 also keeps the card busy until the work is queued. */
static void start_clock(cudaEvent_t events[2], const struct target *target)
{
    cudaStream_t stream = target->stream;
    MUST(cudaEventCreate(&events[0]));
    MUST(cudaEventCreate(&events[1]));
    MUST(values_read(filler(target) + FILLER_BYTES - FLUSH_BYTES, FLUSH_BYTES, stream));
    MUST(cudaEventRecord(events[0], stream));
}

static double stop_clock_us(cudaEvent_t events[2], cudaStream_t stream)
{
    float milliseconds = 0;
    MUST(cudaEventRecord(events[1], stream));
    MUST(cudaEventSynchronize(events[1]));
    MUST(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
    MUST(cudaEventDestroy(events[0]));
    MUST(cudaEventDestroy(events[1]));
    return 1000.0 * milliseconds;
}

double replay_time_us(const struct replay *replay)
{
    cudaStream_t stream = replay->problem->lane->target.stream;
    cudaEvent_t events[2];
    start_clock(events, &replay->problem->lane->target);
    if (replay->graph)
        MUST(cudaGraphLaunch(replay->graph, stream));
    else
        queue_all(replay);
    return stop_clock_us(events, stream) / replay->calls;
}

double contender_try_us(const struct problem *problem, struct contender contender)
{
    const double bytes = dtype_bytes(problem->bench->dtype);
    const double least_us =
        fmax((double)gemm_flops(&problem->step.shape) * bytes * (bytes > 2 ? 3 : 1) / TRY_FLOPS,
             (double)problem->bytes / TRY_BYTES);
    struct replay trial =
        replay_record(problem, contender, (int)fmin(ceil(TRY_US / least_us), TRY_CALLS));
    const double first_us = replay_time_us(&trial);
    const double us = least_us > 4 * TRY_US ? first_us : fmin(first_us, replay_time_us(&trial));
    replay_fini(&trial);
    return us;
}

double read_bytes_per_us(const struct lane *lane)
{
    cudaStream_t stream = lane->target.stream;
    double times_us[READS];
    for (int i = 0; i < READS; i++) {
        cudaEvent_t events[2];
        start_clock(events, &lane->target);
        MUST(values_read(filler(&lane->target), FILLER_BYTES, stream));
        times_us[i] = stop_clock_us(events, stream);
    }
    return FILLER_BYTES / median(times_us, READS);
}
