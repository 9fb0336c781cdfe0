/* Text split into rows and cells, without copying. */
#ifndef CLIENT_CLI_FILES_SCAN_H
#define CLIENT_CLI_FILES_SCAN_H

#include "client/cli/files/stored.h"

/* A place in text that is terminated, and whose lines end in "\n". Copy it to come back. */
struct cell_scanner {
    const char *at;
    long line;      /* from 1 */
    char delimiter; /* a space stands for any run of spaces and tabs */
};

/* Without its quotes and the blanks around it. */
struct cell {
    const char *text;
    size_t length;
    bool quoted;
    bool unclosed; /* its quote runs to the end of the text */
};

struct row {
    struct cell_scanner start;
    long margin; /* the empty cells before the first that is not */
    long width;  /* the cells up to the last that is not empty */
    long cells;  /* with the empty ones on the right */
    bool unclosed;
};

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Whether CELL matches, in any case, one of the shell PATTERNS, which "|" separates. */
bool cell_matches(struct cell cell, const char *patterns);

/* Move to the start of the next line, and return what was left of this one. */
struct cell scan_line(struct cell_scanner *scanner);

/* Read a cell, and return whether its row has another. */
bool scan_cell(struct cell_scanner *scanner, struct cell *cell);

struct row scan_row(struct cell_scanner *scanner);

/* Pass the next row that is neither empty nor a comment. If there is none, ROW's width is 0. */
bool scan_filled_row(struct cell_scanner *scanner, struct row *row);

/* The cell of ROW in COLUMN, which counts from 0 and is less than its width. */
struct cell row_cell(const struct row *row, long column);

#endif
