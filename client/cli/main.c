/* gemmctl: a gemmd daemon from the command line. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/command.h"
#include "client/gemmd.h"
#include "engine/model/arith.h"
#include "proto/text.h"

static const struct command {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"bench", "measure a daemon's rate and latency for one product", command_bench},
};

void complain(const char *format, ...)
{
    char text[512];
    char clean[sizeof text];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "gemmctl: %s\n", text_quote(clean, sizeof clean, text, strlen(text)));
}

static void print_help(void)
{
    printf("Usage: gemmctl COMMAND [OPTION]...\n"
           "Work with a gemmd daemon.\n\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-14s %s\n", commands[i].name, commands[i].summary);
    printf("\n"
           "  -h, --help     print this help and exit\n"
           "  -V, --version  print the version and exit\n"
           "\n"
           "'gemmctl COMMAND --help' lists a command's options.\n");
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0) {
        complain("a command is required; try 'gemmctl --help'");
        return EXIT_BAD_USAGE;
    }
    const char *word = argv[0];
    if (strcmp(word, "-h") == 0 || strcmp(word, "--help") == 0) {
        print_help();
        return EXIT_SUCCESS;
    }
    if (strcmp(word, "-V") == 0 || strcmp(word, "--version") == 0) {
        printf("gemmctl %s\n", gemmd_version());
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(word, commands[i].name) == 0)
            return commands[i].run(argc, argv);
    }
    complain("unknown %s '%s'; try 'gemmctl --help'", word[0] == '-' ? "option" : "command", word);
    return EXIT_BAD_USAGE;
}

int main(int argc, char **argv)
{
    const int status = dispatch(argc > 0 ? argc - 1 : 0, argv + 1);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    complain("cannot write the output: %s", strerror(errno));
    return EXIT_FAILURE;
}
