/* The table of --token-file: which token admits to which tenant. */
#ifndef DAEMON_TOKENS_H
#define DAEMON_TOKENS_H

#include <stdint.h>

#include "proto/tokenfile.h"

#define MAX_TENANT_BYTES 64
#define MAX_TOKENS 4096

/* A token's length, its bytes, then zeros: all take equally long to compare. */
struct secret {
    uint64_t words[(MAX_TOKEN_BYTES + 1) / sizeof(uint64_t)];
};

struct grant {
    struct secret secret;
    char tenant[MAX_TENANT_BYTES + 1];
    int line;
};

struct tokens {
    struct grant *grants; /* no two have the same secret */
    int count;
    bool exposed; /* every user may read the file */
};

/* Read the file at PATH, which must have a token. On failure ERROR gives the line and the cause,
 * never a word of the file, and TOKENS is empty. */
enum status tokens_load(struct tokens *tokens, const char *path, struct error *error);
/* Wipe and free. Harmless twice. */
void tokens_fini(struct tokens *tokens);

/* What cannot be a token gives a secret that no table has. */
struct secret secret_of(struct word token);

/* The time that these two take does not depend on any secret, nor on which grant matches. */
bool secrets_equal(const struct secret *a, const struct secret *b);
/* NULL if there is none. */
const struct grant *tokens_find(const struct tokens *tokens, const struct secret *secret);

#endif
