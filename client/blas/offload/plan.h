/* How a product becomes requests. Pure arithmetic.
 *
 * C is split into square tiles and k into steps. A request is one step of one tile, and multiplies
 * a panel of A by a panel of B. A product that has a square is swept instead: a request gives the
 * whole of a tile, which is a block of the square's rows for a strip of the vectors. */
#ifndef CLIENT_BLAS_OFFLOAD_PLAN_H
#define CLIENT_BLAS_OFFLOAD_PLAN_H

#include "client/blas/offload/product.h"

#define PLAN_MAX_IN_FLIGHT 3
#define PLAN_MAX_PANELS 34
#define PLAN_MAX_PARTS 2

struct blas_plan {
    enum triangle triangle;
    int64_t side, depth;          /* of a tile and of a step, except at the edges */
    int64_t rows, columns, steps; /* how many of each, with the steps of all terms */
    int64_t width; /* of a strip. A sweep's rows are blocks, and its columns strips */
    int64_t group; /* the columns of tiles that are swept together, row by row */

    /* The workspace is RESULTS tiles, then PANELS panels. Without panels nothing is staged. In a
     * sweep a result also has room for all that its request reads. */
    int64_t results, result_bytes;
    int64_t panels, panel_bytes;

    int64_t moved_elements; /* that the client copies or sends, in both directions */
};

struct tile {
    int64_t row, column;
};

/* For a workspace in shared memory of at most BYTES, which is 64 KiB or more. No size is zero. In
 * this and the next, SIDE is 0 if not even one row of a square fits. */
struct blas_plan plan_staged(const struct blas_product *product, int64_t bytes);

/* For tensors that travel in messages, with the daemon's limits. */
struct blas_plan plan_messages(const struct blas_product *product, int64_t max_message,
                               int64_t max_reply);

int64_t plan_workspace_bytes(const struct blas_plan *plan);

/* The elements that any plan must move. */
int64_t plan_least_elements(const struct blas_product *product);

/* Go from *TILE to the next one that has work; false after the last. The first is {0, 0}. */
bool plan_advance(const struct blas_plan *plan, struct tile *tile);

/* The part of PRODUCT that gives TILE. In a triangle, it is on the diagonal or clear of it. */
struct blas_product plan_block(const struct blas_plan *plan, const struct blas_product *product,
                               struct tile tile);

/* The square's rows and the vectors that give TILE of a sweep. */
struct range plan_rows(const struct blas_plan *plan, const struct blas_product *product,
                       struct tile tile);
struct range plan_strip(const struct blas_plan *plan, const struct blas_product *product,
                        struct tile tile);

/* Set PARTS to the calls that finish *TILE, in order, once all before it are finished, and return
 * how many there are. They may finish later tiles too, and then *TILE becomes the last of those. */
int plan_remainder(const struct blas_plan *plan, const struct blas_product *product,
                   struct tile *tile, struct blas_product parts[PLAN_MAX_PARTS]);

#endif
