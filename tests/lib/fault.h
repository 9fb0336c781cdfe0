/* A heap that fails on request. In a program linked with $(fault_ldflags), it sees each call of
 * malloc, calloc, realloc, aligned_alloc, mmap and free outside shared libraries. Any thread. */
#ifndef TESTS_LIB_FAULT_H
#define TESTS_LIB_FAULT_H

#include <stdatomic.h>

struct faults {
    atomic_long countdown; /* the allocation that takes this from 1 to 0 fails */
    atomic_long blocks;    /* allocated and not yet freed */
};

/* Those of this process. */
extern struct faults *faults;

/* Those of the programs that this process starts from now on. They last until it ends. */
struct faults *faults_of_children(void);

#endif
