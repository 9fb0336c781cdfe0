/* The command line. */
#ifndef DAEMON_BASE_OPTIONS_H
#define DAEMON_BASE_OPTIONS_H

#include <stdbool.h>

#include "daemon/base/log.h"
#include "proto/limits.h"
#include "proto/wire/url.h"

#define MAX_LISTENERS 16
/* A limit that the command line leaves to defaults_apply. */
#define OPTION_UNSET (-1)

enum action {
    ACTION_SERVE,
    ACTION_HELP,
    ACTION_VERSION
};

enum backend_choice {
    CHOICE_AUTO,
    CHOICE_CUDA,
    CHOICE_CPU
};

struct tenant_options {
    int64_t connections;               /* 0 is an equal share */
    const char *token_file;            /* NULL if anyone may connect */
    int64_t resident, tensors, shared; /* each tenant's quotas; 0 is an equal share */
    int64_t max_once, once_ms;         /* each tenant's bytes of remembered replies, and how long */
    int64_t all_once;                  /* unless 0, MAX_ONCE is at most an equal share of this */
};

struct options {
    enum action action;
    struct url listen[MAX_LISTENERS]; /* the private socket unless others were given */
    int listen_count;
    bool listens_by_default;     /* no endpoint was given */
    struct url metrics;          /* without a host unless it was asked for */
    struct url fleet, advertise; /* zeros unless they were given */
    enum log_level log_level;
    bool no_auth, cleartext_tokens;
    const char *tls_cert, *tls_key; /* both or neither */
    struct tenant_options tenants;
    enum backend_choice backend;
    int64_t device;     /* CUDA's ordinal */
    int64_t threads;    /* 0 leaves it to default_threads */
    int64_t io_threads; /* with the loop's own; 0 leaves it to default_io_threads */
    struct limits limits;
    int64_t max_memory; /* bytes; 0 is all that the machine, or the control group, has */
    int64_t max_resident, max_shared, max_buffered; /* bytes */
    const char *lapack_library;                     /* NULL for the usual one */
    const char *state_dir;                          /* NULL if nothing is saved */
    int64_t save_interval_ms;
    int64_t stall_timeout_ms, crowded_timeout_ms, stop_timeout_ms;
};

extern const char options_help[];

/* Fill OPTIONS from ARGV. On failure ERROR's message names the flag and the cause. Uses getopt's
 * global state. */
enum status options_parse(struct options *options, int argc, char **argv, struct error *error);

/* Whether the operator has allowed addresses beyond loopback, and other users on loopback. */
bool options_may_expose(const struct options *options);

#endif
