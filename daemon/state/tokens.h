/* The table of --token-file: which token admits to which tenant. */
#ifndef DAEMON_STATE_TOKENS_H
#define DAEMON_STATE_TOKENS_H

#include <stdint.h>

#include "proto/wire/tokenfile.h"

#define MAX_TENANT_BYTES 64
#define MIN_TOKEN_BYTES 16 /* that a daemon grants; a client may send fewer */
#define MAX_TOKENS 4096

/* A token's length, its bytes, then zeros: all take equally long to compare. */
struct secret {
    uint64_t words[(MAX_TOKEN_BYTES + 1) / sizeof(uint64_t)];
};

struct grant {
    struct secret secret;
    char tenant[MAX_TENANT_BYTES + 1];
    int line;
    uint64_t serial; /* the same in later tables for as long as its line stays; never 0 */
};

/* Stands in a token's place, and is too short to be one. */
#define DROP_WORD "drop-tensors"

struct tokens {
    struct grant *grants; /* no two have the same secret */
    int count;
    struct grant *drops; /* lines that say DROP_WORD, of tenants that have no grant */
    int drop_count;
    bool exposed;   /* the file's mode lets every user read it */
    bool is_public; /* and no folder above it keeps them out */
};

/* Read the file at PATH. On failure ERROR gives the line and the cause, never a word of the file,
 * and TOKENS is empty. */
enum status tokens_load(struct tokens *tokens, const char *path, struct error *error);
/* Wipe and free. Harmless twice. */
void tokens_fini(struct tokens *tokens);

/* Number the grants of TOKENS, which replaces OLD. LAST_SERIAL is the highest so far. */
void tokens_succeed(struct tokens *tokens, const struct tokens *old, uint64_t *last_serial);
bool tokens_have(const struct tokens *tokens, uint64_t serial);

/* TENANT's first among the COUNT LINES, which are grants or drops; NULL if there is none. */
const struct grant *grants_find(const struct grant *lines, int count, const char *tenant);

/* What cannot be a token gives a secret that no table has. */
struct secret secret_of(struct word token);

/* The time that these two take does not depend on any secret, nor on which grant matches. */
bool secrets_equal(const struct secret *a, const struct secret *b);
/* NULL if there is none. */
const struct grant *tokens_find(const struct tokens *tokens, const struct secret *secret);

#endif
