/* The engine: tensors in, tensors out, on one device. It knows no sockets and no MessagePack.
 * Apart from opening and closing, no call blocks and any thread may make it. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include <stddef.h>

#include "engine/base/clock.h"
#include "engine/model/gemm.h"

/* With a GPU, a thread polls for this long after a task, since waking it would delay the next. */
#define BUSY_POLL_NS 200000

struct engine;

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
};

struct engine_info {
    const char *backend; /* "cuda" or "cpu" */
    char device_name[256];
    int64_t memory_bytes;       /* of the device */
    const char *const *kernels; /* what step.force may name here; ends with NULL */
};

enum step_kind {
    STEP_GEMM,
    /* ROLE_A's elements to ROLE_D, of the same shape: bit for bit when their dtypes agree, else
     * converted with options.rounding. */
    STEP_COPY
};

#define KERNEL_NAME_BYTES 48

/* A STEP_GEMM has passed gemm_infer, which gave SHAPE. ROLE_D is a SOURCE_BUFFER of the result's
 * shape and any dtype and strides. It overlaps neither itself nor an input, though it may be
 * exactly C. Bytes between its elements are left alone. */
struct step {
    enum step_kind kind;
    struct gemm gemm;
    struct gemm_shape shape;
    struct tensor indices; /* with top_k: i32 of D's shape, packed row-major in a host buffer */
    /* For tests and benchmarks: use this one of engine_info.kernels if it can serve the step. */
    const char *force;
    char kernel[KERNEL_NAME_BYTES]; /* out: what ran */
};

/* Steps that run in order. Tasks are not ordered among themselves: submit one that depends on
 * another after that other is done. */
struct task {
    uint64_t owner; /* owners take turns; one owner's tasks start roughly in the order given */
    /* Unless 0: if clock_ns() is past this at the task's turn, it fails with STATUS_DEADLINE. */
    int64_t deadline_ns;
    void (*done)(struct task *task);
    struct step *steps;
    int step_count;

    /* Out. */
    int steps_done;
    int merged;         /* how many tasks shared its launch; 0 if it ran alone */
    bool replayed;      /* its launches were those recorded from a task like it */
    struct error error; /* STATUS_OK, or why steps[steps_done] failed */
    int64_t queue_ns, compute_ns;

    /* The engine's own, until it calls DONE. */
    struct task *next;
    int64_t submitted_ns, started_ns;
};

/* Whether TASK may still start. */
static inline enum status task_check_deadline(const struct task *task, struct error *error)
{
    if (task->deadline_ns == 0 || clock_ns() < task->deadline_ns)
        return STATUS_OK;
    return error_set(error, STATUS_DEADLINE, "deadline_ms",
                     "deadline_ms passed before the work could start");
}

/* Start the back end. On failure ERROR says why, and no other back end is tried. */
enum status engine_open(const struct engine_options *options, struct engine **engine,
                        struct error *error);

/* Stop the back end. Every task must be done and every buffer released. NULL does nothing. */
void engine_close(struct engine *engine);

const struct engine_info *engine_info(const struct engine *engine);

/* Queue TASK. Its DONE runs exactly once, on one of the engine's threads, and must not block. The
 * caller keeps TASK, its steps and a reference to each of their buffers until then. */
void engine_submit(struct engine *engine, struct task *task);

/* Take back a submitted TASK if it has not started. Its DONE then never runs. */
bool engine_withdraw(struct engine *engine, struct task *task);

/* A back end may keep a repacked copy of a device buffer for later steps. Let such copies take
 * BYTES in all, and evict the least recently used until they do. At first there is no room. */
void engine_set_pack_cache_room(struct engine *engine, int64_t bytes);

struct pack_cache_stats {
    int64_t bytes; /* held now, which includes evicted copies that a step still reads */
    int64_t made;  /* since the engine was opened */
};

struct pack_cache_stats engine_pack_cache_stats(struct engine *engine);

/* Pooled host memory that the device reads and writes quickly, aligned to 256 bytes, with
 * arbitrary contents and one reference. NULL when memory has run out. */
struct buffer *buffer_new_host(struct engine *engine, int64_t bytes);

/* A host buffer with one reference that takes over the mapping of BYTES at BASE. It is pinned, and
 * in the end unmapped, in the background. NULL, and the mapping stays, when memory has run out. */
struct buffer *buffer_new_region(struct engine *engine, void *base, int64_t bytes);

/* Regions that have lost their last reference and are still mapped. Each is unpinned before any
 * later region is pinned. */
struct region_backlog {
    int64_t bytes, count;
};

struct region_backlog engine_region_backlog(struct engine *engine);

/* Memory on the device, with one reference; only steps reach its contents. The first step that
 * writes it obtains the storage, and fails with STATUS_NO_MEMORY if there is none. */
struct buffer *buffer_new_device(struct engine *engine, int64_t bytes);

/* The contents of a host buffer. */
char *buffer_data(const struct buffer *buffer);
int64_t buffer_bytes(const struct buffer *buffer);

/* Returns BUFFER. */
struct buffer *buffer_ref(struct buffer *buffer);
/* The last reference frees it. NULL does nothing. */
void buffer_unref(struct buffer *buffer);

#endif
