#include "daemon/base/options.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/base/arith.h"
#include "engine/model/lapack.h"
#include "proto/names.h"
#include "proto/report.h"

#define MAX_THREADS 1024
#define MAX_IO_THREADS 16
#define MAX_DEVICE 1023
#define MIN_MESSAGE_BYTES 64
#define MIN_MEMORY_BYTES (128 << 20)
#define MIN_ONCE_BYTES 4096
/* Leaves room to add sizes without overflow. */
#define MAX_SIZE_BYTES (INT64_C(1) << 50)
#define MAX_BATCH 8192
#define MAX_COUNT INT32_MAX
#define MAX_FLOPS INT64_C(1000000000000000000)
#define MAX_SECONDS 86400

const char options_help[] =
    "Usage: gemmd [OPTION]...\n"
    "Serve matrix products over nanomsg's REQ/REP wire, in the foreground.\n"
    "\n"
    "  --listen URL             tcp://HOST:PORT, tls+tcp://HOST:PORT or ipc://PATH;\n"
    "                           may be repeated (default: a socket private to this\n"
    "                           user)\n"
    "  --tls-cert FILE          the certificate chain for TLS, and its key, in PEM;\n"
    "  --tls-key FILE           SIGHUP reads them again\n"
    "  --token-file FILE        lines of TENANT TOKEN; SIGHUP reads it again\n"
    "  --cleartext-tokens       take tokens on tcp:// beyond loopback, without TLS\n"
    "  --no-auth                serve other users and the network, without tokens\n"
    "  --state-dir DIR          save resident tensors here, and load them at start\n"
    "  --save-interval SECONDS  between saves of what has changed (default: 60)\n"
    "  --backend auto|cuda|cpu  auto falls back to the CPU (default: auto)\n"
    "  --device N               the GPU, as CUDA counts them (default: 0)\n"
    "  --threads N              of the CPU back end (default: one per processor,\n"
    "                           if memory allows)\n"
    "  --lapack-library FILE    in place of the back end's cuSOLVER or LAPACK\n"
    "  --io-threads N           that read and write sockets (default: with a GPU,\n"
    "                           one per four processors, at most 4; otherwise 1)\n"
    "  --max-memory SIZE        host memory that all of the daemon stays within, and\n"
    "                           that the defaults below are parts of (default: the\n"
    "                           machine's, or the control group's)\n"
    "  --max-message SIZE       largest request (default: 2G, at most 1/4 of memory)\n"
    "  --max-reply SIZE         most tensor data in a reply (default: the same)\n"
    "  --max-random SIZE        random tensors in one request (default: the GPU's\n"
    "                           memory, or 1/6 of the host's)\n"
    "  --max-flops NUMBER       largest product, as 2*m*n*k, or more if it is thin\n"
    "                           (default: 4.5e15 on a GPU, 1.8e13 on the CPU)\n"
    "  --max-elements NUMBER    in one tensor (default: 1.4e11)\n"
    "  --max-rank N             axes of one tensor (default and most: 4)\n"
    "  --max-top-k N            largest top_k (default: 4194304)\n"
    "  --max-lapack NUMBER      elements in a matrix to factor or solve with\n"
    "                           (default: 16384^2 on a GPU, 4096^2 on the CPU)\n"
    "  --max-list N             numbers in one list (default: 1048576)\n"
    "  --max-batch N            steps in one batch (default: 1024)\n"
    "  --max-tensors N          resident tensors (default: 65536)\n"
    "  --max-regions N          shared regions of one connection (default: 256)\n"
    "  --max-connections N      served at once (default: 4096, at most one for each\n"
    "                           MiB of memory)\n"
    "  --max-resident SIZE      total of resident tensors (default: 3/4 of the\n"
    "                           GPU's memory, or 1/3 of the host's)\n"
    "  --max-shared SIZE        total of clients' shared memory that is mapped and\n"
    "                           pinned (default: 1/4 of memory)\n"
    "  --max-buffered SIZE      requests held in memory, and as much again for\n"
    "                           replies (default: 1/8 of memory, at most 8G)\n"
    "  --tenant-resident SIZE   one tenant's part of --max-resident, --max-tensors\n"
    "  --tenant-tensors N       and --max-shared (default: an equal share for each\n"
    "  --tenant-shared SIZE     tenant in the token file)\n"
    "  --tenant-connections N   likewise, of --max-connections\n"
    "  --max-once SIZE          one tenant's remembered replies (default: 64M, at\n"
    "                           most an equal share of 1/32 of memory)\n"
    "  --once-timeout SECONDS   how long a once key is remembered (default: 300)\n"
    "  --stall-timeout SECONDS  close a transfer that has stalled (default: 30)\n"
    "  --crowded-timeout SECONDS\n"
    "                           the same while others wait for it (default: 1)\n"
    "  --stop-timeout SECONDS   time to finish work after SIGTERM (default: 10)\n"
    "  --metrics HOST:PORT      serve /metrics and /healthz over HTTP\n"
    "  --fleet URL              answer the surveys of 'gemmctl fleet URL'\n"
    "  --advertise URL          the address to report (default: from --listen)\n"
    "  --log-level LEVEL        error, warning, info or debug (default: info)\n"
    "  -h, --help               print this help and exit\n"
    "  -V, --version            print the version and exit\n"
    "\n"
    "A SIZE is a number of bytes, or of K, M, G or T (powers of 1024), such as 64M.\n"
    "\n"
    "Example: gemmd --listen tcp://127.0.0.1:5555 --max-resident 16G\n";

