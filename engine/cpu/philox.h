/* Random tensors: the stream of cuRAND's Philox4x32-10 after curand_init(seed, 0, 0). */
#ifndef ENGINE_CPU_PHILOX_H
#define ENGINE_CPU_PHILOX_H

#include "engine/model/tensor.h"

BEGIN_C_DECLS

/* The four words of call number CALL. */
void philox_words(uint64_t seed, uint64_t call, uint32_t words[4]);

/* Write elements BEGIN up to END of SPEC's stream to their places in the array at DATA. */
void philox_fill(const struct random_spec *spec, enum dtype dtype, int64_t begin, int64_t end,
                 char *data);

END_C_DECLS

#endif
