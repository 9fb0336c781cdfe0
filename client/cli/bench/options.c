#include "client/cli/bench/options.h"

#include <ctype.h>
#include <stdlib.h>

#include "client/cli/usage.h"

/* Up to here every partial sum is exact in f32, which the check of results relies on. */
#define MAX_SIZE (INT64_C(1) << 24)
#define MAX_CONCURRENCY 1024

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

static bool refuse(const char *flag, const char *value, const char *expected)
{
    complain("--%s: '%s' is not %s", flag, value, expected);
    return false;
}

static bool parse_shape(const char *text, struct bench_options *options)
{
    return take_count(&text, 'x', MAX_SIZE, &options->m) &&
           take_count(&text, 'x', MAX_SIZE, &options->n) &&
           take_count(&text, '\0', MAX_SIZE, &options->k);
}

bool bench_options_parse(struct bench_options *options, const struct arguments *arguments)
{
    const char *shape = arguments->bench.shape ? arguments->bench.shape : "1024x1024x1024";
    const char *dtype = arguments->bench.dtype ? arguments->bench.dtype : "f32";
    const char *concurrency = arguments->bench.concurrency ? arguments->bench.concurrency : "1";
    const char *seconds = arguments->bench.seconds ? arguments->bench.seconds : "3";
    *options = (struct bench_options){.url = arguments->url,
                                      .dtype = parse_dtype(dtype),
                                      .resident = arguments->bench.resident,
                                      .inline_bytes = arguments->bench.inline_bytes,
                                      .json = arguments->json};
    if (!parse_shape(shape, options))
        return refuse("shape", shape, "MxNxK with sizes from 1 to 16777216");
    if (options->dtype == DTYPE_NONE || options->dtype == DTYPE_I32)
        return refuse("dtype", dtype, "f64, f32, f16, bf16, e4m3, e5m2, i8, u8, c64 or c128");
    if (!take_count(&(const char *){concurrency}, '\0', MAX_CONCURRENCY, &options->concurrency))
        return refuse("concurrency", concurrency, "a whole number from 1 to 1024");
    if (!parse_real(seconds, &options->seconds) ||
        !(options->seconds >= 0.001 && options->seconds <= 86400))
        return refuse("seconds", seconds, "a number from 0.001 to 86400");
    const char *rate = arguments->bench.rate;
    if (rate &&
        (!parse_real(rate, &options->rate) || !(options->rate >= 0.001 && options->rate <= 1e9)))
        return refuse("rate", rate, "a number of calls a second from 0.001 to 1e9");
    return true;
}
