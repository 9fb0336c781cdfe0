/* The files in a model's folder. Errors are as in files.h. */
#ifndef CLIENT_CLI_CHECKPOINT_FOLDER_H
#define CLIENT_CLI_CHECKPOINT_FOLDER_H

#include <jansson.h>
#include <limits.h>

#include "client/cli/files/stored.h"
#include "proto/wire/text.h"

/* A tensor's or a file's name, short enough that the rest of a message fits. */
#define BRIEF(name) QUOTED(name, 96)

bool ends_with(const char *text, const char *end);

/* Set PATH to that of the regular file NAME, which must lie within FOLDER. It may be a link. */
enum status folder_path(const char *folder, const char *name, char path[PATH_MAX],
                        struct error *error);

/* Set NAME to that of FOLDER's weights: a .safetensors file, or the index of several. */
enum status folder_find_weights(const char *folder, char name[NAME_MAX + 1], struct error *error);

/* Read the JSON object in FOLDER's file NAME. All its numbers become reals. */
enum status folder_read_json(const char *folder, const char *name, json_t **object,
                             struct error *error);

/* Start ERROR's message with NAME, and return its status. */
enum status blame_name(const char *name, struct error *error);

#endif
