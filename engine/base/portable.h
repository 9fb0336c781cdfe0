/* Lets one header serve the C compiler and nvcc, on the host and on the device. */
#ifndef ENGINE_BASE_PORTABLE_H
#define ENGINE_BASE_PORTABLE_H

#ifdef __CUDACC__
#define PORTABLE static __host__ __device__ __forceinline__
#else
#define PORTABLE static inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define NEVER_ON_DEVICE() __builtin_unreachable()
#else
#define NEVER_ON_DEVICE() ((void)0)
#endif

#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif

#endif
