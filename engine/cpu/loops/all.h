/* Defines one `struct isa`. The includer first defines:
 *
 *   ISA, ISA_NAME           the variable and its name
 *   ISA_TARGET              the attribute that lets a function use the instruction set
 *   VECTOR_BYTES, MR        the register tile is MR rows of two vectors; MR is a multiple of 3
 *   multiply_add_f32(a, b, c), and _f64      a * b + c on vectors
 *   load_i8(data), _u8, _u16, _f16           optional: a vector of elements, widened to 32 bits
 */
#include "engine/base/arith.h"
#include "engine/cpu/loops/isa.h"

#define LOOP static ISA_TARGET
#define INLINE_LOOP PORTABLE ISA_TARGET
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int(i) = 0; (i) < (count); (i)++)

#define PANEL_ROW_BYTES ((int64_t)2 * VECTOR_BYTES)
#define VALUE_BYTES ((int64_t)sizeof(value))
#define VALUE_IS_F32 _Generic((value)0, float : true, default : false)
#define LANES (VECTOR_BYTES / VALUE_BYTES)
#define LANE_BITS __builtin_ctz(LANES)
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

/* Ask for the run that is like RUN, but STEP elements on. */
INLINE_LOOP void prefetch_run(const struct run *run, int64_t step)
{
    if (run->stride != 1)
        return;
    const char *data = run->data + array_bytes(run->dtype, step);
    for (int64_t at = 0; at < array_bytes(run->dtype, run->count); at += CACHE_LINE_BYTES)
        __builtin_prefetch(data + at, 0, 2);
}

LOOP void dequantize(const struct run *run, float *out);

/* Rows or columns of B, in the form that the few-rows kernels read. */
struct runs {
    int64_t count;
    enum dtype dtype;
    const char *data[ROW_GROUP];
    int64_t length;                      /* of their whole vectors */
    char tails[ROW_GROUP][VECTOR_BYTES]; /* the rest, then zeros */
    bool has_tails;
    const char *next[ROW_GROUP]; /* the following group as it is stored, with so many BITS or 0 */
    int64_t bits;
    const char *ahead[ROW_GROUP]; /* what a tile prefetches */
};

#include "engine/cpu/loops/widen.h"

#define value float
#define LANE_INDEX int32_t
#define VALUE_DTYPE DTYPE_F32
#define TYPED(name) name##_f32
#define decode_value decode_f32
#include "engine/cpu/loops/typed.h"

#define value double
#define LANE_INDEX int64_t
#define VALUE_DTYPE DTYPE_F64
#define TYPED(name) name##_f64
#define decode_value decode_f64
#include "engine/cpu/loops/typed.h"

#define value int32_t
#define LANE_INDEX int32_t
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
