/* Once there are top_k candidates they form a heap with the worst at its root, so that most values
 * cost one comparison. */
#include "engine/cpu/gemm/heap.h"

#include <math.h>
#include <stdbool.h>

static bool is_worse(struct candidate x, struct candidate y)
{
    if (x.value < y.value || x.value > y.value)
        return x.value < y.value;
    const bool x_is_nan = isnan(x.value);
    const bool y_is_nan = isnan(y.value);
    return x_is_nan == y_is_nan ? x.index > y.index : x_is_nan;
}

/* Put CANDIDATE in the place HOLE of the heap of COUNT, or as far below as it belongs. */
static void sink(struct candidate *heap, int64_t count, int64_t hole, struct candidate candidate)
{
    for (int64_t child = 2 * hole + 1; child < count; child = 2 * hole + 1) {
        child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], candidate))
            break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = candidate;
}

void best_offer(struct candidate *best, int64_t top_k, const double *values, int64_t first,
                int64_t count)
{
    int64_t i = 0;
    /* Filled from its end, the heap has every place's children before that place. */
    for (; i < count && first + i < top_k; i++)
        sink(best, top_k, top_k - 1 - (first + i),
             (struct candidate){values[i], (int32_t)(first + i)});
    for (; i < count; i++) {
        if (!(values[i] <= best[0].value) && !isnan(values[i]))
            sink(best, top_k, 0, (struct candidate){values[i], (int32_t)(first + i)});
    }
}

struct candidate best_pop(struct candidate *best, int64_t count)
{
    const struct candidate worst = best[0];
    sink(best, count - 1, 0, best[count - 1]);
    return worst;
}
