/* Files that hold tokens, read as editors save them: in any encoding of text_decode;
 * any line ends; words apart by spaces or tabs; blank lines; comments from a word that starts with
 * #. No error repeats anything that a file says. */
#ifndef PROTO_WIRE_TOKENFILE_H
#define PROTO_WIRE_TOKENFILE_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "engine/base/error.h"
#include "proto/wire/text.h"

#define MAX_TOKEN_BYTES 255

struct tokenfile {
    char *text;
    size_t bytes, position;
    mode_t mode;

    /* The line that tokenfile_next found. */
    int line;
    int word_count; /* may be more than WORDS holds */
    struct word words[2];
};

/* Read the regular file at PATH. Only success needs tokenfile_close. ERROR leaves out the path. */
enum status tokenfile_open(struct tokenfile *file, const char *path, struct error *error);
/* Move to the next line that has words; false at the end. */
bool tokenfile_next(struct tokenfile *file);
/* Wipe and free the text. */
void tokenfile_close(struct tokenfile *file);

/* Why TOKEN cannot be sent, in words that follow "the token"; NULL if it can. */
const char *token_spelling_flaw(struct word token);

#endif
