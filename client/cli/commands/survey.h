/* Finding daemons through a libnanomsg SURVEYOR. It sends nothing but empty surveys, and connects
 * to nobody. */
#ifndef CLIENT_CLI_COMMANDS_SURVEY_H
#define CLIENT_CLI_COMMANDS_SURVEY_H

#include "proto/report.h"

#define MAX_FLEET 4096

struct census {
    struct report reports[MAX_FLEET]; /* the latest from each instance */
    size_t count;
    int64_t ignored;    /* replies */
    struct error cause; /* of ignoring the last of those */
};

/* Listen at URL for WAIT_MS in all, and add those who answer to CENSUS, which starts as zeros.
 * Fails in a build without libnanomsg. */
enum status survey_run(const struct url *url, int wait_ms, struct census *census,
                       struct error *error);

#endif
