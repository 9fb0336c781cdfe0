/* Stored elements into a type, byte order and layout that gemmd takes. */
#include "client/cli/files/stored.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/arith.h"
#include "engine/model/convert.h"
#include "proto/wire/text.h"

void stored_add_axis(struct stored *stored, int64_t length)
{
    if (stored->rank < GEMMD_MAX_RANK)
        stored->shape[stored->rank] = length;
    stored->rank++;
    stored->count = saturating_mul(stored->count, length);
}

struct element_type element_type_of(enum dtype dtype)
{
    static const char kinds[] = {[ENCODING_FLOAT] = 'f',
                                 [ENCODING_SIGNED] = 'i',
                                 [ENCODING_UNSIGNED] = 'u',
                                 [ENCODING_COMPLEX] = 'f'};
    return (struct element_type){dtype, kinds[dtype_traits(dtype).encoding], dtype_bytes(dtype)};
}

/* PART 1 is the imaginary one, which is zero in a real type. */
static uint64_t bits_at(const struct stored *stored, int64_t position, int part)
{
    const int parts = dtype_parts(stored->type.dtype), bytes = stored->type.bytes / parts;
    uint64_t bits = 0;
    if (part < parts)
        memcpy(&bits, stored->data + (position * parts + part) * bytes, (size_t)bytes);
    return stored->big_endian ? __builtin_bswap64(bits) >> (64 - 8 * bytes) : bits;
}

static int64_t sign_extend(uint64_t bits, int bytes)
{
    return (int64_t)(bits << (64 - 8 * bytes)) >> (64 - 8 * bytes);
}

/* Give the value of BITS, and return whether a double holds it. */
static bool decode(struct element_type type, uint64_t bits, double *value)
{
    if (type.kind == 'i') {
        const int64_t integer = sign_extend(bits, type.bytes);
        *value = (double)integer;
        return *value < 0x1p63 && (int64_t)*value == integer;
    }
    if (type.kind == 'u') {
        *value = (double)bits;
        return *value < 0x1p64 && (uint64_t)*value == bits;
    }
    *value = type.kind == 'b' ? bits != 0 : decode_f64(dtype_part(type.dtype), bits);
    return true;
}

bool encode_checked(enum dtype dtype, double value, uint64_t *bits)
{
    *bits = encode_f64(dtype, ROUND_NEAREST, value);
    const double result = decode_f64(dtype, *bits);
    if (dtype_is_integer(dtype))
        return result == value;
    if (!dtype_saturates(dtype))
        return isinf(value) || !isinf(result);
    /* The limit is where the next value up would be nearer. */
    const uint64_t largest = dtype_traits(dtype).largest;
    return !(fabs(value) > 1.5 * decode_f64(dtype, largest) - decode_f64(dtype, largest - 1) / 2);
}

static void index_at(const struct stored *stored, int64_t position, bool fortran, int64_t *index)
{
    for (int64_t i = 0; i < stored->rank; i++) {
        const int64_t axis = fortran ? i : stored->rank - 1 - i;
        index[axis] = position % stored->shape[axis];
        position /= stored->shape[axis];
    }
}

static int64_t fortran_position(const struct stored *stored, int64_t row_major_position)
{
    int64_t index[GEMMD_MAX_RANK] = {0};
    index_at(stored, row_major_position, false, index);
    int64_t position = 0;
    for (int64_t axis = stored->rank; axis-- > 0;)
        position = position * stored->shape[axis] + index[axis];
    return position;
}

static enum status refuse_element(const struct stored *stored, int64_t position, int part,
                                  enum dtype dtype, struct error *error)
{
    int64_t index[GEMMD_MAX_RANK] = {0};
    index_at(stored, position, stored->fortran_order, index);
    char place[GEMMD_MAX_RANK * 24] = "";
    for (int axis = 0, used = 0; axis < stored->rank; axis++)
        used += snprintf(place + used, sizeof place - (size_t)used, "%s%" PRId64, axis ? ", " : "",
                         index[axis]);

    const uint64_t bits = bits_at(stored, position, part);
    char value[32];
    if (stored->type.kind == 'f')
        (void)snprintf(value, sizeof value, "%.15g",
                       decode_f64(dtype_part(stored->type.dtype), bits));
    else if (stored->type.kind == 'i')
        (void)snprintf(value, sizeof value, "%" PRId64, sign_extend(bits, stored->type.bytes));
    else
        (void)snprintf(value, sizeof value, "%" PRIu64, bits);
    return INVALID(
        error, "%selement [%s] is %s, which %s cannot hold%s",
        dtype_is_complex(stored->type.dtype) ? "a part of " : "", place, value, dtype_name(dtype),
        dtype_part(dtype) == DTYPE_F64 ? " exactly; if rounding is fine, save it as floats" : "");
}

static enum status convert(const struct stored *stored, bool reorder, enum dtype dtype, char *out,
                           struct error *error)
{
    const enum dtype real = dtype_part(dtype);
    for (int64_t i = 0; i < stored->count; i++) {
        const int64_t position = reorder ? fortran_position(stored, i) : i;
        for (int part = 0; part < dtype_parts(dtype); part++, out += dtype_bytes(real)) {
            uint64_t bits = bits_at(stored, position, part);
            if (dtype != stored->type.dtype) {
                double value;
                const bool exact = decode(stored->type, bits, &value);
                if (!encode_checked(real, value, &bits) || (!exact && real == DTYPE_F64))
                    return refuse_element(stored, position, part, dtype, error);
            }
            element_write(real, out, bits);
        }
    }
    return STATUS_OK;
}

static enum dtype natural_dtype(struct element_type type)
{
    if (type.dtype != DTYPE_NONE)
        return type.dtype;
    return type.kind == 'b' ? DTYPE_U8 : DTYPE_F64;
}

enum status stored_load(const struct stored *stored, enum dtype dtype, struct file_tensor *tensor,
                        void **copy, struct error *error)
{
    if (!stored->type.kind)
        return UNSUPPORTED(error, "gemmd has no type for %s elements",
                           QUOTED(stored->type_name, 32));
    if (dtype == DTYPE_U4)
        return UNSUPPORTED(error, "nothing converts to u4");
    if (stored->rank > GEMMD_MAX_RANK)
        return UNSUPPORTED(error, "the tensor has %" PRId64 " axes, and the most is %d",
                           stored->rank, GEMMD_MAX_RANK);
    if (dtype_is_complex(stored->type.dtype) && dtype != DTYPE_NONE && !dtype_is_complex(dtype))
        return INVALID(error, "the numbers are complex, which %s cannot hold; c64 and c128 can",
                       dtype_name(dtype));

    *tensor = (struct file_tensor){
        .name = stored->name,
        .dtype = dtype == DTYPE_NONE ? natural_dtype(stored->type) : dtype,
        .rank = (int)stored->rank,
        .column_major = stored->fortran_order && stored->rank == 2,
        .data = stored->data,
    };
    memcpy(tensor->shape, stored->shape, sizeof tensor->shape);
    const bool reorder = stored->fortran_order && stored->rank > 2;
    const int64_t bytes = array_bytes(tensor->dtype, stored->count);
    if (bytes == 0 || (tensor->dtype == stored->type.dtype && !stored->big_endian && !reorder))
        return STATUS_OK;

    tensor->data = *copy = malloc((size_t)bytes);
    return *copy ? convert(stored, reorder, tensor->dtype, *copy, error) : NO_MEMORY(error);
}
