#include "client/cli/files/scan.h"

#include <fnmatch.h>
#include <string.h>

char *cell_string(struct cell cell, char out[CELL_STRING_BYTES])
{
    const size_t length = cell.length < CELL_STRING_BYTES ? cell.length : CELL_STRING_BYTES - 1;
    *(char *)mempcpy(out, cell.text, length) = '\0';
    return out;
}

bool cell_matches(struct cell cell, const char *patterns)
{
    char text[CELL_STRING_BYTES], pattern[CELL_STRING_BYTES];
    cell_string(cell, text);
    do {
        const struct cell next = {.text = patterns, .length = strcspn(patterns, "|")};
        if (fnmatch(cell_string(next, pattern), text, FNM_CASEFOLD | FNM_NOESCAPE) == 0)
            return true;
        patterns += next.length;
    } while (*patterns++);
    return false;
}

/* A "#" starts a comment, unless it heads row numbers or is a spreadsheet's error in some language:
 * #N/A, #DIV/0!, #NOM?, #NV. */
static bool at_comment(const struct cell_scanner *scanner)
{
    const char *at = scanner->at;
    if (*at++ != '#')
        return false;
    while (at < scanner->end && ((*at >= 'A' && *at <= 'Z') || *at & 0x80 || strchr("/0._", *at)))
        at++;
    const struct cell word = {.text = scanner->at, .length = (size_t)(at - scanner->at)};
    return !(at < scanner->end && strchr(word.length > 1 ? "!?" : ",;", *at)) &&
           !cell_matches(word, "#[!/]*/?*|#NV|#BRAK|#SAKNAS|#YOK|#HIÁNYZIK");
}

static bool at_line_end(const struct cell_scanner *scanner)
{
    return scanner->at == scanner->end || *scanner->at == '\n' || *scanner->at == '\r';
}

struct cell scan_line(struct cell_scanner *scanner)
{
    struct cell line = {.text = scanner->at};
    for (; !at_line_end(scanner); scanner->at++)
        line.length++;
    if (scanner->at < scanner->end && *scanner->at++ == '\r' && scanner->at < scanner->end &&
        *scanner->at == '\n')
        scanner->at++;
    scanner->line++;
    return line;
}

/* Pass padding, the no-break space included, and return whether there was any. */
static bool skip_blanks(struct cell_scanner *scanner)
{
    const char *start = scanner->at;
    while (scanner->at < scanner->end) {
        const char *at = scanner->at;
        if (*at == ' ' || (*at == '\t' && scanner->delimiter != '\t'))
            scanner->at++;
        else if (*at == '\xc2' && at + 1 < scanner->end && at[1] == '\xa0')
            scanner->at += 2;
        else
            break;
    }
    return scanner->at != start;
}

/* Pass the quoted text that starts at the scanner, and return whether it was closed. */
static bool skip_quoted(struct cell_scanner *scanner)
{
    for (scanner->at++; scanner->at < scanner->end;) {
        if (at_line_end(scanner)) {
            scan_line(scanner);
        } else if (*scanner->at++ == '"') {
            if (scanner->at == scanner->end || *scanner->at != '"')
                return true;
            scanner->at++;
        }
    }
    return false;
}

static void unquote(struct cell *cell)
{
    *cell = (struct cell){.text = cell->text + 1, .length = cell->length - 2, .quoted = true};
    for (; cell->length && cell->text[0] == ' '; cell->length--)
        cell->text++;
    while (cell->length && cell->text[cell->length - 1] == ' ')
        cell->length--;
}

bool scan_cell(struct cell_scanner *scanner, struct cell *cell)
{
    skip_blanks(scanner);
    *cell = (struct cell){.text = scanner->at};
    if (!at_line_end(scanner) && *scanner->at == '"')
        cell->unclosed = !skip_quoted(scanner);
    const char *quote_end = scanner->at, *end = scanner->at;

    bool more = false;
    for (;;) {
        const bool after_blank = skip_blanks(scanner) || scanner->at == cell->text;
        if (at_line_end(scanner) || (after_blank && at_comment(scanner)))
            break;
        /* A no-break space inside a cell groups digits, and must not split them. */
        more = scanner->delimiter == ' ' ? scanner->at != end && *end != '\xc2'
                                         : *scanner->at == scanner->delimiter;
        if (more)
            break;
        end = ++scanner->at;
    }
    cell->length = (size_t)(end - cell->text);
    if (cell->length && end == quote_end && !cell->unclosed)
        unquote(cell);
    if (more)
        scanner->at += scanner->delimiter != ' ';
    else
        scan_line(scanner);
    return more;
}

bool scan_row(struct cell_scanner *scanner, struct row *row)
{
    row->width = 0;
    while (scanner->at < scanner->end) {
        *row = (struct row){.start = *scanner};
        struct cell cell;
        for (bool more = true; more; row->cells++) {
            more = scan_cell(scanner, &cell);
            if (cell.length && !row->width)
                row->margin = row->cells;
            if (cell.length)
                row->width = row->cells + 1;
        }
        row->unclosed = cell.unclosed;
        /* A lone "" is how a missing value is written where there is one column. */
        if (row->cells == 1 && cell.quoted)
            row->width = 1;
        if (row->width)
            return true;
    }
    return false;
}

struct cell row_cell(const struct row *row, int64_t column)
{
    struct cell_scanner scanner = row->start;
    struct cell cell = {0};
    for (; column >= 0; column--)
        scan_cell(&scanner, &cell);
    return cell;
}
