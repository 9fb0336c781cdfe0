/* Where the numbers of a text file are, and how they are written. */
#include <ctype.h>
#include <string.h>

#include "client/cli/files/table.h"
#include "engine/base/arith.h"

/* What kinds of cells a row has. */
struct summary {
    int64_t unnamed; /* on the left, as over an index; the counts leave these out */
    int64_t cells, empty, numbers, names, missing, repeats;
    bool numbered; /* 0, 1, 2... */
};

/* In UTF-8, signs, punctuation and full-width digits start with the bytes that are left out. */
static bool is_letter(unsigned char c)
{
    return (c < 0x80 && isalpha(c)) || (c > 0xc2 && c != 0xe2 && c != 0xef);
}

static bool is_missing(struct cell cell)
{
    return cell_matches(cell,
                        "na|n/a|n.a.|<na>|nat|*nan[(%]*|null|[\\\\]n|none|nil|missing|undefined|"
                        "true|false|#*|-|--");
}

/* "x1" is a name. "5 kg", "$1", "USD 1.50" and "O.5" are values, if not numbers. */
static bool is_name(struct cell cell)
{
    size_t at = 0;
    while (at < cell.length && !is_digit(cell.text[at]) && !is_letter((unsigned char)cell.text[at]))
        at++;
    return at < cell.length && !is_digit(cell.text[at]) && !is_number(cell) && !is_missing(cell) &&
           !cell_matches(cell, "?[.,][0-9]*|*[0-9][.,][0-9]*");
}

/* The counts also leave out the first LABELS columns, but for numbers. */
static struct summary summarise(const struct row *row, int64_t labels)
{
    struct summary summary = {.numbered = true};
    struct cell_scanner scanner = row->start;
    struct cell cell, previous = {.text = ""};
    for (int64_t column = 0; column < row->width; column++, previous = cell) {
        scan_cell(&scanner, &cell);
        summary.unnamed += column == summary.unnamed && cell_matches(cell, "|#|Unnamed: *");
        summary.numbers += is_number(cell);
        if (column < max_i64(labels, summary.unnamed))
            continue;
        double value;
        summary.numbered &= is_integer(cell) && number_parse(cell, PLAIN_NOTATION, &value) &&
                            value == (double)summary.cells;
        summary.repeats += summary.cells++ && cell.length == previous.length &&
                           memcmp(cell.text, previous.text, cell.length) == 0;
        summary.empty += !cell.length;
        summary.names += is_name(cell);
        summary.missing += is_missing(cell);
    }
    return summary;
}

/* The first delimiter that splits LINE into numbers alone, else the first that splits it; or 0. */
static char delimiter_of(struct cell_scanner line, char decimal)
{
    char splits = 0;
    for (const char *delimiter = ";\t|, "; *delimiter; delimiter++) {
        struct cell_scanner scanner = line;
        struct row row;
        scanner.delimiter = *delimiter;
        if (!scan_row(&scanner, &row) || (row.cells == 1 && decimal != ','))
            continue;
        const struct summary summary = summarise(&row, 0);
        if (summary.numbers + summary.empty == summary.cells && summary.numbers > (decimal != ','))
            return *delimiter;
        if (!splits && row.cells > 1)
            splits = *delimiter;
    }
    return splits;
}

