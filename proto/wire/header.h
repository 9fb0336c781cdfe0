/* How each MessagePack value starts, for stepping through a message without unpacking it, which
 * msgpack-c cannot do. */
#ifndef PROTO_WIRE_HEADER_H
#define PROTO_WIRE_HEADER_H

#include <stdbool.h>
#include <stdint.h>

/* First bytes. A FIX format holds a small number in its low bits. A numbered format is followed by
 * its kin of twice the width, and twice that. */
enum format {
    FORMAT_FIXMAP = 0x80, /* any lower byte is that number */
    FORMAT_FIXARRAY = 0x90,
    FORMAT_FIXSTR = 0xa0,
    FORMAT_NIL = 0xc0,
    FORMAT_FALSE = 0xc2,
    FORMAT_TRUE = 0xc3,
    FORMAT_BIN8 = 0xc4,
    FORMAT_EXT8 = 0xc7,
    FORMAT_FLOAT32 = 0xca,
    FORMAT_FIXEXT1 = 0xd4,
    FORMAT_STR8 = 0xd9,
    FORMAT_ARRAY16 = 0xdc,
    FORMAT_MAP16 = 0xde,
    FORMAT_NEGATIVE_FIXINT = 0xe0
};

/* The start of a value: all of a number, or the type and size of anything else. */
struct header {
    enum {
        HEADER_FORBIDDEN, /* extension types, and the byte that MessagePack never uses */
        HEADER_SCALAR,
        HEADER_TEXT,
        HEADER_BYTES,
        HEADER_ARRAY,
        HEADER_MAP
    } kind;
    int64_t bytes; /* of the header itself */
    int64_t size;  /* an array's items, a map's pairs, or the bytes that follow */
};

/* The header that starts with FIRST, but for any size in its further bytes. */
static inline struct header header_of(uint8_t first)
{
    if (first >= FORMAT_FIXSTR && first < FORMAT_NIL)
        return (struct header){HEADER_TEXT, 1, first - FORMAT_FIXSTR};
    if (first < FORMAT_FIXMAP || first >= FORMAT_NEGATIVE_FIXINT || first == FORMAT_NIL ||
        first == FORMAT_FALSE || first == FORMAT_TRUE)
        return (struct header){HEADER_SCALAR, 1, 0};
    if (first < FORMAT_FIXSTR)
        return (struct header){first < FORMAT_FIXARRAY ? HEADER_MAP : HEADER_ARRAY, 1, first & 0xf};
    if (first >= FORMAT_ARRAY16)
        return (struct header){first < FORMAT_MAP16 ? HEADER_ARRAY : HEADER_MAP, first & 1 ? 5 : 3,
                               0};
    if (first >= FORMAT_STR8)
        return (struct header){HEADER_TEXT, 1 + (1 << (first - FORMAT_STR8)), 0};
    if (first >= FORMAT_FLOAT32 && first < FORMAT_FIXEXT1)
        return (struct header){HEADER_SCALAR, 1 + (1 << (first & 3)), 0};
    if (first >= FORMAT_BIN8 && first < FORMAT_EXT8)
        return (struct header){HEADER_BYTES, 1 + (1 << (first & 3)), 0};
    return (struct header){HEADER_FORBIDDEN, 1, 0};
}

/* Read the header at the start of the BYTES at INPUT; false if they do not hold all of it. */
static inline bool header_read(const char *input, int64_t bytes, struct header *header)
{
    if (bytes == 0)
        return false;
    *header = header_of((uint8_t)input[0]);
    if (header->bytes > bytes)
        return false;
    for (int64_t i = 1; i < header->bytes && header->kind != HEADER_SCALAR; i++)
        header->size = header->size << 8 | (uint8_t)input[i];
    return true;
}

#endif
