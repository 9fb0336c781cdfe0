/* The writer's buffer: how it grows, and how it fails. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "proto/wire/writer.h"

static struct writer writer;

static void bytes_are_kept_as_the_buffer_grows(void **state)
{
    (void)state;
    static char text[8 * WRITER_FIRST_BYTES];
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)('a' + i % 23);
    const size_t sizes[] = {1, WRITER_FIRST_BYTES, WRITER_FIRST_BYTES + 1, sizeof text};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        writer_init(&writer);
        for (size_t at = 0; at < sizes[i]; at++)
            write_raw(&writer, &text[at], 1);
        assert_int_equal(writer.size, sizes[i]);
        char *taken = writer_take(&writer);
        assert_non_null(taken);
        assert_memory_equal(taken, text, sizes[i]);
        free(taken);
    }
}

static void a_failure_is_remembered(void **state)
{
    (void)state;
    writer_init(&writer);
    assert_true(writer_grow(&writer, WRITER_FIRST_BYTES));
    assert_false(writer_grow(&writer, SIZE_MAX - 1));
    write_text(&writer, "this would fit");
    assert_null(writer_take(&writer));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_are_kept_as_the_buffer_grows),
        cmocka_unit_test(a_failure_is_remembered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
