/* Whether views over the same memory share bytes. Every span must fit that memory. */
#ifndef PROTO_OVERLAP_H
#define PROTO_OVERLAP_H

#include "engine/model/tensor.h"

/* False if, in some order of VIEW's axes, each stride clears all that the earlier axes span. */
bool overlap_within(const struct view *view);

/* Whether an element of A shares a byte with one of B, so two blocks of one matrix do not overlap
 * although their rows alternate. Strides too tangled for a short search count as overlapping. */
bool overlap_between(const struct tensor *a, const struct tensor *b);

/* Whether A and B are the same elements in the same places. Axes of size 1 do not count. */
bool overlap_is_exact(const struct tensor *a, const struct tensor *b);

#endif
