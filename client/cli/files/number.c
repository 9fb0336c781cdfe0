/* strtod and printf get and give only a decimal point: gemmctl never sets LC_NUMERIC. */
#include "client/cli/files/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for any f64 that "%f" has written. */
#define MAX_NUMBER_BYTES 512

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

bool number_parse(struct cell cell, struct notation notation, double *value)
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
    *(value ? value : &(double){0}) = strtod(plain, &stop);
    return stop == out;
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

void number_format(char out[NUMBER_TEXT_BYTES], enum dtype dtype, double value)
{
    const bool wide = dtype_is_wide(dtype);
    for (int digits = wide ? 15 : 7; digits <= 17; digits++) {
        (void)snprintf(out, NUMBER_TEXT_BYTES, "%.*g", digits, isnan(value) ? NAN : value);
        const double back = strtod(out, NULL);
        if (isnan(value) || (wide ? back : (float)back) == value)
            return;
    }
}
