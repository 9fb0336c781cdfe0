#include "engine/base/error.h"

#include <string.h>

#include "tests/lib/unit.h"

static void long_text_is_cut_between_characters(void **state)
{
    (void)state;
    char euros[301] = "";
    for (size_t i = 0; i < 300; i++)
        euros[i] = "\xe2\x82\xac"[i % 3];
    struct error error;
    const size_t lengths[] = {255, 253, 254};
    for (int prefix = 0; prefix < 3; prefix++) {
        error_set(&error, STATUS_INVALID, euros, "%.*s%s", prefix, "ab", euros);
        assert_int_equal(strlen(error.message), lengths[prefix]);
        assert_int_equal(strlen(error.field), 63);
    }
}

static void a_message_may_quote_the_last(void **state)
{
    (void)state;
    struct error error;
    assert_int_equal(error_set(&error, STATUS_BUSY, NULL, "inner"), STATUS_BUSY);
    assert_string_equal(error.field, "");
    error_set(&error, STATUS_TOO_LARGE, "a", "outer: %s", error.message);
    assert_string_equal(error.message, "outer: inner");
    assert_string_equal(status_name(error.status), "too_large");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(long_text_is_cut_between_characters),
        cmocka_unit_test(a_message_may_quote_the_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
