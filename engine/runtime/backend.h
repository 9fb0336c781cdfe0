/* What a back end gives the engine. */
#ifndef ENGINE_RUNTIME_BACKEND_H
#define ENGINE_RUNTIME_BACKEND_H

#include "engine/runtime/info.h"

struct queue;

struct backend {
    /* Fill INFO and start threads that take tasks from QUEUE and end each with queue_finish. */
    enum status (*open)(const struct engine_options *options, struct queue *queue,
                        struct engine_info *info, void **state, struct error *error);
    /* Join those threads; the queue is already closed and no host memory is still pinned. */
    void (*close)(void *state);

    /* Optional, and never blocks: offered a device buffer's storage before release is, it returns
     * what is to be released instead, if anything. */
    void *(*keep)(void *state, void *storage, int64_t bytes);

    /* The rest may block: the engine calls them from its housekeeping threads, even at once. */

    /* Free a device buffer's storage, which no running task uses. */
    void (*release)(void *state, void *storage, int64_t bytes);
    /* Optional, as a pair: let the device reach a block of host memory directly. */
    bool (*pin)(void *state, void *base, int64_t bytes);
    void (*unpin)(void *state, void *base);
};

extern const struct backend cpu_backend;
extern const struct backend cuda_backend; /* only where HAVE_CUDA is defined */

#endif
