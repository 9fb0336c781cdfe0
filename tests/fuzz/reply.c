/* A reply's body through libgemmd's parser. Only the output's own elements are written, an accepted
 * result is what msgpack-c finds in the same bytes, and the whole tree can be read. The input is a
 * byte that chooses the outputs, a byte that sets the length of reads, and the body. */
#include "client/lib/reply/body.h"
#include "client/lib/reply/value.h"
#include "tests/fuzz/fuzz.h"

#define FLAG_PADDED 4  /* zeros follow the body, as many as the output has bytes */
#define FLAG_INDICES 8 /* each result has indices too */
#define FLAG_BATCH 16
#define FLAG_DROPPED 32 /* the caller will not look at a success */
#define STEPS 2
#define AREA_BYTES (4 * 1104)
#define UNTOUCHED 0x5a

static const struct view outputs[] = {
    {DTYPE_NONE, 0, {0}, {0}},
    {DTYPE_U8, 2, {2, 3}, {5, 1}},
    {DTYPE_U8, 2, {4, 1100}, {1104, 1}},
    {DTYPE_U8, 2, {0, 3}, {3, 1}},
};

static const char *const keys[OUTPUT_KINDS] = {"d", "indices"};
static char memory[STEPS][OUTPUT_KINDS][AREA_BYTES];

