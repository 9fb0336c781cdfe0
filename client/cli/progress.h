/* Sizes for people, and a line of progress on standard error where that is a terminal. */
#ifndef CLIENT_CLI_PROGRESS_H
#define CLIENT_CLI_PROGRESS_H

#include <stddef.h>
#include <stdint.h>

/* Write BYTES such as "1.5 GiB", and return TEXT. */
#define SIZE_TEXT_BYTES 24
const char *size_text(int64_t bytes, char text[SIZE_TEXT_BYTES]);

/* Say how many bytes of LABEL have moved. ACTION is a word such as "sending". */
void progress_show(const char *action, const char *label, int64_t done, int64_t total);

/* Say that the tensor at INDEX of COUNT is next. */
void progress_count(size_t index, size_t count);

/* Erase the line, if there is one. */
void progress_clear(void);

#endif
