#include "client/cli/files/scan.h"

#include <fnmatch.h>
#include <string.h>

bool cell_matches(struct cell cell, const char *patterns)
{
    char text[128], pattern[sizeof text];
    *(char *)mempcpy(text, cell.text, cell.length < sizeof text ? cell.length : sizeof text - 1) =
        0;
    do {
        const size_t length = strcspn(patterns, "|");
        *(char *)mempcpy(pattern, patterns, length) = '\0';
        if (fnmatch(pattern, text, FNM_CASEFOLD | FNM_NOESCAPE) == 0)
            return true;
        patterns += length;
    } while (*patterns++);
    return false;
}

/* A "#" starts a comment, unless it heads row numbers or is a spreadsheet's error in some language:
 * #N/A, #DIV/0!, #NOM?, #NV. */
static bool is_comment(const char *text)
{
    const char *at = text;
    if (*at++ != '#')
        return false;
    while (*at && ((*at >= 'A' && *at <= 'Z') || *at & 0x80 || strchr("/0._", *at)))
        at++;
    const struct cell word = {.text = text, .length = (size_t)(at - text)};
    return !(*at && strchr(word.length > 1 ? "!?" : ",;", *at)) &&
           !cell_matches(word, "#[!/]*/?*|#NV|#BRAK|#SAKNAS|#YOK|#HIÁNYZIK");
}

struct cell scan_line(struct cell_scanner *scanner)
{
    const struct cell line = {.text = scanner->at, .length = strcspn(scanner->at, "\n")};
    scanner->at += line.length + (line.text[line.length] == '\n');
    scanner->line++;
    return line;
}

bool scan_cell(struct cell_scanner *scanner, struct cell *cell)
{
    const char *blanks = scanner->delimiter == '\t' ? " " : " \t";
    const char *start = scanner->at + strspn(scanner->at, blanks), *end = start, *at;
    bool open = false, more = false;
    for (; *end && (open || *end == '"'); end++) {
        open ^= *end == '"';
        scanner->line += *end == '\n';
    }
    const char *quote_end = end;
    for (;; end = at + 1 + strcspn(at + 1, " \t\n,;|")) {
        at = end + strspn(end, blanks);
        if (!*at || *at == '\n' || ((at > end || at == start) && is_comment(at)))
            break;
        more = scanner->delimiter == ' ' ? at > end : *at == scanner->delimiter;
        if (more)
            break;
    }
    const bool quoted = end > start && end == quote_end && !open;
    if (quoted) {
        start += 1 + strspn(start + 1, " ");
        for (end--; end > start && end[-1] == ' ';)
            end--;
    }
    *cell = (struct cell){start, (size_t)(end - start), quoted, open};
    scanner->at = at + (more && scanner->delimiter != ' ');
    if (!more)
        scan_line(scanner);
    return more;
}

struct row scan_row(struct cell_scanner *scanner)
{
    struct row row = {.start = *scanner};
    struct cell cell;
    for (bool more = true; more; row.cells++) {
        more = scan_cell(scanner, &cell);
        row.margin += !cell.length && !row.width;
        row.width = cell.length ? row.cells + 1 : row.width;
    }
    row.unclosed = cell.unclosed;
    /* A lone "" is how a missing value is written where there is one column. */
    if (row.cells == 1 && cell.quoted)
        return (struct row){row.start, 0, 1, 1, row.unclosed};
    return row;
}

bool scan_filled_row(struct cell_scanner *scanner, struct row *row)
{
    for (row->width = 0; *scanner->at && !row->width;)
        *row = scan_row(scanner);
    return row->width > 0;
}

struct cell row_cell(const struct row *row, long column)
{
    struct cell_scanner scanner = row->start;
    struct cell cell = {0};
    for (; column >= 0; column--)
        scan_cell(&scanner, &cell);
    return cell;
}
