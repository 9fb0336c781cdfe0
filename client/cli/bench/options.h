/* The command line of `gemmctl bench`. */
#ifndef CLIENT_CLI_BENCH_OPTIONS_H
#define CLIENT_CLI_BENCH_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/command.h"

struct bench_options {
    const char *url; /* NULL for libgemmd's default */
    int64_t m, n, k;
    enum dtype dtype; /* of A and B */
    int64_t concurrency;
    double seconds;
    double rate; /* calls to start each second, over all connections; 0 is as many as return */
    bool resident, inline_bytes, json;
};

/* False, after a complaint, if the arguments are wrong. */
bool bench_options_parse(struct bench_options *options, const struct arguments *arguments);

#endif
