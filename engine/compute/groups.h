/* A grouped product as ordinary ones. The rows of its result, numbered through the batch, are
 * sorted by the matrix that they meet. A back end gathers them in that order from each role that
 * has rows of its own, multiplies, and scatters those of D. */
#ifndef ENGINE_COMPUTE_GROUPS_H
#define ENGINE_COMPUTE_GROUPS_H

#include "engine/compute/product.h"

BEGIN_C_DECLS

/* At a place that only pads. */
#define NO_ROW (-1)
#define GROUP_GRAIN 16

/* Gathered rows start on multiples of this. */
#define GATHERED_ALIGNMENT 16

struct group {
    int32_t matrix, rows;
    int64_t first; /* its place, after groups_sort */
};

/* A unit of places: the matrix that they meet, and how many have rows. */
struct group_tile {
    uint16_t matrix, rows;
};

/* Starts zeroed, and needs groups_fini whatever happens. */
struct groups {
    int64_t rows, count, most_rows; /* in all; the groups that have any; and in the largest */
    struct group *list;             /* those, by their matrices */
    int32_t *chosen; /* for each row. The indices are read once, since a client may change them */
    int32_t *next;   /* for each matrix, while sorting */

    /* After groups_sort. */
    int64_t places;
    int32_t *order; /* the row at each place, and then a group_tile for any unit */
};

/* Read and check the indices of PRODUCT, which is not empty and has its ROLE_SELECT on the host. */
enum status groups_count(struct groups *groups, const struct product *product, struct error *error);

/* Give each row a place, starting each group at a multiple of UNIT. Unless that is 1, it is a
 * multiple of GROUP_GRAIN, and so are the rows in each unit but a group's last. */
enum status groups_sort(struct groups *groups, int64_t unit, struct error *error);

void groups_fini(struct groups *groups);

/* The length of the rows that are gathered from PRODUCT's ROLE, or for D scattered; 0 if none are.
 */
int64_t gathered_cols(const struct product *product, enum role role);

/* Where a numbered ROW starts in MATRIX, in a product with M rows to a matrix of its batch. */
PORTABLE int64_t gathered_offset(const struct matrix *matrix, uint32_t m, uint32_t row)
{
    return matrix_offset(matrix, 0, row / m, row % m, 0);
}

/* PRODUCT as one matrix with a row for each of so many PLACES. The roles that are gathered lie in
 * SORTED, whose size is returned, and which may be NULL to learn that. */
int64_t product_of_places(struct product *product, int64_t places, char *sorted);

/* Narrow such a PRODUCT to an ordinary one, of GROUP. */
void product_take_group(struct product *product, const struct group *group);

END_C_DECLS

#endif
