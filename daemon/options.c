#include "daemon/options.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/model/arith.h"
#include "proto/names.h"

#define MAX_THREADS 1024
#define MAX_DEVICE 1023
#define MIN_MESSAGE_BYTES 64
/* Leaves room to add sizes without overflow. */
#define MAX_SIZE_BYTES (INT64_C(1) << 50)
#define MAX_FLOPS 1e18
#define MAX_SECONDS 86400

const char options_help[] =
    "Usage: gemmd [OPTION]...\n"
    "Serve matrix products over nanomsg's REQ/REP wire, in the foreground.\n"
    "\n"
    "  --listen URL             tcp://HOST:PORT or ipc://PATH; may be repeated\n"
    "                           (default: a socket private to this user)\n"
    "  --no-auth                allow listening beyond loopback, open to all\n"
    "  --backend auto|cuda|cpu  auto falls back to the CPU (default: auto)\n"
    "  --device N               the GPU, as CUDA counts them (default: 0)\n"
    "  --threads N              of the CPU back end (default: one per processor)\n"
    "  --max-message SIZE       largest request (default: 2G, at most 1/4 of memory)\n"
    "  --max-reply SIZE         most tensor data in a reply (default: the same)\n"
    "  --max-random SIZE        random tensors in one request (default: the GPU's\n"
    "                           memory, or 1/6 of the machine's)\n"
    "  --max-flops NUMBER       largest product, as 2*m*n*k (default: 4.5e15 on a\n"
    "                           GPU, 1.8e13 on the CPU)\n"
    "  --max-resident SIZE      total of resident tensors (default: 3/4 of the\n"
    "                           GPU's memory, or 1/3 of the machine's)\n"
    "  --max-shared SIZE        total of clients' shared memory that is mapped and\n"
    "                           pinned (default: 1/4 of memory)\n"
    "  --max-buffered SIZE      requests held in memory, and as much again for\n"
    "                           replies (default: 1/8 of memory, at most 8G)\n"
    "  --stall-timeout SECONDS  close a transfer that has stalled (default: 30)\n"
    "  --stop-timeout SECONDS   time to finish work after SIGTERM (default: 10)\n"
    "  --metrics HOST:PORT      serve /metrics and /healthz over HTTP\n"
    "  --log-level LEVEL        error, warning, info or debug (default: info)\n"
    "  -h, --help               print this help and exit\n"
    "  -V, --version            print the version and exit\n"
    "\n"
    "A SIZE is a number of bytes, or of K, M, G or T (powers of 1024), such as 64M.\n"
    "\n"
    "Example: gemmd --listen tcp://127.0.0.1:5555 --max-resident 16G\n";

enum flag {
    FLAG_HELP = 'h',
    FLAG_VERSION = 'V',
    FLAG_LISTEN = 256,
    FLAG_NO_AUTH,
    FLAG_BACKEND,
    FLAG_DEVICE,
    FLAG_METRICS,
    FLAG_LOG_LEVEL,
    FLAG_THREADS,
    FLAG_MAX_MESSAGE,
    FLAG_MAX_REPLY,
    FLAG_MAX_RANDOM,
    FLAG_MAX_FLOPS,
    FLAG_MAX_RESIDENT,
    FLAG_MAX_SHARED,
    FLAG_MAX_BUFFERED,
    FLAG_STALL_TIMEOUT,
    FLAG_STOP_TIMEOUT
};

static const struct option flags[] = {
    {"help", no_argument, NULL, FLAG_HELP},
    {"version", no_argument, NULL, FLAG_VERSION},
    {"listen", required_argument, NULL, FLAG_LISTEN},
    {"no-auth", no_argument, NULL, FLAG_NO_AUTH},
    {"backend", required_argument, NULL, FLAG_BACKEND},
    {"device", required_argument, NULL, FLAG_DEVICE},
    {"metrics", required_argument, NULL, FLAG_METRICS},
    {"log-level", required_argument, NULL, FLAG_LOG_LEVEL},
    {"threads", required_argument, NULL, FLAG_THREADS},
    {"max-message", required_argument, NULL, FLAG_MAX_MESSAGE},
    {"max-reply", required_argument, NULL, FLAG_MAX_REPLY},
    {"max-random", required_argument, NULL, FLAG_MAX_RANDOM},
    {"max-flops", required_argument, NULL, FLAG_MAX_FLOPS},
    {"max-resident", required_argument, NULL, FLAG_MAX_RESIDENT},
    {"max-shared", required_argument, NULL, FLAG_MAX_SHARED},
    {"max-buffered", required_argument, NULL, FLAG_MAX_BUFFERED},
    {"stall-timeout", required_argument, NULL, FLAG_STALL_TIMEOUT},
    {"stop-timeout", required_argument, NULL, FLAG_STOP_TIMEOUT},
    {NULL, 0, NULL, 0},
};

