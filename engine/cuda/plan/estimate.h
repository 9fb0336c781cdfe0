/* Telling short work from long before it is planned. The guess is rough, cheap, and depends on the
 * request alone. */
#ifndef ENGINE_CUDA_PLAN_ESTIMATE_H
#define ENGINE_CUDA_PLAN_ESTIMATE_H

#include "engine/runtime/task.h"

/* In nanoseconds. */
double estimate_copy(const struct step *step);
double estimate_product(const struct step *step);
double estimate_top_k(const struct step *step);

#endif
