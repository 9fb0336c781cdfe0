/* Numbers as text, whatever the locale. */
#ifndef CLIENT_CLI_FILES_NUMBER_H
#define CLIENT_CLI_FILES_NUMBER_H

#include "client/cli/files/scan.h"

struct notation {
    char decimal; /* '.' or ',' */
    bool grouped; /* the other of the two may group thousands */
};

/* Whether CELL is a number in NOTATION: a real one, or such as 2j, 1-2i or (1+2j). VALUE may be
 * NULL; a part too large for f64 is infinite. */
bool number_parse(struct cell cell, struct notation notation, struct scalar *value);

/* Whether VALUE, which CELL gave, is infinite though CELL does not say so. */
bool is_overflow(struct cell cell, struct scalar value);

/* Whether CELL ends as a number with an imaginary part does. */
bool is_complex(struct cell cell);

/* Whether CELL is a number, grouped or not, with the DECIMAL mark; or with either. */
bool is_number_in(struct cell cell, char decimal);
bool is_number(struct cell cell);

/* Whether CELL has only digits, after any "-". */
bool is_integer(struct cell cell);

#define NUMBER_TEXT_BYTES 72

/* Write digits that are enough to give VALUE back as a DTYPE; f32's, for the narrower floats. */
void number_format(char out[NUMBER_TEXT_BYTES], enum dtype dtype, struct scalar value);

#endif
