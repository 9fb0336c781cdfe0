/* A text file on its way to one f64 or c128 matrix. docs/files.md states the rules: layout.c finds
 * the numbers, table.c reads them, and doubt.c refuses what could mean something else. */
#ifndef CLIENT_CLI_FILES_TABLE_H
#define CLIENT_CLI_FILES_TABLE_H

#include "client/cli/files/number.h"

struct table {
    struct file_options given; /* with the delimiter of a "sep=" line */
    struct cell_scanner text;  /* from the first line */
    struct row above;          /* the last title or header; its width is 0 if there is none */
    struct row first, last;    /* of the data */
    bool has_header;           /* ABOVE has a cell for each column */
    long margin, first_column; /* the empty columns on the left; those and the labels */
    struct notation notation;
    enum dtype dtype; /* of NUMBERS: c128 from the first complex cell on */
    double *numbers;
    long rows, columns, capacity;
};

/* How many cells of each kind a row has. */
struct cell_counts {
    long cells, empty, numbers, integers, names, missing, repeats, quoted;
    bool numbered; /* 0, 1, 2... */
};

/* The counts leave out the first LABELS columns, but for numbers. */
struct cell_counts count_cells(const struct row *row, long labels);

/* Fill TABLE down to its first column, from its options and text. */
enum status layout_find(struct table *table, struct error *error);

/* Fail if what seem to be TABLE's delimiters may be parts of numbers. */
enum status doubt_delimiter(const struct table *table, struct error *error);

/* Fail if the numbers that TABLE has read may include labels, or may not be one whole matrix. */
enum status doubt_numbers(const struct table *table, struct error *error);

/* Whether the first row of MATRIX, which has a second, is 0,1,2 or years and could be a header. */
bool resembles_header(const struct file_tensor *matrix, int64_t columns, bool floats_below);

#endif
