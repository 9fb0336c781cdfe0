#include "engine/cuda/run/graph_cache.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memo.h"
#include "engine/cuda/memory/place.h"
#include "engine/cuda/run/step.h"

/* Recording takes about as long as this many replays save. */
#define CREDIT_TO_CAPTURE 16
#define MOST_CREDIT 32
#define MOST_STEPS 64
#define MOST_KERNELS (8 * MOST_STEPS)

/* A task's key has all that its launches depend on: for each step one of these, then a located
 * tensor for each of its roles. Whole structs are compared, so a new member is never overlooked,
 * and stray bytes in their padding could only cost a replay. */
struct step_key {
    struct parameters parameters;
    enum operation_kind kind;
    uint32_t roles; /* a bit for each that is given */
};

struct located_tensor {
    struct tensor tensor; /* without its buffer, which stands for no lasting place */
    char *host, *device;  /* where that starts */
};

#define MOST_KEY_BYTES                                                                             \
    (MOST_STEPS * (sizeof(struct step_key) + ROLE_COUNT * sizeof(struct located_tensor)))

struct captured_graph {
    cudaGraphExec_t graph;
    char (*kernels)[KERNEL_NAME_BYTES]; /* each step's, behind the key */
    size_t key_bytes;
    char key[];
};

/* False if no kernel could reach TENSOR. A result gets its storage here, ahead of its step. */
static bool locate(struct lane *lane, const struct tensor *tensor, enum role role,
                   struct located_tensor *located)
{
    *located = (struct located_tensor){.tensor = *tensor};
    located->tensor.buffer = NULL;
    if (tensor->source != SOURCE_BUFFER)
        return true;
    if (tensor_is_on_host(tensor)) {
        located->host = buffer_data(tensor->buffer);
        return lane_reaches(lane, tensor);
    }
    char *address = NULL;
    if (role == ROLE_D && place_room(lane, tensor, &address) != cudaSuccess)
        return false;
    located->device = buffer_storage(tensor->buffer);
    return located->device != NULL;
}

/* Write TASK's key and return its size, or 0 if it is not worth one. */
static size_t write_key(struct lane *lane, const struct task *task, char *key)
{
    char *end = key;
    for (const struct step *step = task->steps; step < task->steps + task->step_count; step++) {
        const struct operation *gemm = &step->operation;
        if (step->force || operation_has(gemm, ROLE_INDICES))
            return 0; /* such outputs come down in a copy, which is never replayed */
        struct step_key *head = (void *)end;
        *head = (struct step_key){gemm->parameters, gemm->kind, 0};
        end += sizeof *head;
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            if (gemm->tensors[role].source == SOURCE_NONE)
                continue;
            if (!locate(lane, &gemm->tensors[role], role, (void *)end))
                return 0;
            head->roles |= 1U << role;
            end += sizeof(struct located_tensor);
        }
    }
    return (size_t)(end - key);
}

static void forget(struct graph_entry *graph_entry)
{
    if (graph_entry->captured_graph)
        cudaGraphExecDestroy(graph_entry->captured_graph->graph);
    free(graph_entry->captured_graph);
    *graph_entry = (struct graph_entry){0};
}

void graph_cache_fini(struct graph_cache *graph_cache)
{
    for (int i = 0; i < KEPT_GRAPHS; i++)
        forget(&graph_cache->entries[i]);
    free(graph_cache->key);
}

/* Count a task with HASH. NULL if it is new; it then takes a place that has run out of credit. */
static struct graph_entry *count_task(struct graph_cache *graph_cache, uint64_t hash)
{
    for (int i = 0; i < KEPT_GRAPHS; i++) {
        struct graph_entry *known = &graph_cache->entries[i];
        if (known->hash == hash) {
            known->credit += known->credit < MOST_CREDIT;
            return known;
        }
    }
    struct graph_entry *other = &graph_cache->entries[graph_cache->hand];
    graph_cache->hand = (graph_cache->hand + 1) % KEPT_GRAPHS;
    if (other->credit-- == 0) {
        forget(other);
        other->hash = hash;
    }
    return NULL;
}

