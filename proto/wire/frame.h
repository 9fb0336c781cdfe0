/* nanomsg's REQ/REP wire, without sockets. After a handshake each way, every message is
 *
 *     header (ipc: the byte 1; then a big-endian 64-bit length) | id words | body
 *
 * where the length counts the id words and the body. */
#ifndef PROTO_WIRE_FRAME_H
#define PROTO_WIRE_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/wire/url.h"

#define FRAME_HANDSHAKE_BYTES 8
#define FRAME_WORD_BYTES 4
#define FRAME_MAX_HEADER_BYTES 9
#define FRAME_MAX_ID_BYTES 32
#define FRAME_MAX_PREFIX_BYTES (FRAME_MAX_HEADER_BYTES + FRAME_MAX_ID_BYTES)

enum frame_side {
    FRAME_CLIENT, /* REQ */
    FRAME_DAEMON  /* REP */
};

/* The words that route a reply to its request, as they are on the wire. */
struct frame_id {
    size_t bytes;
    uint8_t words[FRAME_MAX_ID_BYTES];
};

/* All that comes before a body. */
struct frame {
    struct frame_id id;
    int64_t body_bytes;
};

enum frame_result {
    FRAME_READY,
    FRAME_SHORT, /* call again with more bytes */
    FRAME_BROKEN /* the peer does not speak this wire: close the connection */
};

/* The FRAME_HANDSHAKE_BYTES that SIDE sends. */
const uint8_t *frame_handshake(enum frame_side side);

/* Whether the BYTES at DATA start with the handshake of PEER. */
enum frame_result frame_check_handshake(enum frame_side peer, const void *data, size_t bytes);

/* Read the header and id at the start of the BYTES at DATA. Keeps no state, and never answers
 * FRAME_SHORT to FRAME_MAX_PREFIX_BYTES or more. The body follows frame_prefix_bytes() later. */
enum frame_result frame_parse(enum transport transport, const void *data, size_t bytes,
                              struct frame *frame);

size_t frame_prefix_bytes(enum transport transport, const struct frame *frame);

/* Write FRAME's header and id, and return their length. */
size_t frame_write(enum transport transport, const struct frame *frame,
                   uint8_t prefix[FRAME_MAX_PREFIX_BYTES]);

/* The one-word id that holds the low 31 bits of NUMBER. */
struct frame_id frame_id_of(uint32_t number);

/* The low 31 bits of ID's last word. */
uint32_t frame_id_number(const struct frame_id *id);

#endif
