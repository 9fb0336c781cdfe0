/* A step with its data, built from one line of words such as
 *
 *     m=70 n=90 k=40 ab=bf16:aligned b=col bias=[m,1]:f32 activation=relu out=f16:device
 *
 * - The last m, n, k, e and t hold for every shape in the line.
 * - A role's name takes attributes joined by colons, and naming an input gives it. "ab" speaks of
 *   both operands and "all" of every role, given or not. Later attributes replace earlier ones:
 *   - a shape such as [2,m,k]. By default A is [m,k], B is [k,n] and the rest are as the result.
 *   - a dtype. By default inputs are f32 and "out" is inferred.
 *   - row, col, or the name of one of sample.h's spacings, origins and contents.
 * - a.block and b.block, as [128,1], give block scales. They count along the operand's shape, so
 *   weights of [n,k] in groups of 128 are "b=col b.block=[128,1]". The parts are the roles
 * a.scales, a.zeros and so on, and take their operand's row or col. A u4 is always packed.
 * - alpha and beta take a number or attributes.
 * - uniform, threshold, activation, round, precision, split_k and top_k are as in a request.
 * - "conv" makes A and B the X and W of a convolution; stride, padding and dilation are as [2,1].
 * - select is i32, and by default [m]. With it, B is by default [e,k,n].
 * - "exact" draws coarse data, on which arithmetic may make no error at all.
 * - "late" leaves device tensors unwritten until a slow step has ended. On a GPU the product's
 *   kernel starts meanwhile, and must wait.
 * - "in_place" makes D exactly C, and "copy" makes the step a copy.
 */
#ifndef TESTS_LIB_TRIAL_H
#define TESTS_LIB_TRIAL_H

#include "engine/engine.h"
#include "tests/lib/sample.h"

struct trial {
    const char *line;
    struct step step; /* complete but for its tensors' buffers */
    struct sample samples[ROLE_COUNT];
    bool exact, in_place, late;
};

/* Fails the test if LINE, which must outlive TRIAL, makes no sense. */
void trial_init(struct trial *trial, const char *line);
void trial_fini(struct trial *trial);

/* The sample whose buffer receives the result. */
const struct sample *trial_output(const struct trial *trial);

struct outcome {
    struct error error;
    char kernel[KERNEL_NAME_BYTES];
    bool replayed;
    struct buffer *image;   /* of the output afterwards, in host memory; the caller releases it */
    struct buffer *indices; /* likewise; NULL without top_k */
};

/* Run TRIAL in fresh buffers, with FORCE as step.force. */
struct outcome trial_run(const struct trial *trial, struct engine *engine, const char *force);

#endif
