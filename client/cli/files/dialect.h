/* How a text file separates its cells and spells its numbers. */
#ifndef CLIENT_CLI_FILES_DIALECT_H
#define CLIENT_CLI_FILES_DIALECT_H

#include "client/cli/files/number.h"

/* Set the delimiter of TEXT from its rows of numbers. DECIMAL is the user's mark, or 0. */
enum status dialect_find_delimiter(struct scanner *text, char decimal, struct error *error);

/* Find the notation of the cells of DATA from FIRST_COLUMN on. */
enum status dialect_find_notation(struct scanner data, int64_t first_column,
                                  struct notation *notation, struct error *error);

/* Fail if the commas that seem to delimit DATA look like parts of numbers. ONE_NAME: the line
 * above it could head a single column. */
enum status dialect_check_commas(struct scanner data, bool one_name, struct error *error);

#endif
