/* The command line, as the tables of command.h describe it: parsing, help and completion. */
#ifndef CLIENT_CLI_USAGE_H
#define CLIENT_CLI_USAGE_H

#include "client/cli/command.h"

/* NULL if there is none. */
const struct command *command_find(const char *name);

/* COMMAND's flag at INDEX, or NULL past the last. The common flags come last, and are all that a
 * NULL COMMAND has. */
const struct flag *flag_at(const struct command *command, size_t index);

/* The flag that WORD spells, such as "-o", "--output" or "--output=x"; or NULL. */
const struct flag *flag_find(const struct command *command, const char *word);

/* The value at INDEX among those that FLAG offers, or NULL past the last. */
const char *flag_choice(const struct flag *flag, size_t index);

/* As dtype_parse, but for u4, to which nothing converts. */
enum dtype parse_dtype(const char *text);

/* Whether all of TEXT is a number, which then is *NUMBER. */
bool parse_real(const char *text, double *number);
/* The same, where the number may also be complex, such as 1-2j. */
bool parse_scalar(const char *text, struct scalar *number);

/* Parse the COUNT WORDS after the program's name, which are reordered and must outlive ARGUMENTS.
 * Returns an exit status, after a complaint unless it is 0. With --help *COMMAND may be NULL. */
int arguments_parse(int count, char **words, const struct command **command,
                    struct arguments *arguments);

/* COMMAND may be NULL for the overview. */
void help_print(const struct command *command);

/* Print what the last of COUNT WORDS could become, one candidate on each line. */
void complete_print(int count, char **words);

#endif
