/* The epilogue: everything between a finished sum and its conversion to D's type. Every CUDA kernel
 * and the CPU back end compile this one text, as epilogue_apply_f32 and epilogue_apply_f64.
 *
 * It works on a fragment, a handful of D's elements, so that each choice is made once for all of
 * them. What a fragment is belongs to the includer, which first defines:
 *
 *   fragment                a type (under nvcc, a template parameter instead)
 *   FRAGMENT_CAPACITY       the most values that one holds
 *   fragment_count(at)      how many values AT holds
 *   fragment_load_f32(at, product, role, values), and _f64
 *                           ROLE's elements at the places of AT
 *   scalar_load(matrix)     the one element of MATRIX, as a double
 *
 * Both compilers are told not to contract, so the only fused operations are those written here.
 */
#ifndef ENGINE_COMPUTE_EPILOGUE_H
#define ENGINE_COMPUTE_EPILOGUE_H

#include "engine/compute/product.h"

#ifdef __CUDACC__
#define EPILOGUE_FUNCTION static __device__ __forceinline__
#define OVER_FRAGMENTS template <typename fragment>
#define EACH_VALUE(i) _Pragma("unroll") for (int i = 0; i < fragment_count(at); i++)
#define KEEP_ROLLED _Pragma("unroll 1")
#else
#define EPILOGUE_FUNCTION PORTABLE
#define OVER_FRAGMENTS
#define EACH_VALUE(i) for (int(i) = 0; (i) < fragment_count(at); (i)++)
#define KEEP_ROLLED
#endif

/* 1 / (1 + 2^t). The device's approximations are good to a few units in the last place. */
EPILOGUE_FUNCTION float logistic2_f32(float t)
{
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0;" : "+f"(t));
    return t;
#else
    return 1 / (1 + exp2f(t));
#endif
}

EPILOGUE_FUNCTION double logistic2_f64(double t)
{
    return 1 / (1 + exp2(t));
}

#define real float
#define OF_REAL(name) name##_f32
#define MATH(name) name##f
#include "engine/compute/epilogue_steps.h"
#undef real
#undef OF_REAL
#undef MATH

#define real double
#define OF_REAL(name) name##_f64
#define MATH(name) name
#include "engine/compute/epilogue_steps.h"
#undef real
#undef OF_REAL
#undef MATH

#endif
