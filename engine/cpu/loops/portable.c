/* The inner loops for any processor, in the 16-byte vectors that nearly all of them have. */
#include "engine/cpu/loops/isa.h"

#define ISA isa_portable
#define ISA_NAME "portable"
#define ISA_TARGET
#define VECTOR_BYTES 16
#define MR 6

/* Where the processor cannot fuse, the C library's emulation would be a hundred times slower. */
#if defined(FP_FAST_FMAF) || defined(__ARM_FEATURE_FMA)
#define FUSED_LANE(fma, a, b, c, i) fma((a)[i], (b)[i], (c)[i])
#define multiply_add_f32(a, b, c)                                                                  \
    (vector_f32)                                                                                   \
    {                                                                                              \
        FUSED_LANE(fmaf, a, b, c, 0), FUSED_LANE(fmaf, a, b, c, 1), FUSED_LANE(fmaf, a, b, c, 2),  \
            FUSED_LANE(fmaf, a, b, c, 3)                                                           \
    }
#define multiply_add_f64(a, b, c)                                                                  \
    (vector_f64)                                                                                   \
    {                                                                                              \
        FUSED_LANE(fma, a, b, c, 0), FUSED_LANE(fma, a, b, c, 1)                                   \
    }
#else
#define multiply_add_f32(a, b, c) ((a) * (b) + (c))
#define multiply_add_f64(a, b, c) ((a) * (b) + (c))
#endif

#include "engine/cpu/loops/all.h"
