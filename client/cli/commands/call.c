/* `gemmctl call`: any request, from JSON to MessagePack and back. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/cli/json.h"
#include "client/cli/link.h"
#include "proto/names.h"
#include "proto/wire/writer.h"

/* The keys whose strings stand for numbers that JSON lacks. Elsewhere "NaN" is text. */
static const char *const real_keys[] = {"data", "fill", "alpha", "beta",   "uniform", "threshold",
                                        "min",  "max",  "mean",  "stddev", NULL};

static void pack_string(struct writer *writer, const char *key, const json_t *value)
{
    const char *text = json_string_value(value);
    const bool is_seed = strcmp(key, "seed") == 0 && *text >= '0' && *text <= '9';
    char *rest = NULL;
    errno = 0;
    const uint64_t seed = is_seed ? strtoull(text, &rest, 10) : 0;
    const double number = names_find(real_keys, key, strlen(key)) >= 0 ? strtod(text, &rest) : 0;
    const bool is_whole = rest && *rest == '\0' && errno == 0;
    if (is_whole && is_seed)
        write_unsigned(writer, seed);
    else if (is_whole && !isfinite(number))
        write_real(writer, number);
    else
        write_string(writer, text, json_string_length(value));
}

/* KEY is that of the innermost object. Jansson has bounded the depth. */
static void pack(struct writer *writer, const char *key,
                 json_t *value) /* NOLINT(misc-no-recursion) */
{
    if (json_is_object(value)) {
        write_map(writer, json_object_size(value));
        for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
            write_text(writer, json_object_iter_key(at));
            pack(writer, json_object_iter_key(at), json_object_iter_value(at));
        }
    } else if (json_is_array(value)) {
        write_array(writer, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            pack(writer, key, json_array_get(value, i));
    } else if (json_is_string(value)) {
        pack_string(writer, key, value);
    } else if (json_is_integer(value)) {
        write_int(writer, json_integer_value(value));
    } else if (json_is_real(value)) {
        write_real(writer, json_real_value(value));
    } else if (json_is_boolean(value)) {
        write_bool(writer, json_is_true(value));
    } else {
        msgpack_pack_nil(WRITER_PACKER(writer));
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
    if (op < 0 || (!op_computes(op) && op != OP_GET))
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

static int exchange(const struct link *link, const struct writer *request)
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

int command_call(struct link *link, const struct arguments *arguments)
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
    struct writer bytes;
    writer_init(&bytes);
    const bool failed = ask_for_numbers(request);
    pack(&bytes, "", request);
    json_decref(request);
    const int status =
        failed || bytes.failed ? REFUSE(EXIT_FAILURE, "out of memory") : exchange(link, &bytes);
    writer_fini(&bytes);
    return status;
}