/* The last line that can be split decides, as titles and headers may be prose. */
static char find_delimiter(struct cell_scanner text, char decimal)
{
    for (const char *start = text.at; text.end > start; text.end = text.at - (text.at > start)) {
        bool filled = false;
        for (text.at = text.end; text.at > start && !strchr("\r\n", text.at[-1]); text.at--)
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

/* Whether ROW, which is not as wide as the data, is a title. */
static bool is_title(const struct table *table, const struct row *row, struct summary summary)
{
    const struct cell cell = row_cell(row, row->margin);
    if (table->has_header && (summary.numbers || row->start.delimiter != ' '))
        return false;
    if (is_name(cell))
        return !summary.numbers || !table->given.skip_columns;
    return row->width == row->margin + 1 && !is_number(cell) && !is_missing(cell) &&
           cell_matches(cell, "*[a-z][a-z]*|[*][*]*");
}

/* Pass the titles and headers of TEXT, whose LAST row is data, and find the index. */
static enum status find_header(struct table *table, struct cell_scanner text,
                               const struct row *last, struct error *error)
{
    const int64_t margin = table->given.has_skip_columns ? 0 : table->first_column;
    int64_t unnamed = 0, fewest_unnamed = INT64_MAX;
    for (struct row *row = &table->first; scan_row(&text, row);) {
        const struct summary summary = summarise(row, table->given.skip_columns);
        if (!summary.numbers && cell_matches(row_cell(row, row->margin), "[-=_:+][-=_][-=_:]*"))
            continue;
        const bool names = !summary.numbers && summary.names > summary.missing &&
                           (summary.cells == 1 || summary.repeats < summary.cells - 1);
        const bool numbered = summary.numbered && summary.cells && summary.unnamed > margin;
        if (spans(row, last) ? !names && !numbered : !is_title(table, row, summary))
            break;
        table->above = *row;
        if (spans(row, last)) {
            table->has_header = true;
            unnamed = summary.unnamed;
            fewest_unnamed = min_i64(fewest_unnamed, unnamed);
        }
    }
    const struct row *above = &table->above, *first = &table->first;
    table->has_header = first->width && spans(above, first);
    if (table->given.has_skip_columns || !above->width || !first->width)
        return STATUS_OK;
    if (unnamed > margin + 1 || unnamed > fewest_unnamed)
        return INVALID_LINE(error, above->start.line,
                            " leaves columns without a name; give --skip-columns %" PRId64
                            " if they are an index, or %" PRId64 " if they are data",
                            unnamed, margin);
    /* R's write.table quotes names and row names, and has no cell over the latter. */
    table->has_index =
        unnamed > margin ||
        (above->width + 1 == first->width && row_cell(above, 0).quoted &&
         row_cell(first, 0).quoted && (above->width > 1 || !row_cell(first, 1).quoted));
    table->first_column += table->has_index;
    return STATUS_OK;
}

/* The first cell that only one decimal mark explains decides. */
static enum status find_notation(struct table *table, struct error *error)
{
    struct notation *notation = &table->notation;
    struct cell cell, doubt = {0};
    int64_t column = 0, doubt_line = 0;
    for (struct cell_scanner data = table->first.start; data.at < data.end;) {
        const int64_t line = data.line;
        const bool label = column < table->first_column;
        column = scan_cell(&data, &cell) ? column + 1 : 0;
        const bool has_comma = memchr(cell.text, ',', cell.length);
        const bool has_point = notation->decimal != '.' && memchr(cell.text, '.', cell.length);
        if (label || (!has_comma && !has_point))
            continue;
        const bool point = is_number_in(cell, '.');
        if (point != is_number_in(cell, ',')) {
            const struct notation ungrouped = {point ? '.' : ',', false};
            if (!notation->decimal)
                *notation = ungrouped;
            notation->grouped |=
                ungrouped.decimal == notation->decimal && !number_parse(cell, ungrouped, NULL);
        } else if (point && !doubt_line && (has_comma || data.delimiter == ';')) {
            /* Points group thousands only where semicolons are the custom. */
            doubt = cell;
            doubt_line = line;
        }
    }
    if (!notation->decimal && doubt_line)
        return INVALID_LINE(error, doubt_line,
                            ": \"%.*s\" may have decimals or thousands; give --decimal point or "
                            "--decimal comma",
                            (int)min_i64((int64_t)doubt.length, 40), doubt.text);
    if (!notation->decimal)
        *notation = PLAIN_NOTATION;
    return STATUS_OK;
}

enum status layout_find(struct table *table, struct error *error)
{
    struct file_options *given = &table->given;
    struct cell_scanner text = table->text;
    const char *sep = text.at + (text.at < text.end && *text.at == '"'); /* as Excel takes it */
    if (text.end - sep >= 5 && memcmp(sep, "sep=", 4) == 0 && strchr(",;\t| ", sep[4])) {
        if (!given->delimiter)
            given->delimiter = sep[4];
        scan_line(&text);
    }
    while (given->has_skip_rows && text.line <= given->skip_rows && text.at < text.end)
        scan_line(&text);
    text.delimiter = given->delimiter;
    if (!text.delimiter)
        text.delimiter = find_delimiter(text, given->decimal);
    table->text.delimiter = text.delimiter;

    struct row row, last = {0};
    int64_t margin = INT64_MAX;
    for (struct cell_scanner rest = text; scan_row(&rest, &row); last = row) {
        if (row.unclosed)
            return INVALID(error, "line %" PRId64 ": a quote is never closed", row.start.line);
        margin = min_i64(margin, row.margin);
        table->first_column = last.width ? margin : 0; /* a lone row may just lack a value */
    }
    table->last_line = last.start.line;
    if (given->has_skip_columns)
        table->first_column = given->skip_columns;
    if (given->has_skip_rows)
        scan_row(&text, &table->first);
    else if (find_header(table, text, &last, error))
        return error->status;
    if (!table->first.width)
        return INVALID(error, "the file has no rows of numbers");
    if (doubt_delimiter(table, error))
        return error->status;
    table->notation = (struct notation){given->decimal, given->decimal != 0};
    return given->decimal ? STATUS_OK : find_notation(table, error);
}