/* Offer the body as a channel does: what was not taken, and one more read. */
static int parse(const char *bytes, int64_t size, int64_t read_bytes,
                 struct destinations *destinations, struct call_result *answer, struct error *error)
{
    struct body body;
    int code = body_init(&body, destinations, size, error);
    int64_t at = 0;
    for (int64_t end = 0; !code && end < size;) {
        end = min_i64(size, end + read_bytes);
        int64_t taken;
        code = body_take(&body, bytes + at, end - at, &taken, error);
        at += taken;
    }
    assert(code || (at == size && body_is_whole(&body)));
    if (!code)
        code = body_finish(&body, answer, error);
    body_fini(&body);
    return code;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void check_tree(const struct gemmd_value *value, const msgpack_object *original)
{
    const char *text = gemmd_value_text(value, NULL, NULL);
    const size_t count = gemmd_value_count(value, NULL);
    assert((text != NULL) == (original->type == MSGPACK_OBJECT_STR));
    if (text && original->via.str.size > 0)
        assert(memcmp(text, original->via.str.ptr, original->via.str.size) == 0);
    assert(!text || text[original->via.str.size] == '\0');
    if (gemmd_value_kind(value, NULL) == GEMMD_KIND_INT)
        assert(gemmd_value_int(value, NULL, 0) == original->via.i64);
    size_t bytes;
    const void *data = gemmd_value_bytes(value, NULL, &bytes);
    assert(!data ||
           (bytes == original->via.bin.size && memcmp(data, original->via.bin.ptr, bytes) == 0));
    const bool is_map = original->type == MSGPACK_OBJECT_MAP;
    if (is_map || original->type == MSGPACK_OBJECT_ARRAY)
        assert(count == (is_map ? original->via.map.size : original->via.array.size));
    for (size_t i = 0; i < count; i++) {
        const char *key = gemmd_value_key(value, NULL, i);
        assert((key != NULL) ==
               (is_map && original->via.map.ptr[i].key.type == MSGPACK_OBJECT_STR));
        (void)gemmd_value_real(value, key, 0);
        check_tree(gemmd_value_at(value, NULL, i),
                   is_map ? &original->via.map.ptr[i].val : &original->via.array.ptr[i]);
    }
    assert(!gemmd_value_at(value, NULL, count));
}

static void check_tensor(const struct gemmd_value *original, const struct destination *destination)
{
    if (!destination)
        return;
    const struct view *view = &destination->view;
    const msgpack_object *data = value_object(value_find(original, destination->key), "data");
    assert(data->type == MSGPACK_OBJECT_BIN && data->via.bin.size == view_elements(view));
    for (int64_t row = 0; row < view->shape[0]; row++)
        assert(memcmp((char *)destination->data + row * view->strides[0],
                      data->via.bin.ptr + row * view->shape[1], (size_t)view->shape[1]) == 0);
}

/* FINISHED counts the requests or steps that must have their outputs. */
static void check_answer(const struct call_result *answer, const char *bytes, size_t size,
                         const struct destinations *destinations, int64_t finished)
{
    msgpack_unpacked original;
    msgpack_unpacked_init(&original);
    assert(msgpack_unpack_next(&original, bytes, size, NULL) == MSGPACK_UNPACK_SUCCESS);
    check_tree(answer->reply, &original.data);
    const struct gemmd_value *whole = (const struct gemmd_value *)&original.data;
    const bool batch = destinations->is_batch;
    for (int64_t step = 0; step < finished; step++) {
        for (enum output_kind kind = 0; kind < OUTPUT_KINDS; kind++)
            check_tensor(batch ? gemmd_value_at(whole, "replies", (size_t)step) : whole,
                         destinations_at(destinations, batch ? step : -1, kind));
    }
    msgpack_unpacked_destroy(&original);
}

static struct destinations destinations_for(uint8_t flags, const struct view *view)
{
    struct destinations all = {
        .is_batch = flags & FLAG_BATCH, .drops_reply = flags & FLAG_DROPPED, .steps = STEPS};
    for (int step = 0; step < (all.is_batch ? STEPS : 1) && view->dtype != DTYPE_NONE; step++) {
        for (enum output_kind kind = 0; kind < (flags & FLAG_INDICES ? OUTPUT_KINDS : 1); kind++) {
            char *area = memory[step][kind];
            const struct destination own = {.key = keys[kind],
                                            .data = area,
                                            .view = *view,
                                            .iter = strided_iter_view(area, view)};
            assert(destinations_set(&all, step, kind, &own));
        }
    }
    return all;
}

static void check_padding(const struct destinations *destinations)
{
    static char untouched[sizeof memory];
    memset(untouched, UNTOUCHED, sizeof untouched);
    for (int step = destinations->is_batch ? 0 : -1; step < STEPS; step++) {
        for (enum output_kind kind = 0; kind < OUTPUT_KINDS; kind++) {
            const struct destination *own = destinations_at(destinations, step, kind);
            for (int64_t row = 0; own && row < own->view.shape[0]; row++)
                memset((char *)own->data + row * own->view.strides[0], UNTOUCHED,
                       (size_t)own->view.shape[1]);
        }
    }
    assert(memcmp(memory, untouched, sizeof memory) == 0);
}

static int64_t count_finished(int code, const struct call_result *answer, bool batch)
{
    if (!batch)
        return code == GEMMD_OK;
    assert(answer->failed_step < STEPS);
    const int64_t replies = (int64_t)gemmd_value_count(answer->reply, "replies");
    assert(code || replies == STEPS);
    return answer->failed_step < 0 ? replies : min_i64(replies, answer->failed_step);
}

/* A reply may go unread only if it is not wanted, brings no output and reports no failure. */
static void check_unread(const char *bytes, size_t size, const struct destinations *destinations)
{
    assert(destinations->drops_reply && !destinations->slots);
    struct gemmd_value *reply;
    struct error error;
    if (value_parse(padded_copy((const uint8_t *)bytes, size, 1), size, &reply, &error))
        return;
    assert(gemmd_value_int(reply, "ok", false));
    gemmd_value_free(reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    const struct view *view = &outputs[data[0] % COUNT_OF(outputs)];
    struct destinations destinations = destinations_for(data[0], view);
    const size_t zeros = data[0] & FLAG_PADDED && view->rank ? (size_t)view_elements(view) : 0;
    const size_t bytes = size - 2 + zeros;
    char *body = padded_copy(data + 2, size - 2, zeros);
    memset(memory, UNTOUCHED, sizeof memory);

    struct call_result answer = NO_ANSWER;
    struct error error;
    const int code = parse(body, (int64_t)bytes, 1 + 16 * data[1], &destinations, &answer, &error);
    if (code == GEMMD_OK && !answer.reply)
        check_unread(body, bytes, &destinations);
    else
        assert((code < GEMMD_ECONNECT) == (answer.reply != NULL));
    if (code)
        check_error(&error);
    if (answer.reply)
        check_answer(&answer, body, bytes, &destinations,
                     count_finished(code, &answer, destinations.is_batch));
    check_padding(&destinations);
    gemmd_value_free(answer.reply);
    destinations_fini(&destinations);
    free(body);
    return 0;
}
