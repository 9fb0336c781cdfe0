/* Where a result goes, by --output, --indices, --format and --json. Functions that return int
 * return an exit status, after a complaint unless it is 0. */
#ifndef CLIENT_CLI_JOB_OUTPUT_H
#define CLIENT_CLI_JOB_OUTPUT_H

#include "client/cli/job/job.h"

/* Refuse flags that name no usable place, before any work is done. */
int output_check(const struct arguments *arguments);

/* Run JOB, deliver its result and end it. */
int output_run(const struct arguments *arguments, struct cli_job *job);

#endif
