/* The inner loops for AVX2 with FMA, which has 16 vector registers. */
#include "engine/cpu/loops/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ISA isa_avx2
#define ISA_NAME "avx2"
#define ISA_TARGET __attribute__((target("avx2,fma")))
#define VECTOR_BYTES 32
#define MR 6
#define multiply_add_f32 _mm256_fmadd_ps
#define multiply_add_f64 _mm256_fmadd_pd

#include "engine/cpu/loops/all.h"
#endif