/* What a flag's value is. One that has none sets a bool. */
enum option_kind {
    AS_SWITCH,
    AS_SIZE,
    AS_COUNT,
    AS_SECONDS,
    AS_BACKEND,
    AS_LEVEL,
    AS_LISTEN,
    AS_ADDRESS,
    AS_FLEET,
    AS_URL,
    AS_PATH
};

struct daemon_flag {
    const char *name;
    enum option_kind kind;
    size_t offset;       /* of its field in struct options */
    int64_t least, most; /* of a size or a count */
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

static enum status parse_size(const struct daemon_flag *flag, const char *text, void *bytes,
                              struct error *error)
{
    const char *unit = NULL;
    const double number = leading_number(text, &unit);
    const double size = number * (double)unit_bytes(unit);
    if (number < 0 || unit_bytes(unit) == 0)
        return error_set(error, STATUS_INVALID, NULL, "'%s' is not a size such as 64M", text);
    if (size < (double)flag->least || size > (double)flag->most)
        return error_set(error, STATUS_INVALID, NULL,
                         "%s is not between %" PRId64 " and %" PRId64 " bytes", text, flag->least,
                         flag->most);
    *(int64_t *)bytes = (int64_t)size;
    return STATUS_OK;
}

static enum status parse_seconds(const char *text, void *duration_ms, struct error *error)
{
    const char *rest = NULL;
    const double seconds = leading_number(text, &rest);
    if (*rest != '\0' || seconds < 0.001 || seconds > MAX_SECONDS)
        return error_set(error, STATUS_INVALID, NULL,
                         "'%s' is not a number of seconds from 0.001 to %d", text, MAX_SECONDS);
    *(int64_t *)duration_ms = (int64_t)(seconds * 1000 + 0.5);
    return STATUS_OK;
}

/* A whole number, which may be written like 1e15. */
static enum status parse_count(const struct daemon_flag *flag, const char *text, void *count,
                               struct error *error)
{
    char *rest = NULL;
    const double number = strtod(text, &rest);
    const bool in_range = number >= (double)flag->least && number <= (double)flag->most;
    if (rest == text || *rest != '\0' || !in_range || number != (double)(int64_t)number)
        return error_set(error, STATUS_INVALID, NULL,
                         "'%s' is not a whole number from %" PRId64 " to %" PRId64, text,
                         flag->least, flag->most);
    *(int64_t *)count = (int64_t)number;
    return STATUS_OK;
}

/* Store the index of TEXT in NAMES, which a failure spells as CHOICES. */
static enum status parse_choice(const char *text, const char *const *names, const char *choices,
                                void *choice, struct error *error)
{
    const int index = names_find(names, text, strlen(text));
    memcpy(choice, &index, sizeof index);
    return index < 0 ? error_set(error, STATUS_INVALID, NULL, "'%s' is not %s", text, choices)
                     : STATUS_OK;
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

#define FIELD(member) .offset = offsetof(struct options, member)

static const struct daemon_flag flags[] = {
    {"listen", AS_LISTEN, .offset = 0},
    {"tls-cert", AS_PATH, FIELD(tls_cert)},
    {"tls-key", AS_PATH, FIELD(tls_key)},
    {"token-file", AS_PATH, FIELD(tenants.token_file)},
    {"cleartext-tokens", AS_SWITCH, FIELD(cleartext_tokens)},
    {"no-auth", AS_SWITCH, FIELD(no_auth)},
    {"backend", AS_BACKEND, FIELD(backend)},
    {"device", AS_COUNT, FIELD(device), 0, MAX_DEVICE},
    {"metrics", AS_ADDRESS, FIELD(metrics)},
    {"fleet", AS_FLEET, FIELD(fleet)},
    {"advertise", AS_URL, FIELD(advertise)},
    {"log-level", AS_LEVEL, FIELD(log_level)},
    {"threads", AS_COUNT, FIELD(threads), 1, MAX_THREADS},
    {"lapack-library", AS_PATH, FIELD(lapack_library)},
    {"io-threads", AS_COUNT, FIELD(io_threads), 1, MAX_IO_THREADS},
    {"max-memory", AS_SIZE, FIELD(max_memory), MIN_MEMORY_BYTES, MAX_SIZE_BYTES},
    {"max-message", AS_SIZE, FIELD(limits.max_message), MIN_MESSAGE_BYTES, MAX_SIZE_BYTES},
    {"max-reply", AS_SIZE, FIELD(limits.max_reply), 0, MAX_BIN_BYTES},
    {"max-random", AS_SIZE, FIELD(limits.max_random), 0, MAX_SIZE_BYTES},
    {"max-flops", AS_COUNT, FIELD(limits.max_flops), 1, MAX_FLOPS},
    {"max-elements", AS_COUNT, FIELD(limits.max_elements), 1, MAX_SIZE_BYTES},
    {"max-rank", AS_COUNT, FIELD(limits.max_rank), 1, MAX_RANK},
    {"max-top-k", AS_COUNT, FIELD(limits.max_top_k), 1, MAX_COUNT},
    {"max-lapack", AS_COUNT, FIELD(limits.max_lapack), 0, MOST_LAPACK_ELEMENTS},
    /* A shape is a list too. */
    {"max-list", AS_COUNT, FIELD(limits.max_list), MAX_RANK, MAX_COUNT},
    {"max-batch", AS_COUNT, FIELD(limits.max_batch), 1, MAX_BATCH},
    {"max-tensors", AS_COUNT, FIELD(limits.max_tensors), 0, MAX_COUNT},
    {"max-regions", AS_COUNT, FIELD(limits.max_regions), 0, MAX_COUNT},
    {"max-connections", AS_COUNT, FIELD(limits.max_connections), 1, MAX_COUNT},
    {"max-resident", AS_SIZE, FIELD(max_resident), 0, MAX_SIZE_BYTES},
    {"max-shared", AS_SIZE, FIELD(max_shared), 0, MAX_SIZE_BYTES},
    {"max-buffered", AS_SIZE, FIELD(max_buffered), 0, MAX_SIZE_BYTES},
    {"tenant-resident", AS_SIZE, FIELD(tenants.resident), 1, MAX_SIZE_BYTES},
    {"tenant-tensors", AS_COUNT, FIELD(tenants.tensors), 1, MAX_COUNT},
    {"tenant-connections", AS_COUNT, FIELD(tenants.connections), 1, MAX_COUNT},
    {"tenant-shared", AS_SIZE, FIELD(tenants.shared), 1, MAX_SIZE_BYTES},
    {"max-once", AS_SIZE, FIELD(tenants.max_once), MIN_ONCE_BYTES, MAX_SIZE_BYTES},
    {"once-timeout", AS_SECONDS, FIELD(tenants.once_ms)},
    {"stall-timeout", AS_SECONDS, FIELD(stall_timeout_ms)},
    {"crowded-timeout", AS_SECONDS, FIELD(crowded_timeout_ms)},
    {"state-dir", AS_PATH, FIELD(state_dir)},
    {"save-interval", AS_SECONDS, FIELD(save_interval_ms)},
    {"stop-timeout", AS_SECONDS, FIELD(stop_timeout_ms)},
};

/* What getopt_long returns for flags[0], and so on. */
#define FIRST_FLAG_CODE 256

static const struct option actions[] = {
    {"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'}, {NULL, 0, NULL, 0}};

static int next_code(int argc, char **argv)
{
    struct option known[COUNT_OF(flags) + COUNT_OF(actions)];
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        known[i] = (struct option){flags[i].name,
                                   flags[i].kind == AS_SWITCH ? no_argument : required_argument,
                                   NULL, FIRST_FLAG_CODE + (int)i};
    memcpy(&known[COUNT_OF(flags)], actions, sizeof actions);
    return getopt_long(argc, argv, "+:hV", known, NULL);
}

static enum status apply(struct options *options, const struct daemon_flag *flag, const char *text,
                         struct error *error)
{
    static const char *const backends[] = {
        [CHOICE_AUTO] = "auto", [CHOICE_CUDA] = "cuda", [CHOICE_CPU] = "cpu", NULL};
    void *field = (char *)options + flag->offset;
    switch (flag->kind) {
    case AS_SIZE:
        return parse_size(flag, text, field, error);
    case AS_COUNT:
        return parse_count(flag, text, field, error);
    case AS_SECONDS:
        return parse_seconds(text, field, error);
    case AS_BACKEND:
        return parse_choice(text, backends, "auto, cuda or cpu", field, error);
    case AS_LEVEL:
        return parse_choice(text, log_level_names, "error, warning, info or debug", field, error);
    case AS_LISTEN:
        if (options->listen_count == MAX_LISTENERS)
            return error_set(error, STATUS_INVALID, NULL, "at most %d endpoints", MAX_LISTENERS);
        return url_parse(text, &options->listen[options->listen_count++], error);
    case AS_ADDRESS:
        return parse_address(text, field, error);
    case AS_FLEET:
        return fleet_url_parse(text, field, error);
    case AS_URL:
        return url_parse(text, field, error);
    case AS_PATH:
        *(const char **)field = text;
        return *text ? STATUS_OK : error_set(error, STATUS_INVALID, NULL, "the path is empty");
    default:
        *(bool *)field = true;
        return STATUS_OK;
    }
}

static const char *conflict_among(const struct options *options)
{
    if (options->no_auth && options->tenants.token_file)
        return "--no-auth contradicts --token-file";
    if (options->cleartext_tokens && !options->tenants.token_file)
        return "--cleartext-tokens needs --token-file";
    if (url_is_given(&options->advertise) && !url_is_given(&options->fleet))
        return "--advertise needs --fleet";
    if (!options->tls_cert != !options->tls_key)
        return "--tls-cert and --tls-key go together";
    for (int i = 0; i < options->listen_count; i++)
        if (options->listen[i].transport == TRANSPORT_TLS && !options->tls_cert)
            return "--listen tls+tcp:// needs --tls-cert and --tls-key";
    return NULL;
}

enum status options_parse(struct options *options, int argc, char **argv, struct error *error)
{
    *options = (struct options){.limits = LIMITS_DEFAULT,
                                .log_level = LEVEL_INFO,
                                .tenants = {.max_once = OPTION_UNSET, .once_ms = 300000},
                                .max_resident = OPTION_UNSET,
                                .max_shared = OPTION_UNSET,
                                .max_buffered = OPTION_UNSET,
                                .stall_timeout_ms = 30000,
                                .crowded_timeout_ms = 1000,
                                .stop_timeout_ms = 10000,
                                .save_interval_ms = 60000};
    struct limits *limits = &options->limits;
    limits->max_message = limits->max_reply = limits->max_random = limits->max_flops = OPTION_UNSET;
    limits->max_connections = limits->max_lapack = OPTION_UNSET;
    optind = 0;
    for (;;) {
        const int64_t position = max_i64(optind, 1);
        const int code = next_code(argc, argv);
        if (code == -1)
            break;
        if (code == ':')
            return error_set(error, STATUS_INVALID, NULL, "%s needs a value", argv[position]);
        if (code == '?')
            return error_set(error, STATUS_INVALID, NULL, "unknown option '%s'", argv[position]);
        if (code < FIRST_FLAG_CODE)
            options->action = code == 'h' ? ACTION_HELP : ACTION_VERSION;
        else if (apply(options, &flags[code - FIRST_FLAG_CODE], optarg, error) != STATUS_OK)
            return error_set(error, STATUS_INVALID, NULL, "--%s: %s",
                             flags[code - FIRST_FLAG_CODE].name, error->message);
    }
    if (optind < argc)
        return error_set(error, STATUS_INVALID, NULL, "unexpected argument '%s'", argv[optind]);
    const char *conflict = conflict_among(options);
    if (conflict)
        return error_set(error, STATUS_INVALID, NULL, "%s", conflict);
    options->listens_by_default = options->listen_count == 0;
    if (options->listens_by_default)
        url_private(&options->listen[options->listen_count++]);
    return STATUS_OK;
}

bool options_may_expose(const struct options *options)
{
    return options->no_auth || options->tenants.token_file;
}
