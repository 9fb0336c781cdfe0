#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "engine/base/arith.h"
#include "proto/wire/text.h"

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

#define BYTES(literal)                                                                             \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

static void only_a_byte_order_mark_converts(void **state)
{
    (void)state;
    static const struct word cases[][2] = {
        {BYTES(""), BYTES("")},
        {BYTES("\xff"), BYTES("\xff")},
        {BYTES("x\0y\0"), BYTES("x\0y\0")},
        {BYTES(UTF8_MARK "€"), BYTES("€")},
        {BYTES("\xff\xfe"), BYTES("")},
        {BYTES("\xff\xfe\xac\x20"), BYTES("€")},
        {BYTES("\xfe\xff\xd8\x34\xdd\x1e"), BYTES("𝄞")},
        {BYTES("\xff\xfe\0\0\xac\x20\0\0"), BYTES("€")},
        {BYTES("\0\0\xfe\xff\0\1\xd1\x1e"), BYTES("𝄞")},
    };
    struct error error;
    char *copy;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct word text = cases[i][0];
        assert_int_equal(text_decode(&text, &copy, &error), STATUS_OK);
        assert_int_equal(text.bytes, cases[i][1].bytes);
        assert_memory_equal(text.text, cases[i][1].text, text.bytes);
        free(copy);
    }
    struct word cut = BYTES("\xff\xfex\0y");
    assert_int_equal(text_decode(&cut, &copy, &error), STATUS_INVALID);
    assert_non_null(strstr(error.message, "at byte 4"));
    free(copy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_clean_text_passes_unchanged),
        cmocka_unit_test(long_text_is_cut_between_characters),
        cmocka_unit_test(only_a_byte_order_mark_converts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
