#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "engine/model/arith.h"
#include "proto/text.h"

static void only_clean_text_passes_unchanged(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", ""},
        {"a é € 𝄞", "a é € 𝄞"},
        {"\x1b[2J\n\x7f", "\\x1b[2J\\x0a\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},                   /* a Latin-1 control */
        {"\xe2\x80\xa8", "\\xe2\\x80\\xa8"},          /* the line separator */
        {"\xc0\xaf", "\\xc0\\xaf"},                   /* overlong */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},          /* a surrogate */
        {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"}, /* past Unicode */
        {"\xe2\x82", "\\xe2\\x82"},                   /* cut short */
        {"\xc3(", "\\xc3("},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char out[64];
        const size_t length = strlen(cases[i][0]);
        assert_string_equal(text_quote(out, sizeof out, cases[i][0], length), cases[i][1]);
        assert_int_equal(text_is_clean(cases[i][0], length), strcmp(out, cases[i][0]) == 0);
    }
    assert_false(text_is_clean("a\0b", 3));
}

static void long_text_is_cut_between_characters(void **state)
{
    (void)state;
    const char text[] = "é€\n𝄞z";
    const char whole[] = "é€\\x0a𝄞z";
    for (size_t size = 4; size <= sizeof whole; size++) {
        char out[sizeof whole + 1];
        memset(out, '#', sizeof out);
        const size_t length = strlen(text_quote(out, size, text, strlen(text)));
        assert_int_equal(out[size], '#');
        assert_true(text_is_clean(out, length));
        assert_memory_equal(out, whole, length - 3);
        assert_string_equal(out + length - 3, size < sizeof whole ? "..." : whole + length - 3);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_clean_text_passes_unchanged),
        cmocka_unit_test(long_text_is_cut_between_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
