#include "client/lib/reply/body.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/reply/value.h"
#include "engine/base/arith.h"

/* The most that a reply may hold besides its results. */
#define MAX_TEXT_BYTES (INT64_C(256) << 20)
#define FIRST_TEXT_BYTES 1024
#define SHORT_REPLY_BYTES (64 << 10)

/* What stands in the text for a destination's bin: an empty one. */
static const char placeholder[] = {(char)0xc4, 0};

int body_init(struct body *body, struct destinations *destinations, int64_t bytes,
              struct error *error)
{
    *body = (struct body){.destinations = destinations, .left_bytes = bytes};
    if (bytes == 0 || bytes > saturating_add(MAX_TEXT_BYTES, destinations_bytes(destinations)))
        return FAIL(error, GEMMD_EPROTOCOL, NULL,
                    "a reply of %" PRId64 " bytes cannot answer its request", bytes);
    /* With no bytes to steer, a short reply need not be followed as it comes. */
    if (bytes <= SHORT_REPLY_BYTES && !destinations->awaits_bytes) {
        body->keep_bytes = bytes;
        body->left_bytes = 0;
    }
    return GEMMD_OK;
}

static int keep(struct body *body, const char *input, int64_t bytes, struct error *error)
{
    const int64_t needed = body->text_bytes + bytes + 1; /* value_parse takes one more */
    if (needed > body->text_capacity) {
        const int64_t most = needed + body->keep_bytes + body->left_bytes;
        const int64_t capacity = min_i64(most, max_i64(2 * needed, FIRST_TEXT_BYTES));
        char *text = realloc(body->text, (size_t)capacity);
        if (!text)
            return FAIL_REPLY_LOST(error);
        body->text = text;
        body->text_capacity = capacity;
    }
    memcpy(body->text + body->text_bytes, input, (size_t)bytes);
    body->text_bytes += bytes;
    return GEMMD_OK;
}

/* The destination of the current value, if that is KEY.data or replies.STEP.KEY.data. */
static struct destination *find_destination(const struct body *body)
{
    const struct reply_path *path = &body->path;
    const bool in_step = path->depth == 4 && reply_path_has_key(path, 0, body->text, "replies") &&
                         reply_path_index(path, 1) >= 0;
    if ((!in_step && path->depth != 2) ||
        !reply_path_has_key(path, path->depth - 1, body->text, "data"))
        return NULL;
    for (enum output_kind kind = 0; kind < OUTPUT_KINDS; kind++) {
        struct destination *destination =
            destinations_at(body->destinations, in_step ? reply_path_index(path, 1) : -1, kind);
        if (destination && reply_path_has_key(path, path->depth - 2, body->text, destination->key))
            return destination;
    }
    return NULL;
}

static void route_bytes(struct body *body, struct destination *destination, int64_t bytes)
{
    const bool awaited = destination->state == BYTES_AWAITED;
    const bool fits = awaited && bytes == destination->iter.left_bytes;
    if (awaited)
        destination->state = fits ? BYTES_PLACED : BYTES_MISFIT;
    if (fits)
        body->result = destination->iter;
    else
        body->drop_bytes = bytes;
}

static int malformed(struct error *error, const char *cause)
{
    return FAIL(error, GEMMD_EPROTOCOL, NULL, "a reply is malformed: it %s", cause);
}

/* Step onto the value that HEADER starts, and that will stand at TEXT_AT in the text. */
static int follow(struct body *body, const struct header *header, int64_t text_at,
                  struct error *error)
{
    if (reply_path_has_ended(&body->path) || (text_at == 0 && header->kind != HEADER_MAP))
        return malformed(error, "is not exactly one map");
    if (header->kind == HEADER_FORBIDDEN)
        return malformed(error, "holds a MessagePack extension or reserved type");
    if (header->size > body->left_bytes - header->bytes)
        return malformed(error, "ends within a value");
    if (!reply_path_advance(&body->path, header, text_at + header->bytes))
        return malformed(error, "nests lists and maps too deeply");
    return GEMMD_OK;
}

