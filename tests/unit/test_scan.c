#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "proto/wire/scan.h"

#define BYTES(literal) literal, sizeof(literal) - 1

/* One value in each of MessagePack's formats, apart from the extensions. */
static const char every_format[] =
    "\x81\xa1k\xdc\0\x19"
    "\x01\xff\xc0\xc2\xc3\xc4\1x\xc5\0\1x\xc6\0\0\0\1x\xca"
    "1234\xcb"
    "12345678\xccx\xcdxx\xcexxxx\xcfxxxxxxxx\xd0x\xd1xx\xd2xxxx\xd3xxxxxxxx"
    "\xd9\1x\xda\0\1x\xdb\0\0\0\1x\x91\x80\xdd\0\0\0\1\1\xde\0\1\1\1\xdf\0\0\0\1\1\1";

static const struct scan_bounds roomy = {.max_list = 1000, .max_values = 1000};
static struct error error;

/* Scan a copy of exactly BYTES, so that a sanitizer sees any read past them. */
static enum status scan(const char *data, size_t bytes, const struct scan_bounds *bounds)
{
    char *copy = malloc(bytes ? bytes : 1);
    memcpy(copy, data, bytes);
    msgpack_unpacked message;
    const enum status status = scan_unpack(copy, bytes, bounds, &message, &error);
    if (status == STATUS_OK)
        msgpack_unpacked_destroy(&message);
    free(copy);
    return status;
}

static void only_the_whole_message_passes(void **state)
{
    (void)state;
    for (size_t bytes = 0; bytes <= sizeof every_format; bytes++)
        assert_int_equal(scan(every_format, bytes, &roomy),
                         bytes == sizeof every_format - 1 ? STATUS_OK : STATUS_INVALID);
}

static void msgpack_reads_all_that_the_scan_passes(void **state)
{
    (void)state;
    int passed = 0;
    for (size_t i = 0; i < (sizeof every_format - 1) * 256; i++) {
        char changed[sizeof every_format - 1];
        memcpy(changed, every_format, sizeof changed);
        changed[i / 256] = (char)(i % 256);
        const enum status status = scan(changed, sizeof changed, &roomy);
        assert_int_not_equal(status, STATUS_NO_MEMORY); /* any failure of msgpack-c's */
        passed += status == STATUS_OK;
    }
    assert_true(passed > 1000);
}

static void vast_counts_in_five_bytes_are_refused(void **state)
{
    (void)state;
    const struct scan_bounds none = {.max_list = INT64_MAX, .max_values = INT64_MAX};
    assert_int_equal(scan(BYTES("\xdd\xff\xff\xff\xff"), &none), STATUS_INVALID);
    assert_int_equal(scan(BYTES("\xdf\xff\xff\xff\xff"), &none), STATUS_INVALID);
    assert_int_equal(scan(BYTES("\x81\xa1k\xdd\xff\xff\xff\xff"), &none), STATUS_INVALID);
    assert_int_equal(scan(BYTES("\x81\xa1k\xc6\xff\xff\xff\xff"), &none), STATUS_INVALID);
    assert_string_equal(error.field, "k");
}

static void bounds_are_exact_and_name_the_list(void **state)
{
    (void)state;
    const char message[] = "\x82\xa1p\1\xa1q\x81\xa1r\x93\1\2\3";
    assert_int_equal(scan(BYTES(message), &(struct scan_bounds){3, 9}), STATUS_OK);
    assert_int_equal(scan(BYTES(message), &(struct scan_bounds){3, 8}), STATUS_TOO_LARGE);
    assert_int_equal(scan(BYTES(message), &(struct scan_bounds){2, 9}), STATUS_TOO_LARGE);
    assert_string_equal(error.field, "q.r");
}

static void depth_is_bounded(void **state)
{
    (void)state;
    char message[256];
    size_t bytes = 0;
    for (int depth = 1; depth <= SCAN_MAX_DEPTH + 1; depth++) {
        bytes = (size_t)(stpcpy(message + bytes, "\x81\xa5level") - message);
        assert_int_equal(scan(message, bytes + 1, &roomy),
                         depth <= SCAN_MAX_DEPTH ? STATUS_OK : STATUS_INVALID);
    }
    assert_non_null(strstr(error.message, "too deeply"));
}

static void bins_are_unpacked_in_place(void **state)
{
    (void)state;
    const char body[] = "\x81\xa1k\xc4\2xy";
    msgpack_unpacked message;
    assert_int_equal(scan_unpack(BYTES(body), &roomy, &message, &error), STATUS_OK);
    assert_ptr_equal(message.data.via.map.ptr[0].val.via.bin.ptr, body + 5);
    msgpack_unpacked_destroy(&message);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_whole_message_passes),
        cmocka_unit_test(msgpack_reads_all_that_the_scan_passes),
        cmocka_unit_test(vast_counts_in_five_bytes_are_refused),
        cmocka_unit_test(bounds_are_exact_and_name_the_list),
        cmocka_unit_test(depth_is_bounded),
        cmocka_unit_test(bins_are_unpacked_in_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
