/* The command line of `gemmctl bench`. */
#ifndef CLIENT_CLI_BENCH_OPTIONS_H
#define CLIENT_CLI_BENCH_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "engine/model/dtype.h"

struct bench_options {
    const char *url; /* NULL for libgemmd's default */
    int64_t m, n, k;
    enum dtype dtype; /* of A and B */
    int64_t concurrency;
    double seconds;
    bool resident, inline_bytes, json, help;
};

extern const char bench_help[];

/* False, after a complaint, if the arguments are wrong. */
bool bench_options_parse(struct bench_options *options, int argc, char **argv);

#endif
