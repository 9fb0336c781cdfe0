/* Numbers as text, whatever the locale. */
#ifndef CLIENT_CLI_FILES_NUMBER_H
#define CLIENT_CLI_FILES_NUMBER_H

#include "client/cli/files/scan.h"

struct notation {
    char decimal; /* '.' or ',' */
    bool grouped; /* the other of the two may group thousands */
};

/* Whether CELL is a number in NOTATION. VALUE may be NULL; one too large for f64 is infinite. */
bool number_parse(struct cell cell, struct notation notation, double *value);

/* Whether CELL is a number, grouped or not, with the DECIMAL mark; or with either. */
bool is_number_in(struct cell cell, char decimal);
bool is_number(struct cell cell);

/* Whether CELL has only digits, after any "-". */
bool is_integer(struct cell cell);

#define NUMBER_TEXT_BYTES 32

/* Write digits that are enough to give VALUE back as a DTYPE; f32's, for the narrower floats. */
void number_format(char out[NUMBER_TEXT_BYTES], enum dtype dtype, double value);

#endif
