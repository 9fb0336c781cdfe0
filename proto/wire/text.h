/* Text from a peer or a file: decoded, and made fit for messages and logs. */
#ifndef PROTO_WIRE_TEXT_H
#define PROTO_WIRE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "engine/base/error.h"

#define UTF8_MARK "\xef\xbb\xbf"

struct word {
    const char *text; /* not terminated */
    size_t bytes;
};

/* Whether the LENGTH bytes at TEXT are UTF-8 without control characters. */
bool text_is_clean(const char *text, size_t length);

/* Copy the LENGTH bytes at TEXT to the SIZE bytes at OUT (at least 4) as a clean, terminated
 * string. Each byte that is not clean becomes \xNN, and "..." replaces what does not fit. Returns
 * OUT. */
const char *text_quote(char *out, size_t size, const char *text, size_t length);
/* The same for a string, in SIZE bytes that last to the end of the enclosing block. */
#define QUOTED(text, size) text_quote((char[size]){0}, size, text, strlen(text))

/* Turn the bytes of a file, TEXT, into text without a byte order mark. Where a mark says UTF-16 or
 * UTF-32, TEXT becomes terminated UTF-8 in *COPY, which is the caller's to free, even on failure.
 * Other bytes stay where they are, and *COPY is NULL. ERROR repeats nothing of the text. */
enum status text_decode(struct word *text, char **copy, struct error *error);

#endif
