/* What this machine's processor is and can do. */
#ifndef ENGINE_CPU_PROCESSOR_H
#define ENGINE_CPU_PROCESSOR_H

#include "engine/cpu/loops/isa.h"

#define MAX_ISAS 3

struct processor {
    char name[128];
    int count; /* that this process may use */
    int64_t l2_bytes;
    int64_t memory_bytes;
    const char *lapack_library;           /* set by the back end; NULL if there is none */
    const struct isa *isas[MAX_ISAS + 1]; /* that it can run, fastest first; ends with NULL */
};

/* Cannot fail: what the system does not tell gets a modest default. */
void processor_detect(struct processor *processor);

#endif
