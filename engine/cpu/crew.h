/* The CPU's threads. Each takes pieces of the neediest task's current loop, and goes over to a
 * needier task between two slices. Whichever ends a loop begins the next. There is one more thread
 * than long tasks may use, so a short task need not wait even for a slice. */
#ifndef ENGINE_CPU_CREW_H
#define ENGINE_CPU_CREW_H

#include "engine/cpu/processor.h"
#include "engine/runtime/queue.h"

struct crew;

/* Start to work off QUEUE, with up to THREADS on a loop. On failure, this closes QUEUE and returns
 * NULL with errno set. PROCESSOR must outlive the crew. */
struct crew *crew_new(struct queue *queue, const struct processor *processor, int threads);

/* The queue is closed. */
void crew_free(struct crew *crew);

#endif
