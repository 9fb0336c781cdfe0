/* strtod and printf get and give only a decimal point: gemmctl never sets LC_NUMERIC. */
#include "client/cli/files/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for any f64 that "%f" has written. */
#define MAX_NUMBER_BYTES 512
#define UNICODE_MINUS "\xe2\x88\x92"

/* Copies a cell into the spelling that strtod takes. */
struct speller {
    const char *at;
    const char *end;
    char *out;
};

/* If one of CHARACTERS is next, pass it and write AS, unless that is 0. */
static bool take(struct speller *speller, const char *characters, char as)
{
    if (speller->at == speller->end || !strchr(characters, *speller->at))
        return false;
    speller->at++;
    if (as)
        *speller->out++ = as;
    return true;
}

static void take_sign(struct speller *speller)
{
    if (speller->end - speller->at >= 3 && memcmp(speller->at, UNICODE_MINUS, 3) == 0) {
        speller->at += 3;
        *speller->out++ = '-';
    } else if (!take(speller, "-", '-')) {
        take(speller, "+", 0);
    }
}

static int take_digits(struct speller *speller)
{
    int count = 0;
    for (; speller->at < speller->end && is_digit(*speller->at); count++)
        *speller->out++ = *speller->at++;
    return count;
}

static bool take_finite(struct speller *speller, struct notation notation)
{
    const bool point = notation.decimal == '.';
    int digits = take_digits(speller);
    if (notation.grouped && digits >= 1 && digits <= 3 && speller->at[-digits] != '0') {
        while (take(speller, point ? "," : ".", 0)) {
            if (take_digits(speller) != 3)
                return false;
        }
    }
    if (take(speller, point ? "." : ",", '.'))
        digits += take_digits(speller);
    if (take(speller, "eEdD", 'e')) { /* Fortran writes D */
        take_sign(speller);
        if (!take_digits(speller))
            return false;
    }
    return digits > 0 && speller->at == speller->end;
}

bool number_parse(struct cell cell, struct notation notation, double *value)
{
    static const char *const specials[] = {"nan", "inf", "infinity", NULL};
    char plain[MAX_NUMBER_BYTES];
    if (cell.length >= sizeof plain)
        return false;
    struct speller speller = {cell.text, cell.text + cell.length, plain};
    take_sign(&speller);
    const struct cell rest = {.text = speller.at, .length = (size_t)(speller.end - speller.at)};
    if (rest.length && !is_digit(rest.text[0]) && cell_is_one_of(rest, specials))
        speller.out = mempcpy(speller.out, rest.text, rest.length);
    else if (!take_finite(&speller, notation))
        return false;
    *speller.out = '\0';
    if (value)
        *value = strtod(plain, NULL);
    return true;
}

void number_format(char out[NUMBER_TEXT_BYTES], enum dtype dtype, double value)
{
    const bool wide = dtype == DTYPE_F64 || dtype == DTYPE_I32;
    for (int digits = wide ? 15 : 7; digits <= 17; digits++) {
        (void)snprintf(out, NUMBER_TEXT_BYTES, "%.*g", digits, isnan(value) ? NAN : value);
        const double back = strtod(out, NULL);
        if (isnan(value) || (wide ? back : (float)back) == value)
            return;
    }
}
