/* Resident tensors that must not outlast a command. While there are any, the first SIGINT, SIGTERM
 * or SIGHUP only asks the command to stop, and takes effect once they are freed. */
#ifndef CLIENT_CLI_SCRATCH_H
#define CLIENT_CLI_SCRATCH_H

#include "client/cli/link.h"

/* Start from zero. It has room for one tensor in each role. */
struct scratch {
    char names[ROLE_COUNT][NAME_BYTES];
    int count;
};

/* Answer for NAME from now on, or if that is NULL for a fresh name. Returns the name. */
const char *scratch_add(struct scratch *scratch, const char *name);

/* Whether a signal has asked to stop. */
bool scratch_interrupted(void);

/* Free the tensors, unless KEEP. Does not return if a signal has asked to stop. */
void scratch_end(struct scratch *scratch, struct gemmd *client, bool keep);

#endif
