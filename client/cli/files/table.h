/* A text file on its way to one f64 matrix. docs/files.md states the rules: layout.c finds the
 * numbers, table.c reads them, and doubt.c refuses what could mean something else. */
#ifndef CLIENT_CLI_FILES_TABLE_H
#define CLIENT_CLI_FILES_TABLE_H

#include <inttypes.h>

#include "client/cli/files/number.h"

#define INVALID_LINE(error, line, format, ...)                                                     \
    INVALID(error, "line %" PRId64 format, line, __VA_ARGS__)

struct table {
    struct file_options given; /* with the delimiter of a "sep=" line */
    struct cell_scanner text;  /* from the first line */
    struct row above;          /* the last title or header; its width is 0 if there is none */
    struct row first;          /* of the data */
    int64_t last_line;         /* where the last row starts */
    bool has_header;           /* ABOVE has a cell for each column */
    bool has_index;            /* that has no name, and is left out */
    int64_t first_column;      /* of the data, from 0 */
    struct notation notation;

    double *numbers;
    size_t count, capacity;
    int64_t rows, columns;
    /* How the numbers are written. In the first row, quotes that a comma needs do not count. */
    int64_t integers, integers_in_first_column, rows_of_integers, quoted, quoted_in_first_row;
    bool first_row_is_integers;
};

/* Fill TABLE down to its notation, from its options and text. */
enum status layout_find(struct table *table, struct error *error);

/* Fail if what seem to be TABLE's delimiters may be parts of numbers. */
enum status doubt_delimiter(const struct table *table, struct error *error);

/* Fail if the numbers that TABLE has read may include labels, or may not be one whole matrix. */
enum status doubt_numbers(const struct table *table, struct error *error);

/* Whether the first row of MATRIX, written as integers, could be its columns' labels. ROWS and
 * COLUMNS are at least 1. FLOATS_BELOW: no other row is written as integers alone. */
bool resembles_header(const struct file_tensor *matrix, int64_t rows, int64_t columns,
                      bool floats_below);

#endif
