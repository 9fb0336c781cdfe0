/* Steps of OPERATION_LAPACK, by cuSOLVER. It blocks its caller, and takes seconds to load, so it
 * has a thread and a stream of its own, which run one step at a time. The worker makes all these
 * calls, and only the last waits. */
#ifndef ENGINE_CUDA_RUN_CUSOLVER_H
#define ENGINE_CUDA_RUN_CUSOLVER_H

#include "engine/cuda/card/device.h"
#include "engine/runtime/task.h"

struct cusolver;

/* For the DEVICE of that ORDINAL, with LIBRARY or, if that is NULL, the usual one. Loads nothing.
 * NULL if there is no such library, no memory or no thread. */
struct cusolver *cusolver_new(int ordinal, const struct device *device, const char *library);

/* Begin TASK's next step, for which the device has done all earlier work. False if SOLVER has
 * another. */
bool cusolver_offer(struct cusolver *solver, struct task *task);

/* The task whose step has the device, which loading does not count as. NULL if there is none, or no
 * SOLVER. */
const struct task *cusolver_user(const struct cusolver *solver);

/* Whether the step has ended. If so, its task has one more step done, or an error. */
bool cusolver_collect(struct cusolver *solver);

/* It has no step. NULL does nothing. */
void cusolver_free(struct cusolver *solver);

#endif