/* Kernels know memory only by its address. A copy might also remember how it was registered. */
static bool has_only_kernels(cudaGraph_t graph)
{
    cudaGraphNode_t nodes[MOST_KERNELS + 1];
    size_t count = MOST_KERNELS + 1;
    if (cudaGraphGetNodes(graph, nodes, &count) != cudaSuccess || count > MOST_KERNELS)
        return false;
    enum cudaGraphNodeType type = cudaGraphNodeTypeKernel;
    for (size_t i = 0; i < count; i++) {
        if (cudaGraphNodeGetType(nodes[i], &type) != cudaSuccess || type != cudaGraphNodeTypeKernel)
            return false;
    }
    return count > 0;
}

/* Go through TASK's steps without running them. NULL if they cannot be replayed. */
static cudaGraphExec_t capture(struct lane *lane, struct task *task)
{
    if (cudaStreamBeginCapture(lane->target.stream, cudaStreamCaptureModeRelaxed) != cudaSuccess)
        return NULL;
    lane->is_capturing = true;
    bool fits = true;
    for (int i = 0; i < task->step_count && fits; i++)
        fits = step_queue(lane, &task->steps[i], &task->error) == cudaSuccess;
    lane->is_capturing = false;

    cudaGraph_t graph = NULL;
    if (cudaStreamEndCapture(lane->target.stream, &graph) != cudaSuccess)
        return NULL;
    cudaGraphExec_t ready = NULL;
    fits = fits && has_only_kernels(graph) &&
           cudaGraphInstantiateWithFlags(&ready, graph, 0) == cudaSuccess;
    cudaGraphDestroy(graph);
    return fits ? ready : NULL;
}

static struct captured_graph *record(struct lane *lane, struct task *task, const char *key,
                                     size_t key_bytes)
{
    struct captured_graph *captured_graph =
        malloc(sizeof *captured_graph + key_bytes + (size_t)task->step_count * KERNEL_NAME_BYTES);
    cudaGraphExec_t graph = captured_graph ? capture(lane, task) : NULL;
    if (!graph) {
        free(captured_graph);
        return NULL;
    }
    *captured_graph =
        (struct captured_graph){graph, (void *)(captured_graph->key + key_bytes), key_bytes};
    memcpy(captured_graph->key, key, key_bytes);
    for (int i = 0; i < task->step_count; i++)
        memcpy(captured_graph->kernels[i], task->steps[i].kernel, KERNEL_NAME_BYTES);
    return captured_graph;
}

void graph_cache_replay(struct graph_cache *graph_cache, struct lane *lane, struct task *task)
{
    if (!graph_cache->key)
        graph_cache->key = malloc(MOST_KEY_BYTES);
    char *key = graph_cache->key;
    const size_t bytes = key && task->step_count <= MOST_STEPS ? write_key(lane, task, key) : 0;
    struct graph_entry *known = bytes > 0 ? count_task(graph_cache, memo_hash(key, bytes)) : NULL;
    if (!known || known->is_unfit)
        return;
    if (!known->captured_graph && known->credit >= CREDIT_TO_CAPTURE) {
        known->captured_graph = record(lane, task, key, bytes);
        known->is_unfit = !known->captured_graph;
    }
    const struct captured_graph *captured_graph = known->captured_graph;
    if (!captured_graph || captured_graph->key_bytes != bytes ||
        memcmp(captured_graph->key, key, bytes) != 0 ||
        cudaGraphLaunch(captured_graph->graph, lane->target.stream) != cudaSuccess)
        return;
    for (int i = 0; i < task->step_count; i++)
        memcpy(task->steps[i].kernel, captured_graph->kernels[i], KERNEL_NAME_BYTES);
    task->steps_done = task->step_count;
    task->replayed = true;
}
