/* A buffer that msgpack-c packs into. It starts within its struct, so that a small message takes no
 * allocation, and remembers a failure, so that only the end needs a check. */
#ifndef PROTO_WIRE_WRITER_H
#define PROTO_WIRE_WRITER_H

#include <msgpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define WRITER_FIRST_BYTES 2048

struct writer {
    char *data; /* FIRST, until that is outgrown */
    size_t size, capacity;
    bool failed; /* memory ran out and DATA is of no use */
    _Alignas(max_align_t) char first[WRITER_FIRST_BYTES];
};

/* WRITER must not move until writer_fini or writer_take ends it. */
void writer_init(struct writer *writer);
void writer_fini(struct writer *writer);

/* Return the SIZE bytes written, at least one, in a block from malloc that is no larger. NULL if
 * memory has run out, now or earlier. */
char *writer_take(struct writer *writer);

/* Make room for BYTES more, or fail. For write_raw. */
bool writer_grow(struct writer *writer, size_t bytes);

/* Bytes as they are. */
static inline void write_raw(struct writer *writer, const void *data, size_t bytes)
{
    const size_t size = writer->size;
    if (bytes == 0 || (bytes > writer->capacity - size && !writer_grow(writer, bytes)))
        return;
    writer->size = size + bytes;
    memcpy(writer->data + size, data, bytes);
}

static inline int writer_append(void *writer, const char *data, size_t bytes)
{
    write_raw(writer, data, bytes);
    return 0;
}

/* A packer for one call. The compiler sees its callback, and can inline that. */
#define WRITER_PACKER(writer) (&(msgpack_packer){(writer), writer_append})

void write_bool(struct writer *writer, bool value);
void write_int(struct writer *writer, int64_t value);
void write_unsigned(struct writer *writer, uint64_t value);
void write_real(struct writer *writer, double value);
/* An array of COUNT VALUES. */
void write_ints(struct writer *writer, const int64_t *values, int count);

/* Headers, whose contents the caller writes next. Sizes are below 2^32. */
void write_map(struct writer *writer, size_t pairs);
void write_array(struct writer *writer, size_t items);
void write_bin(struct writer *writer, size_t bytes);

/* Always inline, so that a literal becomes a few stores. */
__attribute__((always_inline)) static inline void write_string(struct writer *writer,
                                                               const char *text, size_t bytes)
{
    msgpack_pack_str(WRITER_PACKER(writer), bytes);
    write_raw(writer, text, bytes);
}

__attribute__((always_inline)) static inline void write_text(struct writer *writer,
                                                             const char *text)
{
    write_string(writer, text, strlen(text));
}

#endif
