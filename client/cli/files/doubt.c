/* Signs that a text file means something else than it seems to. Each names what settles it,
 * and is not looked for once its flag is given. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/files/table.h"
#include "engine/base/arith.h"
#include "proto/wire/text.h"

#define FIRST_YEAR 1900
#define LAST_YEAR 2100

/* Such as the second half of "1 +2j". */
static bool is_signed_imaginary(struct cell cell)
{
    return is_complex(cell) && cell_matches(cell, "[-+]*") && !cell_matches(cell, "*[0-9.fn][-+]*");
}

enum status doubt_delimiter(const struct table *table, struct error *error)
{
    const char delimiter = table->text.delimiter;
    const bool comma = delimiter == ',';
    if (table->given.delimiter || (comma ? table->has_header : delimiter != ' '))
        return STATUS_OK;
    /* FOUND: a pair that only one number explains. HINTED: one will do, if all rows may be one. */
    bool found = false, one_column = comma, thousands = true, hinted = table->above.width == 1;
    struct cell a, b, pair = {0};
    long line = 0;
    struct cell_scanner data = table->first.start;
    for (struct row row; !found && scan_filled_row(&data, &row);) {
        hinted |= row.cells == 1;
        one_column &= row.width <= 2;
        scan_cell(&row.start, &a);
        for (long column = 1; column < row.width && !found; column++, a = b) {
            line = row.start.line;
            scan_cell(&row.start, &b);
            pair = (struct cell){.text = a.text, .length = (size_t)(b.text - a.text) + b.length};
            const bool joined = is_integer(a) && b.length && is_digit(b.text[0]) &&
                                a.text + a.length + 1 == b.text && b.text[-1] == delimiter;
            found = joined && (comma ? b.length > 1 && b.text[0] == '0' && is_digit(b.text[1])
                                     : cell_matches(b, "???,*|0[0-9][0-9]|0[0-9][0-9].*"));
            found |= !comma && is_number(a) && !is_complex(a) && is_signed_imaginary(b);
            found = found && is_number(b);
            one_column = one_column && joined && is_number_in(pair, ',');
            thousands = thousands && one_column && b.length == 3 && is_number_in(pair, '.');
            hinted |= one_column && (!memcmp(pair.text, "-0,", 3) || memchr(b.text, 'E', b.length));
        }
    }
    if (!found && !(one_column && line && (hinted || thousands)))
        return STATUS_OK;
    char quoted[48];
    return INVALID(error, "line %ld: \"%s\" may be one number or two; give --delimiter %s", line,
                   text_quote(quoted, sizeof quoted, pair.text, pair.length),
                   comma ? "comma for two, --decimal comma for a fraction, or --delimiter tab "
                           "--decimal point for thousands"
                         : "space for two, or save the numbers without spaces in them");
}

/* Whether COMMENT declares anything but the matrix that was read. */
static bool contradicts(const struct table *table, struct cell comment)
{
    char truth[256];
    (void)snprintf(
        truth, sizeof truth,
        "*: matrix|*: float matrix|*: bool*|*scalar|# rows: %ld|# columns: %ld|*(%ld, %ld)*",
        table->rows, table->columns, table->rows, table->columns);
    return cell_matches(comment, "# type:*|# nnz:*|# rows: [0-9]*|# columns: [0-9]*|"
                                 "*shape*([0-9]*, *|*sparse matrix*") &&
           !cell_matches(comment, truth);
}

/* Look at the comments and the empty rows. *NAMES becomes the last line above the data. */
static enum status doubt_skipped_lines(const struct table *table, bool floats, struct row *names,
                                       struct error *error)
{
    const long first = table->first.start.line;
    bool headed = false;
    for (struct cell_scanner text = table->text; text.line < table->last.start.line;) {
        struct cell_scanner cells = text;
        const struct cell line = scan_line(&text);
        const bool above = text.line <= first, comment = above && line.text[0] == '#';
        const char *cause = NULL;
        cells.at += comment;
        const struct row row = scan_row(&cells);
        *names = above && row.width ? row : *names;
        headed |= comment;
        if (table->given.has_skip_rows)
            continue;
        if (comment && contradicts(table, line))
            cause = "declares something else than the matrix below it; save one full matrix";
        else if (headed && !above && !row.width && cell_matches(line, "#[a-z]*|# [a-z]*"))
            cause = "may start another matrix; save each in its own file";
        else if (table->has_header && text.line > table->above.start.line && !row.width && floats &&
                 row.cells > 1 && row.cells == table->first.cells && !table->first_column)
            return INVALID(error,
                           "line %ld may be a row of missing values; write them as nan, or give "
                           "--skip-rows %ld to ignore the line",
                           text.line - 1, first - 1);
        if (cause)
            return INVALID(error, "line %ld %s", text.line - 1, cause);
    }
    return STATUS_OK;
}

