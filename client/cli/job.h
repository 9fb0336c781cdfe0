/* One request whose tensors may be of any size. What is large goes through shared memory where the
 * daemon can share it, and otherwise in slices through temporary residents. The request itself is
 * never split, so it stays atomic. */
#ifndef CLIENT_CLI_JOB_H
#define CLIENT_CLI_JOB_H

#include "client/cli/operand.h"

struct job {
    const struct link *link;
    const struct operand *operands; /* at most ROLE_D; those without a label are not given */
    int operand_count;
    struct view result; /* packed and row-major */
    const char *name;   /* that the result is to have; NULL to bring it here */
    bool ranks;         /* whether indices come with it */

    /* Makes the request, with a tensor for each operand, and returns libgemmd's code. Where this is
     * NULL the result is a copy of the only operand. */
    int (*request)(struct job *job, const struct gemmd_tensor *tensors,
                   const struct gemmd_output *output);
    const void *context;

    /* Outcomes, which last until job_fini. */
    void *data;
    bool shared;               /* whether DATA is a shared buffer */
    int32_t *indices;          /* for REQUEST to fill, if the job ranks */
    struct gemmd_value *reply; /* for REQUEST to set */
    char message[512];         /* of a failure */
};

/* Returns libgemmd's code. No temporary resident is left, and a failure leaves NAME as it was. */
int job_run(struct job *job);
void job_fini(struct job *job);

/* The type and shape of INDICES. */
struct view job_indices_view(const struct job *job);

#endif