/* The plain decimal number at the start of TEXT, and in REST what follows it; -1 if none. */
static double leading_number(const char *text, const char **rest)
{
    char *end = NULL;
    const double number = strtod(text, &end);
    *rest = text + strspn(text, "0123456789.");
    return end != text && end == *rest ? number : -1;
}

/* The bytes in one UNIT, which is like "", "B", "M", "MB" or "MiB"; 0 if it is not. */
static int64_t unit_bytes(const char *unit)
{
    static const char prefixes[] = "KMGT";
    if (*unit == '\0' || strcasecmp(unit, "B") == 0)
        return 1;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
    const char *rest = unit + 1;
    if (!prefix || (*rest != '\0' && strcasecmp(rest, "B") != 0 && strcasecmp(rest, "iB") != 0))
        return 0;
    return INT64_C(1) << (10 * (prefix - prefixes + 1));
}

static enum status parse_size(const char *text, int64_t least, int64_t most, int64_t *bytes,
                              struct error *error)
{
    const char *unit = NULL;
    const double number = leading_number(text, &unit);
    const double size = number * (double)unit_bytes(unit);
    if (number < 0 || unit_bytes(unit) == 0)
        return error_set(error, STATUS_INVALID, NULL, "'%s' is not a size such as 64M", text);
    if (size < (double)least || size > (double)most)
        return error_set(error, STATUS_INVALID, NULL,
                         "%s is not between %" PRId64 " and %" PRId64 " bytes", text, least, most);
    *bytes = (int64_t)size;
    return STATUS_OK;
}

static enum status parse_seconds(const char *text, int64_t *duration_ms, struct error *error)
{
    const char *rest = NULL;
    const double seconds = leading_number(text, &rest);
    if (*rest != '\0' || seconds < 0.001 || seconds > MAX_SECONDS)
        return error_set(error, STATUS_INVALID, NULL,
                         "'%s' is not a number of seconds from 0.001 to %d", text, MAX_SECONDS);
    *duration_ms = (int64_t)(seconds * 1000 + 0.5);
    return STATUS_OK;
}

static enum status parse_flops(const char *text, int64_t *flops, struct error *error)
{
    char *rest = NULL;
    const double number = strtod(text, &rest);
    if (*rest != '\0' || !(number >= 1 && number <= MAX_FLOPS))
        return error_set(error, STATUS_INVALID, NULL, "'%s' is not a number from 1 to %g", text,
                         MAX_FLOPS);
    *flops = (int64_t)number;
    return STATUS_OK;
}

static enum status parse_threads(const char *text, int64_t *threads, struct error *error)
{
    char *rest = NULL;
    *threads = strtoll(text, &rest, 10);
    if (*rest != '\0' || *threads < 1 || *threads > MAX_THREADS)
        return error_set(error, STATUS_INVALID, NULL, "'%s' is not a whole number from 1 to %d",
                         text, MAX_THREADS);
    return STATUS_OK;
}

static enum status parse_backend(const char *text, enum backend_choice *choice, struct error *error)
{
    static const char *const names[] = {
        [CHOICE_AUTO] = "auto", [CHOICE_CUDA] = "cuda", [CHOICE_CPU] = "cpu", NULL};
    const int index = names_find(names, text, strlen(text));
    if (index < 0)
        return error_set(error, STATUS_INVALID, NULL, "'%s' is not auto, cuda or cpu", text);
    *choice = (enum backend_choice)index;
    return STATUS_OK;
}

static enum status parse_device(const char *text, int64_t *device, struct error *error)
{
    char *rest = NULL;
    *device = strtoll(text, &rest, 10);
    if (rest == text || *rest != '\0' || *device < 0 || *device > MAX_DEVICE)
        return error_set(error, STATUS_INVALID, NULL, "'%s' is not a whole number from 0 to %d",
                         text, MAX_DEVICE);
    return STATUS_OK;
}

static enum status parse_level(const char *text, enum log_level *level, struct error *error)
{
    const int index = names_find(log_level_names, text, strlen(text));
    if (index < 0)
        return error_set(error, STATUS_INVALID, NULL, "'%s' is not error, warning, info or debug",
                         text);
    *level = (enum log_level)index;
    return STATUS_OK;
}

