/* `gemmctl call`: any request, from JSON to MessagePack and back. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <msgpack.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/cli/json.h"
#include "client/cli/link.h"
#include "proto/names.h"

/* The keys whose strings stand for numbers that JSON lacks. Elsewhere "NaN" is text. */
static const char *const real_keys[] = {"data", "fill", "alpha", "beta",   "uniform", "threshold",
                                        "min",  "max",  "mean",  "stddev", NULL};

static int pack_text(msgpack_packer *packer, const char *text, size_t bytes)
{
    return msgpack_pack_str(packer, bytes) || msgpack_pack_str_body(packer, text, bytes);
}

static int pack_string(msgpack_packer *packer, const char *key, const json_t *value)
{
    const char *text = json_string_value(value);
    char *rest = NULL;
    errno = 0;
    if (strcmp(key, "seed") == 0 && *text >= '0' && *text <= '9') {
        const uint64_t seed = strtoull(text, &rest, 10);
        if (*rest == '\0' && errno == 0)
            return msgpack_pack_uint64(packer, seed);
    } else if (names_find(real_keys, key, strlen(key)) >= 0) {
        const double number = strtod(text, &rest);
        if (*rest == '\0' && errno == 0 && !isfinite(number))
            return msgpack_pack_double(packer, number);
    }
    return pack_text(packer, text, json_string_length(value));
}

/* Nonzero if memory runs out. KEY is that of the innermost object. Jansson has bounded the depth.
 */
static int pack(msgpack_packer *packer, const char *key,
                json_t *value) /* NOLINT(misc-no-recursion) */
{
    int failed = 0;
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        failed = msgpack_pack_map(packer, json_object_size(value));
        for (void *at = json_object_iter(value); at && !failed;
             at = json_object_iter_next(value, at)) {
            const char *own = json_object_iter_key(at);
            failed = pack_text(packer, own, strlen(own)) ||
                     pack(packer, own, json_object_iter_value(at));
        }
        return failed;
    case JSON_ARRAY:
        failed = msgpack_pack_array(packer, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value) && !failed; i++)
            failed = pack(packer, key, json_array_get(value, i));
        return failed;
    case JSON_STRING:
        return pack_string(packer, key, value);
    case JSON_INTEGER:
        return msgpack_pack_int64(packer, json_integer_value(value));
    case JSON_REAL:
        return msgpack_pack_double(packer, json_real_value(value));
    case JSON_TRUE:
        return msgpack_pack_true(packer);
    case JSON_FALSE:
        return msgpack_pack_false(packer);
    default:
        return msgpack_pack_nil(packer);
    }
}

static bool has(const json_t *object, const char *key)
{
    return json_object_get(object, key) && !json_is_null(json_object_get(object, key));
}

static int op_of(const json_t *request)
{
    const char *op = json_string_value(json_object_get(request, "op"));
    return op ? names_find(op_names, op, strlen(op)) : -1;
}

/* JSON has no bytes, so a result that would come as those is asked for as a list. Nonzero if memory
 * runs out. */
static int ask_for_list(json_t *request)
{
    const int op = op_of(request);
    if (op != OP_GEMM && op != OP_CONV2D && op != OP_GET)
        return 0;
    if (!has(request, "out") && json_object_set_new(request, "out", json_object()))
        return -1;
    json_t *out = json_object_get(request, "out");
    const char *as = json_string_value(json_object_get(out, "as"));
    if (!json_is_object(out) || has(out, "name") || has(out, "region") ||
        (has(out, "as") && !(as && strcasecmp(as, "bytes") == 0)))
        return 0;
    return json_object_set_new(out, "as", json_string("list"));
}

static int ask_for_numbers(json_t *request)
{
    const json_t *steps = op_of(request) == OP_BATCH ? json_object_get(request, "requests") : NULL;
    int failed = ask_for_list(request);
    for (size_t i = 0; i < json_array_size(steps) && !failed; i++)
        failed = ask_for_list(json_array_get(steps, i));
    return failed;
}

static json_t *json_of_refusal(const struct gemmd *client, int code)
{
    if (gemmd_error_reply(client))
        return json_of_value(gemmd_error_reply(client));
    json_t *error = json_pack("{s:s, s:o}", "code", gemmd_code_name(code), "message",
                              json_of_text(gemmd_error_message(client)));
    if (*gemmd_error_field(client))
        error = json_with(error, "field", json_of_text(gemmd_error_field(client)));
    return json_pack("{s:b, s:o}", "ok", false, "error", error);
}

static int exchange(const struct link *link, const msgpack_sbuffer *request)
{
    struct gemmd_value *reply;
    const int code = gemmd_request(link->client, request->data, request->size, &reply);
    const int printed =
        json_print(code ? json_of_refusal(link->client, code) : json_of_value(reply));
    gemmd_value_free(reply);
    char step[32];
    const int64_t index = gemmd_error_step(link->client);
    (void)snprintf(step, sizeof step, "step %" PRId64, index);
    return code ? link_check(link, code, index >= 0 ? step : NULL) : printed;
}

static int call(struct link *link, const struct arguments *arguments)
{
    const char *text = arguments->word_count > 0 ? arguments->words[0] : "-";
    json_error_t error;
    json_t *request = strcmp(text, "-") == 0 ? json_loadf(stdin, JSON_REJECT_DUPLICATES, &error)
                                             : json_loads(text, JSON_REJECT_DUPLICATES, &error);
    if (!request) {
        const bool quotable = strstr(error.text, "'NaN'") || strstr(error.text, "'Infinity'") ||
                              json_error_code(&error) == json_error_numeric_overflow;
        return REFUSE(EXIT_FAILURE, "the request is not JSON: line %d, column %d: %s%s", error.line,
                      error.column, error.text,
                      quotable ? "; put NaN, infinities and seeds from 2^63 in quotes" : "");
    }
    msgpack_packer packer;
    msgpack_sbuffer bytes = {0};
    msgpack_packer_init(&packer, &bytes, msgpack_sbuffer_write);
    const bool failed = ask_for_numbers(request) || pack(&packer, "", request);
    json_decref(request);
    const int status = failed ? REFUSE(EXIT_FAILURE, "out of memory") : exchange(link, &bytes);
    msgpack_sbuffer_destroy(&bytes);
    return status;
}

int command_call(const struct arguments *arguments)
{
    return link_run(arguments, call);
}
