#include "tests/unit/cpu/curand_stream.h"

#define QUALIFIERS static __forceinline__ __host__ __device__
#include <curand_kernel.h>

void curand_draws(uint64_t seed, uint64_t call, enum dtype dtype, enum distribution distribution,
                  double draws[4])
{
    const bool uniform = distribution == DIST_UNIFORM;
    curandStatePhilox4_32_10_t state;
    curand_init(seed, 0, 4 * call, &state);
    if (dtype == DTYPE_F64) {
        const double2 x = uniform ? curand_uniform2_double(&state) : curand_normal2_double(&state);
        draws[0] = x.x;
        draws[1] = x.y;
    } else {
        const float4 x = uniform ? curand_uniform4(&state) : curand_normal4(&state);
        draws[0] = x.x;
        draws[1] = x.y;
        draws[2] = x.z;
        draws[3] = x.w;
    }
}
