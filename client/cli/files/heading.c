#include "client/cli/files/heading.h"

#include <inttypes.h>
#include <string.h>

#include "client/cli/files/number.h"
#include "engine/model/arith.h"

/* What all rows have in common. */
struct outline {
    int64_t margin; /* empty columns on the left */
    int64_t width;  /* of the last row */
};

/* A row's cells, from the margin on. */
struct summary {
    struct cell first;
    int64_t words;
    int64_t numbers;
    int64_t integers;
    bool counts;             /* the cells are 0, 1, 2... */
    bool counts_after_first; /* those after the first are */
};

static bool is_number(struct cell cell)
{
    return number_parse(cell, (struct notation){'.', true}, NULL) ||
           number_parse(cell, (struct notation){',', true}, NULL);
}

/* Whether CELL is a label, and not a number, a mistyped number or a missing one. */
static bool is_word(struct cell cell)
{
    static const char *const missing[] = {"na", "n/a", "null", "none",  "<na>",
                                          "-",  "?",   "true", "false", NULL};
    if (!cell.length || cell.text[0] == '#' || is_number(cell) || cell_is_one_of(cell, missing))
        return false;
    size_t letters = 0, digits = 0;
    for (size_t i = 0; i < cell.length; i++) {
        const unsigned char c = (unsigned char)cell.text[i];
        letters +=
            ((c | 32) >= 'a' && (c | 32) <= 'z' && (c | 32) != 'e') || (c >= 0xc3 && c != 0xe2);
        digits += is_digit((char)c);
    }
    if (digits == 0 || letters > 1)
        return true;
    /* "x1" is a name. "1x", "$1" and "O.5" are not. */
    const bool named = (cell.text[0] | 32) >= 'a' || cell.text[0] & 0x80;
    return named && cell.text[0] != '\xe2' && cell.text[0] != '\xc2' &&
           !memchr(cell.text, '.', cell.length) && !memchr(cell.text, ',', cell.length);
}

/* The value of a cell of a few digits, else -1. */
static int64_t small_integer(struct cell cell)
{
    int64_t value = 0;
    for (size_t i = 0; i < cell.length; i++) {
        if (i > 17 || !is_digit(cell.text[i]))
            return -1;
        value = 10 * value + (cell.text[i] - '0');
    }
    return cell.length ? value : -1;
}

static bool is_integer(struct cell cell)
{
    const size_t sign = cell.length && cell.text[0] == '-';
    return small_integer((struct cell){.text = cell.text + sign, .length = cell.length - sign}) >=
           0;
}

static struct summary summarise(const struct row *row, int64_t margin)
{
    struct summary summary = {.counts = true, .counts_after_first = true};
    struct scanner scanner = row_from(row, margin);
    for (int64_t i = 0; i < row->width - margin; i++) {
        struct cell cell;
        scan_cell(&scanner, &cell);
        const int64_t integer = small_integer(cell);
        if (i == 0)
            summary.first = cell;
        else
            summary.counts_after_first &= integer == i - 1;
        summary.counts &= integer == i;
        summary.integers += is_integer(cell);
        summary.words += is_word(cell);
        summary.numbers += is_number(cell);
    }
    return summary;
}

static enum status draw_outline(struct scanner text, struct outline *outline, struct error *error)
{
    *outline = (struct outline){.margin = INT64_MAX};
    int64_t rows = 0;
    for (struct row row; scan_row(&text, &row); rows++) {
        if (row.unclosed)
            return INVALID(error, "line %" PRId64 ": a quote is never closed", row.start.line);
        outline->margin = min_i64(outline->margin, row.margin);
        outline->width = row.width;
    }
    if (rows < 2)
        outline->margin = 0;
    return STATUS_OK;
}

/* Whether a row is a header whose first column is an index, as pandas and R write it. */
static bool heads_index(struct summary summary)
{
    static const char *const corners[] = {"", "#", "Unnamed: 0", NULL};
    return cell_is_one_of(summary.first, corners) &&
           (summary.numbers ? summary.counts_after_first : summary.words > 0);
}

