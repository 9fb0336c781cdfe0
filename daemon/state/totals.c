#include "daemon/state/totals.h"

#include "engine/base/arith.h"

#define NS_PER_US 1e3

static void observe(struct doubling_histogram *histogram, double units)
{
    int bucket = 0;
    while (bucket < DOUBLING_BUCKETS - 1 && units > (double)(1 << bucket))
        bucket++;
    histogram->buckets[bucket]++;
    histogram->sum += units;
}

void totals_count_answer(struct totals *totals, enum op op, enum status status,
                         const struct task *product)
{
    /* A request that was refused before its op was read looks like a hello, whose value is zero. */
    const bool unread = op == OP_HELLO && status != STATUS_OK && status != STATUS_UNAUTHENTICATED;
    totals->answers[unread ? OP_COUNT : op][status]++;
    totals->errors += status != STATUS_OK;
    if (!product)
        return;
    totals->replays += product->replayed;
    observe(&totals->queue_us, (double)product->queue_ns / NS_PER_US);
    observe(&totals->compute_us, (double)product->compute_ns / NS_PER_US);
    observe(&totals->merged, (double)max_i64(product->merged, 1));
}
