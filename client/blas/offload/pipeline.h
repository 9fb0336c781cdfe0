/* Running a plan of square tiles: panels are staged and results merged while the daemon works on
 * other requests.
 *
 * The daemon never sees C. A tile is merged into it only when its whole sum has come, and tiles
 * are merged in order, so after a failure each is either finished or as it was. Nothing is made
 * resident, so a program that is killed leaves nothing in the daemon. */
#ifndef CLIENT_BLAS_OFFLOAD_PIPELINE_H
#define CLIENT_BLAS_OFFLOAD_PIPELINE_H

#include "client/blas/offload/exceptions.h"
#include "client/blas/offload/plan.h"
#include "client/gemmd.h"

struct progress {
    struct blas_plan plan;
    bool has_written; /* any of C */
    struct tile next; /* the first that is not finished */
    int exceptions;   /* the FE_ flags that the finished ones raise */
};

/* Compute PRODUCT by PROGRESS's plan, in WORKSPACE, note its EXCEPTIONS, and return an enum
 * gemmd_code. After a failure calls may be in flight, so close CLIENT. */
int pipeline_run(struct gemmd *client, struct thread_pool *pool, void *workspace,
                 const struct blas_product *product, struct progress *progress,
                 struct exceptions *exceptions);

#endif
