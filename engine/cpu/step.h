/* One step of a task, from its tensors' sources to its result. */
#ifndef ENGINE_CPU_STEP_H
#define ENGINE_CPU_STEP_H

#include "engine/base/thread_pool.h"
#include "engine/cpu/processor.h"
#include "engine/runtime/info.h"
#include "engine/runtime/task.h"

/* Fill in INFO's supports and working_bytes. */
void cpu_describe_operations(struct engine_info *info);

/* Run STEP on WORKER's thread and its team, and name the kernel. A step that fails has written
 * nothing. A device buffer's storage comes from storage_new. */
enum status cpu_run_step(const struct processor *processor, const struct worker *worker,
                         struct step *step, struct error *error);

/* Roughly how long STEP takes, in multiply-adds of the micro-kernel. */
int64_t cpu_step_cost(const struct step *step);

#endif
