#include "client/blas/offload/transfer.h"

#include <string.h>

#include "client/blas/offload/exceptions.h"

#define LEAST_PAGE_BYTES 4096

struct packing {
    char *to;
    const char *from;
    int64_t line_bytes, stride_bytes;
};

static void pack_lines(const void *context, int64_t begin, int64_t end)
{
    const struct packing *packing = context;
    for (int64_t line = begin; line < end; line++)
        memcpy(packing->to + line * packing->line_bytes,
               packing->from + line * packing->stride_bytes, (size_t)packing->line_bytes);
}

void transfer_panel(struct thread_pool *pool, void *panel, struct blas_factor factor, int64_t rows,
                    int64_t depth, int64_t element_bytes)
{
    const struct packing packing = {panel, factor.data,
                                    (factor.row_major ? depth : rows) * element_bytes,
                                    factor.ld * element_bytes};
    parallel_for(pool, pack_lines, &packing, factor.row_major ? rows : depth, packing.line_bytes);
}

struct merging {
    const struct blas_product *block;
    const char *result;
    atomic_int *holds, *raised;
};

/* C = RESULT + BETA * C, for COUNT parts. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DEFINE_ADD(name, type)                                                                     \
    static void name(type *restrict c, const type *restrict result, int64_t count,                 \
                     struct scalar beta)                                                           \
    {                                                                                              \
        const type real = (type)beta.re, imag = (type)beta.im;                                     \
        for (int64_t i = 0; imag == 0 && i < count; i++)                                           \
            c[i] = result[i] + real * c[i];                                                        \
        for (int64_t i = 0; imag != 0 && i < count; i += 2) {                                      \
            const type x = c[i], y = c[i + 1];                                                     \
            c[i] = result[i] + (real * x - imag * y);                                              \
            c[i + 1] = result[i + 1] + (real * y + imag * x);                                      \
        }                                                                                          \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_ADD(add_f32, float)
DEFINE_ADD(add_f64, double)

/* A column is scanned as it is copied, so it comes from memory once. */
static void merge_columns(const void *context, int64_t begin, int64_t end)
{
    const struct merging *merging = context;
    const struct blas_product *block = merging->block;
    const int64_t bytes = block->element_bytes, part = part_bytes(block);
    int holds = 0;
    (void)feclearexcept(EXCEPTIONS_KEPT);
    for (int64_t j = begin; j < end; j++) {
        const struct range rows = product_rows(block, j);
        void *c = block->c + (j * block->ldc + rows.begin) * bytes;
        const void *result = merging->result + (j * block->m + rows.begin) * bytes;
        const int64_t parts = rows.count << block->is_complex;
        if (scalar_is(block->beta, 0))
            memcpy(c, result, (size_t)(rows.count * bytes));
        else if (part == sizeof(float))
            add_f32(c, result, parts, block->beta);
        else
            add_f64(c, result, parts, block->beta);
        if (block->hermitian && block->triangle != TRIANGLE_BOTH)
            memset(block->c + (j * block->ldc + j) * bytes + part, 0, (size_t)part);
        holds |= exceptions_scan(block, result, rows.count);
    }
    *merging->holds |= holds;
    *merging->raised |= fetestexcept(EXCEPTIONS_KEPT);
}

struct merged transfer_result(struct thread_pool *pool, const struct blas_product *block,
                              const void *result)
{
    atomic_int holds = 0, raised = 0;
    parallel_for(pool, merge_columns, &(struct merging){block, result, &holds, &raised}, block->n,
                 block->m * block->element_bytes);
    return (struct merged){holds, raised};
}

static void touch_pages(const void *context, int64_t begin, int64_t end)
{
    char *data = *(void *const *)context;
    for (int64_t page = begin; page < end; page++)
        data[page * LEAST_PAGE_BYTES] = 0;
}

void transfer_touch(struct thread_pool *pool, void *data, int64_t bytes)
{
    parallel_for(pool, touch_pages, (const void *)&data, bytes / LEAST_PAGE_BYTES,
                 LEAST_PAGE_BYTES);
}
