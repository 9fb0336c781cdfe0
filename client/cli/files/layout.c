/* Where the numbers of a text file are. */
#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/files/table.h"
#include "engine/base/arith.h"

/* In UTF-8, signs, punctuation and full-width digits start with the bytes that are left out. */
static bool is_letter(unsigned char c)
{
    return (c < 0x80 && isalpha(c)) || (c > 0xc2 && c != 0xe2 && c != 0xef);
}

#define MISSING                                                                                    \
    "na|n/a|n.a.|<na>|nat|*nan[(%]*|null|[\\\\]n|none|nil|missing|undefined|true|false|#*|-|--"

/* "x1" is a name. "5 kg", "$1", "USD 1.50" and "O.5" are values, if not numbers. */
static bool is_name(struct cell cell)
{
    size_t at = 0;
    while (at < cell.length && !is_digit(cell.text[at]) && !is_letter((unsigned char)cell.text[at]))
        at++;
    return at < cell.length && !is_digit(cell.text[at]) && !is_number(cell) &&
           !cell_matches(cell, MISSING "|?[.,][0-9]*|*[0-9][.,][0-9]*");
}

struct cell_counts count_cells(const struct row *row, long labels)
{
    struct cell_counts counts = {.numbered = true};
    struct cell_scanner scanner = row->start;
    struct cell cell, previous = {.text = ""};
    for (long column = 0; column < row->width; column++, previous = cell) {
        scan_cell(&scanner, &cell);
        counts.numbers += is_number(cell);
        if (column < labels)
            continue;
        counts.numbered &= is_integer(cell) && strtol(cell.text, NULL, 10) == counts.cells;
        counts.repeats += counts.cells++ && cell.length == previous.length &&
                          memcmp(cell.text, previous.text, cell.length) == 0;
        counts.empty += !cell.length;
        counts.integers += is_integer(cell);
        counts.names += is_name(cell);
        counts.missing += cell_matches(cell, MISSING);
        counts.quoted += cell.quoted;
    }
    return counts;
}

/* The first delimiter that splits LINE into numbers alone, else the first that splits it; or 0. */
static char delimiter_of(struct cell_scanner line, char decimal)
{
    char splits = 0;
    for (const char *delimiter = ";\t|, "; *delimiter; delimiter++) {
        struct cell_scanner scanner = line;
        scanner.delimiter = *delimiter;
        const struct row row = scan_row(&scanner);
        if (!row.width || (row.cells == 1 && decimal != ','))
            continue;
        const struct cell_counts counts = count_cells(&row, row.margin);
        if (counts.numbers + counts.empty == counts.cells && counts.numbers > (decimal != ','))
            return *delimiter;
        if (!splits && row.cells > 1)
            splits = *delimiter;
    }
    return splits;
}

/* The last line that can be split decides, as titles and headers may be prose. */
static char find_delimiter(struct cell_scanner text, char decimal)
{
    for (const char *start = text.at, *end = strchr(start, '\0'); end > start;
         end = text.at - (text.at > start)) {
        bool filled = false;
        for (text.at = end; text.at > start && text.at[-1] != '\n'; text.at--)
            filled |= isalnum((unsigned char)text.at[-1]) != 0;
        const int delimiter = filled ? delimiter_of(text, decimal) : 0;
        if (delimiter)
            return (char)delimiter;
    }
    return ',';
}

/* Whether HEADER has a cell for each column of ROW, whose last cells may be empty. */
static bool spans(const struct row *header, const struct row *row)
{
    return header->width >= row->width && header->width <= row->cells;
}

/* Whether ROW, which is not as wide as the data and has that many NUMBERS, is a title. */
static bool is_title(const struct table *table, const struct row *row, long numbers)
{
    const struct cell cell = row_cell(row, row->margin);
    if (table->has_header && (numbers || row->start.delimiter != ' '))
        return false;
    if (is_name(cell))
        return !numbers || !table->given.skip_columns;
    return row->width == row->margin + 1 && !numbers && !cell_matches(cell, MISSING) &&
           cell_matches(cell, "*[a-z][a-z]*|[*][*]*");
}

/* Pass the titles and headers of TEXT. Returns whether they leave an index without a name. */
static bool find_header(struct table *table, struct cell_scanner text)
{
    const struct row *above = &table->above;
    struct row *row = &table->first;
    bool named = false;
    while (scan_filled_row(&text, row)) {
        const long margin = table->given.has_skip_columns ? 0 : table->margin;
        const bool corner = cell_matches(row_cell(row, margin), "|#|Unnamed: *");
        const struct cell_counts counts =
            count_cells(row, max_i64(table->first_column, max_i64(row->margin, margin + corner)));
        if (!counts.numbers && cell_matches(row_cell(row, row->margin), "[-=_:+][-=_][-=_:]*"))
            continue;
        const bool names = !counts.numbers && counts.names > counts.missing &&
                           (counts.cells == 1 || counts.repeats < counts.cells - 1);
        const bool wide = spans(row, &table->last), numbered = counts.numbered && counts.cells;
        if (wide ? !names && !(corner && numbered) : !is_title(table, row, counts.numbers))
            break;
        table->above = *row;
        table->has_header |= wide;
        named |= wide && !corner;
    }
    const bool unnamed = table->has_header && !named;
    table->has_header = row->width && spans(above, row);
    /* R's write.table quotes names and row names, and has no cell over the latter. */
    return unnamed ||
           (above->width && above->width + 1 == row->width && row_cell(above, 0).quoted &&
            row_cell(row, 0).quoted && (above->width > 1 || !row_cell(row, 1).quoted));
}

enum status layout_find(struct table *table, struct error *error)
{
    struct file_options *given = &table->given;
    struct cell_scanner text = table->text;
    const char *sep = text.at + (*text.at == '"'); /* as Excel takes it */
    if (strncmp(sep, "sep=", 4) == 0 && sep[4] && strchr(",;\t| ", sep[4])) {
        given->delimiter = (char)(given->delimiter ? given->delimiter : sep[4]);
        scan_line(&text);
    }
    while (text.line <= given->skip_rows && *text.at)
        scan_line(&text);
    table->text.delimiter = text.delimiter =
        (char)(given->delimiter ? given->delimiter : find_delimiter(text, given->decimal));

    struct cell_scanner rest = text;
    long margin = LONG_MAX;
    for (struct row row; scan_filled_row(&rest, &row); table->last = row) {
        if (row.unclosed)
            return INVALID(error, "line %ld: a quote is never closed", row.start.line);
        margin = min_i64(margin, row.margin);
        table->margin = table->last.width ? margin : 0; /* a lone row may just lack a value */
    }
    table->first_column =
        given->has_skip_columns ? min_i64(given->skip_columns, INT_MAX) : table->margin;
    if (given->has_skip_rows)
        scan_filled_row(&text, &table->first);
    else if (find_header(table, text) && !given->has_skip_columns)
        table->first_column++;
    return table->first.width ? STATUS_OK : INVALID(error, "the file has no rows of numbers");
}
