/* A command's connection to the daemon. Functions that return int return an exit status, after a
 * complaint unless it is 0. */
#ifndef CLIENT_CLI_LINK_H
#define CLIENT_CLI_LINK_H

#include "client/cli/command.h"
#include "client/lib/reply/value.h"

/* Holds any resident name, and the terminator. */
#define NAME_BYTES 256

struct link {
    struct gemmd *client;
    struct gemmd_value *hello;
};

/* Open a link, run BODY on it and close it. */
int link_run(const struct arguments *arguments,
             int (*body)(struct link *link, const struct arguments *arguments));

/* Report libgemmd's CODE and MESSAGE, unless CODE is GEMMD_OK. SUBJECT may be NULL. */
int link_report(int code, const char *subject, const char *message);

/* The same for the outcome of LINK's latest request. */
int link_check(const struct link *link, int code, const char *subject);

/* Choose a NAME that ends with the connection, and make OUTPUT go there. Returns libgemmd's code.
 */
int link_temporary(const struct link *link, char name[NAME_BYTES], struct gemmd_output *output);

/* WORD without the @ that may mark it as a resident's name. */
static inline const char *bare_name(const char *word)
{
    return word + (word[0] == '@');
}

#endif
