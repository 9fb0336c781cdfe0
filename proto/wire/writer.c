#include "proto/wire/writer.h"

#include <stdlib.h>

void writer_init(struct writer *writer)
{
    writer->data = writer->first;
    writer->size = 0;
    writer->capacity = sizeof writer->first;
    writer->failed = false;
}

void writer_fini(struct writer *writer)
{
    if (writer->data != writer->first)
        free(writer->data);
}

/* Move the bytes to a block of CAPACITY on the heap. Failure leaves them where they are. */
static bool resize(struct writer *writer, size_t capacity)
{
    const bool on_heap = writer->data != writer->first;
    char *data = on_heap ? realloc(writer->data, capacity) : malloc(capacity);
    if (!data)
        return false;
    writer->data = on_heap ? data : memcpy(data, writer->first, writer->size);
    writer->capacity = capacity;
    return true;
}

bool writer_grow(struct writer *writer, size_t bytes)
{
    /* Room is left after a long piece, as short ones are sure to follow. */
    writer->failed = writer->failed || bytes > SIZE_MAX / 4 - writer->capacity ||
                     !resize(writer, 2 * writer->capacity + bytes);
    return !writer->failed;
}

char *writer_take(struct writer *writer)
{
    /* A block that cannot be trimmed serves as it is. */
    if (!writer->failed && (resize(writer, writer->size) || writer->data != writer->first))
        return writer->data;
    writer_fini(writer);
    return NULL;
}

void write_bool(struct writer *writer, bool value)
{
    if (value)
        msgpack_pack_true(WRITER_PACKER(writer));
    else
        msgpack_pack_false(WRITER_PACKER(writer));
}

void write_int(struct writer *writer, int64_t value)
{
    msgpack_pack_int64(WRITER_PACKER(writer), value);
}

void write_unsigned(struct writer *writer, uint64_t value)
{
    msgpack_pack_uint64(WRITER_PACKER(writer), value);
}

void write_real(struct writer *writer, double value)
{
    msgpack_pack_double(WRITER_PACKER(writer), value);
}

void write_map(struct writer *writer, size_t pairs)
{
    msgpack_pack_map(WRITER_PACKER(writer), pairs);
}

void write_array(struct writer *writer, size_t items)
{
    msgpack_pack_array(WRITER_PACKER(writer), items);
}

void write_bin(struct writer *writer, size_t bytes)
{
    msgpack_pack_bin(WRITER_PACKER(writer), bytes);
}

void write_ints(struct writer *writer, const int64_t *values, int count)
{
    write_array(writer, (size_t)count);
    for (int i = 0; i < count; i++)
        write_int(writer, values[i]);
}
