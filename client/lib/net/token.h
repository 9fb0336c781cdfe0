/* Where a client's token comes from: its options, else $GEMMD_TOKEN, else $GEMMD_TOKEN_FILE. No
 * error repeats any of those. */
#ifndef CLIENT_LIB_NET_TOKEN_H
#define CLIENT_LIB_NET_TOKEN_H

#include <limits.h>

#include "client/lib/base/fail.h"
#include "proto/wire/tokenfile.h"

struct token {
    char text[MAX_TOKEN_BYTES + 1]; /* empty if there is none */
    char path[PATH_MAX];            /* empty unless it comes from a file */
};

/* Choose the source for a zeroed TOKEN. GIVEN may be NULL. */
int token_init(struct token *token, const char *given, struct error *error);

/* Read the file, if that is the source, so that a new connection has the latest token. */
int token_refresh(struct token *token, struct error *error);

#endif
