/* From a draw of the generator to an element of a random tensor, for both back ends. A draw is in
 * (0, 1] for DIST_UNIFORM and standard normal for DIST_GAUSSIAN. f64 tensors take f64 draws, two
 * for each call of the generator; all others take f32 draws, four for each call. */
#ifndef ENGINE_COMPUTE_RANDOM_H
#define ENGINE_COMPUTE_RANDOM_H

#include "engine/model/convert.h"
#include "engine/model/tensor.h"

PORTABLE int random_draws_per_call(enum dtype dtype)
{
    return dtype == DTYPE_F64 ? 2 : 4;
}

/* The bits of the element for DRAW. */
PORTABLE uint64_t random_element(const struct random_spec *spec, enum dtype dtype, double draw)
{
    const bool uniform = spec->distribution == DIST_UNIFORM;
    double x;
    if (dtype == DTYPE_F64)
        x = uniform ? fma(spec->max - spec->min, draw, spec->min)
                    : fma(spec->stddev, draw, spec->mean);
    else if (uniform)
        x = fmaf((float)spec->max - (float)spec->min, (float)draw, (float)spec->min);
    else
        x = fmaf((float)spec->stddev, (float)draw, (float)spec->mean);

    if (spec->int_scale >= 0) {
        const double scaled = ldexp(x, spec->int_scale);
        if (fabs(scaled) < 0x1p53) /* anything larger is whole already */
            x = ldexp(trunc(scaled), -spec->int_scale);
    }
    return encode_f64(dtype, ROUND_NEAREST, x);
}

#endif
