/* Sizes for people, and a line of progress on standard error where that is a terminal. */
#ifndef CLIENT_CLI_PROGRESS_H
#define CLIENT_CLI_PROGRESS_H

#include <stddef.h>
#include <stdint.h>

/* BYTES such as "1.5 GiB". The text lasts to the end of the enclosing block. */
#define SIZE_TEXT(bytes) size_text(bytes, (char[SIZE_TEXT_BYTES]){0})
#define SIZE_TEXT_BYTES 24
const char *size_text(int64_t bytes, char text[SIZE_TEXT_BYTES]);

enum direction {
    SENDING,
    RECEIVING
};

/* The next TOTAL bytes in DIRECTION are LABEL's. */
void progress_expect(enum direction direction, const char *label, int64_t total);
/* Count bytes that have moved. This is libgemmd's progress function. */
void progress_advance(void *unused, uint64_t sent_bytes, uint64_t received_bytes);

/* Say that the tensor at INDEX of COUNT is next, after so many BYTES. */
void progress_count(size_t index, size_t count, int64_t bytes);

/* Erase the line, if there is one, and expect no more. */
void progress_clear(void);

#endif
