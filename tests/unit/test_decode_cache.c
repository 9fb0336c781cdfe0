#include "daemon/request/decode_cache.h"

#include <stdlib.h>

#include "proto/wire/writer.h"
#include "tests/lib/unit.h"

static const struct limits limits = LIMITS_DEFAULT;
static int64_t total_bytes;

static void write_pair(struct writer *writer, const char *key, const char *text)
{
    write_text(writer, key);
    write_text(writer, text);
}

/* Decode a `free` of NAME, alone or as the STEPS of a batch, from a body that ends with the call.
 */
static void decode_free(struct decode_cache *decode_cache, const char *name, size_t steps,
                        const char *token)
{
    struct writer body;
    writer_init(&body);
    write_map(&body, token ? 3 : 2);
    if (token)
        write_pair(&body, "token", token);
    if (steps > 0) {
        write_pair(&body, "op", "batch");
        write_text(&body, "requests");
        write_array(&body, steps);
    }
    for (size_t i = 0; i == 0 || i < steps; i++) {
        if (steps > 0)
            write_map(&body, 2);
        write_pair(&body, "op", "free");
        write_pair(&body, "name", name);
    }
    char *bytes = memcpy(test_malloc(body.size), body.data, body.size);
    struct request request;
    struct error error;
    assert_int_equal(decode_cache_decode(decode_cache, &request, bytes, body.size, &limits, &error),
                     STATUS_OK);
    assert_int_equal(request.batch ? request.batch->count : 0, steps);
    const struct request *last = steps > 0 ? &request.batch->steps[steps - 1] : &request;
    assert_int_equal(last->op, OP_FREE);
    assert_int_equal(last->operands[ROLE_D].name.bytes, strlen(name));
    assert_ptr_equal(last->operands[ROLE_D].name.text, bytes + body.size - strlen(name));
    request_fini(&request);
    test_free(bytes);
    writer_fini(&body);
}

static void a_request_is_kept_when_it_comes_again_and_names_its_own_body(void **state)
{
    (void)state;
    for (size_t steps = 0; steps < 3; steps++) {
        struct decode_cache decode_cache = {.total_bytes = &total_bytes};
        decode_free(&decode_cache, "x", steps, NULL);
        assert_int_equal(total_bytes, 0);
        decode_free(&decode_cache, "x", steps, NULL);
        const int64_t kept_bytes = total_bytes;
        assert_true(kept_bytes > (int64_t)((1 + steps) * sizeof(struct request)));
        decode_free(&decode_cache, "y", steps, NULL);
        decode_free(&decode_cache, "x", steps, NULL);
        assert_int_equal(total_bytes, kept_bytes);
        decode_cache_fini(&decode_cache);
        assert_int_equal(total_bytes, 0);
    }
}

static void new_requests_push_old_ones_out(void **state)
{
    (void)state;
    struct decode_cache decode_cache = {.total_bytes = &total_bytes};
    decode_free(&decode_cache, "x", 0, NULL);
    decode_free(&decode_cache, "x", 0, NULL);
    for (size_t i = 0; i < DECODE_CACHE_REQUESTS; i++)
        decode_free(&decode_cache, "y", i, NULL);
    assert_int_equal(total_bytes, 0);
}

static void no_token_is_kept(void **state)
{
    (void)state;
    struct decode_cache decode_cache = {.total_bytes = &total_bytes};
    for (int i = 0; i < 3; i++)
        decode_free(&decode_cache, "x", 0, "secret");
    assert_int_equal(total_bytes, 0);
}

static void all_connections_together_keep_a_bounded_amount(void **state)
{
    (void)state;
    struct decode_cache connections[100];
    for (size_t i = 0; i < COUNT_OF(connections); i++) {
        connections[i] = (struct decode_cache){.total_bytes = &total_bytes};
        for (int repeat = 0; repeat < 3; repeat++)
            decode_free(&connections[i], "x", 200, NULL);
    }
    assert_in_range(total_bytes, DECODE_CACHE_TOTAL_BYTES / 2, DECODE_CACHE_TOTAL_BYTES);
    for (size_t i = 0; i < COUNT_OF(connections); i++)
        decode_cache_fini(&connections[i]);
    assert_int_equal(total_bytes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_kept_when_it_comes_again_and_names_its_own_body),
        cmocka_unit_test(new_requests_push_old_ones_out),
        cmocka_unit_test(no_token_is_kept),
        cmocka_unit_test(all_connections_together_keep_a_bounded_amount),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
