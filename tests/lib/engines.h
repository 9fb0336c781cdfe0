/* The back ends that are present, opened once for a whole test program. */
#ifndef TESTS_LIB_ENGINES_H
#define TESTS_LIB_ENGINES_H

#include "engine/engine.h"

/* The CPU's, then the GPU's if there is one; ends with NULL. */
extern struct engine *engines[3];

/* A cmocka group's setup and teardown. With GEMMD_TEST_REQUIRE_GPU=1 a missing GPU fails it. */
int engines_open(void **state);
int engines_close(void **state);

bool engine_is_gpu(const struct engine *engine);

/* What step.force should be for KERNEL, which may be NULL. On a GPU, a case's LINE picks among the
 * kernel's plans, so that many cases try them all. Lasts until the next call. */
const char *force_name(const struct engine *engine, const char *kernel, const char *line);

/* Run TASK and wait for it. A task that hangs ends the program, naming WHAT. */
void run_task(struct engine *engine, struct task *task, const char *what);

/* Run one step, failing the test if it fails. */
void run_step(struct engine *engine, struct step step);

struct tensor tensor_in(struct buffer *buffer, struct view view);
struct tensor filled(struct view view, double fill);
/* Halves from -2 to 2, whose sums of products are exact. */
struct tensor coarse_random(struct view view, uint64_t seed);
struct step copy_step(struct tensor from, struct tensor to);
struct step product_step(struct tensor a, struct tensor b, struct tensor d);

/* A new host buffer with FROM's elements, row-major, as DTYPE. */
struct buffer *fetch(struct engine *engine, struct tensor from, enum dtype dtype,
                     enum rounding rounding);

/* FROM's elements, row-major, in a new buffer on the device or the host. */
struct tensor stored(struct engine *engine, struct tensor from, bool resident);

#endif
