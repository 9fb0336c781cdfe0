/* A file's bytes as text. */
#ifndef CLIENT_CLI_FILES_ENCODING_H
#define CLIENT_CLI_FILES_ENCODING_H

#include "client/cli/files/stored.h"

/* Give FILE as TEXT in which ASCII stands for itself, without a byte order mark, or fail if it is
 * not text. UTF-16 and UTF-32 become UTF-8 in *COPY, which is the caller's to free, even on
 * failure. Other encodings pass as they are, as they can differ only in labels. */
enum status encoding_decode(struct bytes file, struct bytes *text, char **copy,
                            struct error *error);

#endif
