/* Defines one `struct isa`. The includer first defines:
 *
 *   ISA, ISA_NAME           the variable and its name
 *   ISA_TARGET              the attribute that lets a function use the instruction set
 *   VECTOR_BYTES, MR        the register tile is MR rows of two vectors; MR is a multiple of 3
 *   multiply_add_f32(a, b, c), and _f64      a * b + c on vectors
 */
#include "engine/base/arith.h"
#include "engine/cpu/loops/isa.h"

#define LOOP static ISA_TARGET
#define INLINE_LOOP PORTABLE ISA_TARGET
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int(i) = 0; (i) < (count); (i)++)

#define PANEL_ROW_BYTES ((int64_t)2 * VECTOR_BYTES)
#define VALUE_BYTES ((int64_t)sizeof(value))
#define LANES (VECTOR_BYTES / VALUE_BYTES)
#define NR (2 * LANES)
#define multiply_add_i32(a, b, c) ((a) * (b) + (c))

/* The bits at DATA, in a form that compilers vectorise. */
INLINE_LOOP uint64_t bits_at(enum dtype dtype, const char *data)
{
    if (dtype_bytes(dtype) == 1)
        return (uint8_t)*data;
    if (dtype_bytes(dtype) == 2) {
        uint16_t bits;
        memcpy(&bits, data, sizeof bits);
        return bits;
    }
    if (dtype_bytes(dtype) == 4) {
        uint32_t bits;
        memcpy(&bits, data, sizeof bits);
        return bits;
    }
    uint64_t bits;
    memcpy(&bits, data, sizeof bits);
    return bits;
}

/* The hardware does not foresee the jump from one short row to the next, so packing asks ahead. */
#define ROWS_AHEAD 4

INLINE_LOOP void prefetch_row(const struct block *block, int64_t row)
{
    if (row >= block->rows || block->col_stride != 1)
        return;
    const char *data = block_at(block, row, 0);
    for (int64_t at = 0; at < array_bytes(block->dtype, block->cols); at += CACHE_LINE_BYTES)
        __builtin_prefetch(data + at, 0, 2);
}

LOOP void dequantize(const struct run *run, float *out);

#define value float
#define VALUE_DTYPE DTYPE_F32
#define TYPED(name) name##_f32
#define decode_value decode_f32
#include "engine/cpu/loops/typed.h"

#define value double
#define VALUE_DTYPE DTYPE_F64
#define TYPED(name) name##_f64
#define decode_value decode_f64
#include "engine/cpu/loops/typed.h"

#define value int32_t
#define VALUE_DTYPE DTYPE_I32
#define TYPED(name) name##_i32
#define decode_value (int32_t) decode_f32 /* only ever of 8-bit integers */
#include "engine/cpu/loops/typed.h"

#include "engine/cpu/loops/dequantize.h"
#include "engine/cpu/loops/finish.h"

const struct isa ISA = {
    .name = ISA_NAME,
    .kernels = {[DTYPE_F32] = &kernels_f32, [DTYPE_F64] = &kernels_f64, [DTYPE_I32] = &kernels_i32},
    .finish = finish,
    .copy = copy,
};