static enum status parse_address(const char *text, struct url *url, struct error *error)
{
    char spelt[URL_TEXT_BYTES];
    if (snprintf(spelt, sizeof spelt, "tcp://%s", text) >= URL_TEXT_BYTES ||
        url_parse(spelt, url, error) != STATUS_OK)
        return error_set(error, STATUS_INVALID, NULL,
                         "'%s' is not HOST:PORT, such as 127.0.0.1:9555", text);
    return STATUS_OK;
}

static enum status apply(struct options *options, enum flag flag, const char *value,
                         struct error *error)
{
    struct limits *limits = &options->limits;
    switch (flag) {
    case FLAG_HELP:
        options->action = ACTION_HELP;
        break;
    case FLAG_VERSION:
        options->action = ACTION_VERSION;
        break;
    case FLAG_NO_AUTH:
        options->no_auth = true;
        break;
    case FLAG_LISTEN:
        if (options->listen_count == MAX_LISTENERS)
            return error_set(error, STATUS_INVALID, NULL, "at most %d endpoints", MAX_LISTENERS);
        return url_parse(value, &options->listen[options->listen_count++], error);
    case FLAG_BACKEND:
        return parse_backend(value, &options->backend, error);
    case FLAG_DEVICE:
        return parse_device(value, &options->device, error);
    case FLAG_METRICS:
        return parse_address(value, &options->metrics, error);
    case FLAG_LOG_LEVEL:
        return parse_level(value, &options->log_level, error);
    case FLAG_THREADS:
        return parse_threads(value, &options->threads, error);
    case FLAG_MAX_MESSAGE:
        return parse_size(value, MIN_MESSAGE_BYTES, MAX_SIZE_BYTES, &limits->max_message, error);
    case FLAG_MAX_REPLY:
        return parse_size(value, 0, MAX_BIN_BYTES, &limits->max_reply, error);
    case FLAG_MAX_RANDOM:
        return parse_size(value, 0, MAX_SIZE_BYTES, &limits->max_random, error);
    case FLAG_MAX_FLOPS:
        return parse_flops(value, &limits->max_flops, error);
    case FLAG_MAX_RESIDENT:
        return parse_size(value, 0, MAX_SIZE_BYTES, &options->max_resident, error);
    case FLAG_MAX_SHARED:
        return parse_size(value, 0, MAX_SIZE_BYTES, &options->max_shared, error);
    case FLAG_MAX_BUFFERED:
        return parse_size(value, 0, MAX_SIZE_BYTES, &options->max_buffered, error);
    case FLAG_STALL_TIMEOUT:
        return parse_seconds(value, &options->stall_timeout_ms, error);
    case FLAG_STOP_TIMEOUT:
        return parse_seconds(value, &options->stop_timeout_ms, error);
    }
    return STATUS_OK;
}

enum status options_parse(struct options *options, int argc, char **argv, struct error *error)
{
    *options = (struct options){.limits = LIMITS_DEFAULT,
                                .log_level = LEVEL_INFO,
                                .max_resident = OPTION_UNSET,
                                .max_shared = OPTION_UNSET,
                                .max_buffered = OPTION_UNSET,
                                .stall_timeout_ms = 30000,
                                .stop_timeout_ms = 10000};
    struct limits *limits = &options->limits;
    limits->max_message = limits->max_reply = limits->max_random = limits->max_flops = OPTION_UNSET;
    optind = 0;
    for (;;) {
        const int64_t position = max_i64(optind, 1);
        int index = 0;
        const int flag = getopt_long(argc, argv, "+:hV", flags, &index);
        if (flag == -1)
            break;
        if (flag == ':')
            return error_set(error, STATUS_INVALID, NULL, "%s needs a value", argv[position]);
        if (flag == '?')
            return error_set(error, STATUS_INVALID, NULL, "unknown option '%s'", argv[position]);
        struct error cause;
        if (apply(options, (enum flag)flag, optarg, &cause) != STATUS_OK)
            return error_set(error, STATUS_INVALID, NULL, "--%s: %s", flags[index].name,
                             cause.message);
    }
    if (optind < argc)
        return error_set(error, STATUS_INVALID, NULL, "unexpected argument '%s'", argv[optind]);
    options->listens_by_default = options->listen_count == 0;
    if (options->listens_by_default)
        url_private(&options->listen[options->listen_count++]);
    return STATUS_OK;
}