bool resembles_header(const struct file_tensor *matrix, int64_t columns, bool floats_below)
{
    double last = -1;
    for (int64_t i = 0; i < columns; i++) {
        const double value = tensor_value(matrix, i);
        if (value != floor(value) || value <= last)
            return false;
        last = value;
    }
    const bool numbered = last == (double)(columns - 1);
    return (numbered || (tensor_value(matrix, 0) >= FIRST_YEAR && last <= LAST_YEAR)) &&
           (floats_below || (columns > 1 + numbered && tensor_value(matrix, columns) != last + 1));
}

/* How many columns on the left order the rows as an index does, or 0. Where a row first differs
 * from the one above, it counts up by one, or rises within the first INTEGERS columns. */
static long ordered_columns(const struct table *table, long integers)
{
    const struct file_tensor matrix = {.dtype = table->dtype, .data = table->numbers};
    bool counts = true, rises = true;
    long levels = 0;
    for (long i = 1; i < table->rows; i++) {
        long level = -1;
        double value, above;
        do {
            if (++level == table->columns)
                return 0;
            value = tensor_value(&matrix, i * table->columns + level);
            above = tensor_value(&matrix, (i - 1) * table->columns + level);
        } while (above == floor(above) && value == above);
        const bool whole = above == floor(above) && value == floor(value);
        counts &= whole && value == above + 1;
        rises &= whole && value > above && level < integers;
        levels = max_i64(levels, level + 1);
    }
    return levels < table->columns && (counts || (rises && table->rows + levels > 3)) ? levels : 0;
}

/* How many columns on the left may be an index, given the NAMES over them. */
static long index_columns(const struct table *table, struct row names, long integers)
{
    const long width = table->first.width, left = table->first_column;
    /* A comment has its own delimiter, and spaces do not show which name is over which column. */
    const bool loose = table->above.width >= max_i64(width - 1, 1) && table->text.delimiter == ' ';
    for (const char *own = ",; "; *own && names.width && names.width != width && !loose; own++)
        names = scan_row(&(struct cell_scanner){names.start.at, names.start.line, *own});
    if (names.width != width && !loose)
        return 0;
    const struct cell name = row_cell(&names, names.width == width ? left : 0);
    const bool named = left == table->margin && !is_number(name) && !cell_matches(name, "*:");
    return max_i64(max_i64(names.margin - left, cell_matches(name, "|Unnamed: *|id|*_id|index")),
                   named ? ordered_columns(table, integers) : 0);
}

/* The first two rows and the last stand for how the numbers are written. */
enum status doubt_numbers(const struct table *table, struct error *error)
{
    const struct row *above = &table->above, *first = &table->first;
    const long line = first->start.line, left = table->first_column, columns = table->columns;
    const struct cell_counts top = count_cells(first, left), end = count_cells(&table->last, left);
    const char delimiter = table->text.delimiter;
    const bool open = !table->given.has_skip_rows, labelled = left > table->margin;
    const bool headless = !table->has_header && (!labelled || table->given.has_skip_columns);
    struct row names = {0};
    if (doubt_skipped_lines(table, !top.integers && !end.integers, &names, error))
        return error->status;
    const size_t length = above->width ? (size_t)(first->start.at - above->start.at) : 0;
    const bool prose = !length || delimiter == ' ' || above->width == above->margin + 1 ||
                       memmem(above->start.at, length, (char[]){delimiter, ' '}, 2);
    if (headless &&
        (!prose || (above->width <= table->given.skip_columns && above->cells >= first->width)))
        return INVALID(
            error, "line %ld is not as wide as line %ld; if it is a title, give --skip-rows %ld",
            above->start.line, line, above->start.line);
    const struct file_tensor matrix = {.dtype = table->dtype, .data = table->numbers};
    struct cell_scanner data = first->start;
    struct row second = scan_row(&data);
    const bool floats_below = scan_filled_row(&data, &second) &&
                              count_cells(&second, left).integers < columns &&
                              end.integers < columns;
    const bool integers = top.integers == columns;
    const bool marked = memchr(row_cell(first, left).text, ',', row_cell(first, left).length);
    if (open && ((top.quoted == columns && end.quoted < columns && !marked) ||
                 (labelled && first->margin > table->margin) ||
                 (headless && integers && table->rows > 1 &&
                  resembles_header(&matrix, columns, floats_below && delimiter != ' '))))
        return INVALID(error,
                       "line %ld may be a header of numbers; give --skip-rows %ld if so, or "
                       "--skip-rows %ld if it is data",
                       line, line, line - 1);
    const bool quoted = top.quoted == 1 && row_cell(first, left).quoted && end.quoted && !marked;
    const long labels =
        max_i64(quoted, index_columns(table, above->width ? *above : names,
                                      integers || !floats_below ? 0 : top.integers));
    if (labels && columns > 1 && !table->given.has_skip_columns)
        return INVALID(error,
                       "line %ld: the cells up to column %ld may be an index; give --skip-columns "
                       "%ld if so, or --skip-columns %ld if they are data",
                       line, left + labels, left + labels, left);
    return STATUS_OK;
}
