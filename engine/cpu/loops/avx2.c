/* The inner loops for AVX2 with FMA and F16C, which has 16 vector registers. */
#include "engine/cpu/loops/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ISA isa_avx2
#define ISA_NAME "avx2"
#define ISA_TARGET __attribute__((target("avx2,fma,f16c")))
#define VECTOR_BYTES 32
#define MR 6
#define multiply_add_f32 _mm256_fmadd_ps
#define multiply_add_f64 _mm256_fmadd_pd
#define load_i8(data) _mm256_cvtepi8_epi32(_mm_loadl_epi64(data))
#define load_u8(data) _mm256_cvtepu8_epi32(_mm_loadl_epi64(data))
#define load_u16(data) _mm256_cvtepu16_epi32(_mm_loadu_si128(data))
#define load_f16(data) _mm256_cvtph_ps(_mm_loadu_si128(data))

#include "engine/cpu/loops/all.h"
#endif
