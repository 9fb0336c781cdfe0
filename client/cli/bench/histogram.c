#include "client/cli/bench/histogram.h"

#include <math.h>

#include "engine/base/arith.h"

#define BUCKET_RATIO 1.01

static void widen(struct histogram *histogram, int64_t count, int64_t min_ns, int64_t max_ns)
{
    histogram->min_ns = histogram->count > 0 ? min_i64(histogram->min_ns, min_ns) : min_ns;
    histogram->max_ns = max_i64(histogram->max_ns, max_ns);
    histogram->count += count;
}

void histogram_add(struct histogram *histogram, int64_t duration_ns)
{
    const int64_t bucket = (int64_t)(log((double)max_i64(duration_ns, 1)) / log(BUCKET_RATIO));
    histogram->buckets[min_i64(bucket, HISTOGRAM_BUCKETS - 1)]++;
    widen(histogram, 1, duration_ns, duration_ns);
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    for (int bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
        into->buckets[bucket] += from->buckets[bucket];
    if (from->count > 0)
        widen(into, from->count, from->min_ns, from->max_ns);
}

double histogram_percentile_ns(const struct histogram *histogram, double percent)
{
    const int64_t rank = (int64_t)ceil(percent * (double)histogram->count / 100);
    if (rank <= 1)
        return (double)histogram->min_ns;
    if (rank >= histogram->count)
        return (double)histogram->max_ns;
    int bucket = 0;
    for (int64_t seen = histogram->buckets[0]; seen < rank;)
        seen += histogram->buckets[++bucket];
    const double middle_ns = pow(BUCKET_RATIO, bucket + 0.5);
    return fmin(fmax(middle_ns, (double)histogram->min_ns), (double)histogram->max_ns);
}
