#include "client/cli/bench_options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/command.h"

/* Up to here every partial sum is exact in f32, which the check of results relies on. */
#define MAX_SIZE (INT64_C(1) << 24)
#define MAX_CONCURRENCY 1024

const char bench_help[] =
    "Usage: gemmctl bench [OPTION]...\n"
    "Repeat D = A*B on a daemon, check the results, and report rate and latency.\n"
    "\n"
    "  --url URL        tcp://HOST:PORT or ipc://PATH (default: $GEMMD_URL, else\n"
    "                   this user's socket, else the system service's)\n"
    "  --shape MxNxK    A is MxK and B is KxN (default: 1024x1024x1024)\n"
    "  --dtype TYPE     f64, f32, f16, bf16, e4m3, e5m2, i8 or u8 (default: f32)\n"
    "  --concurrency N  connections, each with one call in flight (default: 1)\n"
    "  --seconds S      how long to go on starting calls (default: 3)\n"
    "  --resident       keep one B in the daemon for all connections\n"
    "  --inline         send bytes in messages, even where memory can be shared\n"
    "  --json           print one JSON object\n"
    "  -h, --help       print this help and exit\n"
    "\n"
    "Example: gemmctl bench --shape 8x4096x4096 --dtype bf16 --concurrency 12 --resident\n";

/* Only -h is also a short option. */
static const struct option flags[] = {
    {"url", required_argument, NULL, 'u'},     {"shape", required_argument, NULL, 'x'},
    {"dtype", required_argument, NULL, 't'},   {"concurrency", required_argument, NULL, 'c'},
    {"seconds", required_argument, NULL, 's'}, {"resident", no_argument, NULL, 'r'},
    {"inline", no_argument, NULL, 'i'},        {"json", no_argument, NULL, 'j'},
    {"help", no_argument, NULL, 'h'},          {0},
};

/* Read a number from 1 to MOST that the character END follows, and step *TEXT over both. */
static bool take_count(const char **text, char end, int64_t most, int64_t *count)
{
    char *rest = NULL;
    if (!isdigit((unsigned char)**text))
        return false;
    *count = strtoll(*text, &rest, 10);
    *text = rest + 1;
    return tolower((unsigned char)*rest) == end && *count >= 1 && *count <= most;
}

/* Returns NULL, or what VALUE should have been. */
static const char *apply(struct bench_options *options, int flag, const char *value)
{
    char *rest = NULL;
    switch (flag) {
    case 'u':
        options->url = value;
        return NULL;
    case 'x':
        return take_count(&value, 'x', MAX_SIZE, &options->m) &&
                       take_count(&value, 'x', MAX_SIZE, &options->n) &&
                       take_count(&value, '\0', MAX_SIZE, &options->k)
                   ? NULL
                   : "MxNxK with sizes from 1 to 16777216";
    case 't':
        options->dtype = dtype_parse(value, strlen(value));
        return options->dtype != DTYPE_NONE && options->dtype != DTYPE_I32
                   ? NULL
                   : "f64, f32, f16, bf16, e4m3, e5m2, i8 or u8";
    case 'c':
        return take_count(&value, '\0', MAX_CONCURRENCY, &options->concurrency)
                   ? NULL
                   : "a whole number from 1 to 1024";
    case 's':
        options->seconds = strtod(value, &rest);
        return *rest == '\0' && options->seconds >= 0.001 && options->seconds <= 86400
                   ? NULL
                   : "a number from 0.001 to 86400";
    default:
        options->resident |= flag == 'r';
        options->inline_bytes |= flag == 'i';
        options->json |= flag == 'j';
        options->help |= flag == 'h';
        return NULL;
    }
}

bool bench_options_parse(struct bench_options *options, int argc, char **argv)
{
    *options = (struct bench_options){
        .m = 1024, .n = 1024, .k = 1024, .dtype = DTYPE_F32, .concurrency = 1, .seconds = 3};
    while (optind < argc) {
        const char *word = argv[optind];
        int index = 0;
        const int flag = getopt_long(argc, argv, "+:h", flags, &index);
        if (flag == -1)
            break;
        if (flag == ':' || flag == '?') {
            complain("'%s' %s; try 'gemmctl bench --help'", word,
                     flag == ':' ? "needs a value" : "is not an option");
            return false;
        }
        const char *expected = apply(options, flag, optarg);
        if (expected) {
            complain("--%s: '%s' is not %s", flags[index].name, optarg, expected);
            return false;
        }
    }
    if (optind < argc)
        complain("unexpected argument '%s'", argv[optind]);
    return optind >= argc;
}
