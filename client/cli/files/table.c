/* Reading the numbers of a text file. */
#include "client/cli/files/table.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/arith.h"
#include "engine/model/convert.h"
#include "proto/wire/text.h"

/* The first cell that only one decimal mark explains decides. */
static enum status find_notation(struct table *table, struct error *error)
{
    struct notation *notation = &table->notation;
    struct cell cell, doubt = {0};
    long column = 0, doubt_line = 0;
    for (struct cell_scanner data = table->first.start; *data.at;) {
        const long line = data.line;
        const bool label = column < table->first_column;
        column = scan_cell(&data, &cell) ? column + 1 : 0;
        const bool has_comma = memchr(cell.text, ',', cell.length);
        const bool has_point = notation->decimal != '.' && memchr(cell.text, '.', cell.length);
        if (label || (!has_comma && !has_point))
            continue;
        const bool point = is_number_in(cell, '.');
        if (point != is_number_in(cell, ',')) {
            const struct notation plain = {point ? '.' : ',', false};
            *notation = notation->decimal ? *notation : plain;
            notation->grouped |=
                plain.decimal == notation->decimal && !number_parse(cell, plain, NULL);
        } else if (point && !doubt_line && (has_comma || data.delimiter == ';')) {
            doubt = cell; /* Points group thousands only where semicolons are the custom. */
            doubt_line = line;
        }
    }
    if (!notation->decimal && doubt_line)
        return INVALID(error,
                       "line %ld: \"%.*s\" may have decimals or thousands; give --decimal point or "
                       "--decimal comma",
                       doubt_line, (int)min_i64((int64_t)doubt.length, 40), doubt.text);
    *notation = notation->decimal ? *notation : (struct notation){'.', false};
    return STATUS_OK;
}

static enum status refuse_cell(const struct table *table, long line, long column, struct cell cell,
                               struct error *error)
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
        (void)snprintf(
            advice, sizeof advice, "; for a header %sgive --skip-rows %ld%s --skip-columns %ld",
            corner ? "over an index " : "", line, corner ? "" : ", and for labels", column + 1);
    return INVALID(error, "line %ld, column %ld: \"%s\" %s%s", line, column + 1,
                   text_quote(quoted, sizeof quoted, cell.text, cell.length), cause, advice);
}

/* Make CELL the element at INDEX, and return whether it is a number that f64 can hold. */
static bool read_cell(struct table *table, struct cell cell, long index)
{
    struct scalar value;
    if (!number_parse(cell, table->notation, &value) || is_overflow(cell, value))
        return false;
    if (table->dtype == DTYPE_F64 && is_complex(cell)) {
        table->dtype = DTYPE_C128;
        for (long i = index; i-- > 0;)
            element_set(DTYPE_C128, table->numbers, i, ROUND_NEAREST,
                        (struct scalar){table->numbers[i], 0});
    }
    element_set(table->dtype, table->numbers, index, ROUND_NEAREST, value);
    return true;
}

static enum status read_row(struct table *table, struct row row, struct error *error)
{
    /* Empty cells on the right are padding, unless they are under a name or a number. */
    const struct row *first = &table->first;
    const long expected = table->has_header ? table->above.width : first->width;
    const long width = max_i64(row.width, min_i64(row.cells, expected)), line = row.start.line;
    long count = table->rows * table->columns;
    if (count + width > table->capacity) {
        table->capacity = 2 * (count + width);
        double *larger =
            reallocarray(table->numbers, (size_t)table->capacity, sizeof(struct scalar));
        if (!larger)
            return NO_MEMORY(error);
        table->numbers = larger;
    }
    for (long column = 0; column < width; column++) {
        struct cell cell;
        scan_cell(&row.start, &cell);
        if (column >= table->first_column && !read_cell(table, cell, count++))
            return refuse_cell(table, line, column, cell, error);
    }
    if (row.width == first->width)
        return STATUS_OK;
    return INVALID(error, "line %ld has %ld cell%s, but line %ld has %ld%s", line, row.width,
                   row.width == 1 ? "" : "s", first->start.line, first->width,
                   row.width < first->width && !*row.start.at ? "; the file may be truncated" : "");
}

/* Give TEXT one kind of line end, minus and space. A no-break space that groups digits stays. */
static void normalise(char *text)
{
    char *out = text;
    for (const char *at = text; *at && !(*at == '\x1a' && !at[1]); at++) { /* DOS's end of file */
        const bool in_number = out > text && is_digit(out[-1]);
        if (strncmp(at, "\u2212", 3) == 0) {
            *out++ = '-';
            at += 2;
        } else if (strncmp(at, "\u00a0", 2) == 0 && !(in_number && is_digit(at[2]))) {
            *out++ = ' ';
            at++;
        } else if (*at != '\r' || at[1] != '\n') {
            *out++ = (char)(*at == '\r' ? '\n' : *at);
        }
    }
    *out = '\0';
}

static enum status read_text(struct table *table, char *text, size_t bytes, struct error *error)
{
    if (!text)
        return NO_MEMORY(error);
    if (strlen(text) < bytes)
        return UNSUPPORTED(error, "this is not .npy, .safetensors or text: it has zero bytes; if "
                                  "it is UTF-16 without a byte order mark, save it as UTF-8");
    normalise(text);
    table->text = (struct cell_scanner){.at = text, .line = 1};
    table->notation = (struct notation){table->given.decimal, table->given.decimal != 0};
    if (layout_find(table, error) || doubt_delimiter(table, error) ||
        (!table->given.decimal && find_notation(table, error)))
        return error->status;
    table->columns = max_i64(table->first.width - table->first_column, 0);
    struct cell_scanner data = table->first.start;
    for (struct row row; scan_filled_row(&data, &row); table->rows++) {
        if (read_row(table, row, error))
            return error->status;
    }
    return table->columns ? doubt_numbers(table, error) : INVALID(error, "no column has numbers");
}

enum status table_read(struct bytes file, const struct file_options *options,
                       struct contents *contents, struct error *error)
{
    struct table table = {.given = *options, .dtype = DTYPE_F64};
    struct word text = {file.data, file.size};
    char *decoded;
    enum status status = text_decode(&text, &decoded, error);
    char *copy = status ? NULL : strndup(text.text, text.bytes);
    free(decoded);
    if (!status)
        status = read_text(&table, copy, text.bytes, error);
    free(copy);
    contents->numbers = table.numbers;
    contents->only = (struct stored){
        .type = element_type_of(table.dtype),
        .rank = 2,
        .shape = {table.rows, table.columns},
        .count = table.rows * table.columns,
        .data = (const char *)table.numbers,
    };
    return status;
}
