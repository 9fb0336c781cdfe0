#include "bench/service/operands.h"

#include <stdlib.h>

#include "engine/base/arith.h"
#include "engine/cpu/philox.h"
#include "engine/model/convert.h"

/* Drawing gigabytes would take longer than the measurements, so the draws repeat. The period is a
 * prime above every row count, so no two rows are alike. */
#define PERIOD 65537
#define GRID_STEPS 16
/* Where calls vary, this many starts make far more requests than the daemon's caches hold. */
#define FIRST_ROWS 256

struct operands operands_of(struct dimensions size)
{
    const int64_t element_bytes = dtype_bytes(size.dtype);
    const int64_t most_rows = size.varies ? 2 * size.m - 1 : size.m;
    const int64_t a_rows = size.varies ? FIRST_ROWS + most_rows : size.m;
    struct operands operands = {.size = size,
                                .a_bytes = (size_t)(a_rows * size.k * element_bytes),
                                .b_bytes = (size_t)(size.n * size.k * element_bytes),
                                .d_bytes = (size_t)(most_rows * size.n * element_bytes),
                                .least_rows = size.varies ? 1 : size.m,
                                .most_rows = most_rows,
                                .rows = size.m};
    operands.total_bytes = operands.a_bytes + operands.b_bytes + operands.d_bytes;
    return operands;
}

static void randomise(enum dtype dtype, char *data, int64_t count, uint64_t seed)
{
    const struct random_spec spec = {
        .seed = seed, .distribution = DIST_GAUSSIAN, .stddev = 1, .int_scale = -1};
    const int64_t element_bytes = dtype_bytes(dtype);
    philox_fill(&spec, dtype, 0, min_i64(count, PERIOD), data);
    for (int64_t at = PERIOD; at < count; at += PERIOD)
        memcpy(data + at * element_bytes, data,
               (size_t)(min_i64(count - at, PERIOD) * element_bytes));
}

void operands_fill(struct operands *operands, void *memory, int seed)
{
    const struct dimensions *size = &operands->size;
    operands->a = memory;
    operands->b = operands->a + operands->a_bytes;
    operands->d = operands->b + operands->b_bytes;
    operands->seed = 1 + (unsigned)seed;
    randomise(size->dtype, operands->b, size->n * size->k, 0);
    operands_refresh(operands);
}

void operands_refresh(struct operands *operands)
{
    const enum dtype dtype = operands->size.dtype;
    randomise(dtype, operands->a, (int64_t)operands->a_bytes / dtype_bytes(dtype),
              1 + (uint64_t)rand_r(&operands->seed));
    memset(operands->d, 0xff, operands->d_bytes);
}

char *operands_next(struct operands *operands)
{
    const struct dimensions *size = &operands->size;
    if (size->varies) {
        operands->first_row = rand_r(&operands->seed) % FIRST_ROWS;
        operands->rows = 1 + rand_r(&operands->seed) % operands->most_rows;
    }
    return operands->a + operands->first_row * size->k * dtype_bytes(size->dtype);
}

static double element(enum dtype dtype, const char *data, int64_t index)
{
    return element_get(dtype, data, index).re;
}

/* Partial sums are about the root of k in size, and each may be rounded. The bound for f32 is too
 * tight for tf32 to pass. */
static bool is_solved_at(const struct operands *operands, int64_t row, int64_t column)
{
    const struct dimensions *size = &operands->size;
    double exact = 0;
    for (int64_t i = 0; i < size->k; i++)
        exact += element(size->dtype, operands->a, (operands->first_row + row) * size->k + i) *
                 element(size->dtype, operands->b, column * size->k + i);
    const double precision = size->dtype == DTYPE_F32 ? 0x1p-15 : 0x1p-7;
    const double error = element(size->dtype, operands->d, row * size->n + column) - exact;
    return fabs(error) <= precision * (fabs(exact) + sqrt((double)size->k));
}

bool operands_are_solved(const struct operands *operands)
{
    for (int i = 0; i <= GRID_STEPS; i++) {
        for (int j = 0; j <= GRID_STEPS; j++) {
            if (!is_solved_at(operands, (operands->rows - 1) * i / GRID_STEPS,
                              (operands->size.n - 1) * j / GRID_STEPS))
                return false;
        }
    }
    return true;
}
