#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "proto/wire/frame.h"

/* Parse a copy of exactly BYTES, so that a sanitizer sees any read past them. */
static enum frame_result parse(enum transport transport, const void *data, size_t bytes,
                               struct frame *frame)
{
    void *copy = malloc(bytes ? bytes : 1);
    memcpy(copy, data, bytes);
    const enum frame_result result = frame_parse(transport, copy, bytes, frame);
    free(copy);
    return result;
}

static void handshakes_are_nanomsgs(void **state)
{
    (void)state;
    assert_memory_equal(frame_handshake(FRAME_CLIENT), "\0SP\0\0\x30\0\0", 8);
    assert_memory_equal(frame_handshake(FRAME_DAEMON), "\0SP\0\0\x31\0\0", 8);
    const uint8_t *good = frame_handshake(FRAME_CLIENT);
    assert_int_equal(frame_check_handshake(FRAME_CLIENT, good, 8), FRAME_READY);
    assert_int_equal(frame_check_handshake(FRAME_DAEMON, good, 8), FRAME_BROKEN);
    for (size_t bytes = 0; bytes < FRAME_HANDSHAKE_BYTES; bytes++) {
        uint8_t bad[FRAME_HANDSHAKE_BYTES];
        memcpy(bad, good, sizeof bad);
        bad[bytes] ^= 1;
        assert_int_equal(frame_check_handshake(FRAME_CLIENT, bad, bytes), FRAME_SHORT);
        assert_int_equal(frame_check_handshake(FRAME_CLIENT, bad, bytes + 1), FRAME_BROKEN);
    }
}

static void prefixes_are_big_endian(void **state)
{
    (void)state;
    const struct frame frame = {.id = frame_id_of(0x01020304), .body_bytes = 0x100000001};
    const char expected[] = "\1\0\0\0\1\0\0\0\5\x81\2\3\4";
    uint8_t prefix[FRAME_MAX_PREFIX_BYTES];
    assert_int_equal(frame_write(TRANSPORT_IPC, &frame, prefix), 13);
    assert_memory_equal(prefix, expected, 13);
    assert_int_equal(frame_write(TRANSPORT_TCP, &frame, prefix), 12);
    assert_memory_equal(prefix, expected + 1, 12);
    assert_int_equal(frame_id_number(&frame.id), 0x01020304);
}

static void frames_split_at_every_byte(void **state)
{
    (void)state;
    for (enum transport transport = TRANSPORT_TCP; transport <= TRANSPORT_IPC; transport++) {
        for (size_t id_bytes = 4; id_bytes <= FRAME_MAX_ID_BYTES; id_bytes += 4) {
            struct frame sent = {.id.bytes = id_bytes, .body_bytes = (int64_t)id_bytes - 4};
            memset(sent.id.words, 0x7f, id_bytes);
            sent.id.words[id_bytes - 4] = 0x80;
            uint8_t wire[FRAME_MAX_PREFIX_BYTES + 4] = {0};
            const size_t prefix = frame_write(transport, &sent, wire);
            struct frame got;
            for (size_t bytes = 0; bytes <= sizeof wire; bytes++)
                assert_int_equal(parse(transport, wire, bytes, &got),
                                 bytes < prefix ? FRAME_SHORT : FRAME_READY);
            assert_memory_equal(&got, &sent, sizeof got);
            assert_int_equal(frame_prefix_bytes(transport, &got), prefix);
            assert_int_equal(frame_id_number(&got.id), 0x007f7f7f);
        }
    }
}

static void broken_frames_are_seen_without_waiting(void **state)
{
    (void)state;
    struct frame frame;
    assert_int_equal(parse(TRANSPORT_IPC, "\2", 1, &frame), FRAME_BROKEN);
    assert_int_equal(parse(TRANSPORT_TCP, "\0\0\0\0\0\0\0\3", 8, &frame), FRAME_BROKEN);
    assert_int_equal(parse(TRANSPORT_TCP, "\x80\0\0\0\0\0\0\0", 8, &frame), FRAME_BROKEN);
    assert_int_equal(parse(TRANSPORT_TCP, "\0\0\0\0\0\0\0\7\0\0\0\1", 12, &frame), FRAME_BROKEN);
    const uint8_t endless_id[8 + FRAME_MAX_ID_BYTES] = {[7] = 200};
    assert_int_equal(parse(TRANSPORT_TCP, endless_id, sizeof endless_id, &frame), FRAME_BROKEN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(handshakes_are_nanomsgs),
        cmocka_unit_test(prefixes_are_big_endian),
        cmocka_unit_test(frames_split_at_every_byte),
        cmocka_unit_test(broken_frames_are_seen_without_waiting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
