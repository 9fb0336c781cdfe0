/* A file that appears whole or not at all. One at a time, as it borrows the signal handlers. */
#ifndef CLIENT_CLI_FILES_OUTPUT_H
#define CLIENT_CLI_FILES_OUTPUT_H

#include <limits.h>
#include <stdio.h>

#include "engine/base/error.h"

struct output {
    FILE *stream;
    char target[PATH_MAX]; /* what a temporary file will replace; empty when writing in place */
};

/* Open PATH as file_write describes. After success, output_close must follow. */
enum status output_open(struct output *output, const char *path, struct error *error);

/* Put the file in place, unless a write failed or STATUS, which is then returned, is a failure. */
enum status output_close(struct output *output, enum status status, struct error *error);

#endif
