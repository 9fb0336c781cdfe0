/* Signs that a text file means something else than it seems to. Each names the flag that settles
 * it, and is not looked for once that flag is given. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/files/table.h"
#include "proto/wire/text.h"

#define FIRST_YEAR 1900
#define LAST_YEAR 2100

enum status doubt_delimiter(const struct table *table, struct error *error)
{
    const char delimiter = table->text.delimiter;
    const bool comma = delimiter == ',';
    if (table->given.delimiter || (comma ? table->has_header : delimiter != ' '))
        return STATUS_OK;
    /* FOUND: a pair that only one number explains. HINTED: one will do, if all rows may be one. */
    bool found = false, one_column = comma, thousands = true, hinted = table->above.width == 1;
    struct cell a, b, pair = {0};
    int64_t line = 0;
    struct cell_scanner data = table->first.start;
    for (struct row row; !found && scan_row(&data, &row);) {
        hinted |= row.cells == 1;
        one_column &= row.width <= 2;
        scan_cell(&row.start, &a);
        for (int64_t column = 1; column < row.width && !found; column++, a = b) {
            line = row.start.line;
            scan_cell(&row.start, &b);
            pair = (struct cell){.text = a.text, .length = (size_t)(b.text - a.text) + b.length};
            const bool joined = is_integer(a) && b.length && is_digit(b.text[0]) &&
                                a.text + a.length + 1 == b.text && b.text[-1] == delimiter;
            found = joined && (comma ? b.length > 1 && b.text[0] == '0' && is_digit(b.text[1])
                                     : cell_matches(b, "???,*|0[0-9][0-9]|0[0-9][0-9].*"));
            found = found && is_number(b);
            one_column = one_column && joined && is_number_in(pair, ',');
            thousands = thousands && one_column && b.length == 3 && is_number_in(pair, '.');
            hinted |= one_column && (!memcmp(pair.text, "-0,", 3) || memchr(b.text, 'E', b.length));
        }
    }
    if (!found && !(one_column && line && (hinted || thousands)))
        return STATUS_OK;
    char quoted[48];
    return INVALID_LINE(error, line, ": \"%s\" may be one number or two; give --delimiter %s",
                        text_quote(quoted, sizeof quoted, pair.text, pair.length),
                        comma ? "comma for two, --decimal comma for a fraction, or --delimiter tab "
                                "--decimal point for thousands"
                              : "space for two, or save the numbers without grouping");
}

/* Whether COMMENT declares anything but the matrix that was read. */
static bool contradicts(const struct table *table, struct cell comment)
{
    char truth[256];
    (void)snprintf(truth, sizeof truth,
                   "*: matrix|*: float matrix|*: bool*|*scalar|# rows: %" PRId64
                   "|# columns: %" PRId64 "|*(%" PRId64 ", %" PRId64 ")*",
                   table->rows, table->columns, table->rows, table->columns);
    return cell_matches(comment, "# type:*|# nnz:*|# rows: [0-9]*|# columns: [0-9]*|"
                                 "*shape*([0-9]*, *|*sparse matrix*") &&
           !cell_matches(comment, truth);
}

/* Look at the comments and the empty rows. *ABOVE becomes the last line above the data. */
static enum status doubt_skipped_lines(const struct table *table, struct row *above,
                                       struct error *error)
{
    const int64_t first = table->first.start.line;
    const int64_t top = table->has_header ? table->above.start.line : first;
    bool headed = false;
    for (struct cell_scanner text = table->text; text.line < table->last_line;) {
        struct cell_scanner rest = text;
        const struct cell line = scan_line(&text);
        const bool comment = line.length && line.text[0] == '#';
        const char *cause = NULL;
        struct row row = {0};
        rest.end = line.text + line.length;
        rest.at += comment && rest.line < first;
        const bool filled = scan_row(&rest, &row);
        if (text.line <= first && filled)
            *above = row;
        headed |= comment && text.line <= first;
        if (comment && text.line <= first && contradicts(table, line))
            cause = "declares something else than the matrix below it; save one full matrix";
        else if (headed && text.line > first && !filled && cell_matches(line, "#[a-z]*|# [a-z]*"))
            cause = "may start another matrix; save each in its own file";
        else if (text.line > top && !filled && !table->integers && row.cells > 1 &&
                 row.cells == table->first.cells && !table->first_column)
            cause = "may be a row of missing values; write them as nan";
        if (cause && !table->given.has_skip_rows)
            return INVALID_LINE(error, text.line - 1,
                                " %s, or give --skip-rows %" PRId64 " to ignore the line", cause,
                                first - 1);
    }
    return STATUS_OK;
}

