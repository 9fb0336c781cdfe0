#include <string.h>

#include "daemon/base/options.h"
#include "tests/lib/unit.h"

static struct options options;
static struct error error;

#define PARSE(...) parse((const char *[]){"gemmd", __VA_ARGS__, NULL})

static enum status parse(const char **arguments)
{
    int count = 0;
    while (arguments[count])
        count++;
    return options_parse(&options, count, (char **)arguments, &error);
}

static void sizes_are_read_as_people_write_them(void **state)
{
    (void)state;
    const struct {
        const char *text;
        int64_t bytes;
    } sizes[] = {{"0", 0},           {"1000", 1000},          {"12B", 12},
                 {"4k", 4096},       {"64M", 64 << 20},       {"64MiB", 64 << 20},
                 {"1.5GB", 3 << 29}, {"2T", INT64_C(2) << 40}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_int_equal(PARSE("--max-resident", sizes[i].text), STATUS_OK);
        assert_int_equal(options.max_resident, sizes[i].bytes);
    }
}

static void each_flag_sets_its_own_field(void **state)
{
    (void)state;
    assert_int_equal(PARSE("--listen", "tcp://127.0.0.1:7", "--listen=ipc://here", "--no-auth",
                           "--backend", "CPU", "--threads", "3", "--max-message", "1K",
                           "--max-reply", "2K", "--max-buffered", "3K", "--stall-timeout", "0.25",
                           "--stop-timeout", "4"),
                     STATUS_OK);
    assert_int_equal(options.listen_count, 2);
    assert_int_equal(options.listen[0].port, 7);
    assert_string_equal(options.listen[1].path, "here");
    assert_true(options.no_auth);
    assert_int_equal(options.backend, CHOICE_CPU);
    assert_int_equal(options.threads, 3);
    assert_int_equal(options.limits.max_message, 1024);
    assert_int_equal(options.limits.max_reply, 2048);
    assert_int_equal(options.max_buffered, 3072);
    assert_int_equal(options.stall_timeout_ms, 250);
    assert_int_equal(options.stop_timeout_ms, 4000);
}

static void a_mistake_is_named(void **state)
{
    (void)state;
    const char *const mistakes[][2] = {
        {"--max-message=", "--max-message: '' is not a size"},
        {"--max-message=-1", "is not a size"},
        {"--max-message=0x100", "is not a size"},
        {"--max-message=nan", "is not a size"},
        {"--max-message=1.2.3M", "is not a size"},
        {"--max-message=64Q", "is not a size"},
        {"--max-message=64Mb/s", "is not a size"},
        {"--max-message=0", "is not between"},
        {"--max-resident=99999999999999999999T", "is not between"},
        {"--max-reply=4G", "--max-reply: 4G is not between 0 and 4294967295"},
        {"--max-flops=", "--max-flops: '' is not a whole number"},
        {"--max-flops=nan", "is not a whole number from 1"},
        {"--max-flops=1e19", "is not a whole number from 1"},
        {"--max-flops=2T", "is not a whole number from 1"},
        {"--max-rank=5", "--max-rank: '5' is not a whole number from 1 to 4"},
        {"--max-tensors=", "is not a whole number from 0"},
        {"--threads=0", "--threads: '0'"},
        {"--threads=1.5", "--threads: '1.5'"},
        {"--stall-timeout=0", "--stall-timeout: '0'"},
        {"--stop-timeout=5ms", "--stop-timeout: '5ms'"},
        {"--backend=gpu", "'gpu' is not auto, cuda or cpu"},
        {"--listen=somewhere", "--listen: "},
        {"--listen", "--listen needs a value"},
        {"--lsten", "unknown option '--lsten'"},
        {"-x", "unknown option '-x'"},
        {"serve", "unexpected argument 'serve'"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        assert_int_equal(PARSE("--no-auth", mistakes[i][0]), STATUS_INVALID);
        if (!strstr(error.message, mistakes[i][1]))
            fail_msg("%s gave: %s", mistakes[i][0], error.message);
    }
}

static void endpoints_are_bounded(void **state)
{
    (void)state;
    const char *arguments[MAX_LISTENERS + 3] = {"gemmd"};
    for (int i = 1; i <= MAX_LISTENERS; i++)
        arguments[i] = "--listen=ipc://here";
    assert_int_equal(parse(arguments), STATUS_OK);
    arguments[MAX_LISTENERS + 1] = arguments[1];
    assert_int_equal(parse(arguments), STATUS_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_write_them),
        cmocka_unit_test(each_flag_sets_its_own_field),
        cmocka_unit_test(a_mistake_is_named),
        cmocka_unit_test(endpoints_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
