#include "client/cli/link.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/progress.h"
#include "engine/base/clock.h"

#define TOKEN_FILE_PREFIX "$GEMMD_TOKEN_FILE: "

int link_report(int code, const char *subject, const char *message)
{
    if (code == GEMMD_OK)
        return 0;
    /* The library knows the file that --token-file names only by its variable. */
    if (!subject && strncmp(message, TOKEN_FILE_PREFIX, strlen(TOKEN_FILE_PREFIX)) == 0) {
        subject = "the token file (--token-file or $GEMMD_TOKEN_FILE)";
        message += strlen(TOKEN_FILE_PREFIX);
    }
    /* The library gives this advice itself where it has tried the default sockets. */
    const bool advise = code == GEMMD_ECONNECT && !strstr(message, "start gemmd");
    complain("%s%s%s%s", subject ? subject : "", subject ? ": " : "", message,
             advise ? "; start a daemon there with 'gemmd --listen URL', or change --url" : "");
    if (code >= GEMMD_ECONNECT)
        return EXIT_NO_DAEMON;
    return code == GEMMD_ENOT_FOUND ? EXIT_NO_TENSOR : EXIT_FAILURE;
}

int link_check(const struct link *link, int code, const char *subject)
{
    return link_report(code, subject, gemmd_error_message(link->client));
}

int link_run(const struct arguments *arguments,
             int (*body)(struct link *link, const struct arguments *arguments))
{
    struct link link = {0};
    struct gemmd_options options = GEMMD_INIT(gemmd_options);
    options.progress = progress_advance;
    int code = gemmd_connect(arguments->url, &options, &link.client);
    if (!code)
        code = gemmd_hello(link.client, &link.hello);
    const int status = code ? link_check(&link, code, NULL) : body(&link, arguments);
    gemmd_value_free(link.hello);
    gemmd_close(link.client);
    return status;
}

int link_temporary(const struct link *link, char name[NAME_BYTES], struct gemmd_output *output)
{
    *output = gemmd_output_resident(name);
    const int code = gemmd_lease(link->client, &output->lease);
    (void)snprintf(name, NAME_BYTES, "gemmctl-tmp-%d-%" PRIx64, getpid(), clock_ns());
    return code;
}
