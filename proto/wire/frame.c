#include "proto/wire/frame.h"

#include <endian.h>
#include <string.h>

#define LENGTH_BYTES 8
#define IPC_MESSAGE_TYPE 1
#define LAST_WORD_BIT UINT32_C(0x80000000)

static uint32_t read_word(const uint8_t *data)
{
    uint32_t word;
    memcpy(&word, data, sizeof word);
    return be32toh(word);
}

static size_t header_bytes(enum transport transport)
{
    return transport == TRANSPORT_IPC ? 1 + LENGTH_BYTES : LENGTH_BYTES;
}

const uint8_t *frame_handshake(enum frame_side side)
{
    static const uint8_t handshakes[][FRAME_HANDSHAKE_BYTES] = {
        [FRAME_CLIENT] = {0, 'S', 'P', 0, 0, 0x30, 0, 0},
        [FRAME_DAEMON] = {0, 'S', 'P', 0, 0, 0x31, 0, 0},
    };
    return handshakes[side];
}

enum frame_result frame_check_handshake(enum frame_side peer, const void *data, size_t bytes)
{
    const bool whole = bytes >= FRAME_HANDSHAKE_BYTES;
    if (memcmp(data, frame_handshake(peer), whole ? FRAME_HANDSHAKE_BYTES : bytes) != 0)
        return FRAME_BROKEN;
    return whole ? FRAME_READY : FRAME_SHORT;
}

/* BYTES of a message of LENGTH bytes have arrived at WORDS. */
static enum frame_result parse_id(const uint8_t *words, size_t bytes, uint64_t length,
                                  struct frame *frame)
{
    for (size_t end = FRAME_WORD_BYTES; end <= FRAME_MAX_ID_BYTES && end <= length;
         end += FRAME_WORD_BYTES) {
        if (bytes < end)
            return FRAME_SHORT;
        if (read_word(words + end - FRAME_WORD_BYTES) & LAST_WORD_BIT) {
            *frame = (struct frame){.id.bytes = end, .body_bytes = (int64_t)(length - end)};
            memcpy(frame->id.words, words, end);
            return FRAME_READY;
        }
    }
    return FRAME_BROKEN;
}

enum frame_result frame_parse(enum transport transport, const void *data, size_t bytes,
                              struct frame *frame)
{
    const uint8_t *start = data;
    const size_t header = header_bytes(transport);
    if (transport == TRANSPORT_IPC && bytes > 0 && start[0] != IPC_MESSAGE_TYPE)
        return FRAME_BROKEN;
    if (bytes < header)
        return FRAME_SHORT;
    const uint64_t length = (uint64_t)read_word(start + header - LENGTH_BYTES) << 32 |
                            read_word(start + header - FRAME_WORD_BYTES);
    if (length > INT64_MAX)
        return FRAME_BROKEN;
    return parse_id(start + header, bytes - header, length, frame);
}

size_t frame_prefix_bytes(enum transport transport, const struct frame *frame)
{
    return header_bytes(transport) + frame->id.bytes;
}

size_t frame_write(enum transport transport, const struct frame *frame,
                   uint8_t prefix[FRAME_MAX_PREFIX_BYTES])
{
    const size_t header = header_bytes(transport);
    if (transport == TRANSPORT_IPC)
        prefix[0] = IPC_MESSAGE_TYPE;
    const uint64_t length = htobe64(frame->id.bytes + (uint64_t)frame->body_bytes);
    memcpy(prefix + header - LENGTH_BYTES, &length, sizeof length);
    memcpy(prefix + header, frame->id.words, frame->id.bytes);
    return frame_prefix_bytes(transport, frame);
}

struct frame_id frame_id_of(uint32_t number)
{
    struct frame_id id = {.bytes = FRAME_WORD_BYTES};
    memcpy(id.words, &(uint32_t){htobe32(number | LAST_WORD_BIT)}, FRAME_WORD_BYTES);
    return id;
}

uint32_t frame_id_number(const struct frame_id *id)
{
    return read_word(id->words + id->bytes - FRAME_WORD_BYTES) & ~LAST_WORD_BIT;
}
