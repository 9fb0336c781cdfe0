/* A reply's body through libgemmd's parser. Only the output's own elements are written, an accepted
 * result is what msgpack-c finds in the same bytes, and the whole tree can be read. The input is a
 * byte that chooses the output, a byte that sets the length of reads, and the body. */
#include "client/body.h"
#include "client/value.h"
#include "tests/fuzz/fuzz.h"

#define FLAG_PADDED 4 /* zeros follow the body, as many as the output has bytes */
#define UNTOUCHED 0x5a

static const struct view outputs[] = {
    {DTYPE_NONE, 0, {0}, {0}},
    {DTYPE_U8, 2, {2, 3}, {5, 1}},
    {DTYPE_U8, 2, {4, 1100}, {1104, 1}},
    {DTYPE_U8, 2, {0, 3}, {3, 1}},
};

static char memory[4 * 1104];

static int parse(const char *bytes, int64_t size, int64_t read_bytes,
                 const struct destination *destination, struct gemmd_value **reply,
                 struct error *error)
{
    struct body body;
    char *lead = padded_copy((const uint8_t *)bytes, (size_t)min_i64(size, BODY_LEAD_BYTES), 0);
    const int code = body_init(&body, destination, lead, size, error);
    free(lead);
    if (code)
        return code;
    int64_t at = 0;
    for (struct walk *part; (part = body_next(&body));) {
        const int64_t step = min_i64(part->left_bytes, read_bytes);
        assert(step <= size - at);
        if (part->base)
            walk_scatter(part, bytes + at, step);
        else
            part->left_bytes -= step;
        at += step;
    }
    assert(at == size);
    return body_finish(&body, reply, error);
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

static void check_accepted(const struct gemmd_value *reply, const char *bytes, size_t size,
                           const struct destination *destination)
{
    msgpack_unpacked original;
    msgpack_unpacked_init(&original);
    assert(msgpack_unpack_next(&original, bytes, size, NULL) == MSGPACK_UNPACK_SUCCESS);
    check_tree(reply, &original.data);
    if (destination->key) {
        const struct view *view = &destination->view;
        const msgpack_object *data =
            value_object((const struct gemmd_value *)&original.data, "d.data");
        assert(data->type == MSGPACK_OBJECT_BIN && data->via.bin.size == view_elements(view));
        for (int64_t row = 0; row < view->shape[0]; row++)
            assert(memcmp(memory + row * view->strides[0], data->via.bin.ptr + row * view->shape[1],
                          (size_t)view->shape[1]) == 0);
    }
    msgpack_unpacked_destroy(&original);
}

static void check_padding(const struct view *view)
{
    static char untouched[sizeof memory];
    memset(untouched, UNTOUCHED, sizeof untouched);
    for (int64_t row = 0; row < view->shape[0]; row++)
        memset(memory + row * view->strides[0], UNTOUCHED, (size_t)view->shape[1]);
    assert(memcmp(memory, untouched, sizeof memory) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    const struct view *view = &outputs[data[0] % COUNT_OF(outputs)];
    struct destination destination = {0};
    if (view->dtype != DTYPE_NONE)
        destination = (struct destination){"d", *view, walk_view(memory, view)};
    const size_t zeros = data[0] & FLAG_PADDED ? (size_t)destination.walk.left_bytes : 0;
    const size_t bytes = size - 2 + zeros;
    char *body = padded_copy(data + 2, size - 2, zeros);
    memset(memory, UNTOUCHED, sizeof memory);

    struct gemmd_value *reply = NULL;
    struct error error;
    const int code = parse(body, (int64_t)bytes, 1 + 16 * data[1], &destination, &reply, &error);
    assert((code == GEMMD_OK) == (reply != NULL));
    if (code)
        check_error(&error);
    else
        check_accepted(reply, body, bytes, &destination);
    check_padding(view);
    gemmd_value_free(reply);
    free(body);
    return 0;
}
