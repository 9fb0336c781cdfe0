/* One request whose tensors may be of any size. What is large goes through shared memory where the
 * daemon can share it, and otherwise through leased temporaries. The request itself is never
 * split, so it stays atomic. */
#ifndef CLIENT_CLI_JOB_JOB_H
#define CLIENT_CLI_JOB_JOB_H

#include "client/cli/job/operand.h"

struct cli_job {
    const struct link *link;
    struct cli_operand *operands; /* at most ROLE_D; those without a label are not given */
    int operand_count;
    bool ranks;                 /* whether indices come with the result */
    struct cli_operand *target; /* the resident or rows that get the result; NULL to fetch it */
    const char *subject;        /* of a failure's message */

    /* Where these two are NULL, the result is a copy of the only operand. The first sets the next
     * fields from the operands, and returns libgemmd's code. The second gives the request, with a
     * tensor for each operand. */
    int (*infer)(struct cli_job *job);
    struct gemmd_step (*step)(struct cli_job *job, const struct gemmd_tensor *tensors,
                              const struct gemmd_output *output);
    void *context;
    struct view result; /* packed and row-major */
    /* Nobody asked for RESULT's type, so a value that it cannot hold is a failure. So is a
     * fraction, unless the step rounds in a direction. */
    bool exact;
    uint8_t fits;                        /* whether the type held it */
    const struct gemmd_tensor *fallback; /* job.c's: what an exact result would replace, or NULL */

    /* Outcomes, which last until job_fini. */
    void *data;
    bool shared; /* whether DATA is a shared buffer */
    int32_t *indices;
    struct gemmd_value *reply;
    const struct gemmd_value *product; /* in REPLY */
    char message[512];                 /* of a failure */
};

/* Returns libgemmd's code. A failure leaves the target as it was. */
int job_run(struct cli_job *job);
void job_fini(struct cli_job *job);

/* Run JOB, deliver its result as ARGUMENTS say, and end it. Returns an exit status. */
int output_run(const struct arguments *arguments, struct cli_job *job);

/* Set JOB's message, and return CODE. */
int job_fail(struct cli_job *job, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The type and shape of INDICES. */
struct view job_indices_view(const struct cli_job *job);

/* For job.c: make JOB's request once, as its operands now stand. Unless IF_VERSION is NULL, the
 * target must have that version. */
int job_attempt(struct cli_job *job, const int64_t *if_version);

#endif
