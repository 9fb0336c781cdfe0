/* cuRAND's own generator, compiled for the host, so that it needs no GPU. */
#ifndef TESTS_UNIT_CPU_CURAND_STREAM_H
#define TESTS_UNIT_CPU_CURAND_STREAM_H

#include "engine/model/tensor.h"

BEGIN_C_DECLS

/* The draws of call number CALL after curand_init(SEED, 0, 0): two for f64, else four. */
void curand_draws(uint64_t seed, uint64_t call, enum dtype dtype, enum distribution distribution,
                  double draws[4]);

END_C_DECLS

#endif
