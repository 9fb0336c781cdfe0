/* Telling short work from long before it is planned. The guess is rough, cheap, and depends on the
 * request alone. */
#ifndef ENGINE_CUDA_PLAN_ESTIMATE_H
#define ENGINE_CUDA_PLAN_ESTIMATE_H

#include "engine/engine.h"

bool step_is_short(const struct step *step);

/* A task with a step that is not short is not short either. */
bool task_is_short(const struct task *task);

/* Whether TASK can be queued without waiting for host memory to be pinned. */
bool task_is_ready(const struct task *task);

#endif
