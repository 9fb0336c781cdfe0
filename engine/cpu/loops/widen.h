/* Narrow elements become a vector of f32 in registers. */

#define F32_LANES (VECTOR_BYTES / 4)

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));

#ifdef load_f16
#define CAN_WIDEN true

typedef int32_t integers __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));

INLINE_LOOP floats widen_narrow(enum dtype dtype, const void *data)
{
    if (dtype == DTYPE_F16)
        return (floats)load_f16(data);
    if (dtype == DTYPE_BF16)
        return (floats)((words)load_u16(data) << 16);
    if (dtype == DTYPE_I8)
        return __builtin_convertvector((integers)load_i8(data), floats);
    return __builtin_convertvector((integers)load_u8(data), floats);
}
#else
/* Without the instructions, plain loops over whole runs convert faster. */
#define CAN_WIDEN false
#define widen_narrow(dtype, data) ((floats){0})
#endif

PORTABLE bool widens(enum dtype dtype)
{
    return CAN_WIDEN && (dtype_bits(dtype) == 16 || dtype == DTYPE_I8 || dtype == DTYPE_U8);
}

/* The F32_LANES elements at DATA. DTYPE is f32, or one that widens. */
INLINE_LOOP floats widen(enum dtype dtype, const void *data)
{
    if (dtype != DTYPE_F32)
        return widen_narrow(dtype, data);
    floats x;
    memcpy(&x, data, sizeof x);
    return x;
}