/* Take the bin's HEADER at the end of the BYTES at INPUT, and all that comes before it. */
static int take_bin(struct body *body, struct header header, const char *input, int64_t bytes,
                    struct error *error)
{
    const int code = keep(body, input, bytes, error);
    if (code)
        return code;
    body->left_bytes -= header.size;
    struct destination *destination = find_destination(body);
    if (!destination) {
        body->keep_bytes = header.size;
        return GEMMD_OK;
    }
    route_bytes(body, destination, header.size);
    body->text_bytes -= header.bytes;
    return keep(body, placeholder, sizeof placeholder, error);
}

/* Take values up to the contents of a bin, which may have to go elsewhere. */
static int take_values(struct body *body, const char *input, int64_t bytes, int64_t *taken,
                       struct error *error)
{
    int64_t at = 0;
    while (at < bytes && body->left_bytes > 0) {
        struct header header;
        if (!header_read(input + at, min_i64(bytes - at, body->left_bytes), &header)) {
            if (bytes - at >= body->left_bytes)
                return malformed(error, "ends within a value");
            break;
        }
        const int code = follow(body, &header, body->text_bytes + at, error);
        if (code)
            return code;
        const int64_t length = header.bytes + (header.kind == HEADER_TEXT ? header.size : 0);
        body->left_bytes -= length;
        at += length;
        if (header.kind == HEADER_BYTES) {
            *taken = at;
            return take_bin(body, header, input, at, error);
        }
    }
    *taken = min_i64(at, bytes);
    body->keep_bytes = at - *taken; /* the rest of a string */
    return keep(body, input, *taken, error);
}

static int take_piece(struct body *body, const char *input, int64_t bytes, int64_t *taken,
                      struct error *error)
{
    if (body->keep_bytes > 0) {
        *taken = min_i64(bytes, body->keep_bytes);
        body->keep_bytes -= *taken;
        return keep(body, input, *taken, error);
    }
    if (body->drop_bytes > 0) {
        *taken = min_i64(bytes, body->drop_bytes);
        body->drop_bytes -= *taken;
    } else if (body->result.left_bytes > 0) {
        *taken = min_i64(bytes, body->result.left_bytes);
        strided_iter_scatter(&body->result, input, *taken);
    } else {
        return take_values(body, input, bytes, taken, error);
    }
    return GEMMD_OK;
}

int body_take(struct body *body, const char *input, int64_t bytes, int64_t *taken,
              struct error *error)
{
    for (*taken = 0; *taken < bytes && !body_is_whole(body);) {
        int64_t piece = 0;
        const int code = take_piece(body, input + *taken, bytes - *taken, &piece, error);
        if (code || piece == 0)
            return code;
        *taken += piece;
    }
    return GEMMD_OK;
}

bool body_is_whole(const struct body *body)
{
    return body->left_bytes + body->keep_bytes + body->drop_bytes + body->result.left_bytes == 0;
}

/* Whether BODY starts as gemmd's successes do, and has nothing more that anybody needs. */
static bool is_bare_success(const struct body *body)
{
    static const char ok[] = {(char)0xa2, 'o', 'k', (char)0xc3};
    struct header map;
    return body->destinations->drops_reply && !body->destinations->awaits_bytes &&
           header_read(body->text, body->text_bytes, &map) && map.kind == HEADER_MAP &&
           map.size > 0 && body->text_bytes - map.bytes >= (int64_t)sizeof ok &&
           memcmp(body->text + map.bytes, ok, sizeof ok) == 0;
}

int body_finish(struct body *body, struct call_result *answer, struct error *error)
{
    *answer = NO_ANSWER;
    if (is_bare_success(body)) {
        body_fini(body);
        return GEMMD_OK;
    }
    const int code = value_parse(body->text, (size_t)body->text_bytes, &answer->reply, error);
    body->text = NULL;
    return code ? code : call_result_judge(answer, body->destinations, error);
}

void body_fini(struct body *body)
{
    free(body->text);
    body->text = NULL;
}
