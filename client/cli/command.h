/* gemmctl's subcommands, and what they share. */
#ifndef CLIENT_CLI_COMMAND_H
#define CLIENT_CLI_COMMAND_H

/* Beside EXIT_SUCCESS and EXIT_FAILURE: the command line is wrong, and nothing was done. */
#define EXIT_BAD_USAGE 2

/* Write one line to standard error, with any odd bytes escaped. */
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Each takes the arguments from its own name on, and returns the exit status. */
int command_bench(int argc, char **argv);

#endif
