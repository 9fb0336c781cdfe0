/* Queueing one step of a task: its inputs go up, its kernels run and its result comes down. */
#ifndef ENGINE_CUDA_STEP_H
#define ENGINE_CUDA_STEP_H

#include "engine/cuda/lane.h"
#include "engine/engine.h"

/* Queue STEP on LANE and name its kernel. After a failure, part of it may still be queued. */
cudaError_t step_queue(struct lane *lane, struct step *step);

#endif
