/* strtod and printf get and give only a decimal point: gemmctl never sets LC_NUMERIC. */
#include "client/cli/files/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for any f64 that "%f" has written. */
#define MAX_NUMBER_BYTES 512
/* Room for one part of a number, with its exponent. */
#define PART_TEXT_BYTES 34

/* Whether the mark at AT, in the cell that runs from START to END, groups thousands. */
static bool groups(const char *start, const char *at, const char *end)
{
    const char *before = at, *after = at + 1;
    while (before > start && is_digit(before[-1]))
        before--;
    while (after < end && is_digit(*after))
        after++;
    const bool leads = before == start && *before != '0' && at > before && at - before <= 3;
    return after - at == 4 && (leads || (before > start && before[-1] == *at));
}

static bool parse_part(struct cell cell, struct notation notation, double *value)
{
    char plain[MAX_NUMBER_BYTES], *out = plain, *stop;
    if (cell.length == 0 || cell.length >= sizeof plain)
        return false;
    const char *digits = cell.text + (*cell.text == '-' || *cell.text == '+');
    for (const char *at = cell.text, *end = at + cell.length; at < end; at++) {
        if (is_digit(*at) || strchr("+-eEaAfFiInNtTyY", *at))
            *out++ = *at;
        else if (*at == notation.decimal)
            *out++ = '.';
        else if (*at == 'd' || *at == 'D') /* Fortran's exponent */
            *out++ = 'e';
        else if (!notation.grouped || !strchr(".,", *at) || !groups(digits, at, end))
            return false;
    }
    *out = '\0';
    *value = strtod(plain, &stop);
    return stop == out;
}

bool is_complex(struct cell cell)
{
    if (cell.length < 2)
        return false;
    const char *last = cell.text + cell.length - 1;
    last -= cell.text[0] == '(' && *last == ')';
    return *last == 'i' || *last == 'j';
}

bool number_parse(struct cell cell, struct notation notation, struct scalar *value)
{
    struct scalar unused;
    value = value ? value : &unused;
    *value = (struct scalar){0, 0};
    if (!is_complex(cell))
        return parse_part(cell, notation, &value->re);
    const bool enclosed = cell.text[cell.length - 1] == ')';
    const char *start = cell.text + enclosed, *unit = cell.text + cell.length - 1 - enclosed;
    const char *sign = unit;
    while (sign > start && (!strchr("+-", *sign) || strchr("eEdD", sign[-1])))
        sign--;
    const struct cell re = {.text = start, .length = (size_t)(sign - start)};
    const struct cell im = {.text = sign, .length = (size_t)(unit - sign)};
    return (!re.length || parse_part(re, notation, &value->re)) &&
           parse_part(im, notation, &value->im);
}

bool is_overflow(struct cell cell, struct scalar value)
{
    return (isinf(value.re) || isinf(value.im)) && !cell_matches(cell, "*inf*");
}

bool is_number_in(struct cell cell, char decimal)
{
    return number_parse(cell, (struct notation){decimal, true}, NULL);
}

bool is_number(struct cell cell)
{
    return is_number_in(cell, '.') || is_number_in(cell, ',');
}

bool is_integer(struct cell cell)
{
    const size_t sign = cell.length > 1 && cell.text[0] == '-';
    return cell.length && sign + strspn(cell.text + sign, "0123456789") == cell.length;
}

static void format_part(char *out, enum dtype dtype, double value)
{
    const bool wide = dtype_is_wide(dtype);
    for (int digits = wide ? 15 : 7; digits <= 17; digits++) {
        (void)snprintf(out, PART_TEXT_BYTES, "%.*g", digits, isnan(value) ? NAN : value);
        const double back = strtod(out, NULL);
        if (isnan(value) || (wide ? back : (float)back) == value)
            return;
    }
}

void number_format(char out[NUMBER_TEXT_BYTES], enum dtype dtype, struct scalar value)
{
    format_part(out, dtype, value.re);
    if (!dtype_is_complex(dtype))
        return;
    char im[PART_TEXT_BYTES];
    format_part(im, dtype, value.im);
    (void)snprintf(out + strlen(out), NUMBER_TEXT_BYTES - PART_TEXT_BYTES, "%s%sj",
                   im[0] == '-' ? "" : "+", im);
}