bool resembles_header(const struct file_tensor *matrix, int64_t rows, int64_t columns,
                      bool floats_below)
{
    const double first = tensor_value(matrix, 0);
    double last = -1;
    for (int64_t i = 0; i < columns; i++) {
        const double value = tensor_value(matrix, i);
        if (rows < 2 || value != floor(value) || value <= last)
            return false;
        last = value;
    }
    const bool numbered = last == (double)(columns - 1);
    if (!numbered && (first < FIRST_YEAR || last > LAST_YEAR))
        return floats_below && rows > 2 && columns > 2;
    return floats_below || (columns > 1 + numbered && tensor_value(matrix, columns) != last + 1);
}

static enum status doubt_first_rows(const struct table *table, struct error *error)
{
    const struct row *above = &table->above, *first = &table->first;
    const int64_t line = first->start.line;
    const char delimiter = first->start.delimiter;
    const bool headless = !table->has_header && !table->has_index;
    if (headless && above->width) {
        const size_t length = (size_t)(first->start.at - above->start.at);
        const bool prose = delimiter == ' ' || above->width == above->margin + 1 ||
                           memmem(above->start.at, length, (char[]){delimiter, ' '}, 2);
        if (!prose || (above->width <= table->given.skip_columns && above->cells >= first->width))
            return INVALID_LINE(error, above->start.line,
                                " is not as wide as line %" PRId64
                                "; if it is a title, give --skip-rows %" PRId64,
                                line, above->start.line);
    }
    const struct file_tensor matrix = {.dtype = DTYPE_F64, .data = table->numbers};
    const bool labels =
        table->quoted_in_first_row == table->columns && table->quoted < (int64_t)table->count;
    if (labels ||
        (headless && table->first_row_is_integers &&
         resembles_header(&matrix, table->rows, table->columns, table->rows_of_integers == 1)))
        return INVALID_LINE(error, line,
                            " may be a header of numbers; give --skip-rows %" PRId64
                            " if so, or --skip-rows %" PRId64 " if it is data",
                            line, line - 1);
    return STATUS_OK;
}

/* Whether the first column, under NAMES, may be an index. */
static bool resembles_index(const struct table *table, const struct row *names)
{
    const int64_t width = table->first.width;
    /* Spaces do not show which name is over which column. */
    const bool loose = table->above.width >= width - 1 && table->text.delimiter == ' ';
    if (table->columns < 2 || table->integers_in_first_column < table->rows ||
        (names->width != width && !loose))
        return false;
    const struct cell name = row_cell(names, names->width == width ? table->first_column : 0);
    if (cell_matches(name, "|id|*_id|index"))
        return true;
    bool counts = table->rows > 1, rises = table->rows > 2 && !table->rows_of_integers;
    for (size_t i = (size_t)table->columns; i < table->count; i += (size_t)table->columns) {
        const double step = table->numbers[i] - table->numbers[i - (size_t)table->columns];
        counts &= step == 1;
        rises &= step > 0;
    }
    return (counts || rises) && !table->has_index && !is_number(name) && !cell_matches(name, "*:");
}

enum status doubt_numbers(const struct table *table, struct error *error)
{
    struct row line_above = {0};
    if (doubt_skipped_lines(table, &line_above, error) ||
        (!table->given.has_skip_rows && doubt_first_rows(table, error)))
        return error->status;
    const struct row *names = table->above.width ? &table->above : &line_above;
    if (table->given.has_skip_columns || !resembles_index(table, names))
        return STATUS_OK;
    return INVALID_LINE(error, names->start.line,
                        ": column %" PRId64
                        " below it may be an index; give --skip-columns %" PRId64
                        " if so, or --skip-columns %" PRId64 " if it is data",
                        table->first_column + 1, table->first_column + 1, table->first_column);
}
