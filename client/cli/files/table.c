/* Reading the numbers of a text file. */
#include "client/cli/files/table.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/arith.h"
#include "proto/wire/text.h"

static enum status refuse_cell(const struct table *table, int64_t line, int64_t column,
                               struct cell cell, struct error *error)
{
    const char *cause = "is not a number";
    char quoted[48], advice[128] = "";
    if (!cell.length)
        cause = "is an empty cell, where a missing value would be nan";
    else if (number_parse(cell, table->notation, NULL))
        cause = "is too large for f64";
    else if (is_number(cell))
        cause = "does not fit the decimal mark of the other numbers, which --decimal sets";
    const bool leads = column == table->first_column, corner = leads && !cell.length;
    if (table->rows == 0 && (!table->has_header || (leads && !corner)))
        (void)snprintf(advice, sizeof advice,
                       "; for a header %sgive --skip-rows %" PRId64 "%s --skip-columns %" PRId64,
                       corner ? "over an index " : "", line, corner ? "" : ", and for labels",
                       column + 1);
    return INVALID_LINE(error, line, ", column %" PRId64 ": \"%s\" %s%s", column + 1,
                        text_quote(quoted, sizeof quoted, cell.text, cell.length), cause, advice);
}

static enum status read_row(struct table *table, const struct row *row, struct error *error)
{
    /* Empty cells on the right are padding, unless they are under a name or a number. */
    const int64_t expected = table->has_header ? table->above.width : table->first.width;
    const int64_t width = max_i64(row->width, min_i64(row->cells, expected));
    if (table->count + (size_t)width > table->capacity) {
        table->capacity = 2 * (table->count + (size_t)width);
        double *larger = reallocarray(table->numbers, table->capacity, sizeof *larger);
        if (!larger)
            return NO_MEMORY(error);
        table->numbers = larger;
    }
    struct cell_scanner scanner = row->start;
    int64_t integers = 0;
    for (int64_t column = 0; column < width; column++) {
        struct cell cell;
        scan_cell(&scanner, &cell);
        if (column < table->first_column)
            continue;
        double *value = &table->numbers[table->count++];
        if (!number_parse(cell, table->notation, value) ||
            (isinf(*value) && is_digit(cell.text[cell.length - 1])))
            return refuse_cell(table, row->start.line, column, cell, error);
        integers += is_integer(cell);
        table->integers_in_first_column += column == table->first_column && integers;
        table->quoted += cell.quoted;
        table->quoted_in_first_row +=
            !table->rows && cell.quoted && !memchr(cell.text, ',', cell.length);
    }
    table->integers += integers;
    table->rows_of_integers += integers == table->columns;
    table->first_row_is_integers |= !table->rows && integers == table->columns;
    if (row->width == table->first.width)
        return STATUS_OK;
    const bool cut = row->width < table->first.width && scanner.at == scanner.end;
    return INVALID_LINE(error, row->start.line,
                        " has %" PRId64 " %s, but line %" PRId64 " has %" PRId64 "%s", row->width,
                        row->width == 1 ? "cell" : "cells", table->first.start.line,
                        table->first.width, cut ? "; the file may be truncated" : "");
}

static enum status read_text(struct table *table, struct word text, struct error *error)
{
    if (memchr(text.text, 0, text.bytes))
        return UNSUPPORTED(error, "this is not .npy, .safetensors or text: it has zero bytes; if "
                                  "it is UTF-16 without a byte order mark, save it as UTF-8");
    text.bytes -= text.bytes && text.text[text.bytes - 1] == '\x1a'; /* DOS's end of file */
    table->text = (struct cell_scanner){.at = text.text, .end = text.text + text.bytes, .line = 1};
    if (layout_find(table, error))
        return error->status;
    table->columns = table->first.width - table->first_column;
    struct cell_scanner data = table->first.start;
    for (struct row row; scan_row(&data, &row); table->rows++) {
        if (read_row(table, &row, error))
            return error->status;
    }
    return table->count ? doubt_numbers(table, error)
                        : INVALID(error, "the file has no rows of numbers");
}

enum status table_read(struct bytes file, const struct file_options *options,
                       struct contents *contents, struct error *error)
{
    struct table table = {.given = *options};
    struct word text = {file.data, file.size};
    char *copy;
    const enum status status =
        text_decode(&text, &copy, error) ? error->status : read_text(&table, text, error);
    free(copy);
    contents->numbers = table.numbers;
    if (status)
        return status;
    contents->tensors = malloc(sizeof *contents->tensors);
    if (!contents->tensors)
        return NO_MEMORY(error);
    contents->count = 1;
    *contents->tensors = (struct stored){
        .type = {DTYPE_F64, 'f', sizeof(double)},
        .rank = 2,
        .shape = {table.rows, table.columns},
        .count = (int64_t)table.count,
        .data = (const char *)table.numbers,
    };
    return STATUS_OK;
}
