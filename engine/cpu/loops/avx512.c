/* The inner loops for AVX-512, which has 32 vector registers. */
#include "engine/cpu/loops/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ISA isa_avx512
#define ISA_NAME "avx512"
#define ISA_TARGET __attribute__((target("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq")))
#define VECTOR_BYTES 64
#define MR 12
#define multiply_add_f32 _mm512_fmadd_ps
#define multiply_add_f64 _mm512_fmadd_pd
#define load_i8(data) _mm512_cvtepi8_epi32(_mm_loadu_si128(data))
#define load_u8(data) _mm512_cvtepu8_epi32(_mm_loadu_si128(data))
#define load_u16(data) _mm512_cvtepu16_epi32(_mm256_loadu_si256(data))
#define load_f16(data) _mm512_cvtph_ps(_mm256_loadu_si256(data))

#include "engine/cpu/loops/all.h"
#endif
