/* gemmctl: a gemmd daemon from the command line. */
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/link.h"
#include "client/cli/progress.h"
#include "client/cli/usage.h"
#include "proto/wire/text.h"

void complain(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    progress_clear();
    (void)fprintf(stderr, "gemmctl: %s\n", QUOTED(text, sizeof text));
}

/* Through the environment, the library reads the file again whenever it connects. */
static bool use_token_file(const char *path)
{
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread yet */
    return unsetenv("GEMMD_TOKEN") == 0 && setenv("GEMMD_TOKEN_FILE", path, 1) == 0;
}

static int dispatch(int count, char **words)
{
    if (count > 0 && (strcmp(words[0], "-V") == 0 || strcmp(words[0], "--version") == 0)) {
        printf("gemmctl %s\n", gemmd_version());
        return EXIT_SUCCESS;
    }
    if (count > 1 && strcmp(words[0], "--complete") == 0) {
        complete_print(count - 1, words + 1);
        return EXIT_SUCCESS;
    }
    const struct command *command;
    struct arguments arguments;
    if (arguments_parse(count, words, &command, &arguments))
        return EXIT_BAD_USAGE;
    if (arguments.help) {
        help_print(command);
        return EXIT_SUCCESS;
    }
    if (arguments.token_file && !use_token_file(arguments.token_file))
        return REFUSE(EXIT_FAILURE, "out of memory");
    /* A limit on file sizes is then an error to report, like a full disk. Another program would
     * inherit this. */
    if (command->takes != TAKES_PROGRAM)
        (void)signal(SIGXFSZ, SIG_IGN);
    const int status = command->run ? command->run(&arguments) : 0;
    return status || !command->use ? status : link_run(&arguments, command->use);
}

int main(int argc, char **argv)
{
    const int status = dispatch(argc > 0 ? argc - 1 : 0, argv + 1);
    if ((fflush(stdout) == 0 && !ferror(stdout)) || status != EXIT_SUCCESS)
        return status;
    return REFUSE(EXIT_FAILURE, "cannot write the output: %s", strerror(errno));
}