/* Whether the rows of DATA, two or more, start with FROM, FROM + 1... */
static bool is_numbered(struct scanner data, int64_t from)
{
    int64_t count = 0;
    for (struct row row; scan_row(&data, &row); count++) {
        if (small_integer(summarise(&row, 0).first) != from + count)
            return false;
    }
    return count > 1;
}

/* Relate HEADER, the last row of words, to the FIRST row of data. */
static enum status match_header(const struct row *header, const struct row *first,
                                struct heading *heading, struct error *error)
{
    const int64_t margin = heading->first_column, line = header->start.line;
    const bool spaced = first->start.delimiter == ' ';
    const bool one_short = header->width + 1 == first->width;
    heading->names_columns = header->width == first->width;
    heading->names_one = header->width - header->margin == 1;
    /* R's write.table quotes its names but not its numbers, and has no name over the index. */
    if (one_short && summarise(header, margin).first.quoted &&
        summarise(first, margin).first.quoted &&
        (!heading->names_one || !summarise(first, first->width - 1).first.quoted)) {
        heading->first_column++;
        return STATUS_OK;
    }
    if (one_short && spaced && (is_numbered(first->start, 0) || is_numbered(first->start, 1)))
        return INVALID(error,
                       "line %" PRId64 ": the column below may be an index or data; give "
                       "--skip-columns 1 or --skip-columns 0",
                       line);

    const size_t length = (size_t)(first->start.at - header->start.at);
    const bool prose = spaced || heading->names_one ||
                       memmem(header->start.at, length, (char[]){first->start.delimiter, ' '}, 2);
    if (heading->names_columns || prose)
        return STATUS_OK;
    return INVALID(error,
                   "line %" PRId64 " has %" PRId64 " cells, but the header on line %" PRId64
                   " has %" PRId64 "; if that is a title, give --skip-rows %" PRId64,
                   first->start.line, first->width, line, header->width, line);
}

/* Without its index, pandas still writes "0,1,2" over the columns. Such a row is data if the next
 * counts on. A mere "0" or "0,1" is common in data, and in doubt only above a column of floats. */
static bool may_number_columns(const struct row *first, struct scanner rest)
{
    struct row row;
    if (!summarise(first, 0).counts || !scan_row(&rest, &row))
        return false;
    if (first->width > 2)
        return small_integer(summarise(&row, 0).first) != first->width;
    do {
        if (summarise(&row, 0).integers == row.width)
            return false;
    } while (scan_row(&rest, &row));
    return true;
}

static enum status check_numbered_columns(const struct row *first, struct scanner rest,
                                          struct error *error)
{
    if (!may_number_columns(first, rest))
        return STATUS_OK;
    return INVALID(error,
                   "line %" PRId64 " may be the column numbers that pandas writes; give "
                   "--skip-rows %" PRId64 " if so, or --skip-rows %" PRId64 " if it is data",
                   first->start.line, first->start.line, first->start.line - 1);
}

enum status heading_find(struct scanner text, const struct file_options *options,
                         struct heading *heading, struct error *error)
{
    struct outline outline;
    const enum status status = draw_outline(text, &outline, error);
    if (status)
        return status;
    *heading = (struct heading){
        .data = text,
        .first_column = options->has_skip_columns ? options->skip_columns : outline.margin,
    };
    if (options->has_skip_rows)
        return STATUS_OK;

    struct row row, header = {0};
    for (; scan_row(&text, &row); header = row) {
        const struct summary summary = summarise(&row, outline.margin);
        if (row.width == outline.width && heads_index(summary)) {
            heading->data = text;
            heading->first_column += !options->has_skip_columns;
            heading->names_columns = true;
            return STATUS_OK;
        }
        /* A title may have numbers in it, but then not the shape of a row. */
        const bool title = is_word(summary.first) && row.width != outline.width;
        if (title || (summary.words && !summary.numbers))
            continue;
        heading->data = row.start;
        if (options->has_skip_columns)
            return STATUS_OK;
        return header.width ? match_header(&header, &row, heading, error)
                            : check_numbered_columns(&row, text, error);
    }
    heading->data = text;
    return STATUS_OK;
}
