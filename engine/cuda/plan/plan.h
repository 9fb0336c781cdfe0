/* Choosing how to compute a product: the kernel, its tile, and the slices of K. The choice depends
 * on the product's sizes, strides, types and options and on the card, never on addresses or load.
 */
#ifndef ENGINE_CUDA_PLAN_PLAN_H
#define ENGINE_CUDA_PLAN_PLAN_H

#include "engine/cuda/plan/choice.h"

/* What stands for a kernel's name in a product by residues. */
#define RESIDUES_KERNEL "residues"

struct plan_query plan_query_of(const struct device *device, const struct product *product);

typedef void plan_visitor(void *context, const struct plan *plan);

/* Visit every plan that competes for QUERY, whatever its rows. */
void plan_each(const struct plan_query *query, plan_visitor *visit, void *context);

/* Plan PRODUCT, whose k is not 0. If the kernel that FORCE names, as in task.h, can serve it, that
 * one does, with as many slices as split_k allows. FORCE may be NULL. */
struct plan plan_product(const struct device *device, const struct product *product,
                         const char *force);

/* Likewise for all GROUPS in one launch, each padded to whole tiles. SORTED is a product_of_places.
 */
struct plan plan_groups(const struct device *device, struct product sorted,
                        const struct groups *groups, const char *force);

#endif
