/* Writing results: the shared epilogue, on fragments that are pieces of a row, and conversion. */

#define FRAGMENT_CAPACITY 256

typedef struct place fragment; /* of one row */

PORTABLE int fragment_count(const fragment *at)
{
    return (int)at->cols;
}

INLINE_LOOP struct run fragment_run(const fragment *at, const struct product *product,
                                    enum role role)
{
    const struct block block = matrix_block(&product->matrices[role], at);
    return block_row(&block, 0);
}

/* The epilogue's functions carry no target of their own, so these two may not demand inlining. */
LOOP void fragment_load_f32(const fragment *at, const struct product *product, enum role role,
                            float *values)
{
    const struct run run = fragment_run(at, product, role);
    load_f32(&run, values);
}

LOOP void fragment_load_f64(const fragment *at, const struct product *product, enum role role,
                            double *values)
{
    const struct run run = fragment_run(at, product, role);
    load_f64(&run, values);
}

static double scalar_load(const struct matrix *matrix)
{
    return element_get(matrix->dtype, matrix->data, 0).re;
}

#include "engine/compute/epilogue.h"

INLINE_LOOP void store_as(enum dtype dtype, const double *values, struct run to,
                          enum rounding rounding)
{
    const int64_t step = to.stride * dtype_bytes(dtype);
    for (int64_t i = 0; i < to.count; i++)
        element_write(dtype, to.data + i * step, encode_f64(dtype, rounding, values[i]));
}

LOOP void store(const double *values, const struct run *to, enum rounding rounding)
{
    if (rounding == ROUND_NEAREST) {
        WITH_CONSTANT_DTYPE(to->dtype, store_as(DTYPE, values, *to, ROUND_NEAREST));
    } else {
        store_as(to->dtype, values, *to, rounding);
    }
}

INLINE_LOOP void move_as(enum dtype dtype, struct run from, struct run to)
{
    const int64_t bytes = dtype_bytes(dtype);
    for (int64_t i = 0; i < to.count; i++)
        memcpy(to.data + i * to.stride * bytes, from.data + i * from.stride * bytes, (size_t)bytes);
}

LOOP void copy(const struct run *from, const struct run *to, enum rounding rounding)
{
    if (from->dtype != to->dtype || from->scaled.matrix) {
        double values[FRAGMENT_CAPACITY];
        for (int64_t i = 0; i < to->count; i += FRAGMENT_CAPACITY) {
            const struct run source = run_part(*from, i, FRAGMENT_CAPACITY);
            const struct run target = run_part(*to, i, FRAGMENT_CAPACITY);
            load_f64(&source, values);
            store(values, &target, rounding);
        }
    } else if (from->stride == 1 && to->stride == 1) {
        memcpy(to->data, from->data, (size_t)array_bytes(to->dtype, to->count));
    } else {
        WITH_CONSTANT_DTYPE(to->dtype, move_as(DTYPE, *from, *to));
    }
}

LOOP void finish_fragment(const struct product *product, fragment at, const struct run *sums)
{
    float narrow[FRAGMENT_CAPACITY];
    double wide[FRAGMENT_CAPACITY];
    struct run result = {(char *)narrow, 1, at.cols, .dtype = DTYPE_F32};
    if (product_is_wide(product)) {
        load_f64(sums, wide);
        epilogue_apply_f64(product, &at, wide);
        result = (struct run){(char *)wide, 1, at.cols, .dtype = DTYPE_F64};
    } else {
        load_f32(sums, narrow);
        epilogue_apply_f32(product, &at, narrow);
    }
    const struct run d = fragment_run(&at, product, ROLE_D);
    copy(&result, &d, product->options.rounding);
}

LOOP void finish(const struct product *product, const struct place *place, char *sums,
                 int64_t row_bytes)
{
    const struct block d = matrix_block(&product->matrices[ROLE_D], place);
    const bool unchanged = d.dtype == product->accumulator && product_is_plain(product);
    for (int64_t i = 0; i < place->rows; i++) {
        const struct run row = {sums + i * row_bytes, 1, place->cols,
                                .dtype = product->accumulator};
        if (unchanged) {
            const struct run to = block_row(&d, i);
            copy(&row, &to, ROUND_NEAREST);
            continue;
        }
        for (int64_t j = 0; j < place->cols; j += FRAGMENT_CAPACITY) {
            const struct run part = run_part(row, j, FRAGMENT_CAPACITY);
            const fragment at = {place->outer,   place->inner, place->row + i, 1,
                                 place->col + j, part.count};
            finish_fragment(product, at, &part);
        }
    }
}
