/* A step with its data, built from one line of words such as
 *
 *     m=70 n=90 k=40 ab=bf16:aligned b=col bias=[m,1]:f32 activation=relu out=f16:device
 *
 * m, n, k       sizes, which come before the shapes that use them
 * a, c, out...  a role's attributes, joined by colons; naming an input gives it. "ab" speaks of
 * both operands and "all" of every role, given or not. Later attributes replace earlier. shape
 * [2,m,k]. By default A is [m,k], B is [k,n] and the others are as the result dtype    by default
 * f32, and for "out" the inferred one row, col; and the names of sample.h's spacings, origins and
 * contents alpha, beta   a number, or a tensor's attributes uniform, threshold, activation, round,
 * precision, split_k    as in a request exact         coarse data, for which arithmetic may make no
 * error at all in_place      D is exactly C copy          a STEP_COPY of A
 */
#ifndef TESTS_LIB_TRIAL_H
#define TESTS_LIB_TRIAL_H

#include "engine/engine.h"
#include "tests/lib/sample.h"

struct trial {
    const char *line;
    struct step step; /* complete but for its tensors' buffers */
    struct sample samples[ROLE_COUNT];
    bool exact, in_place;
};

/* Fails the test if LINE, which must outlive TRIAL, makes no sense. */
void trial_init(struct trial *trial, const char *line);
void trial_fini(struct trial *trial);

/* The sample whose buffer receives the result. */
const struct sample *trial_output(const struct trial *trial);

struct outcome {
    struct error error;
    char kernel[KERNEL_NAME_BYTES];
    struct buffer *image; /* of the output afterwards, in host memory; the caller releases it */
};

/* Run TRIAL in fresh buffers, with FORCE as step.force. */
struct outcome trial_run(const struct trial *trial, struct engine *engine, const char *force);

#endif
