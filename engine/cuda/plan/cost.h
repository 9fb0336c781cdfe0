/* How long a plan takes, in clocks of a multiprocessor at its peak. */
#ifndef ENGINE_CUDA_PLAN_COST_H
#define ENGINE_CUDA_PLAN_COST_H

#include "engine/cuda/plan/choice.h"

/* A line is 128 bytes of a tile of A or B. What all multiprocessors share, L2 and memory, is
 * priced as if each had its part to itself. bench-fit prints these and the catalog's clocks. */
#define COST_TERMS(X)                                                                              \
    X(launch, 2090)        /* clocks */                                                            \
    X(cluster, 1370)       /* more for clusters */                                                 \
    X(large_cluster, 23.4) /* for each round of more than two */                                   \
    X(crowding, 0.581)     /* how far busy multiprocessors cannot use the idle ones' part */       \
    X(first_line, 3.64)    /* for each line that a block fetches before it can start */            \
    X(landed_line, 0.941)  /* for each that arrives in it */                                       \
    X(fetched_line, 2.73)  /* for each that it asks of L2 */                                       \
    X(shared_line, 0.0966) /* for each that another block fetches for it */                        \
    X(straddling, 0.704)   /* more, as a fraction, for lines that lie across two of the cache's */ \
    X(line_energy, 0.0427) /* for each fetched line, since its power slows the clock */            \
    X(stored_line, 4.34)   /* for 128 bytes of D, in L2 */                                         \
    X(last_line, 5.28)     /* for those of the last round, which nothing hides */                  \
    X(by_columns, 0.156)   /* more, as a fraction, for stores along a tile's columns */            \
    X(by_elements, 0.433)  /* and for those that TMA cannot make */                                \
    X(by_clipping, 0.0307) /* and for tiles whose rows end within a line */                        \
    X(clipping, 786)       /* clocks more, for those tiles' second map */                          \
    X(memory_read, 0.873)  /* over the time at memory's peak rate */                               \
    X(memory_write, 0.712)                                                                         \
    X(idling, 0.282)      /* more, as a fraction, were no multiprocessor asking */                 \
    X(adding, 1740)       /* for slices that the kernel adds */                                    \
    X(adding_slice, 938)  /* for each, in the block that adds them */                              \
    X(adding_line, 1.32)  /* and for each of its lines */                                          \
    X(partial_line, 11.1) /* for each line of partial sums */                                      \
    X(pass, 5320)         /* for another kernel */                                                 \
    X(pass_slice, 98.9)                                                                            \
    X(pass_line, 25.8) /* for each line of partial sums that one adds */                           \
    X(packing, 2.31)   /* over the time to read an operand */                                      \
    X(splitting, 5.91)

struct cost_model {
#define COST_FIELD(name, value) double name;
    COST_TERMS(COST_FIELD)
#undef COST_FIELD
};

extern const struct cost_model fitted_costs;

double plan_clocks(const struct plan *plan, const struct plan_query *query,
                   const struct cost_model *costs);

/* No plan with this one's kernel, orientation and width takes less. */
double plan_least_clocks(const struct plan *plan, const struct plan_query *query);

/* Of all that a product by residues does besides multiplying them. */
double residue_pass_clocks(const struct plan_query *query);

/* How deep a tile may be, for the largest in ARITHMETIC to take about a slice on DEVICE. */
int64_t most_tile_k(enum arithmetic arithmetic, const struct device *device);

/* Of one round of PLAN's tiles, when memory keeps up. */
double plan_round_clocks(const struct plan *plan, const struct device *device, int64_t k);

#endif
