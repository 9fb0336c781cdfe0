/* Running the plan of a product that has a square. A strip of the vectors stays resident, under a
 * name that ends with the connection, while the square passes by in blocks of rows. So each crosses
 * once. In a solve, the strip fills with the solution as it is found.
 *
 * Tiles are merged into C whole and in order, so after a failure each is finished or as it was. */
#ifndef CLIENT_BLAS_OFFLOAD_SWEEP_H
#define CLIENT_BLAS_OFFLOAD_SWEEP_H

#include "client/blas/offload/pipeline.h"
#include "client/blas/offload/report.h"

/* As pipeline_run. It may also succeed and leave work undone, and then sets *OUTCOME to why. That
 * is at a block which cannot be solved stably, or a result that is not finite: there the zeros
 * beside a triangle could have spread NaN further than BLAS does. */
int sweep_run(struct gemmd *client, struct thread_pool *pool, void *workspace,
              const struct blas_product *product, struct progress *progress,
              enum blas_outcome *outcome);

#endif
